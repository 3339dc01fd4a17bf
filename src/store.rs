//! Where records live. This module gives claims their life cycle; a backend only applies one
//! [`Operation`] to one record, atomically.

mod backend;
mod backlog;
mod cipher;
pub mod codec;
mod embedded;
mod health;
mod operator;
pub mod redis;
pub mod seal;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::HeaderName;

use self::{backend::Backend, backlog::Backlog, health::Health};
pub use self::{backend::Location, cipher::Cipher};
use crate::{
    meter::Budget,
    metrics::StoreMetrics,
    offload,
    policy::{
        answer::Answer,
        decide::Leases,
        fingerprint::Fingerprint,
        identity::{Namespace, RecordId},
        record::{Note, Record, Stage, Token},
        transition::{Operation, Reply},
    },
};

/// A claim brings back this much of the record it finds. The rest of a larger one is read once the
/// budget has room for it. Any record that is not done fits.
const FIRST_READ: usize = 32 << 10;

#[derive(Clone, Debug)]
pub struct Settings {
    pub location: Location,
    pub namespace: Namespace,
    pub timeout: Duration,
    pub cipher: Cipher,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The operation did not happen and will not.
    #[error("{0}")]
    NotApplied(String),
    /// The operation may have happened, or may yet.
    #[error("{0}")]
    InDoubt(String),
    #[error("the record cannot be read: {0}")]
    Unreadable(&'static str),
    #[error("the buffer budget has no room for the record")]
    NoRoom,
}

/// A request for a claim.
pub struct Bid<'a> {
    pub id: RecordId,
    pub fingerprint: Fingerprint,
    pub note: Note<'a>,
    pub lease: Duration,
    pub retention: Duration,
    pub takeover: Option<Duration>,
}

pub enum Claimed {
    Won(Claim),
    Found(Record),
}

/// The right to run one call. Completing, releasing or abandoning it uses it up.
#[must_use = "a claim that is dropped holds its key until the lease ends"]
#[derive(Debug)]
pub struct Claim {
    id: RecordId,
    token: Token,
    fingerprint: Fingerprint,
    attempt: u32,
    lease: Duration,
    retention: Duration,
    asked_at: Instant,
}

impl Claim {
    pub fn renewal(&self) -> Renewal {
        Renewal { id: self.id, token: self.token, lease: self.lease, asked_at: self.asked_at }
    }

    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

/// What it takes to keep a claim alive, also while that claim is being used up.
#[derive(Clone, Copy)]
pub struct Renewal {
    id: RecordId,
    token: Token,
    lease: Duration,
    /// The lease last began no earlier than this.
    pub asked_at: Instant,
}

/// Whether an owner's write still counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Held,
    Stale,
}

pub struct Store {
    backend: Backend,
    namespace: Namespace,
    timeout: Duration,
    cipher: Cipher,
    backlog: Backlog,
    budget: Budget,
    health: Arc<Health>,
    /// Tokens count up from a random start, which no other process will come near.
    token_base: u128,
    tokens_made: AtomicU64,
}

