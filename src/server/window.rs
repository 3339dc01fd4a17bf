//! An HTTP/2 client can stall one response by keeping its window shut, while the connection looks
//! healthy. hyper then stops asking for the body, so it has to be taken away from outside.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes};
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;

use crate::message::body::{BoxError, Polled};

const SLICE: usize = 16 << 10;

/// The responses that are being sent on one connection.
pub struct Responses<B>(Mutex<Vec<Weak<Mutex<Sending<B>>>>>);

struct Sending<B> {
    /// `None` once it has been taken away.
    body: Option<B>,
    /// What is left of the last frame.
    rest: Bytes,
    /// When a slice was handed over, if no other has been asked for since.
    handed_at: Option<Instant>,
}

/// Hands its bytes over in small copies, so that what hyper holds keeps no buffer alive.
pub struct Revocable<B> {
    sending: Arc<Mutex<Sending<B>>>,
    /// Held back for one turn, as a reset takes with it what has not been written. A client that has
    /// had no head may send its request again.
    error: Option<BoxError>,
}

impl<B> Default for Responses<B> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<B> Responses<B> {
    pub fn add(&self, body: B) -> Revocable<B> {
        let sending =
            Arc::new(Mutex::new(Sending { body: Some(body), rest: Bytes::new(), handed_at: None }));
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|sending| sending.strong_count() > 0);
        }
        all.push(Arc::downgrade(&sending));
        Revocable { sending, error: None }
    }

    /// Drops each body whose client has taken nothing for `limit`. Its stream ends in a reset.
    pub fn revoke_stalled(&self, limit: Duration) {
        for sending in self.0.lock().iter().filter_map(Weak::upgrade) {
            let mut sending = sending.lock();
            if sending.handed_at.is_some_and(|at| at.elapsed() >= limit) {
                *sending = Sending { body: None, rest: Bytes::new(), handed_at: None };
            }
        }
    }
}

impl<B: Body<Data = Bytes, Error = BoxError> + Unpin> Sending<B> {
    fn poll_slice(&mut self, cx: &mut Context<'_>) -> Polled<BoxError> {
        let Self { body, rest, handed_at } = self;
        let Some(body) = body else { return Poll::Ready(Some(Err("the client stalled".into()))) };
        *handed_at = None;
        if rest.is_empty() {
            match ready!(Pin::new(body).poll_frame(cx)?).map(Frame::into_data) {
                Some(Ok(data)) => *rest = data,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
        }
        let slice = Bytes::copy_from_slice(&rest[..rest.len().min(SLICE)]);
        if slice.len() < rest.len() {
            rest.advance(slice.len())
        } else {
            *rest = Bytes::new()
        }
        *handed_at = Some(Instant::now());
        Poll::Ready(Some(Ok(Frame::data(slice))))
    }
}

impl<B: Body<Data = Bytes, Error = BoxError> + Unpin> Body for Revocable<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<BoxError> {
        let Self { sending, error } = self.get_mut();
        if let Some(error) = error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        match ready!(sending.lock().poll_slice(cx)) {
            Some(Err(fresh)) => {
                *error = Some(fresh);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            frame => Poll::Ready(frame),
        }
    }

    fn is_end_stream(&self) -> bool {
        let sending = self.sending.lock();
        self.error.is_none()
            && sending.rest.is_empty()
            && sending.body.as_ref().is_some_and(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let sending = self.sending.lock();
        let unread = sending.body.as_ref().and_then(|body| body.size_hint().exact());
        unread.map_or_else(SizeHint::new, |unread| {
            SizeHint::with_exact(unread + sending.rest.len() as u64)
        })
    }
}
