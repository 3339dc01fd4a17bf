//! One HTTP/1 connection, driven by whoever waits for its response.
//!
//! hyper's client takes a task, two channels and two buffers for each connection. This takes none
//! of them, but for a task while a request is too large or too slow to be written at once.

mod request;
mod response;

use std::{
    future::poll_fn,
    io::{self, Cursor},
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::select};
use http::{Method, Request, Response};
use hyper::body::SizeHint;
use tokio::{
    io::{AsyncReadExt, ReadHalf, WriteHalf},
    task::coop::unconstrained,
};
use tokio_util::task::AbortOnDropHandle;

use self::response::Head;
use super::{origin::Error, settings::MAX_HEAD};
use crate::{
    message::{
        body::{Body, Polled},
        http1::{self, framing::Framing},
    },
    net::Io,
};

/// The most that a chunk's size line, or all the trailers, may take.
const MAX_TEXT: usize = 16 << 10;

/// A connection between two requests.
pub struct Link {
    reader: ReadHalf<Box<dyn Io>>,
    writer: WriteHalf<Box<dyn Io>>,
}

impl Link {
    pub fn new(io: Box<dyn Io>) -> Self {
        let (reader, writer) = tokio::io::split(io);
        Self { reader, writer }
    }

    /// False if the server has closed it, or has said something unasked.
    pub fn is_quiet(&mut self) -> bool {
        at_once(self.reader.read(&mut [0])).is_none()
    }

    /// The first bytes are written before this returns.
    pub fn send(self, request: Request<Body>) -> io::Result<Exchange> {
        let Self { reader, mut writer } = self;
        let wants_body = request.method() != Method::HEAD;
        let mut outgoing = request::encode(request);
        let writer = match at_once(poll_fn(|cx| outgoing.poll_write_to(&mut writer, cx))) {
            Some(written) => written.map(|()| Writer::Done(writer))?,
            None => Writer::Busy(AbortOnDropHandle::new(tokio::spawn(async move {
                poll_fn(|cx| outgoing.poll_write_to(&mut writer, cx)).await.map(|()| writer)
            }))),
        };
        let (unread, framing) = (Bytes::new(), Framing::UntilClose);
        Ok(Exchange { reader, writer, unread, wants_body, framing, keeps_alive: false })
    }
}

/// A connection with a request on it. Once the head has been read, it is the response's body.
pub struct Exchange {
    reader: ReadHalf<Box<dyn Io>>,
    writer: Writer,
    unread: Bytes,
    wants_body: bool,
    framing: Framing,
    keeps_alive: bool,
}

type Upload = AbortOnDropHandle<io::Result<WriteHalf<Box<dyn Io>>>>;

enum Writer {
    Done(WriteHalf<Box<dyn Io>>),
    Busy(Upload),
    Failed(io::Error),
}

impl Exchange {
    /// The final head. Interim ones are skipped.
    pub async fn head(&mut self) -> Result<Response<()>, Error> {
        loop {
            let seen = self.unread.len();
            if !poll_fn(|cx| self.poll_more(cx)).await.map_err(Error::broken)? {
                return Err(Error::Broken("it closed the connection without an answer".into()));
            }
            if http1::has_new_line(&self.unread, seen) {
                while let Some(head) = Head::take(&mut self.unread, self.wants_body)? {
                    if !head.is_interim() {
                        (self.framing, self.keeps_alive) = (head.framing, head.keeps_alive);
                        return Ok(head.response);
                    }
                }
            }
            if self.unread.len() >= MAX_HEAD {
                return Err(response::too_large());
            }
        }
    }

    /// After the body's end: the connection, if it can take another request.
    pub fn finish(self) -> Option<Link> {
        match self.writer {
            Writer::Done(writer) if self.keeps_alive && self.unread.is_empty() => {
                return Some(Link { reader: self.reader, writer });
            }
            Writer::Busy(upload) => drop(tokio::spawn(upload_on(upload, self.reader))),
            _ => {}
        }
        None
    }

    /// After a 101: the connection's bytes in both directions.
    pub async fn into_tunnel(self) -> Option<impl Io> {
        let writer = match self.writer {
            Writer::Done(writer) => writer,
            Writer::Busy(upload) => upload.await.ok()?.ok()?,
            Writer::Failed(_) => return None,
        };
        Some(tokio::io::join(Cursor::new(self.unread).chain(self.reader), writer))
    }

    /// Adds to `unread`. False at the connection's end.
    fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let read = http1::poll_more(&mut self.reader, &mut self.unread, cx);
        if let Writer::Busy(upload) = &mut self.writer
            && let Poll::Ready(ended) = upload.poll_unpin(cx)
        {
            let ended = ended.unwrap_or_else(|panic| Err(panic.into()));
            self.writer = ended.map_or_else(Writer::Failed, Writer::Done);
        }
        match (read, &self.writer) {
            // The server would wait for ever for the rest of a request that has broken off.
            (Poll::Pending, Writer::Failed(why)) => {
                Poll::Ready(Err(io::Error::other(why.to_string())))
            }
            (read, _) => read,
        }
    }
}

impl hyper::body::Body for Exchange {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<io::Error> {
        let this = self.get_mut();
        loop {
            let frame = this.framing.take(&mut this.unread, MAX_TEXT)?;
            if frame.is_some() || this.is_end_stream() {
                return Poll::Ready(frame.map(Ok));
            }
            if !ready!(this.poll_more(cx))? {
                this.framing.close()?;
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.framing.left() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.framing.left().map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// A server that has answered early may still want the rest of the request, until it hangs up.
async fn upload_on(upload: Upload, mut reader: ReadHalf<Box<dyn Io>>) {
    select(upload, pin!(reader.read_u8())).await;
}

/// `None` if it would have to wait. A task that has used up its turn is no reason to.
fn at_once<T>(work: impl Future<Output = T>) -> Option<T> {
    unconstrained(work).now_or_never()
}

#[cfg(test)]
mod tests;
