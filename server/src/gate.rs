//! Limits on how much work runs, and for how long.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::{Error, Result};

const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Under the agent's own time-out, so that it hears why.
const LONGEST_REQUEST: Duration = Duration::from_secs(45);

/// Gives up on a request that hangs, as all do when the database stops answering.
pub async fn with_deadline<T>(request: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(LONGEST_REQUEST, request).await.map_err(|_| {
        let seconds = LONGEST_REQUEST.as_secs();
        Error::Busy(format!("no answer within {seconds} s; try again, or ask for a shorter window"))
    })
}

/// Bounds how much of one kind of work runs at once. The rest waits briefly, then is turned away.
pub struct Gate {
    slots: Semaphore,
    work: &'static str,
}

impl Gate {
    pub const fn new(slots: usize, work: &'static str) -> Self {
        Self { slots: Semaphore::const_new(slots), work }
    }

    pub async fn enter(&self) -> Result<SemaphorePermit<'_>> {
        let permit = tokio::time::timeout(LONGEST_WAIT, self.slots.acquire()).await;
        permit.ok().and_then(Result::ok).ok_or_else(|| {
            Error::Busy(format!("too many {} are in progress; try again shortly", self.work))
        })
    }
}
