//! Whether a keyed request runs, gets an earlier call's answer, or is refused.

use super::{
    client::{Keyed, Replay, Served},
    flight::{Flight, Flights, Own},
    stored::{self, problem_of},
    watch::{Running, Watches},
};
use crate::{
    limits::quotas::Quotas,
    policy::{
        identity::Identity,
        problem::Problem,
        route::{OnStoreError, OnUnknown, Policy},
    },
    receipts::{ledger::Ledger, ticket::Ticket},
    record::{
        Note, Record, State, Tickets,
        decide::{self, Leases},
        particulars::{Particulars, Timing},
    },
    store::{
        Claimed, Store,
        backend::{Backend, Error},
        backlog::Pending,
        claim::{Claim, Terms},
        health::Health,
    },
    telemetry::{routes::ActiveRoute, suspects::Suspects, throttle::throttled},
};

/// What came of asking for the claim.
pub enum Verdict<'a> {
    Run(Box<Claim>, Flight<'a>),
    Serve(Result<Served, Problem>),
    /// As for [`super::attend::Attendance::attend`].
    Busy(Option<Running>, Option<Timing>),
    /// With the request's own claim, if that has to be withdrawn.
    Refuse(Problem, Option<Pending<'a>>),
    /// The store could not be asked, so nothing is known of the key.
    Unchecked(Option<Pending<'a>>),
}

pub struct Judge<'a, B> {
    pub store: &'a Store<B>,
    pub flights: &'a Flights,
    pub watches: &'a Watches,
    pub quotas: &'a Quotas,
    pub suspects: &'a Suspects,
}

impl<'a, B: Backend> Judge<'a, B> {
    pub async fn claim(&self, keyed: &mut Keyed) -> Verdict<'a> {
        let Keyed { request, identity, route, particulars, ledger, .. } = keyed;
        if let Some(own) = self.flights.find(&identity.id)
            && let Some(verdict) = Box::pin(self.duplicate(own, route, identity)).await
        {
            return verdict;
        }
        let (Identity { id, fingerprint, .. }, Policy { lease, retention, .. }) =
            (&*identity, &route.policy);
        let (method, path) =
            (request.method().as_str().as_bytes(), request.uri().path().as_bytes());
        let health = self.store.backend.health(id);
        let leases = if health.failed_within(*lease) { Leases::InDoubt } else { Leases::Trusted };
        let terms = Terms {
            id: *id,
            fingerprint: *fingerprint,
            reading: identity.reading,
            note: Note { key: identity.key.as_bytes(), method, path },
            particulars: particulars.as_deref(),
            lease: *lease,
            retention: *retention,
            takeover: decide::takeover(&route.policy, leases),
            may_be_held: route.policy.on_unknown == OnUnknown::Hold && !id.observed,
            tickets: tickets(route, ledger.as_deref()),
        };
        let claimed = match route
            .policy
            .quota
            .as_ref()
            .map_or(Ok(()), |quota| self.quotas.check(quota, identity, true))
        {
            Ok(()) => self.store.claim(&terms, &health).await,
            Err(problem) => match Box::pin(self.claim_over_quota(&terms, &health)).await {
                Some(claimed) => claimed,
                None => return Verdict::Refuse(limited(route, identity, problem), None),
            },
        };
        match claimed {
            Claimed::Won(claim) => {
                let is_first = claim.attempt() == 1
                    && particulars.as_ref().is_none_or(|kept| !kept.began_anew);
                let call = Running { id: *id, token: claim.term().token, is_first };
                let (guard, timing) =
                    particulars.as_ref().map(|kept| (kept.guard, kept.timing)).unwrap_or_default();
                let watch =
                    route.policy.has_watchers().then(|| self.watches.join(call, route, true));
                match self.flights.enter(
                    Own { call, fingerprint: *fingerprint, guard, timing, unwritten: None },
                    watch,
                ) {
                    Some(flight) => Verdict::Run(claim, flight),
                    // Two requests asked at once, and the store forgot the first one's claim.
                    None => Verdict::Refuse(
                        Problem::InProgress,
                        Some(self.store.withdrawal(*id, claim.term().token)),
                    ),
                }
            }
            Claimed::Found(record) => {
                if identity.adopt(record.fingerprint, record.token.reading()) {
                    return Box::pin(self.claim(keyed)).await;
                }
                match decide::on_found(&route.policy, leases, identity.fingerprint, &record) {
                    Ok(()) => Verdict::Serve(self.replay(route, identity, record).await),
                    Err(Problem::InProgress) => {
                        let call = Running::of(identity.id, &record);
                        Verdict::Busy(
                            (record.state() == Some(State::Running)).then_some(call),
                            Particulars::glance(&record).timing,
                        )
                    }
                    Err(problem) => {
                        if problem == Problem::OutcomeUnknown && !identity.id.observed {
                            self.store.backend.list(&identity.id, record.token, true);
                        }
                        Verdict::Refuse(problem, None)
                    }
                }
            }
            Claimed::Failed(Error::NotApplied(_) | Error::InDoubt(_), withdrawal) => {
                Verdict::Unchecked(withdrawal)
            }
            Claimed::Failed(error, withdrawal) => Verdict::Refuse(problem_of(&error), withdrawal),
        }
    }

    /// Only a key that is new is refused unclaimed. All that has a record goes on as usual.
    async fn claim_over_quota(&self, terms: &Terms<'_>, health: &Health) -> Option<Claimed<'a>> {
        match self.store.read(&terms.id).await {
            Ok(Some(record)) if record.state() == Some(State::Unknown) => {
                Some(self.store.claim(terms, health).await)
            }
            Ok(record) => record.filter(|record| record.state().is_some()).map(Claimed::Found),
            Err(error @ Error::Unreadable(_)) => Some(Claimed::Failed(error, None)),
            Err(_) => None,
        }
    }

    /// A request for a record whose call this process owns never claims it, whatever the store says
    /// or forgets. The store is still asked, since another attempt may have finished first. `None`
    /// if an operator has released the call.
    async fn duplicate(
        &self,
        own: Own,
        route: &ActiveRoute,
        identity: &mut Identity,
    ) -> Option<Verdict<'a>> {
        identity.adopt(own.fingerprint, own.call.token.reading());
        let Identity { id, fingerprint, .. } = &*identity;
        let found = self.store.read(id).await;
        Some(Verdict::Serve(match (found, own.unwritten) {
            (Ok(Some(record)), _) if record.state() == Some(State::Done) => {
                self.replay(route, identity, record).await
            }
            (Ok(Some(record)), _) if record.withdrawn.contains(&own.call.token) => {
                self.flights.detach(id, own.call.token);
                return None;
            }
            _ if own.fingerprint != *fingerprint => Err(Problem::KeyReused),
            (_, Some(answer)) => {
                Ok(Served::Replay(Replay { answer: *answer, is_first: own.call.is_first }))
            }
            (Err(error), None) if route.policy.on_store_error == OnStoreError::Reject => {
                Err(problem_of(&error))
            }
            (_, None) => return Some(Verdict::Busy(Some(own.call), own.timing)),
        }))
    }

    pub async fn replay(
        &self,
        route: &ActiveRoute,
        identity: &Identity,
        record: Record,
    ) -> Result<Served, Problem> {
        if record.fingerprint != identity.fingerprint {
            return Err(Problem::KeyReused);
        }
        self.suspects.on_replay(route, identity, &record);
        stored::open(self.store, route, &identity.id, record).await
    }
}

/// For an attempt that begins now, if its route has receipts.
pub fn tickets(route: &ActiveRoute, ledger: Option<&dyn Ledger>) -> Option<Tickets> {
    Some(Ticket::summary(ledger?.now(), route.policy.receipt_retention()))
}

/// Counts a refusal for a quota, and says who it was.
pub fn limited(route: &ActiveRoute, identity: &Identity, problem: Problem) -> Problem {
    if let Problem::QuotaExceeded { quota, .. } = problem {
        route.over_quota(quota);
        let caller = identity
            .caller_label()
            .map_or_else(|| hex::encode(&identity.caller.digest[..8]), Into::into);
        throttled!(
            warn,
            service = route.service.as_deref(),
            route = route.name,
            caller,
            quota,
            "a caller is over its quota"
        );
    }
    problem
}
