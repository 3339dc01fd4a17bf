//! The winner of a claim: forward it, settle the record, and only then let the client have the end.

use std::pin::pin;

use bytes::Bytes;
use http::{Extensions, HeaderMap, Request, Response, header, response::Parts};
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::{debug, warn};

use super::{
    Proxy,
    client::Client,
    exchange::Exchange,
    forward::ATTEMPT,
    identify::Identity,
    keyed::Keyed,
    lease::{Lease, Settlement},
    recording::{self, Patience, Recording},
    replay,
    table::ActiveRoute,
    verify,
};
use crate::{
    body::Body,
    metrics::Outcome,
    policy::{
        answer::Answer,
        decide::{self, Ending},
        grpc,
        problem::{Problem, Retry},
        record::State,
        route::OnUnknown,
    },
    store::{Claim, Ownership},
    upstream::{self, Reply},
};

pub struct Call<'a> {
    proxy: &'a Proxy,
    route: &'a ActiveRoute,
    identity: &'a Identity,
    /// Present until the client has been sent a response's head.
    exchange: Option<Exchange>,
    client: Client,
    started: Instant,
}

/// How the upstream's part ended.
enum End {
    /// The head alone says that this is not to be recorded.
    Unrecorded(Ending, Response<Reply>),
    /// Read to its end. The client has either none of it, or all but `withheld` and the trailers.
    Read {
        ending: Ending,
        answer: Answer,
        head: Head,
    },
    /// An earlier attempt had taken effect, and this is the upstream's account of it.
    Verified(Answer),
    Failed(Ending, Problem),
}

enum Head {
    Unsent(Extensions),
    Sent { withheld: Option<Bytes> },
}

