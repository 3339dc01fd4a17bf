//! A body gathered in memory. All the room that it has is counted against the budget.

use bytes::Bytes;

use crate::meter::{Budget, Share};

#[derive(Clone, Copy)]
pub enum Purpose {
    Request,
    Result,
}

pub enum Full {
    Limit,
    Budget,
}

pub struct Buffer {
    bytes: Vec<u8>,
    share: Share,
    purpose: Purpose,
    limit: usize,
}

impl Buffer {
    pub fn new(
        budget: &Budget,
        purpose: Purpose,
        expected: u64,
        limit: usize,
    ) -> Result<Self, Full> {
        let expected =
            usize::try_from(expected).ok().filter(|size| *size <= limit).ok_or(Full::Limit)?;
        let share = room(budget, purpose, expected, expected)?;
        Ok(Self { bytes: Vec::with_capacity(expected), share, purpose, limit })
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, budget: &Budget, data: &[u8]) -> Result<(), Full> {
        let (needed, capacity) = (self.bytes.len() + data.len(), self.bytes.capacity());
        if needed > self.limit {
            return Err(Full::Limit);
        }
        if needed > capacity {
            let wanted = (capacity + capacity / 2).clamp(needed, self.limit);
            self.share.absorb(room(budget, self.purpose, wanted - capacity, wanted)?);
            self.bytes.reserve_exact(wanted - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    pub fn finish(self) -> Bytes {
        self.share.attach(self.bytes)
    }
}

fn room(budget: &Budget, purpose: Purpose, amount: usize, total: usize) -> Result<Share, Full> {
    let share = match purpose {
        Purpose::Request => budget.for_request(amount, total),
        Purpose::Result => budget.for_result(amount),
    };
    share.ok_or(Full::Budget)
}
