//! Limits on how much work runs, and for how long.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::error::{Error, Result};

pub const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Past this, a request is turned away at once.
const WAITING_FOR_A_SLOT: usize = 32;
/// Under the agent's own time-out, so that it hears why.
const LONGEST_REQUEST: Duration = Duration::from_secs(45);

/// Gives up on a request that hangs, as all do when the database stops answering.
pub async fn with_deadline<T>(request: impl Future<Output = T>) -> Result<T> {
    timeout(LONGEST_REQUEST, request).await.map_err(|_| {
        let seconds = LONGEST_REQUEST.as_secs();
        Error::Busy(format!("no answer within {seconds} s; try again, or ask for a shorter window"))
    })
}

/// Bounds how much of one kind of work runs at once. Some more waits briefly, and the rest is turned away.
pub struct Gate {
    slots: Semaphore,
    queue: Semaphore,
    patience: Duration,
    work: &'static str,
}

/// Gives each tenant slots and a queue of its own. In front of a [`Gate`], it keeps one tenant from filling
/// the queue there.
pub struct Shares {
    each: Mutex<BTreeMap<i32, (usize, Arc<Semaphore>)>>,
    waiting_for_a_slot: usize,
}

/// A gate with shares in front of it.
pub struct Lane {
    shares: Shares,
    all: Gate,
    slots: usize,
}

/// A tenant's slot in a lane, which is taken only once it is needed. The default is in no lane, and never waits.
#[derive(Default)]
pub struct Slot {
    /// With the tenant and the size of its share.
    lane: Option<(&'static Lane, i32, usize)>,
    held: Option<(Turn, SemaphorePermit<'static>)>,
}

pub type Turn = OwnedSemaphorePermit;

impl Gate {
    pub const fn new(slots: usize, work: &'static str) -> Self {
        Self::with_queue(slots, (slots * WAITING_FOR_A_SLOT, LONGEST_WAIT), work)
    }

    pub const fn with_queue(
        slots: usize,
        (places, patience): (usize, Duration),
        work: &'static str,
    ) -> Self {
        Self {
            slots: Semaphore::const_new(slots),
            queue: Semaphore::const_new(places),
            patience,
            work,
        }
    }

    pub async fn enter(&self) -> Result<SemaphorePermit<'_>> {
        let _place = self.queue.try_acquire().map_err(|_| self.busy())?;
        let permit = timeout(self.patience, self.slots.acquire()).await;
        permit.ok().and_then(Result::ok).ok_or_else(|| self.busy())
    }

    pub fn busy(&self) -> Error {
        Error::Busy(format!("too many {} are in progress; try again shortly", self.work))
    }
}

impl Lane {
    pub const fn new(
        slots: usize,
        (waiting_for_a_slot, patience): (usize, Duration),
        work: &'static str,
    ) -> Self {
        Self {
            shares: Shares::with_queue(waiting_for_a_slot),
            all: Gate::with_queue(slots, (2 * slots * waiting_for_a_slot, patience), work),
            slots,
        }
    }

    /// Unless it `may_fill` the lane, a tenant gets half.
    pub fn slot(&'static self, tenant: i32, may_fill: bool) -> Slot {
        let share = if may_fill { self.slots } else { self.slots / 2 };
        Slot { lane: Some((self, tenant, share)), held: None }
    }
}

impl Slot {
    pub async fn take(&mut self) -> Result<()> {
        if let Self { lane: Some((Lane { shares, all, .. }, tenant, size)), held: None } = *self {
            let both = async {
                let share = shares.enter(tenant, size).await.ok_or_else(|| all.busy())?;
                Ok::<_, Error>((share, all.enter().await?))
            };
            self.held = Some(timeout(all.patience, both).await.map_err(|_| all.busy())??);
        }
        Ok(())
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }
}

impl Shares {
    pub(crate) const fn new() -> Self {
        Self::with_queue(WAITING_FOR_A_SLOT)
    }

    const fn with_queue(waiting_for_a_slot: usize) -> Self {
        Self { each: Mutex::new(BTreeMap::new()), waiting_for_a_slot }
    }

    /// `None` if its queue is full, or the wait too long.
    pub async fn enter(&self, tenant: i32, size: usize) -> Option<Turn> {
        let slots = self.share(tenant, size);
        // Everybody who has a slot or waits for one holds a reference.
        if Arc::strong_count(&slots) > size * self.waiting_for_a_slot {
            return None;
        }
        timeout(LONGEST_WAIT, slots.acquire_owned()).await.ok()?.ok()
    }

    fn share(&self, tenant: i32, size: usize) -> Arc<Semaphore> {
        let mut shares = self.each.lock().unwrap_or_else(PoisonError::into_inner);
        match shares.get(&tenant) {
            Some((known, slots)) if *known == size => Arc::clone(slots),
            _ => {
                let slots = Arc::new(Semaphore::new(size));
                shares.insert(tenant, (size, Arc::clone(&slots)));
                slots
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_tenant_waits_only_behind_its_own_work() {
        let shares = Shares::new();
        let enter = |tenant| Box::pin(shares.enter(tenant, 1));
        let _running = enter(1).await.unwrap();
        let mut waiting = Vec::from_iter((0..WAITING_FOR_A_SLOT - 2).map(|_| enter(1)));
        assert!(waiting.iter_mut().all(|own| own.now_or_never().is_none()));
        assert!(matches!(enter(1).now_or_never(), Some(None)));
        assert!(matches!(enter(2).now_or_never(), Some(Some(_))));
    }

    #[tokio::test]
    async fn a_lanes_patience_covers_the_wait_for_a_share_too() {
        static LANE: Lane = Lane::new(2, (8, Duration::from_millis(1)), "tests");
        let (mut first, mut second) = (LANE.slot(1, false), LANE.slot(1, false));
        first.take().await.unwrap();
        let mut waiting = Box::pin(second.take());
        assert!((&mut waiting).now_or_never().is_none());
        tokio::time::sleep(Duration::from_millis(5)).await;
        assert!(matches!(waiting.now_or_never(), Some(Err(Error::Busy(_)))));
        assert!(first.is_held() && !second.is_held());
    }
}
