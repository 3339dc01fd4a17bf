//! Keeps long computations, such as hashing or decoding a large body, off the event loop.

use tokio::sync::Semaphore;

/// Work on fewer bytes than this takes less time than handing it over.
pub const WORTHWHILE: usize = 64 << 10;

/// Each job holds working copies that the buffer budget does not see, so only a few run at once.
static WORKERS: Semaphore = Semaphore::const_new(2);

/// Runs `work` on another thread if it is `heavy`, and at once if not.
pub async fn run<T: Send + 'static>(heavy: bool, work: impl FnOnce() -> T + Send + 'static) -> T {
    if !heavy {
        return work();
    }
    let permit = WORKERS.acquire().await;
    let job = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work()
    });
    match job.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task as well.
        Err(Err(_)) => std::future::pending().await,
    }
}
