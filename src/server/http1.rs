//! HTTP/1 with a client: one request after another, all in the connection's task.
//!
//! hyper's server keeps two buffers for each connection, cuts a target off at `#` without a word,
//! and cannot let a finished response wait for the worker's other writes.

mod inflow;
mod request;
mod response;

use std::{
    future::poll_fn,
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use futures_util::{
    FutureExt,
    future::{Either, select},
};
use http::{Response, StatusCode};
use tokio::{io::AsyncWriteExt, sync::oneshot};

use self::{inflow::Inflow, request::Head, response::Manner};
use super::{port::Port, watch::Watched};
use crate::{
    message::{
        body::Body,
        handler::{Handler, Peer, Upgrade},
        http1::{self, outgoing::Outgoing},
    },
    workers::{boxed, fall_in_line},
};

const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
/// How far behind a request a close is looked for.
const READ_AHEAD: usize = 8 << 10;

pub struct Connection<'a> {
    port: &'a Port,
    peer: &'a Arc<Peer>,
    wire: Watched,
    inflow: Inflow,
    manner: Manner,
}

impl<'a> Connection<'a> {
    pub fn new(port: &'a Port, wire: Watched, peer: &'a Arc<Peer>) -> Self {
        Self { port, peer, wire, inflow: Inflow::Ended, manner: Manner::default() }
    }

    /// Until the connection has ended, or has gone over to another protocol.
    pub async fn serve(&mut self, handler: &impl Handler) -> io::Result<Option<Upgrade>> {
        loop {
            let (handling, wanted) = match self.head().await? {
                Ok(Head { request, framing, manner, awaits_continue }) => {
                    let (body, wanted);
                    (self.inflow, body, wanted) = Inflow::begin(framing, &mut self.wire.unread);
                    self.manner = manner;
                    let (request, peer) = (request.map(|()| body), self.peer);
                    (boxed(|| handler.handle(request, peer)), wanted.filter(|_| awaits_continue))
                }
                Err(status) => return self.refuse(status).await.map(|()| None),
            };
            let busy = self.wire.activity.begin();
            let (outgoing, upgrade) = self.answer(handling, wanted).await?;
            self.send(outgoing).await?;
            drop(busy);
            // An upstream that has answered early may still want the rest of the request.
            let max_text = self.port.settings.max_header;
            let is_whole = poll_fn(|cx| self.inflow.poll(&mut self.wire, max_text, cx)).await;
            if is_whole && upgrade.is_some() {
                return Ok(upgrade);
            }
            if !is_whole || !self.manner.keeps_alive {
                return self.wire.shutdown().await.map(|()| None);
            }
        }
    }

    /// Answers a head that cannot be served, and closes.
    pub async fn refuse(&mut self, status: StatusCode) -> io::Result<()> {
        let mut response = Response::new(Body::default());
        *response.status_mut() = status;
        let mut outgoing = response::encode(response, &mut Manner::default());
        poll_fn(|cx| outgoing.poll_write_to(&mut self.wire, cx)).await?;
        self.wire.shutdown().await
    }

    pub fn into_wire(self) -> Watched {
        self.wire
    }

    /// The next request's head, or the status that refuses it. Fails if there is none.
    async fn head(&mut self) -> io::Result<Result<Head, StatusCode>> {
        let (wire, max_header, mut seen) = (&mut self.wire, self.port.settings.max_header, 0);
        loop {
            request::skip_empty_lines(&mut wire.unread);
            wire.release_spent();
            if !wire.unread.is_empty() {
                let is_due = http1::has_new_line(&wire.unread, seen.min(wire.unread.len()));
                if (is_due || wire.unread.len() >= max_header)
                    && let Some(head) = Head::take(&mut wire.unread, max_header).transpose()
                {
                    return Ok(head);
                }
                wire.activity.head_begins();
            }
            seen = wire.unread.len();
            let more = poll_fn(|cx| match wire.poll_more(cx) {
                Poll::Pending if seen == 0 && wire.activity.is_closing() => Poll::Ready(Ok(false)),
                more => more,
            });
            if !more.await? {
                wire.shutdown().await?;
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// `wanted` tells when a body that the client holds back is first read.
    async fn answer(
        &mut self,
        mut handling: impl Future<Output = Response<Body>> + Unpin,
        wanted: Option<oneshot::Receiver<()>>,
    ) -> io::Result<(Outgoing, Option<Upgrade>)> {
        if let Some(wanted) = wanted {
            let mut first = select(&mut handling, wanted);
            let is_wanted = match self.attending(|_, cx| first.poll_unpin(cx)).await? {
                Either::Left((response, _)) => {
                    // There is no telling whether the client's next bytes would be the body.
                    self.manner.keeps_alive &= matches!(self.inflow, Inflow::Ended);
                    return Ok(self.encode(response));
                }
                Either::Right((wanted, _)) => wanted.is_ok(),
            };
            if is_wanted {
                self.wire.write_all(CONTINUE).await?;
                self.wire.flush().await?;
            }
        }
        let response = self.attending(|_, cx| handling.poll_unpin(cx)).await?;
        Ok(self.encode(response))
    }

    fn encode(&mut self, mut response: Response<Body>) -> (Outgoing, Option<Upgrade>) {
        let is_leaving = self.port.leaving.load(Relaxed) || self.wire.activity.is_closing();
        self.manner.keeps_alive &= !(is_leaving || self.peer.surplus || self.inflow.is_lost());
        let upgrade = response.extensions_mut().remove();
        (response::encode(response, &mut self.manner), upgrade)
    }

    async fn send(&mut self, mut outgoing: Outgoing) -> io::Result<()> {
        let sent = match poll_fn(|cx| Poll::Ready(outgoing.gather(cx))).await {
            Poll::Ready(Err(error)) => Err(error),
            _ => {
                fall_in_line().await;
                self.attending(|wire, cx| outgoing.poll_write_to(wire, cx)).await?
            }
        };
        if sent.is_err() {
            // A client that sees a close and no bytes takes the connection for stale, and sends its
            // request again.
            poll_fn(|cx| outgoing.poll_write_to(&mut self.wire, cx)).await?;
        }
        sent
    }

    /// Does `work` while the request's body flows in. Fails if the client hangs up.
    fn attending<T>(
        &mut self,
        mut work: impl FnMut(&mut Watched, &mut Context<'_>) -> Poll<T>,
    ) -> impl Future<Output = io::Result<T>> {
        let (wire, inflow, max_text) =
            (&mut self.wire, &mut self.inflow, self.port.settings.max_header);
        wire.release_spent();
        poll_fn(move |cx| {
            // First, so that a request that is complete gets under way even if a close follows it.
            let is_whole = inflow.poll(wire, max_text, cx) == Poll::Ready(true);
            if let Poll::Ready(done) = work(wire, cx) {
                return Poll::Ready(Ok(done));
            }
            // A body that the close has cut off is the handler's to answer.
            while is_whole && wire.unread.len() < READ_AHEAD {
                if !ready!(wire.poll_more(cx))? {
                    return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
                }
            }
            Poll::Pending
        })
    }
}

#[cfg(test)]
mod tests;
