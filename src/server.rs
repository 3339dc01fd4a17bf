//! Accepting connections, speaking HTTP on them, and letting them go at shutdown.

mod connection;
mod watch;
mod window;

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::error;

use crate::{
    body::Body,
    meter::{Meter, Share},
    throttle::Throttle,
};

const BACKLOG: u32 = 4096;
/// How many connections over the limit are kept just long enough to be told so.
const OVERFLOW: usize = 256;

#[derive(Clone, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    pub tls: Option<Arc<ServerConfig>>,
    pub max_header: usize,
    pub max_connections: usize,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
    /// How long a client may take nothing of a response.
    pub stall_timeout: Duration,
}

impl Settings {
    pub fn new(listen: SocketAddr) -> Self {
        Self {
            listen,
            tls: None,
            max_header: 64 << 10,
            max_connections: 20_000,
            header_timeout: Duration::from_secs(10),
            // Longer than the 60 s after which load balancers close, so that they close first.
            idle_timeout: Duration::from_secs(75),
            stall_timeout: Duration::from_secs(30),
        }
    }
}

pub trait Handler: Send + Sync + 'static {
    fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: Arc<Peer>,
    ) -> impl Future<Output = Response<Body>> + Send;
}

/// The other end of a connection. The connection counts against the limit while this is alive.
pub struct Peer {
    pub address: SocketAddr,
    /// The IP address as `X-Forwarded-For` has it.
    pub ip: HeaderValue,
    pub tls: bool,
    /// The connection is over the limit, and was accepted only to be refused in words.
    pub surplus: bool,
    _share: Share,
}

pub struct Server {
    settings: Settings,
    address: SocketAddr,
    connections: Meter,
    leaving: AtomicBool,
    closing: CancellationToken,
    tasks: TaskTracker,
}

/// A port that is open, and on which connections queue until it is served.
pub struct Listener(TcpListener, Arc<Server>);

impl Listener {
    pub fn bind(settings: Settings) -> Result<Self, String> {
        let listen = settings.listen;
        let bind = || {
            let socket = if listen.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
            socket.set_reuseaddr(true)?;
            socket.bind(listen)?;
            Ok::<_, std::io::Error>((socket.local_addr()?, socket.listen(BACKLOG)?))
        };
        let (address, listener) =
            bind().map_err(|error| format!("cannot listen on {listen}: {error}"))?;
        let connections = Meter::new(settings.max_connections);
        let (leaving, closing, tasks) = Default::default();
        Ok(Self(
            listener,
            Arc::new(Server { settings, address, connections, leaving, closing, tasks }),
        ))
    }

    pub fn serve(self, handler: Arc<impl Handler>) -> Arc<Server> {
        let Self(listener, server) = self;
        server.tasks.spawn(server.clone().accept(listener, handler));
        server
    }
}

impl Server {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn connections(&self) -> usize {
        self.connections.used()
    }

    /// From now on each response asks its client to take the next request elsewhere.
    pub fn leave(&self) {
        self.leaving.store(true, Relaxed);
    }

    /// Closes the port, and returns when every request under way has been answered.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, handler: Arc<impl Handler>) {
        let (overflow, failures) = (Meter::new(OVERFLOW), Throttle::default());
        loop {
            // What has already been queued is served even at shutdown.
            let accepted = tokio::select! {
                biased;
                accepted = listener.accept() => accepted,
                () = self.closing.cancelled() => return,
            };
            let (stream, address) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    if let Some(suppressed) = failures.admit() {
                        error!(%error, suppressed, "cannot accept a connection");
                    }
                    let pause = tokio::time::sleep(Duration::from_millis(20));
                    match self.closing.run_until_cancelled(pause).await {
                        Some(()) => continue,
                        None => return,
                    }
                }
            };
            let regular = self.connections.take(1);
            let surplus = regular.is_none();
            let ip = HeaderValue::try_from(address.ip().to_canonical().to_string());
            if let (Some(_share), Ok(ip)) = (regular.or_else(|| overflow.take(1)), ip) {
                let peer = Peer { address, ip, tls: self.settings.tls.is_some(), surplus, _share };
                let (server, handler) = (self.clone(), handler.clone());
                self.tasks.spawn(connection::serve(server, handler, stream, Arc::new(peer)));
            }
        }
    }
}
