//! The choice between the two backends.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use super::{Error, Settings, embedded, health::Health, redis};
use crate::policy::{
    identity::{KeyPrefix, RecordId},
    transition::{Operation, Reply},
};

#[derive(Clone, Debug)]
pub enum Location {
    File(PathBuf),
    Redis(Box<redis::Settings>),
}

/// Some ids, and where to go on from if there may be more.
pub struct Page {
    pub ids: Vec<RecordId>,
    pub next: Option<String>,
}

pub enum Backend {
    Embedded(embedded::Embedded),
    Redis(redis::Redis),
}

impl Backend {
    pub async fn open(settings: &Settings, health: Arc<Health>) -> Result<Self, String> {
        let Settings { location, namespace, timeout, .. } = settings;
        Ok(match location {
            Location::File(path) => {
                Self::Embedded(embedded::Embedded::open(path, namespace, *timeout, health).await?)
            }
            Location::Redis(redis) => {
                Self::Redis(redis::Redis::open(redis, namespace, *timeout, health).await)
            }
        })
    }

    pub async fn apply(&self, id: &RecordId, operation: &Operation) -> Result<Reply, Error> {
        match self {
            Self::Embedded(embedded) => embedded.apply(id, operation).await,
            Self::Redis(redis) => redis.apply(id, operation).await,
        }
    }

    /// One short step through the enforced records. `Ok(None)` if `cursor` is not one of ours.
    pub async fn scan(
        &self,
        prefix: Option<KeyPrefix>,
        cursor: Option<&str>,
    ) -> Result<Option<Page>, Error> {
        match self {
            Self::Embedded(embedded) => embedded.scan(prefix, cursor).await,
            Self::Redis(redis) => redis.scan(prefix, cursor).await,
        }
    }

    pub async fn close(&self) {
        if let Self::Embedded(embedded) = self {
            embedded.close().await;
        }
    }
}

impl Settings {
    /// Tries the store without changing it. Returns a warning if there is one.
    pub async fn inspect(&self) -> Result<Option<String>, String> {
        match &self.location {
            Location::File(path) => embedded::inspect(path),
            Location::Redis(redis) => redis::inspect(redis, self.timeout).await,
        }
    }
}

/// How much longer than `timeout` a large value may take: it is allowed a second for each MiB.
pub fn transfer_time(operation: &Operation) -> Option<Duration> {
    let size = match operation {
        Operation::Complete(result) | Operation::Overrule { result: Some(result), .. } => {
            result.content.len()
        }
        Operation::Read(limit) => *limit,
        _ => 0,
    };
    (size > 256 << 10).then(|| Duration::from_micros(size as u64))
}

/// Never shows a password.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "file:{}", path.display()),
            Self::Redis(redis) => redis.url.fmt(f),
        }
    }
}
