//! Keeping a claim alive while its call runs, and ending it.

use std::{
    collections::{HashMap, hash_map::Entry},
    convert::Infallible,
    future::pending,
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{sleep, sleep_until};
use tracing::warn;

use super::{Proxy, identify::Identity, table::ActiveRoute};
use crate::{
    metrics::Settled,
    policy::{answer::Answer, identity::RecordId},
    store::{Claim, Ownership, Renewal},
};

/// A claim's renewal, and what is needed to account for its end.
pub struct Lease<'a> {
    proxy: &'a Proxy,
    route: &'a ActiveRoute,
    identity: &'a Identity,
    renewal: Renewal,
    lost: bool,
    ended: bool,
}

/// The records whose calls run in this process. After a pause their leases may have lapsed, but
/// this replica knows better than to take them over.
#[derive(Default)]
pub struct Running(Mutex<HashMap<RecordId, usize>>);

impl Running {
    pub fn has(&self, id: &RecordId) -> bool {
        self.0.lock().contains_key(id)
    }

    fn begin(&self, id: RecordId) {
        *self.0.lock().entry(id).or_default() += 1;
    }

    fn end(&self, id: RecordId) {
        match self.0.lock().entry(id) {
            Entry::Occupied(calls) if *calls.get() == 1 => _ = calls.remove(),
            entry => _ = entry.and_modify(|calls| *calls -= 1),
        }
    }
}

pub enum Settlement<'a> {
    Complete(&'a Answer),
    /// Complete with what the upstream says that an earlier attempt did.
    Verified(&'a Answer),
    Release,
    Abandon,
}

impl<'a> Lease<'a> {
    pub fn new(
        proxy: &'a Proxy,
        route: &'a ActiveRoute,
        identity: &'a Identity,
        claim: &Claim,
    ) -> Self {
        proxy.services.metrics.calls_in_flight.inc();
        proxy.running.begin(identity.id);
        Self { proxy, route, identity, renewal: claim.renewal(), lost: false, ended: false }
    }

    pub async fn keep(&mut self) -> Infallible {
        self.renew_while_held().await;
        self.lose();
        // The call goes on: its result may still be the only one.
        pending().await
    }

    /// Renews three times a lease, so that two renewals in a row may fail.
    async fn renew_while_held(&mut self) {
        let (store, lease) = (&self.proxy.services.store, self.route.policy.lease);
        loop {
            sleep_until((self.renewal.asked_at + lease / 3).into()).await;
            match Box::pin(store.renew(&mut self.renewal)).await {
                Ok(Ownership::Held) => {}
                Ok(Ownership::Stale) => return,
                Err(_) => sleep((lease / 10).min(Duration::from_secs(1))).await,
            }
        }
    }

    /// A large answer waits to be compressed and takes time to send, so renewal goes on meanwhile.
    async fn complete(&mut self, claim: Claim, answer: &Answer) -> Ownership {
        let (store, omit) = (&self.proxy.services.store, &self.route.policy.omit_headers);
        tokio::select! {
            biased;
            ownership = store.complete(claim, answer, omit) => ownership,
            // A renewal is also refused when the result has just landed, which is no loss.
            never = self.renew_while_held().then(|()| pending::<Infallible>()) => match never {},
        }
    }

    pub async fn end(mut self, claim: Claim, settlement: Settlement<'_>) -> Ownership {
        let store = &self.proxy.services.store;
        let (ownership, how) = match settlement {
            Settlement::Complete(answer) | Settlement::Verified(answer) => {
                let how = match settlement {
                    Settlement::Verified(_) => Settled::Verified,
                    _ if answer.body.is_none() => Settled::DoneWithoutBody,
                    _ => Settled::Done,
                };
                (self.complete(claim, answer).await, how)
            }
            Settlement::Release => (Box::pin(store.release(claim)).await, Settled::Released),
            Settlement::Abandon => (Box::pin(store.abandon(claim)).await, Settled::Unknown),
        };
        self.ended = true;
        if ownership == Ownership::Stale && !self.lost {
            self.lose();
        }
        if !self.identity.id.observed {
            self.route.metrics.settled(if ownership == Ownership::Held {
                how
            } else {
                Settled::Stale
            });
        }
        ownership
    }

    fn lose(&mut self) {
        self.lost = true;
        if self.identity.id.observed {
            return;
        }
        self.route.metrics.leases_lost.inc();
        if let Some(suppressed) = self.proxy.lost_leases.admit() {
            warn!(
                route = self.route.name, record = %self.identity.id, suppressed,
                "a call lost its lease, so its request may run twice"
            );
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.proxy.services.metrics.calls_in_flight.dec();
        self.proxy.running.end(self.identity.id);
        if !self.ended && !self.identity.id.observed {
            warn!(
                route = self.route.name, record = %self.identity.id, key = ?self.identity.key.to_string(),
                "a call was abandoned at shutdown; its outcome is unknown"
            );
        }
    }
}
