//! Notices a client that is too slow. The request's way only sets flags; one slow timer for each
//! connection looks at them.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Instant,
};

use super::{
    settings::Settings,
    window::{Responses, Revocable},
};
use crate::{
    message::{
        body::{Body, Guarded},
        http1,
    },
    net::Io,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overdue {
    Idle,
    Head,
    Stalled,
}

#[derive(Default)]
pub struct Activity {
    open_requests: AtomicUsize,
    head_begun: AtomicBool,
    blocked: AtomicBool,
    /// Something was written or a request began since the last look.
    moved: AtomicBool,
    responses: Responses<Guarded<Body, Busy>>,
    /// The port is closing, so the connection takes no further request.
    closing: AtomicBool,
}

/// One request, from its head to the end of its response.
pub struct Busy(Arc<Activity>);

impl Busy {
    /// An HTTP/2 response's body, with its request counted as open for as long as it is being sent.
    pub fn sending(self, body: Body) -> Revocable<Guarded<Body, Self>> {
        self.0.clone().responses.add(Guarded::new(body, self))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.open_requests.fetch_sub(1, Relaxed);
    }
}

impl Activity {
    pub fn head_begins(&self) {
        self.head_begun.store(true, Relaxed);
    }

    pub fn begin(self: &Arc<Self>) -> Busy {
        self.open_requests.fetch_add(1, Relaxed);
        self.head_begun.store(false, Relaxed);
        self.moved.store(true, Relaxed);
        Busy(self.clone())
    }

    pub fn close(&self) {
        self.closing.store(true, Relaxed);
    }

    pub fn is_closing(&self) -> bool {
        self.closing.load(Relaxed)
    }

    /// Returns at most a quarter of the shortest limit after one has been passed.
    pub async fn overdue(&self, settings: &Settings) -> Overdue {
        let Settings { header_timeout, idle_timeout, stall_timeout, .. } = *settings;
        let tick = header_timeout.min(idle_timeout).min(stall_timeout) / 8;
        let (mut waiting, mut since) = (None, Instant::now());
        loop {
            self.responses.revoke_stalled(stall_timeout);
            let now = if self.blocked.load(Relaxed) {
                Some((Overdue::Stalled, stall_timeout))
            } else if self.open_requests.load(Relaxed) > 0 {
                None
            } else if self.head_begun.load(Relaxed) {
                Some((Overdue::Head, header_timeout))
            } else {
                Some((Overdue::Idle, idle_timeout))
            };
            if self.moved.swap(false, Relaxed) || now != waiting {
                (waiting, since) = (now, Instant::now());
            }
            match waiting {
                Some((overdue, limit)) if since.elapsed() >= limit => return overdue,
                _ => tokio::time::sleep(tick).await,
            }
        }
    }

    fn wrote(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.blocked.store(written.is_pending(), Relaxed);
        if written.is_ready() {
            self.moved.store(true, Relaxed);
        }
        written
    }
}

/// A connection that reports to its [`Activity`].
pub struct Watched {
    io: Box<dyn Io>,
    /// What has been read ahead.
    pub unread: Bytes,
    pub activity: Arc<Activity>,
}

impl Watched {
    pub fn new(io: Box<dyn Io>) -> Self {
        Self { io, unread: Bytes::new(), activity: Arc::default() }
    }

    /// Adds to `unread`. False at the connection's end.
    pub fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        http1::poll_more(&mut self.io, &mut self.unread, cx)
    }

    /// Even when `unread` is empty, it keeps alive the buffer that it was the end of.
    pub fn release_spent(&mut self) {
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.release_spent();
            return Pin::new(&mut self.io).poll_read(cx, buf);
        }
        let length = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write(cx, buf);
        self.activity.wrote(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write_vectored(cx, bufs);
        self.activity.wrote(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    /// With TLS, this is where the last bytes wait for the client.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.io).poll_flush(cx);
        self.activity.blocked.store(flushed.is_pending(), Relaxed);
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
