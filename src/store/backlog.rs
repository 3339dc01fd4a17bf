//! Writes that the store did not take, kept in memory and tried again until it does.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tracing::{error, warn};

use super::{Error, Store, backend::transfer_time};
use crate::{
    meter::{Budget, Share},
    metrics::StoreMetrics,
    policy::{
        identity::RecordId,
        record::Record,
        transition::{Operation, Reply},
    },
};

const PAUSE: Duration = Duration::from_millis(50);
const AT_ONCE: usize = 64;
/// What one entry costs beyond its content.
const OVERHEAD: usize = 512;

struct Pending {
    operation: Operation,
    since: Instant,
    _share: Share,
}

pub struct Backlog {
    /// Oldest first for each record.
    writes: Mutex<HashMap<RecordId, Vec<Arc<Pending>>>>,
    budget: Budget,
    metrics: StoreMetrics,
}

impl Backlog {
    pub fn new(budget: Budget, metrics: StoreMetrics) -> Self {
        Self { writes: Mutex::default(), budget, metrics }
    }

    pub fn push(&self, record: RecordId, operation: Operation) {
        let size = match &operation {
            Operation::Complete(result) => OVERHEAD + result.content.len(),
            _ => OVERHEAD,
        };
        let Some(share) = self.budget.for_result(size) else {
            self.metrics.dropped_writes.inc();
            return error!(%record, "no memory is left for a pending write; the outcome is unknown");
        };
        let pending = Arc::new(Pending { operation, since: Instant::now(), _share: share });
        self.writes.lock().entry(record).or_default().push(pending);
        self.metrics.pending_writes.inc();
    }

    pub fn holds(&self, id: &RecordId) -> bool {
        self.writes.lock().contains_key(id)
    }

    pub fn ids(&self) -> Vec<RecordId> {
        self.writes.lock().keys().copied().collect()
    }

    fn of(&self, id: &RecordId) -> Vec<Arc<Pending>> {
        self.writes.lock().get(id).cloned().unwrap_or_default()
    }

    fn remove(&self, id: &RecordId, written: &Arc<Pending>) {
        let mut writes = self.writes.lock();
        let Some(list) = writes.get_mut(id) else { return };
        for _ in list.extract_if(.., |pending| Arc::ptr_eq(pending, written)) {
            self.metrics.pending_writes.dec();
        }
        if list.is_empty() {
            writes.remove(id);
        }
    }
}

impl Pending {
    /// The result, aged as it would have in the store.
    fn result(&self) -> Option<Record> {
        let Operation::Complete(result) = &self.operation else { return None };
        let ttl = result.ttl.checked_sub(self.since.elapsed())?;
        Some(Record { ttl, ..result.clone() })
    }
}

impl Store {
    /// Returns once nothing is pending.
    pub async fn flushed(&self) {
        while !self.backlog.writes.lock().is_empty() {
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Before a claim: the result that waits here, or else every pending write made, so that a
    /// retry is not blocked by its own earlier try.
    pub(super) async fn catch_up(&self, id: &RecordId) -> Result<Option<Record>, Error> {
        if let Some(result) = self.backlog.of(id).iter().find_map(|pending| pending.result()) {
            return Ok(Some(result));
        }
        match self.flush(*id).await {
            Ok(()) => Ok(None),
            Err(error) => Err(Error::NotApplied(error.to_string())),
        }
    }

    async fn flush(&self, record: RecordId) -> Result<(), Error> {
        for pending in self.backlog.of(&record) {
            let is_result = matches!(pending.operation, Operation::Complete(_));
            // A large result may go on failing where small writes work. Its key must stay held.
            if let (Operation::Complete(result), Some(extra)) =
                (&pending.operation, transfer_time(&pending.operation))
            {
                let lease = 4 * (self.timeout + extra);
                _ = self.apply(&record, &Operation::Renew { token: result.token, lease }).await;
            }
            match self.apply(&record, &pending.operation).await {
                Ok(Reply::Refused) if is_result => {
                    self.backlog.metrics.dropped_writes.inc();
                    warn!(%record, "a result waited for the store, and its key was taken over");
                }
                Ok(_) | Err(Error::Unreadable(_)) => {}
                Err(error) => return Err(error),
            }
            self.backlog.remove(&record, &pending);
        }
        Ok(())
    }

    /// One pass over the backlog. It stops early only when the store takes nothing at all, so one
    /// dead shard or one refused record does not hold up the rest.
    async fn flush_all(&self) {
        let mut ids = self.backlog.ids();
        // Each pass begins with other records.
        let order = RandomState::new();
        ids.sort_by_cached_key(|id| order.hash_one(id));
        for batch in ids.chunks(AT_ONCE) {
            let written = join_all(batch.iter().map(|id| self.flush(*id))).await;
            if written.iter().all(Result::is_err) {
                return;
            }
        }
    }
}

pub async fn keep_flushing(store: Weak<Store>) {
    loop {
        tokio::time::sleep(PAUSE).await;
        let Some(store) = store.upgrade() else { return };
        store.flush_all().await;
    }
}
