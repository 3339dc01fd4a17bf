//! A message on its way out. Its framing is decided here, whatever its fields say.

use std::{
    collections::HashSet,
    io::{self, Cursor, Write},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, header};
use hyper::body::{Body as _, Frame};
use tokio::io::AsyncWrite;
use tokio_util::io::poll_write_buf;

use super::fields;
use crate::{message::body::Body, policy::coding::list};

/// Pieces of a body are copied behind each other up to this size, and leave in one write.
const GATHER: usize = 8 << 10;

/// What must be known before the body, and so is no trailer (RFC 9110 section 6.5.1).
const HEAD_ONLY: [HeaderName; 12] = [
    header::AUTHORIZATION,
    header::CACHE_CONTROL,
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_RANGE,
    header::CONTENT_TYPE,
    header::HOST,
    header::MAX_FORWARDS,
    header::SET_COOKIE,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
];

pub struct Outgoing {
    /// These three are written next, in this order.
    gathered: Cursor<Vec<u8>>,
    large: Bytes,
    after: &'static [u8],
    /// `None` once all of it has been queued, or it has failed.
    body: Option<Body>,
    rest: Rest,
}

/// How what is left of a body is sent.
pub enum Rest {
    Bytes(u64),
    /// With the trailers that may follow.
    Chunks(HashSet<HeaderName>),
    UntilClose,
}

impl Rest {
    /// By length if that is known. Otherwise in chunks, with the trailers that `headers` announce.
    pub fn of(headers: &HeaderMap, body: &Body) -> Self {
        let declared = || fields::length(headers.get(header::CONTENT_LENGTH)?.as_bytes());
        body.size_hint().exact().or_else(declared).map(Self::Bytes).unwrap_or_else(|| {
            let names = list(headers, &header::TRAILER).filter_map(|name| name.try_into().ok());
            Self::Chunks(names.filter(|name| !HEAD_ONLY.contains(name)).collect())
        })
    }

    /// Empty, with room for a usual head and for a body that can leave with it.
    pub fn room(&self) -> Vec<u8> {
        Vec::with_capacity(match *self {
            Self::Bytes(length) if length < GATHER as u64 => 512 + length as usize,
            _ => 1024,
        })
    }

    /// Adds the field that tells the other side.
    pub fn declare(&self, head: &mut Vec<u8>) {
        match self {
            Self::Bytes(length) => {
                let mut digits = itoa::Buffer::new();
                fields::encode(head, &header::CONTENT_LENGTH, digits.format(*length).as_bytes());
            }
            Self::Chunks(_) => fields::encode(head, &header::TRANSFER_ENCODING, b"chunked"),
            Self::UntilClose => {}
        }
    }
}

impl Outgoing {
    /// `head` has all its lines but the empty one.
    pub fn new(mut head: Vec<u8>, body: Body, rest: Rest) -> Self {
        head.extend_from_slice(b"\r\n");
        let gathered = Cursor::new(head);
        Self { gathered, large: Bytes::new(), after: b"", body: Some(body), rest }
    }

    /// Ready when all has been written. If the body fails, another call writes what came before that.
    pub fn poll_write_to(
        &mut self,
        io: &mut (impl AsyncWrite + Unpin),
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let awaits_body = self.gather(cx)?.is_pending();
            let mut queued = (&mut self.gathered).chain(&mut self.large).chain(&mut self.after);
            while queued.has_remaining() {
                if ready!(poll_write_buf(Pin::new(&mut *io), cx, &mut queued))? == 0 {
                    return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
                }
            }
            (self.gathered, self.large) = Default::default();
            if awaits_body || self.body.is_none() {
                ready!(Pin::new(&mut *io).poll_flush(cx))?;
                return if awaits_body { Poll::Pending } else { Poll::Ready(Ok(())) };
            }
        }
    }

    /// Queues what there is of the body, up to one write's worth. Pending if it has to wait for more.
    pub fn gather(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.large.is_empty()
            && self.after.is_empty()
            && self.gathered.get_ref().len() < GATHER
            && let Some(body) = &mut self.body
        {
            let queued = match ready!(Pin::new(body).poll_frame(cx)) {
                Some(Ok(frame)) => self.queue(frame),
                Some(Err(error)) => Err(io::Error::other(error)),
                None => self.queue_end(&HeaderMap::new()),
            };
            queued.inspect_err(|_| self.body = None)?;
        }
        Poll::Ready(Ok(()))
    }

    fn queue(&mut self, frame: Frame<Bytes>) -> io::Result<()> {
        let data = match frame.into_data() {
            Ok(data) => data,
            Err(last) => return self.queue_end(&last.into_trailers().unwrap_or_default()),
        };
        let (gathered, mut after) = (self.gathered.get_mut(), &b""[..]);
        match &mut self.rest {
            Rest::Bytes(left) => {
                *left = left.checked_sub(data.len() as u64).ok_or_else(wrong_length)?;
                self.body.take_if(|body| *left == 0 && body.is_end_stream());
            }
            // An empty chunk would end the body.
            Rest::Chunks(_) if !data.is_empty() => {
                write!(gathered, "{:X}\r\n", data.len())?;
                after = b"\r\n";
            }
            Rest::Chunks(_) | Rest::UntilClose => {}
        }
        if data.len() < GATHER {
            gathered.extend_from_slice(&data);
            gathered.extend_from_slice(after);
        } else {
            (self.large, self.after) = (data, after);
        }
        Ok(())
    }

    fn queue_end(&mut self, trailers: &HeaderMap) -> io::Result<()> {
        self.body = None;
        let gathered = self.gathered.get_mut();
        match &self.rest {
            Rest::Bytes(0) | Rest::UntilClose => {}
            Rest::Bytes(_) => return Err(wrong_length()),
            Rest::Chunks(allowed) => {
                gathered.extend_from_slice(b"0\r\n");
                for (name, value) in trailers.iter().filter(|(name, _)| allowed.contains(*name)) {
                    fields::encode(gathered, name, value.as_bytes());
                }
                gathered.extend_from_slice(b"\r\n");
            }
        }
        Ok(())
    }
}

fn wrong_length() -> io::Error {
    io::Error::other("the body is not as long as declared")
}
