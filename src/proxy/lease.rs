//! Keeping a claim alive while its call runs, and ending it.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::{Proxy, identify::Identity, table::ActiveRoute};
use crate::{
    metrics::Settled,
    policy::answer::Answer,
    store::{Claim, Ownership},
};

/// A claim with what is needed to account for it.
pub struct Lease<'a> {
    proxy: &'a Proxy,
    route: &'a ActiveRoute,
    identity: &'a Identity,
    lost: bool,
    ended: bool,
}

pub enum Settlement<'a> {
    Complete(&'a Answer),
    /// Complete with what the upstream says that an earlier attempt did.
    Verified(&'a Answer),
    Release,
    Abandon,
}

impl<'a> Lease<'a> {
    pub fn new(proxy: &'a Proxy, route: &'a ActiveRoute, identity: &'a Identity) -> Self {
        proxy.services.metrics.calls_in_flight.inc();
        Self { proxy, route, identity, lost: false, ended: false }
    }

    /// Renews three times a lease, so that two renewals in a row may fail.
    pub async fn keep(&mut self, claim: &Claim) -> Infallible {
        let lease = self.route.policy.lease;
        let mut next = Instant::from_std(claim.asked_at()) + lease / 3;
        while !self.lost {
            sleep_until(next).await;
            let asked = Instant::now();
            match Box::pin(self.proxy.services.store.renew(claim)).await {
                Ok(Ownership::Held) => next = asked + lease / 3,
                Ok(Ownership::Stale) => self.lose(),
                Err(_) => next = asked + (lease / 10).min(Duration::from_secs(1)),
            }
        }
        // The call goes on: its result may still be the only one.
        std::future::pending().await
    }

    pub async fn end(mut self, claim: Claim, settlement: Settlement<'_>) -> Ownership {
        let (store, omit) = (&self.proxy.services.store, &self.route.policy.omit_headers);
        let (ownership, how) = match settlement {
            Settlement::Complete(answer) | Settlement::Verified(answer) => {
                let how = match settlement {
                    Settlement::Verified(_) => Settled::Verified,
                    _ if answer.body.is_none() => Settled::DoneWithoutBody,
                    _ => Settled::Done,
                };
                (store.complete(claim, answer, omit).await, how)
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
        if !self.ended && !self.identity.id.observed {
            warn!(
                route = self.route.name, record = %self.identity.id, key = ?self.identity.key.to_string(),
                "a call was abandoned at shutdown; its outcome is unknown"
            );
        }
    }
}
