//! Keeps a log line that a client or an outage can trigger from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Throttle(Mutex<(Option<Instant>, u64)>);

impl Throttle {
    /// If a line is due, how many were held back since the last one.
    pub fn admit(&self) -> Option<u64> {
        let (last, suppressed) = &mut *self.0.lock();
        if last.is_some_and(|last| last.elapsed() < PERIOD) {
            *suppressed += 1;
            return None;
        }
        *last = Some(Instant::now());
        Some(std::mem::take(suppressed))
    }
}
