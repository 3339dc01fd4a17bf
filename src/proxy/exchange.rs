//! One request and its response. However it ends, dropping this counts it exactly once.

use std::sync::Arc;

use http::{HeaderValue, Response, Version, request::Parts};
use tokio::sync::oneshot;
use tracing::warn;

use super::{Proxy, access, observe::Seen, refusal, table::ActiveRoute};
use crate::{
    body::Body,
    meter::Share,
    metrics::Outcome,
    policy::{
        grpc,
        identity::RecordId,
        problem::{Problem, Retry},
    },
    server::Peer,
    upstream,
};

pub struct Exchange {
    pub proxy: Arc<Proxy>,
    pub route: Arc<ActiveRoute>,
    /// As things stand. A request whose client leaves before anything is decided was rejected.
    pub outcome: Outcome,
    pub record: Option<RecordId>,
    /// The request's place among the calls in flight, for whatever lives longest to take.
    pub slot: Option<Share>,
    pub is_grpc: bool,
    /// Present if the request comes from an allowed origin.
    pub origin: Option<HeaderValue>,
    pub entry: Option<Box<access::Entry>>,
    /// Who wants to know how an observed request ended.
    pub observer: Option<oneshot::Sender<Seen>>,
}

impl Exchange {
    pub fn begin(proxy: Arc<Proxy>, head: &Parts) -> Self {
        let route = proxy.table.load().find(head);
        Self {
            route,
            outcome: Outcome::Rejected,
            record: None,
            slot: None,
            is_grpc: head.version == Version::HTTP_2 && grpc::is_grpc(&head.headers),
            origin: proxy.settings.allowed_origins.allow(&head.headers),
            entry: proxy.access_log.as_ref().map(|_| Box::new(access::Entry::new(head))),
            observer: None,
            proxy,
        }
    }

    pub fn admit(&mut self, peer: &Peer) -> Result<(), Problem> {
        if peer.surplus {
            self.proxy.services.metrics.connections_refused.inc();
            return Err(self.proxy.overloaded("max_connections"));
        }
        self.slot =
            Some(self.proxy.calls.take(1).ok_or_else(|| self.proxy.overloaded("max_calls"))?);
        Ok(())
    }

    pub fn end(self, result: Result<Response<Body>, Problem>) -> Response<Body> {
        let outcome = match (&result, self.outcome) {
            (Ok(_), outcome) | (_, outcome @ Outcome::Unprotected) => outcome,
            (Err(problem), outcome) => outcome_of(problem).unwrap_or(outcome),
        };
        self.end_as(outcome, result)
    }

    pub fn end_as(
        mut self,
        outcome: Outcome,
        result: Result<Response<Body>, Problem>,
    ) -> Response<Body> {
        self.outcome = outcome;
        let mut response = result.unwrap_or_else(|problem| {
            if let Some(entry) = &mut self.entry {
                entry.code = Some(problem.kind().code);
            }
            refusal::render(&problem, &self)
        });
        // The upstream's version is no concern of the client's.
        *response.version_mut() = Version::default();
        if let Some(entry) = &mut self.entry {
            entry.status = Some(response.status().as_u16());
        }
        response
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.route.metrics.request(self.outcome);
        if let (Some(log), Some(entry)) = (&self.proxy.access_log, self.entry.take()) {
            log.write(entry, self.route.clone(), self.outcome, self.record);
        }
    }
}

/// `None` for a problem that arose after the request was forwarded: it counts as it did then.
pub fn outcome_of(problem: &Problem) -> Option<Outcome> {
    Some(match problem {
        Problem::InProgress => Outcome::Conflict,
        Problem::KeyReused => Outcome::Mismatch,
        Problem::OutcomeUnknown => Outcome::Unknown,
        Problem::ResponseNotRetained { .. } | Problem::EncodingNotAcceptable => Outcome::Replayed,
        Problem::UpstreamUnreachable
        | Problem::StoreUnavailable
        | Problem::RecordUnreadable
        | Problem::JwksUnavailable
        | Problem::Overloaded
        | Problem::VerifyFailed => Outcome::Unavailable,
        Problem::KeyMissing(_)
        | Problem::KeyInvalid(_)
        | Problem::CallerMissing(_)
        | Problem::BodyInvalid(_)
        | Problem::RequestInvalid(_)
        | Problem::CallerUnverified(_)
        | Problem::RequestTooLarge { .. }
        | Problem::RequestTimeout(Retry::Safe) => Outcome::Rejected,
        Problem::RequestTimeout(Retry::Unsafe)
        | Problem::UpstreamBroken(_)
        | Problem::UpstreamTimeout(_) => return None,
    })
}

impl Proxy {
    /// Logs the cause, and returns what the client may know of it.
    pub(super) fn upstream_failed(
        &self,
        route: &ActiveRoute,
        error: &upstream::Error,
        retry: Retry,
    ) -> Problem {
        let sent = matches!(error, upstream::Error::Broken(_));
        if let Some(suppressed) = self.upstream_failures.admit() {
            warn!(route = route.name, cause = %error, sent, suppressed, "the upstream failed");
        }
        if sent { Problem::UpstreamBroken(retry) } else { Problem::UpstreamUnreachable }
    }
}
