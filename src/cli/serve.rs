//! Running the proxy until a signal says otherwise.

use std::io::{self, IsTerminal};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::warn;
use tracing_subscriber::{filter::Targets, prelude::*};

use super::{Failure, sound};
use crate::{
    admin::Phase,
    app::{App, Reloader},
    config::{self, Log, Sources},
};

pub async fn run(sources: Sources) -> Result<(), Failure> {
    let (mut stop, mut hangup) = (Stop::listen()?, listen(SignalKind::hangup())?);
    let text = sources.read_file();
    let (config, warnings) = sound(config::load(&sources))?;
    start_logging(config.log);
    warnings.iter().for_each(|warning| warn!("{warning}"));
    // Each call takes two sockets, and the usual soft limit is 1024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        warn!(%error, "cannot raise the limit on open files");
    }

    let reloader = Reloader::new(sources, text, &config);
    let app = tokio::select! {
        app = App::start(config) => app.map_err(Failure::Runtime)?,
        () = stop.signalled() => return Ok(()),
    };
    let reload = reloader.watch(&app);
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            reload.notify_one();
        }
    });

    // A drain that `onceward drain` began also waits for a signal, or the process would be restarted.
    let drain = async {
        app.life.reached(Phase::Draining).await;
        app.drain().await
    };
    let signals = async {
        stop.signalled().await;
        app.life.advance(Phase::Draining);
        tokio::select! {
            () = app.life.reached(Phase::Drained) => Ok(()),
            () = stop.signalled() => {
                warn!("a second signal: exiting at once");
                Err(Failure::Abandoned)
            }
        }
    };
    let (whole, ()) = tokio::try_join!(async { Ok(drain.await) }, signals)?;
    app.close().await;
    if whole { Ok(()) } else { Err(Failure::Abandoned) }
}

/// Logs go to standard error, which leaves standard output to the access log.
pub fn start_logging(log: Log) {
    let logs = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    // The libraries' own events, at debug, would show headers and bodies.
    let ours = Targets::new().with_target("onceward", log.level);
    let logs = logs.with_max_level(log.level);
    if log.json {
        logs.json().flatten_event(true).finish().with(ours).init();
    } else {
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        logs.with_ansi(colour).finish().with(ours).init();
    }
}

/// SIGTERM and SIGINT.
pub struct Stop(Signal, Signal);

impl Stop {
    pub fn listen() -> Result<Self, Failure> {
        Ok(Self(listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?))
    }

    pub async fn signalled(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

fn listen(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|error| Failure::Runtime(format!("cannot listen for signals: {error}")))
}
