//! A record: what is known about one key of one caller.

use std::time::Duration;

use bytes::Bytes;

use super::fingerprint::Fingerprint;

/// Names one claim, across all replicas and for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub [u8; 16]);

/// The last thing that happened to a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Claimed. Running while the lease lasts, and unknown after it.
    Live,
    /// Its owner gave the call up, so no renewal revives it.
    Lost,
    /// Taken over and then released: unknown again, and already waited for.
    Back,
    /// No record at all, except that it remembers withdrawn claims.
    Free,
    Done,
}

/// What a record means to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Unknown,
    Done,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Unknown => "unknown",
            Self::Done => "done",
        }
    }
}

/// The store's time to live is a record's only clock. It is set to the lease plus `retention`
/// while a call runs, and to `retention` when the call ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub stage: Stage,
    pub fingerprint: Fingerprint,
    pub token: Token,
    pub attempt: u32,
    pub retention: Duration,
    pub ttl: Duration,
    /// The encoded answer once done. Until then, the encoded note for the operator.
    pub content: Bytes,
    /// How many more bytes of `content` were left in the store.
    pub unread: usize,
    /// Claims that their senders gave up on, and that must be refused if they still arrive.
    pub withdrawn: Vec<Token>,
}

impl Record {
    /// `None` if the key is free.
    pub fn state(&self) -> Option<State> {
        match self.stage {
            Stage::Live if self.ttl > self.retention => Some(State::Running),
            Stage::Live | Stage::Lost | Stage::Back => Some(State::Unknown),
            Stage::Done => Some(State::Done),
            Stage::Free => None,
        }
    }

    pub fn lease_left(&self) -> Duration {
        self.ttl.saturating_sub(self.retention)
    }

    /// The time since the call ended or was lost.
    pub fn age(&self) -> Duration {
        self.retention.saturating_sub(self.ttl)
    }
}

/// What an operator needs to find an unfinished call in the upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Note<'a> {
    pub key: &'a [u8],
    pub method: &'a [u8],
    pub path: &'a [u8],
}
