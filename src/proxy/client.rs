//! The client, as a detached call sees it: it may be there or not, and it can hold nothing up for
//! long.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode, response::Parts};
use hyper::body::Frame;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::{Instant, timeout_at},
};

use crate::body::{Body, Polled};

/// Dropping it before [`Self::finish`] aborts a stream that has begun.
pub enum Client {
    Waiting(oneshot::Sender<Response<Body>>),
    Streaming { pieces: mpsc::UnboundedSender<Piece>, room: Arc<Semaphore> },
    Gone,
}

pub enum Piece {
    Data(Bytes, Option<OwnedSemaphorePermit>),
    End(HeaderMap),
}

impl Client {
    pub fn new() -> (Self, impl Future<Output = Response<Body>>) {
        let (sender, receiver) = oneshot::channel();
        let response = async {
            receiver.await.unwrap_or_else(|_| {
                let mut failure = Response::new(Body::default());
                *failure.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
                failure
            })
        };
        (Self::Waiting(sender), response)
    }

    pub fn has_left(&self) -> bool {
        !matches!(self, Self::Waiting(sender) if !sender.is_closed())
    }

    pub fn respond(&mut self, response: Response<Body>) {
        if let Self::Waiting(sender) = std::mem::replace(self, Self::Gone) {
            _ = sender.send(response);
        }
    }

    /// Sends the response that `make` builds around a body, which the methods below then feed.
    pub fn begin_stream(
        &mut self,
        head: Parts,
        make: impl FnOnce(Response<Body>) -> Response<Body>,
    ) {
        let (pieces, inbox) = mpsc::unbounded_channel();
        self.respond(make(Response::from_parts(head, Body::stream(Relay(Some(inbox))))));
        *self = Self::Streaming { pieces, room: Arc::new(Semaphore::new(2)) };
    }

    /// Queues bytes that count against the budget, which is what bounds the queue.
    pub fn push(&mut self, data: Bytes) {
        self.send(Piece::Data(data, None));
    }

    /// Waits until the client has room for bytes that are not counted, or drops it at `patience`.
    pub async fn push_paced(&mut self, data: Bytes, patience: Instant) {
        let Self::Streaming { room, .. } = self else { return };
        match timeout_at(patience, room.clone().acquire_owned()).await {
            Ok(Ok(permit)) => self.send(Piece::Data(data, Some(permit))),
            _ => *self = Self::Gone,
        }
    }

    pub fn finish(&mut self, last: Option<Bytes>, trailers: HeaderMap) {
        last.into_iter().for_each(|data| self.push(data));
        self.send(Piece::End(trailers));
    }

    fn send(&mut self, piece: Piece) {
        if let Self::Streaming { pieces, .. } = self
            && pieces.send(piece).is_err()
        {
            *self = Self::Gone;
        }
    }
}

/// `None` once it has ended in good order.
struct Relay(Option<mpsc::UnboundedReceiver<Piece>>);

impl hyper::body::Body for Relay {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<&'static str> {
        let Some(inbox) = &mut self.0 else { return Poll::Ready(None) };
        Poll::Ready(match ready!(inbox.poll_recv(cx)) {
            Some(Piece::Data(data, _room)) => Some(Ok(Frame::data(data))),
            Some(Piece::End(trailers)) => {
                self.0 = None;
                (!trailers.is_empty()).then(|| Ok(Frame::trailers(trailers)))
            }
            None => Some(Err("the response was cut off")),
        })
    }
}
