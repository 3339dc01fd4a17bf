//! A thread with an event loop of its own for each core. A connection stays with one of them, and so
//! do the connections that its requests use, so that a request seldom crosses threads.

use std::{
    cell::Cell,
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::Poll,
    thread::{self, JoinHandle},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

use crate::limits::meter::{Meter, Share};

pub const MOST: usize = 64;

/// A worker keeps this many HTTP/2 streams to itself, however idle the others are.
const FEW_STREAMS: usize = 8;

thread_local! {
    static INDEX: Cell<usize> = const { Cell::new(0) };
}

/// The first is the thread that started them, which also does all the work in the background.
#[derive(Clone)]
pub struct Workers(Arc<[Worker]>);

pub struct Worker {
    pub runtime: Handle,
    connections: Meter,
    streams: Meter,
}

/// Dropping it ends the other workers, and drops their tasks.
#[derive(Default)]
pub struct Threads {
    stop: CancellationToken,
    running: Vec<JoinHandle<()>>,
}

impl Workers {
    /// Only the thread that asks.
    pub fn here() -> Self {
        Self([Worker::new(Handle::current())].into())
    }

    pub fn start(count: usize) -> io::Result<(Self, Threads)> {
        let (mut workers, mut threads) = (vec![Worker::new(Handle::current())], Threads::default());
        for index in 1..count {
            let (started, runtime) = std::sync::mpsc::channel();
            let stop = threads.stop.clone();
            let work = move || {
                INDEX.set(index);
                let ran = run(async {
                    _ = started.send(Ok(Handle::current()));
                    stop.cancelled().await;
                });
                _ = ran.map_err(|error| started.send(Err(error)));
            };
            threads
                .running
                .push(thread::Builder::new().name(format!("worker-{index}")).spawn(work)?);
            workers.push(Worker::new(runtime.recv().map_err(io::Error::other)??));
        }
        Ok((Self(workers.into()), threads))
    }

    pub fn spawn_on_each<F: Future<Output = ()> + Send + 'static>(&self, task: fn() -> F) {
        self.0.iter().for_each(|worker| _ = worker.runtime.spawn(task()));
    }

    /// The one with the fewest connections. The share counts as one more.
    pub fn for_connection(&self) -> (&Worker, Option<Share>) {
        let worker = self.least(|worker| &worker.connections);
        (worker, worker.connections.take(1))
    }

    /// Crossing threads costs time, so a stream leaves its connection's worker only for one that has
    /// far fewer.
    fn for_stream(&self) -> (&Worker, Option<Share>) {
        let own = &self.0[INDEX.get() % self.0.len()];
        let least = self.least(|worker| &worker.streams);
        let is_behind = own.streams.used() >= FEW_STREAMS + 2 * least.streams.used();
        let worker = if is_behind { least } else { own };
        (worker, worker.streams.take(1))
    }

    fn least(&self, load: fn(&Worker) -> &Meter) -> &Worker {
        self.0.iter().min_by_key(|worker| load(worker).used()).unwrap_or(&self.0[0])
    }
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Workers {
    fn execute(&self, stream: F) {
        let (worker, share) = self.for_stream();
        worker.runtime.spawn(stream.map(|_| drop(share)));
    }
}

impl Worker {
    fn new(runtime: Handle) -> Self {
        Self { runtime, connections: Meter::unlimited(), streams: Meter::unlimited() }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop.cancel();
        self.running.drain(..).for_each(|thread| _ = thread.join());
    }
}

/// Runs an event loop on this thread until `work` ends.
pub fn run<T>(work: impl Future<Output = T>) -> io::Result<T> {
    // A longer `event_interval` saves a little, but lets a closed upstream connection look open for longer.
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let output = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_millis(100));
    Ok(output)
}

/// For a stage of each request's way, which then takes memory only while it runs. `Box::pin` would build
/// the future on the stack and copy all of it, although only its arguments have been written.
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    let room = Box::new_uninit();
    Box::into_pin(Box::write(room, make()))
}

/// Lets the worker's other ready tasks go first. Before a write, this gathers the writes of many requests
/// into one run, in which the kernel's code stays in the CPU's caches. tokio's `yield_now` would also
/// poll for events.
pub async fn fall_in_line() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// A value for each worker. If there are more workers than values, they share them.
pub struct PerWorker<T>(Box<[Apart<T>]>);

/// On cache lines of its own.
#[repr(align(128))]
struct Apart<T>(T);

impl<T> PerWorker<T> {
    pub fn new(count: usize, make: impl Fn() -> T) -> Self {
        Self((0..count).map(|_| Apart(make())).collect())
    }

    pub fn own(&self) -> &T {
        &self.0[INDEX.get() % self.0.len()].0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|value| &value.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `count` went to each of three workers.
    async fn spread(count: usize, place: fn(&Workers) -> (&Worker, Option<Share>)) -> [usize; 3] {
        let (workers, _threads) = Workers::start(3).unwrap();
        let (lists, mut shares) = (Arc::new(PerWorker::new(3, Meter::unlimited)), Vec::new());
        for _ in 0..count {
            let ((worker, share), lists) = (place(&workers), lists.clone());
            shares.push((share, worker.runtime.spawn(async move { lists.own().take(1) }).await));
        }
        lists.iter().map(Meter::used).collect::<Vec<_>>().try_into().unwrap()
    }

    #[tokio::test]
    async fn even_few_connections_are_spread() {
        assert_eq!(spread(3, Workers::for_connection).await, [1, 1, 1]);
        assert_eq!(spread(7, Workers::for_connection).await, [3, 2, 2]);
    }

    #[tokio::test]
    async fn the_streams_of_one_connection_are_spread_once_they_are_many() {
        assert_eq!(spread(8, Workers::for_stream).await, [8, 0, 0]);
        assert_eq!(spread(100, Workers::for_stream).await, [54, 23, 23]);
    }
}
