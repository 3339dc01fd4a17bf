//! `mode = "observe"`: the request streams through untouched, while a task beside it goes through
//! the motions on records of its own and counts what enforcing would have done.

use std::sync::Arc;

use http::{HeaderMap, Response, StatusCode, request::Parts};
use hyper::body::Body as _;
use tokio::sync::oneshot;

use super::{
    Proxy,
    buffer::{Buffer, Full, Purpose},
    exchange::{Exchange, outcome_of},
    keyed::Verdict,
    lease::{Lease, Settlement},
    table::ActiveRoute,
    upload::{CUT_OFF, Upload},
};
use crate::{
    meter::Budget,
    metrics::Outcome,
    policy::{
        answer::Answer,
        decide::{self, Ending},
        key::{self, Search},
        problem::Problem,
        record::Note,
        route::Policy,
    },
    upstream::Reply,
};

/// What an observer holds besides the body. With the store silent, the budget bounds their number.
const OVERHEAD: usize = 8 << 10;

/// A copy of a body, made as it streams past.
pub struct Tap {
    copy: Result<Buffer, Full>,
    budget: Budget,
    done: oneshot::Sender<Result<Buffer, Full>>,
}

impl Tap {
    pub fn push(&mut self, data: &[u8]) {
        if let Ok(Err(full)) = self.copy.as_mut().map(|copy| copy.push(&self.budget, data)) {
            self.copy = Err(full);
        }
    }

    pub fn finish(self) {
        _ = self.done.send(self.copy);
    }
}

/// How the real call ended, as far as its head tells.
pub struct Seen(Ending, StatusCode);

impl Seen {
    pub fn new(policy: &Policy, result: &Result<Response<Reply>, Problem>) -> Self {
        match result {
            Ok(response) => {
                let ending = decide::on_head(policy, response.status(), response.headers());
                Self(ending.unwrap_or(Ending::Record), response.status())
            }
            Err(Problem::UpstreamUnreachable) => Self(Ending::Release, StatusCode::BAD_GATEWAY),
            // Enforcing would have waited for a late response.
            Err(Problem::UpstreamTimeout(_)) => Self::default(),
            Err(_) => Self(Ending::Unknown, StatusCode::BAD_GATEWAY),
        }
    }
}

/// For a client that left: enforcing would have gone on without it, and most calls succeed.
impl Default for Seen {
    fn default() -> Self {
        Self(Ending::Record, StatusCode::OK)
    }
}

pub fn begin(exchange: &mut Exchange, head: &Parts, upload: &mut Upload) {
    let (proxy, route) = (exchange.proxy.clone(), exchange.route.clone());
    let search = match key::search(&route.policy.key, head, None) {
        Ok(Search::Absent) => return route.metrics.observed(without_key(&route.policy)),
        Ok(search) => search,
        Err(_) => return route.metrics.observed(Outcome::Rejected),
    };
    let budget = proxy.services.budget.clone();
    let Some(share) = budget.for_request(OVERHEAD, OVERHEAD) else {
        return route.metrics.observed(Outcome::Unavailable);
    };
    if let (Some(entry), Search::Found(key)) = (&mut exchange.entry, &search) {
        entry.key = Some(key.clone());
    }

    let ((done, copied), (observer, seen)) = (oneshot::channel(), oneshot::channel());
    let copy = Buffer::new(
        &budget,
        Purpose::Request,
        upload.size_hint().lower(),
        route.policy.max_request,
    );
    upload.tap = Some(Box::new(Tap { copy, budget, done }));
    exchange.observer = Some(observer);
    let head = head.clone();
    exchange.proxy.tasks.spawn(async move {
        let _share = share;
        if let Err(problem) = shadow(&proxy, &route, head, search, copied, seen).await {
            route.metrics.observed(outcome_of(&problem).unwrap_or(Outcome::Rejected));
        }
    });
}

async fn shadow(
    proxy: &Proxy,
    route: &Arc<ActiveRoute>,
    head: Parts,
    search: Search,
    copied: oneshot::Receiver<Result<Buffer, Full>>,
    seen: oneshot::Receiver<Seen>,
) -> Result<(), Problem> {
    let policy = &route.policy;
    let body = copied.await.map_err(|_| CUT_OFF)?.map_err(|full| match full {
        Full::Limit => Problem::RequestTooLarge { limit: policy.max_request },
        Full::Budget => Problem::Overloaded,
    })?;
    let (head, identity) = proxy.identify(route, head, body.finish(), search).await?;
    let Some(identity) = identity else {
        route.metrics.observed(without_key(policy));
        return Ok(());
    };
    let (method, path) = (head.method.as_str().as_bytes(), head.uri.path().as_bytes());
    let note = Note { key: identity.key.as_bytes(), method, path };
    let claim = match proxy.claim(policy, &identity, note).await {
        Verdict::Run(claim) => claim,
        Verdict::Refuse(problem) => return Err(problem),
        Verdict::Replay(record) => {
            proxy.suspects.on_replay(route, &identity, &record);
            route.metrics.observed(Outcome::Replayed);
            return Ok(());
        }
    };
    route.metrics.observed(Outcome::Executed);
    if claim.attempt() == 1 {
        proxy.suspects.on_first(route, &identity);
    }

    let mut lease = Lease::new(proxy, route, &identity, &claim);
    let Seen(ending, status) = tokio::select! {
        seen = seen => seen.unwrap_or_default(),
        never = lease.keep() => match never {},
    };
    // Nothing is ever replayed from here, so no response is stored.
    let answer =
        Answer { status, headers: HeaderMap::new(), body: None, trailers: HeaderMap::new() };
    let settlement = match ending {
        Ending::Record => Settlement::Complete(&answer),
        Ending::Release => Settlement::Release,
        Ending::Unknown => Settlement::Abandon,
    };
    lease.end(claim, settlement).await;
    Ok(())
}

fn without_key(policy: &Policy) -> Outcome {
    if policy.require_key { Outcome::Rejected } else { Outcome::Passthrough }
}
