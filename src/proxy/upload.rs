//! A request's body: streamed to the upstream, or read whole before a claim.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, header, request::Parts};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout, timeout_at},
};

use crate::{
    limits::{
        budget::{Budget, Purpose},
        buffer::{Buffer, Full},
    },
    message::{
        body::{Body, BoxError, Polled},
        fields,
    },
    policy::problem::{Problem, Retry},
    telemetry::log,
};

/// A body that trickles in more slowly than this, in bytes a second, holds its buffer too long.
const MIN_RATE: usize = 4 << 10;
/// How long the rest of a refused body is read. Closing with bytes unread would reset the
/// connection, and the client might never see why it was refused.
const LINGER: Duration = Duration::from_secs(5);

pub const CUT_OFF: Problem =
    Problem::BodyInvalid("The body ended early, or its framing is broken.");

pub struct Upload {
    /// `None` once it has ended.
    body: Option<Body>,
    /// A frame that was read ahead.
    first: Option<Result<Frame<Bytes>, BoxError>>,
    /// The client waits for `100 Continue`, which is sent when the body is first read.
    held_back: bool,
    progress: Option<Progress>,
    tap: Option<Box<Tap>>,
}

/// How a streamed body is getting on, which decides who is to blame for a delay or a failure.
#[derive(Clone)]
pub struct Progress(Arc<Mutex<(Flow, Instant)>>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    AwaitsUpstream,
    AwaitsClient,
    Broken,
}

impl Progress {
    /// The state, and when the last piece moved.
    pub fn get(&self) -> (Flow, Instant) {
        *self.0.lock()
    }
}

struct Tap {
    copy: Result<Buffer, Full>,
    limit: usize,
    done: oneshot::Sender<Result<Bytes, Problem>>,
}

impl Tap {
    fn push(&mut self, data: &[u8]) {
        if let Ok(Err(full)) = self.copy.as_mut().map(|copy| copy.push(data)) {
            self.copy = Err(full);
        }
    }

    fn finish(self) {
        _ = self.done.send(self.copy.map(Buffer::finish).map_err(|full| match full {
            Full::Limit => Problem::RequestTooLarge { limit: self.limit },
            Full::Budget => Problem::Overloaded,
        }));
    }
}

impl Upload {
    pub fn new(body: Body, head: &Parts) -> Self {
        let body = Some(body).filter(|body| !body.is_end_stream());
        let held_back = body.is_some() && head.headers.contains_key(header::EXPECT);
        Self { body, first: None, held_back, progress: None, tap: None }
    }

    /// Makes a copy of the body as it streams past.
    pub fn tap(
        &mut self,
        budget: &Budget,
        limit: usize,
    ) -> oneshot::Receiver<Result<Bytes, Problem>> {
        let (copy, (done, copied)) =
            (Buffer::new(budget, Purpose::Request, &self.size_hint(), limit), oneshot::channel());
        self.tap = Some(Box::new(Tap { copy, limit, done }));
        copied
    }

    /// The body to forward, with its progress if it is still coming from the client.
    pub fn stream(mut self) -> (Body, Option<Progress>) {
        // Most bodies arrive with their head, and need none of the bookkeeping of a stream.
        if self.size_hint().exact().is_some() && !self.held_back {
            match self.frame().now_or_never().flatten() {
                Some(Ok(frame)) if frame.is_data() && self.body.is_none() => {
                    return (frame.into_data().unwrap_or_default().into(), None);
                }
                first => self.first = first,
            }
        }
        if self.is_end_stream() {
            self.tap.take().into_iter().for_each(|tap| tap.finish());
            return (Body::default(), None);
        }
        let progress = Progress(Arc::new(Mutex::new((Flow::AwaitsUpstream, Instant::now()))));
        self.progress = Some(progress.clone());
        (Body::stream(self), Some(progress))
    }

    /// Reads the body and its trailers. The bytes count against the budget until they are dropped.
    pub async fn read(
        &mut self,
        budget: &Budget,
        limit: usize,
        body_timeout: Duration,
    ) -> Result<(Bytes, HeaderMap), Problem> {
        let refuse = |full| match full {
            Full::Limit => Problem::RequestTooLarge { limit },
            Full::Budget => log::overloaded("max_buffered"),
        };
        let mut buffer =
            Buffer::new(budget, Purpose::Request, &self.size_hint(), limit).map_err(refuse)?;
        let mut trailers = HeaderMap::new();

        let started = Instant::now();
        while !self.is_end_stream() {
            let earned = Duration::from_secs((buffer.bytes().len() / MIN_RATE) as u64);
            let deadline = (started + earned).min(Instant::now()) + body_timeout;
            let frame = timeout_at(deadline, self.frame()).await;
            let Some(frame) = frame.map_err(|_| Problem::RequestTimeout(Retry::Safe))? else {
                break;
            };
            match frame.map_err(|_| CUT_OFF)?.into_data() {
                Ok(data) => buffer.push(&data).map_err(refuse)?,
                Err(frame) => trailers = frame.into_trailers().unwrap_or_default(),
            }
        }
        Ok((buffer.finish(), trailers))
    }
}

impl hyper::body::Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<BoxError> {
        let this = self.get_mut();
        if let Some(first) = this.first.take() {
            return Poll::Ready(Some(first));
        }
        let Some(body) = &mut this.body else { return Poll::Ready(None) };
        this.held_back = false;
        let mut polled = Pin::new(&mut *body).poll_frame(cx);
        let (flow, ended) = match &mut polled {
            Poll::Pending => (Flow::AwaitsClient, false),
            Poll::Ready(None) => (Flow::AwaitsUpstream, true),
            Poll::Ready(Some(Err(_))) => (Flow::Broken, true),
            Poll::Ready(Some(Ok(frame))) => {
                if let Some(trailers) = frame.trailers_mut() {
                    fields::strip(trailers, fields::is_ours);
                }
                if let (Some(tap), Some(data)) = (&mut this.tap, frame.data_ref()) {
                    tap.push(data);
                }
                (Flow::AwaitsUpstream, frame.is_trailers() || body.is_end_stream())
            }
        };
        if let Some(Progress(progress)) = &this.progress {
            let mut progress = progress.lock();
            *progress = (flow, if polled.is_ready() { Instant::now() } else { progress.1 });
        }
        if ended {
            this.body = None;
            this.tap
                .take()
                .filter(|_| flow != Flow::Broken)
                .into_iter()
                .for_each(|tap| tap.finish());
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_none() && self.first.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.first, &self.body) {
            // The head still has the length.
            (Some(_), _) => SizeHint::new(),
            (None, Some(body)) => body.size_hint(),
            (None, None) => SizeHint::with_exact(0),
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|_| !self.held_back)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async move { timeout(LINGER, discard).await });
        }
    }
}
