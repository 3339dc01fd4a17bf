//! Wiring: the parts put together, started, and stopped in the right order.

mod reload;

use std::{
    net::SocketAddr,
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{FutureExt, future::FusedFuture};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

pub use self::reload::Reloader;
use crate::{
    admin::{Admin, Life, Phase},
    config::{Config, Shutdown},
    jwks::Jwks,
    meter::Budget,
    metrics::Metrics,
    proxy::{Proxy, Services},
    server::{self, Listener, Server},
    store::{Location, Store},
    upstream::Upstream,
};

/// The end of `drain` is kept for the writes that are still pending.
const LAST_WRITES: Duration = Duration::from_secs(1);

pub struct App {
    pub life: Life,
    proxy: Arc<Proxy>,
    metrics: Arc<Metrics>,
    store: Arc<Store>,
    server: Arc<Server>,
    admin: Arc<Server>,
    shutdown: Shutdown,
}

impl App {
    pub async fn start(config: Config) -> Result<Self, String> {
        let metrics = Arc::new(Metrics::new().map_err(|error| error.to_string())?);
        metrics.config_ok.set(1);
        let (life, budget) = (Life::new(), Budget::new(config.max_buffered));

        let listener = Listener::bind(config.server)?;
        let operator = Arc::new(Admin {
            token: config.admin.token,
            life: life.clone(),
            metrics: metrics.clone(),
            budget: budget.clone(),
            serving: OnceLock::new(),
        });
        let admin_settings =
            server::Settings { max_connections: 256, ..server::Settings::new(config.admin.listen) };
        let admin = Listener::bind(admin_settings)?.serve(operator.clone());

        let (location, upstream) = (config.store.location.clone(), config.upstream.url.clone());
        let store = Store::open(config.store, budget.clone(), metrics.store.clone()).await?;
        let services = Services {
            store: store.clone(),
            upstream: Upstream::new(config.upstream),
            jwks: config.jwks.map(Jwks::start),
            metrics: metrics.clone(),
            budget,
        };
        let proxy = Proxy::new(config.proxy, services, config.routes);
        let proxy =
            Arc::new(proxy.map_err(|error| format!("cannot start the access log: {error}"))?);
        let server = listener.serve(proxy.clone());
        _ = operator.serving.set((store.clone(), server.clone()));
        life.advance(Phase::Ready);

        let reach = match location {
            Location::File(_) => "; the embedded store protects this one instance only",
            Location::Redis(_) => "",
        };
        info!(
            listen = %server.address(), admin = %admin.address(), %upstream, store = %location,
            namespace = store.namespace().as_str(), version = env!("CARGO_PKG_VERSION"),
            "onceward is ready{reach}"
        );
        Ok(Self { life, proxy, metrics, store, server, admin, shutdown: config.shutdown })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin.address()
    }

    /// Stops taking work and finishes what it has, within `drain`. False if that took too long.
    pub async fn drain(&self) -> bool {
        let Shutdown { drain, delay } = self.shutdown;
        let deadline = Instant::now() + drain - (drain / 20).min(Duration::from_millis(100));
        self.life.advance(Phase::Draining);
        self.server.leave();
        info!(within = %humantime::format_duration(drain), "draining");

        let work = async {
            // Load balancers need a moment to notice that readiness has failed.
            sleep(delay).await;
            tokio::join!(self.server.close(), self.proxy.calls_ended());
            // A connection may have begun another call after the last one ended.
            self.proxy.calls_ended().await;
        };
        let mut work = pin!(work.fuse());
        _ = timeout_at(deadline - LAST_WRITES.min(drain / 5), &mut work).await;
        _ = timeout_at(deadline, self.store.flushed()).await;
        _ = timeout_at(deadline, self.proxy.access_log_written()).await;

        let (calls, unwritten) = (self.metrics.calls_in_flight.get(), self.store.unwritten());
        for record in &unwritten {
            warn!(%record, "a write was abandoned at shutdown; its key's outcome is unknown");
        }
        let (connections, writes) = (self.server.connections(), unwritten.len());
        let whole = (work.is_terminated() || work.now_or_never().is_some()) && writes == 0;
        if whole && connections == 0 {
            info!("drained");
        } else {
            warn!(calls, writes, connections, "drained, but these are abandoned");
        }
        self.life.advance(Phase::Drained);
        whole
    }

    /// The last step before the process ends.
    pub async fn close(self) {
        // Whoever waits on `/drained` gets the answer.
        let closing = async { tokio::join!(self.store.close(), self.admin.close()) };
        _ = timeout((self.shutdown.drain / 20).min(LAST_WRITES), closing).await;
    }
}
