//! What an operator does with records: find, read, release and settle them.

use futures_util::future::join_all;

use super::{Error, Store, done};
use crate::policy::{
    answer::Answer,
    identity::{KeyPrefix, RecordId},
    record::{Record, State},
    transition::{Operation, Reply},
};

/// Enough for all of any record that is not done.
const PEEK: usize = 20 << 10;

/// Records in no particular order, and where to go on from if there may be more.
pub struct Listing {
    /// A record that cannot be read is listed with the reason.
    pub records: Vec<(RecordId, Result<Record, &'static str>)>,
    pub next: Option<String>,
}

impl Store {
    pub async fn read(&self, id: &RecordId) -> Result<Option<Record>, Error> {
        match self.apply(id, &Operation::Read(PEEK)).await? {
            Reply::Found(record) => Ok(Some(record)),
            _ => Ok(None),
        }
    }

    /// One short step through the records. `Ok(None)` if `cursor` is not from an earlier step.
    pub async fn list(
        &self,
        prefix: Option<KeyPrefix>,
        cursor: Option<&str>,
    ) -> Result<Option<Listing>, Error> {
        let Some(page) = self.backend.scan(prefix, cursor).await? else { return Ok(None) };
        let mut records = Vec::new();
        for batch in page.ids.chunks(100) {
            for (id, read) in
                batch.iter().zip(join_all(batch.iter().map(|id| self.examine(id))).await)
            {
                match read {
                    Ok(record) => records.extend(record.map(|record| (*id, Ok(record)))),
                    Err(Error::Unreadable(cause)) => records.push((*id, Err(cause))),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(Some(Listing { records, next: page.next }))
    }

    /// Frees a key whose record cannot be read. False if it can be, by now.
    pub async fn discard(&self, id: &RecordId) -> Result<bool, Error> {
        Ok(self.apply(id, &Operation::Discard).await? == Reply::Applied)
    }

    /// As [`Self::read`], but also opens an answer that is at hand, to see if it can be.
    async fn examine(&self, id: &RecordId) -> Result<Option<Record>, Error> {
        let record = self.read(id).await?;
        let small = |record: &&Record| record.state() == Some(State::Done) && record.unread == 0;
        if let Some(record) = record.as_ref().filter(small)
            && let Err(error @ Error::Unreadable(_)) = self.answer(id, record.clone()).await
        {
            return Err(error);
        }
        Ok(record)
    }

    /// Records `answer`, or frees the key if there is none. False if the record has changed since
    /// it was `seen`.
    pub async fn overrule(
        &self,
        id: &RecordId,
        seen: &Record,
        answer: Option<&Answer>,
    ) -> Result<bool, Error> {
        let Some(state) = seen.state() else { return Ok(false) };
        let mut result = None;
        if let Some(answer) = answer {
            let content = self.seal(*id, seen.fingerprint, answer, &[]).await;
            // Under a new token, so that the call's owner learns that it is stale.
            result =
                Some(done(seen.fingerprint, self.token(), seen.attempt, seen.retention, content));
        }
        let overrule = Operation::Overrule { token: seen.token, state, result };
        Ok(self.apply(id, &overrule).await? == Reply::Applied)
    }
}