impl Store {
    /// Fails only for a file that cannot be used. A Redis that is away is waited for.
    pub async fn open(
        settings: Settings,
        budget: Budget,
        metrics: StoreMetrics,
    ) -> Result<Arc<Self>, String> {
        let mut random = [0; 16];
        getrandom::fill(&mut random)
            .map_err(|error| format!("no source of randomness: {error}"))?;
        let health = Arc::new(Health::new(metrics.clone()));
        let store = Arc::new(Self {
            backend: Backend::open(&settings, health.clone()).await?,
            namespace: settings.namespace,
            timeout: settings.timeout,
            cipher: settings.cipher,
            backlog: Backlog::new(budget.clone(), metrics),
            budget,
            health,
            token_base: u128::from_be_bytes(random),
            tokens_made: AtomicU64::new(0),
        });
        tokio::spawn(backlog::keep_flushing(Arc::downgrade(&store)));
        Ok(store)
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    pub fn leases(&self, lease: Duration) -> Leases {
        if self.health.failed_within(lease) { Leases::InDoubt } else { Leases::Trusted }
    }

    pub async fn claim(&self, bid: &Bid<'_>) -> Result<Claimed, Error> {
        let Bid { id, fingerprint, note, lease, retention, takeover } = *bid;
        if self.backlog.holds(&id)
            && let Some(result) = Box::pin(self.catch_up(&id)).await?
        {
            return Ok(Claimed::Found(result));
        }

        let token = self.token();
        let record = Record {
            stage: Stage::Live,
            fingerprint,
            token,
            attempt: 1,
            retention,
            ttl: lease + retention,
            content: codec::encode_note(note),
            unread: 0,
            withdrawn: Vec::new(),
        };
        let asked_at = Instant::now();
        let error = match self.apply(&id, &Operation::Claim { record, takeover }).await {
            Ok(Reply::Won { attempt }) if asked_at.elapsed() < lease => {
                let claim = Claim { id, token, fingerprint, attempt, lease, retention, asked_at };
                return Ok(Claimed::Won(claim));
            }
            Ok(Reply::Found(record)) => return Ok(Claimed::Found(record)),
            Ok(_) => Error::InDoubt("the claim took longer than its lease".into()),
            Err(error) => error,
        };
        if let Error::InDoubt(_) = error {
            self.backlog.push(id, Operation::Withdraw(token));
        }
        Err(error)
    }

    pub async fn renew(&self, renewal: &mut Renewal) -> Result<Ownership, Error> {
        let (Renewal { id, token, lease, .. }, asked_at) = (*renewal, Instant::now());
        let reply = self.apply(&id, &Operation::Renew { token, lease }).await?;
        renewal.asked_at = asked_at;
        Ok(ownership(reply))
    }

    /// Stores `answer`, less the fields in `omit`, and marks the record done.
    pub async fn complete(&self, claim: Claim, answer: &Answer, omit: &[HeaderName]) -> Ownership {
        let Claim { id, token, fingerprint, attempt, retention, .. } = claim;
        let content = self.seal(id, fingerprint, answer, omit).await;
        let result = done(fingerprint, token, attempt, retention, content);
        self.settle(id, Operation::Complete(result)).await
    }

    pub async fn release(&self, claim: Claim) -> Ownership {
        self.settle(claim.id, Operation::Release(claim.token)).await
    }

    /// Marks the outcome unknown.
    pub async fn abandon(&self, claim: Claim) -> Ownership {
        self.settle(claim.id, Operation::Abandon(claim.token)).await
    }

    /// The answer in a done record. Its bytes count against the budget until they are dropped.
    pub async fn answer(&self, id: &RecordId, mut record: Record) -> Result<Answer, Error> {
        let room = |size| self.budget.for_request(size, size).ok_or(Error::NoRoom);
        let size = record.content.len() + record.unread;
        let mut share = room(size)?;
        if record.unread > 0 {
            let whole = Operation::Read(codec::HEADER + size);
            record = match Box::pin(self.apply(id, &whole)).await? {
                Reply::Found(whole) if whole.token == record.token && whole.unread == 0 => whole,
                _ => return Err(Error::NotApplied("the record changed as it was read".into())),
            };
        }
        let plain_size =
            seal::plain_size(&record.content).map_err(|error| self.noted(id, error))?;
        if plain_size > size {
            share.absorb(
                self.budget.for_request(plain_size - size, plain_size).ok_or(Error::NoRoom)?,
            );
        }
        let (cipher, binding) = (self.cipher.clone(), seal::binding(id, record.fingerprint));
        let open = move || {
            let plain = seal::open(&cipher, &binding, record.content)?;
            codec::decode_answer(share.attach(plain))
        };
        let opened = offload::run(plain_size > offload::WORTHWHILE, open).await;
        opened.map_err(|error| self.noted(id, error))
    }

    /// The records whose writes still wait for the store.
    pub fn unwritten(&self) -> Vec<RecordId> {
        self.backlog.ids()
    }

    pub async fn close(&self) {
        self.backend.close().await;
    }

    /// A write that the store will not take now is written in the background.
    async fn settle(&self, id: RecordId, operation: Operation) -> Ownership {
        match self.apply(&id, &operation).await {
            Ok(reply) => ownership(reply),
            // Nothing may overwrite it, now or later.
            Err(Error::Unreadable(_)) => Ownership::Held,
            Err(_) => {
                self.backlog.push(id, operation);
                Ownership::Held
            }
        }
    }

    async fn seal(
        &self,
        id: RecordId,
        fingerprint: Fingerprint,
        answer: &Answer,
        omit: &[HeaderName],
    ) -> Bytes {
        let plain = codec::encode_answer(answer, omit);
        let (cipher, binding) = (self.cipher.clone(), seal::binding(&id, fingerprint));
        let heavy = plain.len() > offload::WORTHWHILE;
        offload::run(heavy, move || seal::seal(&cipher, &binding, &plain)).await
    }

    async fn apply(&self, id: &RecordId, operation: &Operation) -> Result<Reply, Error> {
        let started = Instant::now();
        let reply = self.backend.apply(id, operation).await;
        self.health.metrics.seconds.observe(started.elapsed().as_secs_f64());
        reply.map_err(|error| self.noted(id, error))
    }

    fn noted(&self, id: &RecordId, error: Error) -> Error {
        match &error {
            Error::NotApplied(cause) | Error::InDoubt(cause) => self.health.failed(cause),
            Error::Unreadable(cause) => self.health.unreadable(id, cause),
            Error::NoRoom => {}
        }
        error
    }

    fn token(&self) -> Token {
        let serial = self.tokens_made.fetch_add(1, Relaxed);
        Token(self.token_base.wrapping_add(serial.into()).to_be_bytes())
    }
}

fn ownership(reply: Reply) -> Ownership {
    if reply == Reply::Applied { Ownership::Held } else { Ownership::Stale }
}

fn done(
    fingerprint: Fingerprint,
    token: Token,
    attempt: u32,
    retention: Duration,
    content: Bytes,
) -> Record {
    let (stage, ttl, withdrawn) = (Stage::Done, retention, Vec::new());
    Record { stage, fingerprint, token, attempt, retention, ttl, content, unread: 0, withdrawn }
}

#[cfg(test)]
mod tests;
