//! Whether the store works, as the log, the metrics and the takeover rule see it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{error, info};

use crate::{metrics::StoreMetrics, policy::identity::RecordId, throttle::Throttle};

pub struct Health {
    pub metrics: StoreMetrics,
    last_failure: Mutex<Option<Instant>>,
    failures: Throttle,
    unreadables: Throttle,
}

impl Health {
    pub fn new(metrics: StoreMetrics) -> Self {
        let (failures, unreadables) = Default::default();
        Self { metrics, last_failure: Mutex::default(), failures, unreadables }
    }

    pub fn worked(&self) {
        if self.metrics.up.get() == 0 {
            self.metrics.up.set(1);
            if self.last_failure.lock().is_some() {
                info!("the store works again");
            }
        }
    }

    pub fn failed(&self, cause: &str) {
        *self.last_failure.lock() = Some(Instant::now());
        self.metrics.up.set(0);
        self.metrics.errors.inc();
        if let Some(suppressed) = self.failures.admit() {
            error!(cause, suppressed, "the store failed");
        }
    }

    pub fn unreadable(&self, record: &RecordId, cause: &str) {
        self.metrics.unreadable.inc();
        if let Some(suppressed) = self.unreadables.admit() {
            error!(%record, cause, suppressed, "a record cannot be read, and is left as it is");
        }
    }

    pub fn failed_within(&self, period: Duration) -> bool {
        self.last_failure.lock().is_some_and(|at| at.elapsed() < period)
    }
}
