//! A request's body, from the connection's task to whichever task reads it.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::PollSender;

use crate::{
    message::{
        body::{Body, Polled},
        http1::framing::Framing,
    },
    server::watch::Watched,
};

/// `None` is the end. A channel that closes without it has lost its connection.
type Piece = io::Result<Option<Frame<Bytes>>>;

/// The connection's side.
pub enum Inflow {
    Ended,
    Open(Box<Pump>),
    /// It broke, or its reader left. Where the next request begins is not known.
    Lost,
}

pub struct Pump {
    framing: Framing,
    pieces: PollSender<Piece>,
    /// Closed when the reader has left.
    reader: oneshot::Sender<()>,
}

/// The reader's side.
struct Arriving {
    pieces: mpsc::Receiver<Piece>,
    /// `None` while that is not known.
    left: Option<u64>,
    wanted: Option<oneshot::Sender<()>>,
    _present: oneshot::Receiver<()>,
}

impl Inflow {
    /// Most bodies arrive with their head. For the others, the last part tells when one is first read.
    pub fn begin(
        framing: Framing,
        unread: &mut Bytes,
    ) -> (Self, Body, Option<oneshot::Receiver<()>>) {
        let left = framing.left();
        if let Some(length) = left.filter(|length| *length <= unread.len() as u64) {
            return (Self::Ended, unread.split_to(length as usize).into(), None);
        }
        let (sender, pieces) = mpsc::channel(1);
        let ((wanted, is_wanted), (reader, _present)) = (oneshot::channel(), oneshot::channel());
        let pump = Box::new(Pump { framing, pieces: PollSender::new(sender), reader });
        let body = Body::stream(Arriving { pieces, left, wanted: Some(wanted), _present });
        (Self::Open(pump), body, Some(is_wanted))
    }

    /// Passes on what the reader has room for. Ready with whether the body was read to its end.
    pub fn poll(
        &mut self,
        wire: &mut Watched,
        max_text: usize,
        cx: &mut Context<'_>,
    ) -> Poll<bool> {
        if let Self::Open(pump) = self {
            *self = if ready!(pump.poll(wire, max_text, cx)) { Self::Ended } else { Self::Lost };
        }
        Poll::Ready(matches!(self, Self::Ended))
    }

    pub fn is_lost(&self) -> bool {
        match self {
            Self::Ended => false,
            Self::Open(pump) => pump.reader.is_closed(),
            Self::Lost => true,
        }
    }
}

impl Pump {
    fn poll(&mut self, wire: &mut Watched, max_text: usize, cx: &mut Context<'_>) -> Poll<bool> {
        while self.reader.poll_closed(cx).is_pending()
            && ready!(self.pieces.poll_reserve(cx)).is_ok()
        {
            let piece = ready!(self.poll_piece(wire, max_text, cx));
            let is_broken = piece.is_err();
            _ = self.pieces.send_item(piece);
            if is_broken || self.framing.left() == Some(0) {
                return Poll::Ready(!is_broken);
            }
        }
        Poll::Ready(false)
    }

    fn poll_piece(
        &mut self,
        wire: &mut Watched,
        max_text: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Piece> {
        loop {
            let frame = self.framing.take(&mut wire.unread, max_text)?;
            if frame.is_some() || self.framing.left() == Some(0) {
                return Poll::Ready(Ok(frame));
            }
            if !ready!(wire.poll_more(cx))? {
                self.framing.close()?;
            }
        }
    }
}

impl hyper::body::Body for Arriving {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<io::Error> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        if let Some(wanted) = self.wanted.take() {
            _ = wanted.send(());
        }
        let piece = ready!(self.pieces.poll_recv(cx));
        let frame = piece.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))?;
        self.left = match frame.as_ref().and_then(Frame::data_ref) {
            Some(data) => self.left.map(|left| left - data.len() as u64),
            None => Some(0),
        };
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.left == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}