impl Call<'_> {
    pub async fn run(keyed: Keyed, claim: Claim, mut exchange: Exchange, client: Client) {
        let Keyed { request, identity } = keyed;
        let (proxy, route, _slot) =
            (exchange.proxy.clone(), exchange.route.clone(), exchange.slot.take());
        let attempt = claim.attempt();
        match attempt {
            1 => proxy.suspects.on_first(&route, &identity),
            _ => route.metrics.takeovers.inc(),
        }
        if let Some(entry) = &mut exchange.entry {
            entry.attempt = Some(attempt);
        }
        let accepted = accept_encoding(request.headers());
        let (exchange, started) = (Some(exchange), Instant::now());
        let mut call =
            Call { proxy: &proxy, route: &route, identity: &identity, exchange, client, started };

        let mut lease = Lease::new(&proxy, &route, &identity, &claim);
        let end = tokio::select! {
            biased;
            end = call.attempt(request, attempt) => end,
            never = lease.keep() => match never {},
            () = sleep_until(started + route.policy.deadline) => {
                End::Failed(Ending::Unknown, Problem::UpstreamTimeout(route.policy.on_unknown.advice()))
            }
        };
        let settlement = call.settlement(&end);
        let ownership = lease.end(claim, settlement).await;
        call.deliver(end, ownership, &accepted).await;
    }

    async fn attempt(&mut self, mut request: Request<Body>, attempt: u32) -> End {
        if attempt > 1 {
            if let OnUnknown::Verify(url) = &self.route.policy.on_unknown {
                let verified = Box::pin(verify::ask(
                    self.proxy,
                    &self.route.policy,
                    url,
                    &self.identity.key,
                    request.headers().clone(),
                ))
                .await;
                match verified {
                    Ok(Some(answer)) => return End::Verified(answer),
                    Ok(None) => {}
                    Err(cause) => {
                        if let Some(suppressed) = self.proxy.upstream_failures.admit() {
                            warn!(record = %self.identity.id, cause, suppressed, "verifying failed");
                        }
                        return End::Failed(Ending::Release, Problem::VerifyFailed);
                    }
                }
            }
            request.headers_mut().insert(ATTEMPT, attempt.into());
        }
        // The client's deadline must not cancel a call that its retry will want the result of.
        request.headers_mut().remove(grpc::TIMEOUT);
        if let Some(exchange) = &mut self.exchange {
            exchange.outcome = Outcome::Executed;
        }
        self.forward(request).await.unwrap_or_else(|error| {
            let advice = self.route.policy.on_unknown.advice();
            let problem = self.proxy.upstream_failed(self.route, &error, advice);
            match error {
                upstream::Error::Unsent(_) => End::Failed(Ending::Release, problem),
                upstream::Error::Broken(_) => End::Failed(Ending::Unknown, problem),
            }
        })
    }

    async fn forward(&mut self, request: Request<Body>) -> Result<End, upstream::Error> {
        let (policy, budget) = (&self.route.policy, &self.proxy.services.budget);
        let sent_at = Instant::now();
        let mut sending = pin!(self.proxy.send(request));
        let response = match timeout_at(sent_at + policy.timeout, &mut sending).await {
            Ok(response) => response?,
            Err(_) => {
                self.respond(Err(Problem::UpstreamTimeout(Retry::Safe)));
                sending.await?
            }
        };
        self.route.metrics.upstream_seconds.observe(sent_at.elapsed().as_secs_f64());
        if response.status().is_informational() {
            return Err(upstream::Error::Broken("it switched protocols unasked".into()));
        }

        let ending = decide::on_head(policy, response.status(), response.headers());
        if let Some(ending @ (Ending::Release | Ending::Unknown)) = ending {
            return Ok(End::Unrecorded(ending, response));
        }
        let (head, reply) = response.into_parts();
        let (answer, head) = match recording::room_for(&reply, policy.max_response, budget) {
            Some(room) => {
                let (body, trailers) = recording::read_whole(reply, room).await?;
                let Parts { status, headers, extensions, .. } = head;
                (Answer { status, headers, body: Some(body), trailers }, Head::Unsent(extensions))
            }
            None => {
                if let Some(exchange) = self.exchange.take() {
                    self.client.begin_stream(head.clone(), |response| exchange.end(Ok(response)));
                }
                let Recording { body, trailers, withheld, .. } =
                    Box::pin(self.relay(reply)).await?;
                let Parts { status, headers, .. } = head;
                (Answer { status, headers, body, trailers }, Head::Sent { withheld })
            }
        };
        let ending = ending.unwrap_or_else(|| decide::on_trailers(policy, &answer.trailers));
        Ok(End::Read { ending, answer, head })
    }

    async fn relay(&mut self, reply: Reply) -> Result<Recording, upstream::Error> {
        let (policy, budget) = (&self.route.policy, &self.proxy.services.budget);
        // A slow client is dropped while there is still time to read the rest without it.
        let until = self.started + policy.deadline / 4 * 3;
        let patience = Patience { each_piece: self.proxy.settings.body_timeout, until };
        let limit = policy.max_response;
        let recording = recording::relay(reply, &mut self.client, limit, budget, patience).await?;
        if recording.body.is_none() && recording.length <= limit {
            let (route, record) = (self.route.name.as_str(), self.identity.id);
            warn!(route, %record, "max_buffered had no room to keep a response; its retries get 410");
        }
        Ok(recording)
    }

    fn settlement<'e>(&self, end: &'e End) -> Settlement<'e> {
        match end {
            End::Verified(answer) => Settlement::Verified(answer),
            End::Read { ending: Ending::Record, answer, .. } => Settlement::Complete(answer),
            End::Read { ending, .. } | End::Unrecorded(ending, _) | End::Failed(ending, _) => {
                if *ending == Ending::Release {
                    return Settlement::Release;
                }
                let (route, record) = (self.route.name.as_str(), self.identity.id);
                match self.route.policy.on_unknown {
                    OnUnknown::Hold => {
                        warn!(route, %record, "an outcome is unknown, and its key is held")
                    }
                    _ => debug!(route, %record, "an outcome is unknown"),
                }
                Settlement::Abandon
            }
        }
    }

    async fn deliver(mut self, end: End, ownership: Ownership, accepted: &HeaderMap) {
        let result = match end {
            // Another attempt's answer is the key's answer, and all its clients must see that one.
            End::Read { .. } | End::Verified(_) if ownership == Ownership::Stale => {
                return Box::pin(self.defer_to_record(accepted)).await;
            }
            End::Read { answer, head: Head::Sent { withheld }, .. } => {
                return self.client.finish(withheld, answer.trailers);
            }
            End::Read { answer, head: Head::Unsent(extensions), .. } => {
                let mut response =
                    Response::new(Body::whole(answer.body.unwrap_or_default(), answer.trailers));
                (*response.status_mut(), *response.headers_mut()) = (answer.status, answer.headers);
                *response.extensions_mut() = extensions;
                Ok(response)
            }
            End::Verified(answer) => match &mut self.exchange {
                Some(exchange) => Box::pin(replay::answer(exchange, answer, accepted)).await,
                None => return,
            },
            End::Unrecorded(_, response) => Ok(response.map(Body::stream)),
            End::Failed(_, problem) => Err(problem),
        };
        self.respond(result);
    }

    /// Gives the client what a retry would get. A stream that has begun can only be aborted.
    async fn defer_to_record(mut self, accepted: &HeaderMap) {
        let Some(mut exchange) = self.exchange.take() else { return };
        let (counted, Identity { id, fingerprint, .. }) = (exchange.outcome, self.identity);
        let result = match self.proxy.services.store.read(id).await {
            Ok(Some(record)) if record.fingerprint != *fingerprint => Err(Problem::KeyReused),
            Ok(Some(record)) if record.state() == Some(State::Done) => {
                replay::record(&mut exchange, id, record, accepted).await
            }
            _ => Err(Problem::InProgress),
        };
        self.client.respond(exchange.end_as(counted, result));
    }

    fn respond(&mut self, result: Result<Response<Body>, Problem>) {
        if let Some(exchange) = self.exchange.take() {
            self.client.respond(exchange.end(result));
        }
    }
}

/// The part of a request's head that is still needed once it has been sent.
fn accept_encoding(headers: &HeaderMap) -> HeaderMap {
    let values = headers.get_all(header::ACCEPT_ENCODING).iter();
    values.map(|value| (header::ACCEPT_ENCODING, value.clone())).collect()
}
