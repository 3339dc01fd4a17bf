//! One client connection, from the handshake to its end.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use http::StatusCode;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{
    http1, http2,
    port::Port,
    watch::{Activity, Overdue, Watched},
};
use crate::{
    message::handler::{Handler, Peer},
    net::Tcp,
};

/// How an HTTP/2 connection begins (RFC 9113 section 3.4), as far as it takes to tell.
const PREFACE: &[u8] = b"PRI * HTTP/2.0";

/// The time for a last word: a refusal, a 408, or the first request of a connection at shutdown.
const BRIEFLY: Duration = Duration::from_secs(1);

pub async fn serve(port: Arc<Port>, handler: Arc<impl Handler>, tcp: TcpStream, peer: Arc<Peer>) {
    if peer.surplus {
        _ = Box::pin(timeout(BRIEFLY, converse(&port, handler, tcp, peer))).await;
    } else {
        converse(&port, handler, tcp, peer).await;
    }
}

async fn converse(port: &Arc<Port>, handler: Arc<impl Handler>, tcp: TcpStream, peer: Arc<Peer>) {
    let wire = tokio::select! {
        opened = open(port, tcp) => match opened {
            Ok(wire) => wire,
            Err(_) => return,
        },
        () = port.closing.cancelled().then(|()| tokio::time::sleep(BRIEFLY)) => return,
    };
    let activity = wire.activity.clone();
    if wire.unread.starts_with(PREFACE) {
        let mut connection = Box::pin(http2::serve(port, wire, handler, peer));
        let finish = hyper::server::conn::http2::Connection::graceful_shutdown;
        if drive(port, &activity, connection.as_mut(), finish).await.err() == Some(Overdue::Idle) {
            finish(connection.as_mut());
            _ = timeout(BRIEFLY, connection).await;
        }
        return;
    }
    let mut connection = http1::Connection::new(port, wire, &peer);
    let ended = drive(port, &activity, pin!(connection.serve(&*handler)), |_| {}).await;
    match ended {
        Ok(Ok(Some(upgrade))) => upgrade.hand_over(connection.into_wire()),
        Err(Overdue::Head) => {
            _ = timeout(BRIEFLY, connection.refuse(StatusCode::REQUEST_TIMEOUT)).await;
        }
        _ => {}
    }
}

/// Shakes hands, and reads enough to tell the HTTP version.
async fn open(port: &Port, tcp: TcpStream) -> io::Result<Watched> {
    let settings = &port.settings;
    let tcp = Tcp::new(tcp)?;
    let mut wire = Watched::new(match &settings.tls {
        Some(tls) => {
            let handshake = Box::pin(TlsAcceptor::from(tls.get()).accept(tcp));
            Box::new(timeout(settings.header_timeout, handshake).await??)
        }
        None => Box::new(tcp),
    });
    while wire.unread.len() < PREFACE.len() && PREFACE.starts_with(&wire.unread) {
        // Browsers and load balancers open connections ahead of need.
        let is_silent = wire.unread.is_empty();
        let limit = if is_silent { settings.idle_timeout } else { settings.header_timeout };
        if !timeout(limit, poll_fn(|cx| wire.poll_more(cx))).await?? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(wire)
}

/// Runs a connection until it ends, or until its client is overdue.
async fn drive<C: Future>(
    port: &Arc<Port>,
    activity: &Arc<Activity>,
    mut connection: Pin<&mut C>,
    finish: fn(Pin<&mut C>),
) -> Result<C::Output, Overdue> {
    // In a task of its own, because a connection wakes several times for each request.
    let watch = AbortOnDropHandle::new(tokio::spawn({
        let (port, activity) = (port.clone(), activity.clone());
        async move {
            // `run_until_cancelled` would make each connection's task larger.
            tokio::select! {
                biased;
                () = port.closing.cancelled() => None,
                overdue = activity.overdue(&port.settings) => Some(overdue),
            }
        }
    }));
    tokio::select! {
        biased;
        ended = &mut connection => return Ok(ended),
        watched = watch => if let Ok(Some(overdue)) = watched {
            return Err(overdue);
        },
    }
    activity.close();
    finish(connection.as_mut());
    tokio::select! {
        ended = connection => Ok(ended),
        overdue = Box::pin(activity.overdue(&port.settings)) => Err(overdue),
    }
}
