//! Threads for work that keeps a core busy between its waits, such as a query. On the runtime's own threads, of which
//! there is one for each core, two of those would hold up every push.

use std::panic::resume_unwind;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::spawn_blocking;
use tracing::Instrument;

/// Far fewer than the runtime allows, so that other blocking work never waits. Past them, work runs in place.
static THREADS: Semaphore = Semaphore::const_new(64);

/// It is as if `work` ran here: its panic is the caller's, and it ends when this is dropped.
pub async fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let Ok(thread) = THREADS.try_acquire() else { return work.await };
    let (work, (_wanted, unwanted)) = (work.in_current_span(), oneshot::channel::<()>());
    let running = spawn_blocking(move || {
        let _thread = thread;
        Handle::current().block_on(async {
            tokio::select! { biased; _ = unwanted => None, done = work => Some(done) }
        })
    });
    match running.await {
        Ok(Some(done)) => done,
        Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the caller too.
        _ => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn busy_work_holds_up_no_task() {
        let (go, wait) = mpsc::channel();
        let (got, ()) =
            tokio::join!(run(async move { wait.recv() }), async { go.send(7).unwrap() });
        assert_eq!(got, Ok(7));
    }

    #[tokio::test]
    async fn it_ends_when_its_caller_leaves() {
        let ((began, has_begun), (alive, has_ended)) =
            (oneshot::channel(), oneshot::channel::<()>());
        let work = async move {
            let _alive = alive;
            began.send(()).unwrap();
            std::future::pending::<()>().await;
        };
        tokio::select! { () = run(work) => unreachable!(), _ = has_begun => () }
        assert!(has_ended.await.is_err());
    }

    #[tokio::test]
    #[should_panic = "its own words"]
    async fn its_panic_is_the_callers() {
        run(async { panic!("its own words") }).await
    }
}
