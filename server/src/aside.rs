//! Threads for work that keeps a core busy between its waits, such as a query. On the runtime's own threads, of which
//! there is one for each core, two of those would hold up every push. Most of it also has a lower priority: a backlog
//! costs more than live samples, so ingest that once falls behind on full cores would stay behind.

use std::future::pending;
use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::{io, thread};

use rustix::process::{getpriority_process, setpriority_process};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Semaphore, oneshot};
use tracing::{Instrument, warn};

/// Such a thread gets about a tenth of a core that another wants too.
const NICER_BY: i32 = 10;
const NICEST: i32 = 19;

/// Far fewer than the runtime allows, so that other blocking work never waits. Past them, work runs in place.
static THREADS: Semaphore = Semaphore::const_new(64);

/// A runtime apart, since a thread cannot raise its priority again, and hands it on to those that it starts.
static LOW_PRIORITY: LazyLock<Option<Handle>> = LazyLock::new(|| {
    low_priority().inspect_err(|error| warn!("queries may hold up ingest: {error}")).ok()
});

/// It is as if `work` ran here: its panic is the caller's, and it ends when this is dropped. What it gives to
/// `spawn_blocking` has the lower priority too.
pub async fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    run_on(LOW_PRIORITY.clone().unwrap_or_else(Handle::current), work).await
}

/// As [`run`], at the caller's priority.
pub async fn run_urgently<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    run_on(Handle::current(), work).await
}

async fn run_on<T: Send + 'static>(
    runtime: Handle,
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    let Ok(thread) = THREADS.try_acquire() else { return work.await };
    let (work, (_wanted, unwanted)) = (work.in_current_span(), oneshot::channel::<()>());
    let running = runtime.spawn_blocking(move || {
        let _thread = thread;
        Handle::current().block_on(async {
            tokio::select! { biased; _ = unwanted => None, done = work => Some(done) }
        })
    });
    match running.await {
        Ok(Some(done)) => done,
        Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the caller too.
        _ => pending().await,
    }
}

fn low_priority() -> io::Result<Handle> {
    let niceness = (getpriority_process(None)? + NICER_BY).min(NICEST);
    // Only Linux keeps a priority for each thread. Where it is refused, the work still runs.
    let lower = move || _ = cfg!(target_os = "linux").then(|| setpriority_process(None, niceness));
    let runtime = Builder::new_current_thread().enable_all().on_thread_start(lower).build()?;
    let handle = runtime.handle().clone();
    // It keeps its priority, since a connection that a query has opened serves a push next.
    thread::Builder::new()
        .name("aside-io".into())
        .spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tokio::task::spawn_blocking;

    use super::*;

    #[tokio::test]
    async fn its_low_priority_reaches_its_own_work_and_no_other() {
        let niceness = || getpriority_process(None).unwrap();
        let both = move || async move { [niceness(), spawn_blocking(niceness).await.unwrap()] };
        let (usual, low) = (niceness(), (niceness() + NICER_BY).min(NICEST));
        assert_eq!(run(both()).await, [low; 2]);
        assert_eq!(run(run(both())).await, [low; 2]);
        assert_eq!([run_urgently(both()).await, both().await], [[usual; 2]; 2]);
    }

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
            pending::<()>().await;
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
