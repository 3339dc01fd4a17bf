//! Counted resources with a hard limit: connections, calls and buffered bytes.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;

#[derive(Clone, Debug)]
pub struct Meter {
    used: Arc<AtomicUsize>,
    limit: usize,
}

/// Part of a meter, given back on drop.
#[derive(Debug)]
pub struct Share {
    used: Arc<AtomicUsize>,
    amount: usize,
}

impl Meter {
    pub fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn take(&self, amount: usize) -> Option<Share> {
        self.take_below(amount, self.limit)
    }

    fn take_below(&self, amount: usize, ceiling: usize) -> Option<Share> {
        let add = |used: usize| used.checked_add(amount).filter(|total| *total <= ceiling);
        self.used.try_update(Relaxed, Relaxed, add).ok()?;
        Some(Share { used: self.used.clone(), amount })
    }
}

impl Share {
    pub fn absorb(&mut self, mut other: Self) {
        debug_assert!(Arc::ptr_eq(&self.used, &other.used));
        self.amount += std::mem::take(&mut other.amount);
    }

    /// Keeps this share taken for as long as any part of `bytes` is alive, wherever it travels.
    pub fn attach(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        struct Charged<B> {
            bytes: B,
            _share: Share,
        }
        impl<B: AsRef<[u8]>> AsRef<[u8]> for Charged<B> {
            fn as_ref(&self) -> &[u8] {
                self.bytes.as_ref()
            }
        }
        Bytes::from_owner(Charged { bytes, _share: self })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.fetch_sub(self.amount, Relaxed);
    }
}

/// The one budget for buffered bytes. What a client can ask for again gets less of it than a
/// result, which exists only once.
#[derive(Clone, Debug)]
pub struct Budget(Meter);

impl Budget {
    /// A flood of bodies above this size leaves room for the ordinary ones.
    const LARGE: usize = 256 << 10;

    pub fn new(limit: usize) -> Self {
        Self(Meter::new(limit))
    }

    pub fn used(&self) -> usize {
        self.0.used()
    }

    /// Room for `amount` more bytes of a request or a replay that then has `total`.
    pub fn for_request(&self, amount: usize, total: usize) -> Option<Share> {
        let quarters = if total > Self::LARGE { 2 } else { 3 };
        self.0.take_below(amount, self.0.limit / 4 * quarters)
    }

    pub fn for_result(&self, amount: usize) -> Option<Share> {
        self.0.take(amount)
    }
}
