//! Connections to the upstream that are kept for the next request.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::Bytes;
use hyper::{
    body::{Body as _, Incoming, SizeHint},
    client::conn::{http1, http2},
};
use parking_lot::Mutex;

use super::Protocol;
use crate::body::{Body, Polled};

/// What nearly every server allows. Beyond it a request would queue, so it gets a new connection.
const MAX_STREAMS: usize = 100;

/// An HTTP/2 connection takes new streams for this long, so one that died in silence is not used
/// for ever. Pings would tell sooner, but gRPC servers hang up on those.
const MAX_AGE: Duration = Duration::from_secs(30);

pub enum Sender {
    Http1(http1::SendRequest<Body>),
    /// Each clone of the `Arc` beyond the pool's own stands for one stream.
    Http2(http2::SendRequest<Body>, Arc<()>),
}

struct Shared {
    sender: http2::SendRequest<Body>,
    streams: Arc<()>,
    opened: Instant,
    last_used: Instant,
}

pub struct Pool {
    /// Newest last. The newest is reused first, so that the surplus of a burst times out.
    idle: Mutex<VecDeque<(Instant, http1::SendRequest<Body>)>>,
    shared: Mutex<Vec<Shared>>,
    idle_timeout: Duration,
}

impl Pool {
    pub fn start(idle_timeout: Duration) -> Arc<Self> {
        let pool =
            Arc::new(Self { idle: Mutex::default(), shared: Mutex::default(), idle_timeout });
        let weak = Arc::downgrade(&pool);
        tokio::spawn(async move {
            while weak.upgrade().map(|pool| pool.close_idle()).is_some() {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        });
        pool
    }

    pub fn take(&self, protocol: Protocol) -> Option<Sender> {
        match protocol {
            Protocol::Http1 => self.take_idle(),
            Protocol::Http2 => self.take_stream(),
            Protocol::Auto => self.take_stream().or_else(|| self.take_idle()),
        }
    }

    /// Adds a new HTTP/2 connection, and returns its first stream.
    pub fn share(&self, sender: http2::SendRequest<Body>) -> Sender {
        let streams = Arc::new(());
        let first = Sender::Http2(sender.clone(), streams.clone());
        self.shared.lock().push(Shared {
            sender,
            streams,
            opened: Instant::now(),
            last_used: Instant::now(),
        });
        first
    }

    pub fn lend(self: &Arc<Self>, sender: Sender, body: Incoming) -> Reply {
        let mut reply = Reply { body, loan: Some((self.clone(), sender)) };
        if reply.body.is_end_stream() {
            reply.give_back();
        }
        reply
    }

    fn take_idle(&self) -> Option<Sender> {
        let mut idle = self.idle.lock();
        // One that is not ready is still sending a body, or has been closed.
        let usable = |(since, sender): &(Instant, http1::SendRequest<Body>)| {
            sender.is_ready() && since.elapsed() < self.idle_timeout
        };
        std::iter::from_fn(|| idle.pop_back()).find(usable).map(|(_, sender)| Sender::Http1(sender))
    }

    fn take_stream(&self) -> Option<Sender> {
        let mut shared = self.shared.lock();
        let has_room = |shared: &&mut Shared| {
            !shared.sender.is_closed() && Arc::strong_count(&shared.streams) <= MAX_STREAMS
        };
        let shared = shared.iter_mut().find(has_room)?;
        shared.last_used = Instant::now();
        Some(Sender::Http2(shared.sender.clone(), shared.streams.clone()))
    }

    /// Stops new streams on a connection that has been told to go away.
    pub fn retire(&self, sender: &Sender) {
        if let Sender::Http2(_, streams) = sender {
            self.shared.lock().retain(|shared| !Arc::ptr_eq(&shared.streams, streams));
        }
    }

    fn close_idle(&self) {
        let fresh = |since: &Instant| since.elapsed() < self.idle_timeout;
        self.idle.lock().retain(|(since, _)| fresh(since));
        self.shared.lock().retain(|shared| {
            let busy = Arc::strong_count(&shared.streams) > 1;
            !shared.sender.is_closed()
                && shared.opened.elapsed() < MAX_AGE
                && (busy || fresh(&shared.last_used))
        });
    }
}

/// A response body. Its connection goes back to the pool once it has been read to the end.
pub struct Reply {
    body: Incoming,
    loan: Option<(Arc<Pool>, Sender)>,
}

impl Reply {
    fn give_back(&mut self) {
        if let Some((pool, Sender::Http1(sender))) = self.loan.take() {
            pool.idle.lock().push_back((Instant::now(), sender));
        }
    }
}

impl hyper::body::Body for Reply {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<hyper::Error> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match &frame {
            Some(Err(_)) => self.loan = None,
            Some(Ok(frame)) if frame.is_data() && !self.body.is_end_stream() => {}
            _ => self.give_back(),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
