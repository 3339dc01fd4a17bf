//! The embedded backend: one thread owns the file, and commits whatever has queued up with one
//! sync. No reply leaves before its commit, so what a client has seen survives a crash.

mod file;
mod table;

use std::{
    path::Path,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

pub use self::file::inspect;
use self::table::{Name, Table};
use super::{
    Error,
    backend::{self, Page},
    health::Health,
};
use crate::policy::{
    identity::{KeyPrefix, Namespace, RecordId},
    transition::{Operation, Reply},
};

const MAX_QUEUED: usize = 1 << 14;
const MAX_GROUP: usize = 1024;
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const PAGE: usize = 500;

type Answer<T> = oneshot::Sender<Result<T, Error>>;

enum Job {
    Apply(Name, Operation, Answer<Reply>),
    /// The names that start with the first bytes and come after the second.
    Scan(Vec<u8>, Vec<u8>, Answer<Vec<Name>>),
    Close(Answer<()>),
}

pub struct Embedded {
    jobs: mpsc::SyncSender<Job>,
    /// Ids already depend on the namespace. This lets a listing tell namespaces apart as well.
    namespace: [u8; 4],
    timeout: Duration,
}

impl Embedded {
    pub async fn open(
        path: &Path,
        namespace: &Namespace,
        timeout: Duration,
        health: Arc<Health>,
    ) -> Result<Self, String> {
        let (jobs, inbox) = mpsc::sync_channel(MAX_QUEUED);
        let (report, opened) = oneshot::channel();
        let path = path.to_owned();
        let thread =
            std::thread::Builder::new().name("store".into()).spawn(move || {
                match file::open(&path) {
                    Ok(connection) => {
                        health.worked();
                        _ = report.send(Ok(()));
                        serve(Table::new(connection), &inbox, &health);
                    }
                    Err(error) => _ = report.send(Err(error)),
                }
            });
        thread.map_err(|error| format!("cannot start the store's thread: {error}"))?;
        opened.await.map_err(|_| "the store's thread ended")??;
        let namespace = crc32fast::hash(namespace.as_str().as_bytes()).to_be_bytes();
        Ok(Self { jobs, namespace, timeout })
    }

    pub async fn apply(&self, id: &RecordId, operation: &Operation) -> Result<Reply, Error> {
        let mut name = [0; size_of::<Name>()];
        name[..4].copy_from_slice(&self.namespace);
        name[4] = id.observed.into();
        name[5..].copy_from_slice(&id.digest);
        self.ask(backend::transfer_time(operation), |answer| {
            Job::Apply(name, operation.clone(), answer)
        })
        .await
    }

    pub async fn scan(
        &self,
        prefix: Option<KeyPrefix>,
        cursor: Option<&str>,
    ) -> Result<Option<Page>, Error> {
        let Ok(after) = hex::decode(cursor.unwrap_or_default()) else { return Ok(None) };
        let enforced = |rest: &[u8]| [&self.namespace, [0].as_slice(), rest].concat();
        let start = enforced(prefix.as_ref().map_or(&[], |prefix| prefix));
        let names = self.ask(None, |answer| Job::Scan(start, enforced(&after), answer)).await?;
        let id = |[_, _, _, _, _, digest @ ..]: Name| RecordId { digest, observed: false };
        let ids: Vec<_> = names.into_iter().map(id).collect();
        let next = ids.last().filter(|_| ids.len() == PAGE).map(RecordId::to_string);
        Ok(Some(Page { ids, next }))
    }

    /// Folds the write-ahead log into the file. If that fails, the next start does it.
    pub async fn close(&self) {
        _ = self.ask(None, Job::Close).await;
    }

    async fn ask<T>(
        &self,
        extra: Option<Duration>,
        job: impl FnOnce(Answer<T>) -> Job,
    ) -> Result<T, Error> {
        let (answer, answered) = oneshot::channel();
        let refused =
            |error: mpsc::TrySendError<Job>| Error::NotApplied(format!("the file: {error}"));
        self.jobs.try_send(job(answer)).map_err(refused)?;
        match tokio::time::timeout(self.timeout + extra.unwrap_or_default(), answered).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(Error::InDoubt("the file is closed".into())),
            Err(_) => Err(Error::InDoubt("the disk did not answer in time".into())),
        }
    }
}

fn serve(table: Table, inbox: &mpsc::Receiver<Job>, health: &Health) {
    let mut next_sweep = Instant::now();
    let mut group = Vec::new();
    loop {
        let first = match inbox.recv_timeout(next_sweep.saturating_duration_since(Instant::now())) {
            Ok(job) => Some(job),
            Err(mpsc::RecvTimeoutError::Timeout) => None,
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        };
        for job in first.into_iter().chain(inbox.try_iter()).take(MAX_GROUP) {
            match job {
                Job::Apply(name, operation, answer) => group.push((name, operation, answer)),
                Job::Scan(start, after, answer) => {
                    _ = answer.send(table.names(&start, &after, PAGE).map_err(failure));
                }
                Job::Close(answer) => {
                    commit(&table, &mut group, health);
                    drop(table);
                    _ = answer.send(Ok(()));
                    return;
                }
            }
        }
        commit(&table, &mut group, health);
        if Instant::now() >= next_sweep {
            match table.sweep() {
                Ok(table::Swept::Some) => continue,
                Ok(table::Swept::All) => {}
                Err(error) => health.failed(&failure(error).to_string()),
            }
            next_sweep = Instant::now() + SWEEP_EVERY;
        }
    }
}

fn commit(table: &Table, group: &mut Vec<(Name, Operation, Answer<Reply>)>, health: &Health) {
    if group.is_empty() {
        return;
    }
    match table.apply_all(group.iter().map(|(name, operation, _)| (name, operation))) {
        Ok(replies) => {
            health.worked();
            group.drain(..).zip(replies).for_each(|((.., answer), reply)| _ = answer.send(reply));
        }
        Err(error) => {
            let error = failure(error);
            group.drain(..).for_each(|(.., answer)| _ = answer.send(Err(error.clone())));
        }
    }
}

/// A commit that reports an error may still have reached the disk.
fn failure(error: rusqlite::Error) -> Error {
    Error::InDoubt(format!("the file: {error}"))
}
