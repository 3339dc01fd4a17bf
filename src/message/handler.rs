//! What a port hands its requests to.

use std::{net::SocketAddr, sync::Arc};

use http::{HeaderValue, Request, Response};
use tokio::sync::mpsc;

use super::body::Body;
use crate::{limits::meter::Share, net::Io};

pub trait Handler: Send + Sync + 'static {
    fn handle(
        &self,
        request: Request<Body>,
        peer: &Arc<Peer>,
    ) -> impl Future<Output = Response<Body>> + Send;
}

/// The other end of a connection. The connection counts against the limits while this is alive.
pub struct Peer {
    pub address: SocketAddr,
    /// The IP address as `X-Forwarded-For` has it.
    pub ip: HeaderValue,
    pub tls: bool,
    /// The connection is over the limit, and was accepted only to be refused in words.
    pub surplus: bool,
    pub _shares: (Share, Option<Share>),
}

/// Marks a request whose target was sent with a `#`, which its `Uri` no longer shows.
#[derive(Clone)]
pub struct HadFragment;

/// In a 101's extensions: where the client's connection goes once that has been sent.
#[derive(Clone)]
pub struct Upgrade(mpsc::Sender<Box<dyn Io>>);

impl Upgrade {
    pub fn new() -> (Self, impl Future<Output = Option<Box<dyn Io>>>) {
        let (sender, mut receiver) = mpsc::channel(1);
        (Self(sender), async move { receiver.recv().await })
    }

    pub fn hand_over(self, connection: impl Io) {
        _ = self.0.try_send(Box::new(connection));
    }
}
