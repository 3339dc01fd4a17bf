//! HTTP/2 with a client, which hyper speaks.

use std::{convert::Infallible, sync::Arc};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use hyper::{
    body::{Body as _, Incoming},
    server::conn::http2::{Builder, Connection},
    service::Service,
};
use hyper_util::rt::TokioIo;

use super::{
    port::Port,
    watch::{Activity, Busy, Watched},
    window::Revocable,
};
use crate::{
    message::{
        body::{Body, Guarded},
        handler::{Handler, Peer},
    },
    workers::{Workers, boxed},
};

const MAX_STREAMS: u32 = 256;

pub struct Streams<H> {
    handler: Arc<H>,
    peer: Arc<Peer>,
    activity: Arc<Activity>,
}

pub fn serve<H: Handler>(
    port: &Port,
    wire: Watched,
    handler: Arc<H>,
    peer: Arc<Peer>,
) -> Connection<TokioIo<Watched>, Streams<H>, Workers> {
    let streams = Streams { handler, peer, activity: wire.activity.clone() };
    Builder::new(port.workers.clone())
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(port.settings.max_header as u32)
        // One upload that the upstream is slow to take must leave room for the others.
        .initial_stream_window_size(256 << 10)
        .initial_connection_window_size(1 << 20)
        .serve_connection(TokioIo::new(wire), streams)
}

impl<H: Handler> Service<Request<Incoming>> for Streams<H> {
    type Response = Response<Revocable<Guarded<Body, Busy>>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let (handler, peer, busy) =
            (self.handler.clone(), self.peer.clone(), self.activity.begin());
        let request = request
            .map(|body| if body.is_end_stream() { Body::default() } else { Body::stream(body) });
        boxed(
            || async move { Ok(handler.handle(request, &peer).await.map(|body| busy.sending(body))) },
        )
    }
}
