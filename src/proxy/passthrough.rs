//! A request that has no claim: streamed both ways, or tunnelled if it becomes a WebSocket.

use std::{pin::pin, sync::Arc};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, timeout_at};

use super::{
    Proxy,
    exchange::Exchange,
    forward,
    observe::Seen,
    upload::{CUT_OFF, Flow, Progress},
};
use crate::{
    body::{Body, Guarded},
    metrics::Outcome,
    policy::{
        problem::{Problem, Retry},
        route::{Mode, Policy},
    },
    server::Peer,
    upstream::{self, Reply},
};

pub struct Through {
    pub request: Request<Body>,
    /// Present while the body is still coming from the client.
    pub progress: Option<Progress>,
    pub outcome: Outcome,
}

impl Through {
    pub fn whole(request: Request<Body>, outcome: Outcome) -> Self {
        Self { request, progress: None, outcome }
    }

    /// Nothing stops a second effect here, so once the request may have been sent, its client is
    /// never told to retry.
    pub async fn forward(
        self,
        exchange: &mut Exchange,
        peer: Option<Arc<Peer>>,
    ) -> Result<Response<Body>, Problem> {
        let Self { mut request, progress, outcome } = self;
        exchange.outcome = outcome;
        if forward::is_last_hop(&mut request) {
            let mut response = Response::new(Body::default());
            let options = request.method() == Method::OPTIONS;
            *response.status_mut() =
                if options { StatusCode::NO_CONTENT } else { StatusCode::NOT_IMPLEMENTED };
            return Ok(response);
        }
        let wants_tunnel = request.headers().contains_key(header::UPGRADE);
        let client_side = wants_tunnel.then(|| hyper::upgrade::on(&mut request));

        let result = await_head(exchange, request, progress).await;
        if let Some(observer) = exchange.observer.take() {
            _ = observer.send(Seen::new(&exchange.route.policy, &result));
        }
        let mut response = result?;
        let guard = exchange.slot.take();
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response.map(|reply| Body::stream(Guarded::new(reply, guard))));
        }

        let client_side = client_side.ok_or(Problem::UpstreamBroken(Retry::Unsafe))?;
        tokio::spawn(tunnel(client_side, hyper::upgrade::on(&mut response), (guard, peer)));
        let headers = response.headers_mut();
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
        Ok(response.map(|_| Body::default()))
    }
}

/// `timeout` runs from the last piece of the upload, so a long one is not cut short.
async fn await_head(
    exchange: &Exchange,
    request: Request<Body>,
    progress: Option<Progress>,
) -> Result<Response<Reply>, Problem> {
    let Exchange { proxy, route, .. } = exchange;
    let Policy { mode, timeout, deadline, .. } = route.policy;
    // Enforcing would let a slow call finish, so observing must too.
    let limit = if mode == Mode::Observe { timeout.max(deadline) } else { timeout };
    let started = Instant::now();
    let flow = || progress.as_ref().map_or((Flow::AwaitsUpstream, started), Progress::get);
    let mut sending = pin!(proxy.send(request));
    let mut deadline = started + limit;
    let sent = loop {
        match (timeout_at(deadline, &mut sending).await, flow()) {
            (Ok(sent), _) => break sent,
            (Err(_), (_, moved)) if moved + limit > deadline => deadline = moved + limit,
            // A gRPC stream may be silent for as long as it likes, and has a deadline of its own.
            (Err(_), _) if exchange.is_grpc => deadline += limit,
            (Err(_), (Flow::AwaitsClient, _)) => {
                return Err(Problem::RequestTimeout(Retry::Unsafe));
            }
            (Err(_), _) => return Err(Problem::UpstreamTimeout(Retry::Unsafe)),
        }
    };
    match sent {
        Ok(response) => {
            route.metrics.upstream_seconds.observe(started.elapsed().as_secs_f64());
            Ok(response)
        }
        Err(_) if flow().0 == Flow::Broken => Err(CUT_OFF),
        Err(error) => Err(proxy.upstream_failed(route, &error, Retry::Unsafe)),
    }
}

async fn tunnel<G>(client: OnUpgrade, upstream: OnUpgrade, _guard: G) {
    if let Ok((client, upstream)) = tokio::try_join!(client, upstream) {
        let (mut client, mut upstream) = (TokioIo::new(client), TokioIo::new(upstream));
        _ = tokio::io::copy_bidirectional(&mut client, &mut upstream).await;
    }
}

impl Proxy {
    /// Sends a request, and makes the response's head fit to pass on.
    pub(super) async fn send(
        &self,
        request: Request<Body>,
    ) -> Result<Response<Reply>, upstream::Error> {
        let mut response = self.services.upstream.send(request).await?;
        if forward::has_transfer_coding(response.headers()) {
            return Err(upstream::Error::Broken(
                "it used a transfer coding other than chunked".into(),
            ));
        }
        forward::strip(response.headers_mut(), |_| false);
        Ok(response)
    }
}
