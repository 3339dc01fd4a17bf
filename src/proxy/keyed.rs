//! A request with a key: it wins the claim and runs, or is answered from the record that it finds.

use std::time::Duration;

use http::{HeaderValue, Request, Response, header};
use tokio::time::Instant;

use super::{
    Proxy, call::Call, client::Client, cors, exchange::Exchange, forward::UNPROTECTED,
    identify::Identity, passthrough::Through, replay,
};
use crate::{
    body::Body,
    metrics::Outcome,
    policy::{
        decide::{self, Leases},
        problem::Problem,
        record::{Note, Record},
        route::{OnStoreError, Policy},
    },
    store::{self, Bid, Claim, Claimed},
};

/// A waiting duplicate asks again after a pause that doubles from the first of these to the second.
const POLL: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(160));

pub struct Keyed {
    pub request: Request<Body>,
    pub identity: Identity,
}

/// What came of asking for the claim.
pub enum Verdict {
    Run(Claim),
    Replay(Record),
    Refuse(Problem),
}

impl Keyed {
    pub async fn detach(self, mut exchange: Exchange) -> Response<Body> {
        exchange.record = Some(self.identity.id);
        if let Some(entry) = &mut exchange.entry {
            entry.key = Some(self.identity.key.clone());
        }
        let proxy = exchange.proxy.clone();
        let (client, response) = Client::new();
        // Spawning moves a future several times, and this one is large.
        proxy.tasks.spawn(Box::pin(self.run(exchange, client)));
        response.await
    }

    async fn run(mut self, mut exchange: Exchange, mut client: Client) {
        // A tunnel cannot be recorded.
        if self.request.headers_mut().remove(header::UPGRADE).is_some() {
            self.request.headers_mut().remove(header::CONNECTION);
        }
        let (proxy, route) = (exchange.proxy.clone(), exchange.route.clone());
        let policy = &route.policy;
        let note = Note {
            key: self.identity.key.as_bytes(),
            method: self.request.method().as_str().as_bytes(),
            path: self.request.uri().path().as_bytes(),
        };

        let mut verdict = proxy.claim(policy, &self.identity, note).await;
        // Only a first try can go unprotected. Later ones know that the call is running.
        let unprotected = matches!(verdict, Verdict::Refuse(Problem::StoreUnavailable))
            && policy.on_store_error == OnStoreError::Forward;

        if !policy.wait.is_zero() {
            let (until, mut pause) = (Instant::now() + policy.wait, POLL.0);
            while matches!(verdict, Verdict::Refuse(Problem::InProgress))
                && Instant::now() < until
                && !proxy.tasks.is_closed()
            {
                tokio::time::sleep_until(until.min(Instant::now() + pause)).await;
                if client.has_left() {
                    break;
                }
                pause = (2 * pause).min(POLL.1);
                verdict = proxy.claim(policy, &self.identity, note).await;
            }
        }

        let result = match verdict {
            Verdict::Run(claim) => return Box::pin(Call::run(self, claim, exchange, client)).await,
            Verdict::Replay(record) => {
                proxy.suspects.on_replay(&route, &self.identity, &record);
                replay::record(&mut exchange, &self.identity.id, record, self.request.headers())
                    .await
            }
            Verdict::Refuse(_) if unprotected => Box::pin(self.unprotected(&mut exchange)).await,
            Verdict::Refuse(problem) => Err(problem),
        };
        client.respond(exchange.end(result));
    }

    async fn unprotected(mut self, exchange: &mut Exchange) -> Result<Response<Body>, Problem> {
        let mark = HeaderValue::from_static("true");
        self.request.headers_mut().insert(UNPROTECTED, mark.clone());
        let through = Through::whole(self.request, Outcome::Unprotected);
        let mut response = through.forward(exchange, None).await?;
        response.headers_mut().insert(UNPROTECTED, mark);
        cors::expose(response.headers_mut(), exchange.origin.as_ref());
        Ok(response)
    }
}

impl Proxy {
    pub(super) async fn claim(
        &self,
        policy: &Policy,
        identity: &Identity,
        note: Note<'_>,
    ) -> Verdict {
        let store = &self.services.store;
        let Identity { id, fingerprint, .. } = *identity;
        let Policy { lease, retention, .. } = *policy;
        let leases = if self.running.has(&id) { Leases::InDoubt } else { store.leases(lease) };
        let takeover = decide::takeover(policy, leases);
        match store.claim(&Bid { id, fingerprint, note, lease, retention, takeover }).await {
            Ok(Claimed::Won(claim)) => Verdict::Run(claim),
            Ok(Claimed::Found(record)) => {
                match decide::on_found(policy, leases, fingerprint, &record) {
                    Ok(()) => Verdict::Replay(record),
                    Err(problem) => Verdict::Refuse(problem),
                }
            }
            Err(error) => Verdict::Refuse(self.store_failed(&error)),
        }
    }

    /// What the client may know of a store's error. The store has logged the rest.
    pub(super) fn store_failed(&self, error: &store::Error) -> Problem {
        match error {
            store::Error::NotApplied(_) | store::Error::InDoubt(_) => Problem::StoreUnavailable,
            store::Error::Unreadable(_) => Problem::RecordUnreadable,
            store::Error::NoRoom => self.overloaded("max_buffered"),
        }
    }
}
