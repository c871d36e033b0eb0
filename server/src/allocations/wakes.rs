//! Wakes those who wait for an allocation or an event, on whichever replica made the change.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use gpuherd_scheduler::JobId;
use sqlx::postgres::PgListener;
use sqlx::{Executor, PgConnection, PgPool};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::accounts::OrganisationId;
use crate::database::{ROUND_TRIP, within};
use crate::error::{Error, Result};

const CHANNEL: &str = "gpuherd_scheduler";
const LISTEN: &str = "LISTEN gpuherd_scheduler";
/// So many fit a notification's 8,000 bytes.
const IDS_IN_ONE: usize = 350;
/// Each holds a connection open.
const MOST_SUBJECTS: usize = 100_000;
/// In case the connection was lost in silence, it is tested this often, and a waiter looks again.
const RECHECK: Duration = Duration::from_secs(10);

/// An organisation's number, and an allocation or `None` for any event.
type Subject = (i32, Option<JobId>);

#[derive(Clone, Default)]
pub struct Wakes(Arc<Mutex<HashMap<Subject, watch::Sender<()>>>>);

pub struct Waiter {
    wakes: Wakes,
    subject: Subject,
    changes: watch::Receiver<()>,
}

/// It is delivered at the commit.
pub async fn send(
    db: &mut PgConnection,
    organisation: OrganisationId,
    ids: BTreeSet<JobId>,
) -> Result<()> {
    let ids = Vec::from_iter(ids.iter().map(ToString::to_string));
    let mut lists = Vec::from_iter(ids.chunks(IDS_IN_ONE).map(|ids| ids.join(" ")));
    lists.resize(lists.len().max(1), String::new());
    let query = sqlx::query(
        "SELECT pg_notify($1, $2::integer || ' ' || ids) FROM unnest($3::text[]) AS ids",
    );
    query.bind(CHANNEL).bind(organisation).bind(lists).execute(db).await?;
    Ok(())
}

impl Wakes {
    fn subjects(&self) -> MutexGuard<'_, HashMap<Subject, watch::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Make it before looking, so that no change falls between the look and the wait.
    pub fn waiter(&self, organisation: OrganisationId, id: Option<JobId>) -> Result<Waiter> {
        let (subject, mut subjects) = ((organisation.number(), id), self.subjects());
        if subjects.len() >= MOST_SUBJECTS {
            return Err(Error::Busy("too many requests are waiting; try again shortly".into()));
        }
        let changes = subjects.entry(subject).or_default().subscribe();
        Ok(Waiter { wakes: self.clone(), subject, changes })
    }

    pub async fn listen_forever(&self, pool: &PgPool) {
        loop {
            // The scheduler itself reports an absent database.
            self.listen(pool).await.ok();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn listen(&self, pool: &PgPool) -> sqlx::Result<()> {
        // A listener that is dropped waits without limit for a last answer, and must not do that in
        // one of the shared pool's places.
        let own = pool.options().clone().connect_lazy_with((*pool.connect_options()).clone());
        let mut listener = PgListener::connect_with(&own).await?;
        listener.eager_reconnect(false);
        within(ROUND_TRIP, listener.execute(LISTEN)).await?;
        self.subjects().values().for_each(|changes| changes.send_replace(()));
        loop {
            match timeout(RECHECK, self.pass_on(&mut listener)).await {
                Ok(lost) => return lost,
                Err(_) => within(ROUND_TRIP, listener.execute(LISTEN)).await?,
            };
        }
    }

    /// Until the connection is lost.
    async fn pass_on(&self, listener: &mut PgListener) -> sqlx::Result<()> {
        while let Some(notification) = listener.try_recv().await? {
            let mut words = notification.payload().split_whitespace();
            let Some(Ok(organisation)) = words.next().map(str::parse) else { continue };
            let subjects = self.subjects();
            let ids = words.map(|id| id.parse().ok()).chain([None]);
            ids.filter_map(|id| subjects.get(&(organisation, id)))
                .for_each(|changes| changes.send_replace(()));
        }
        Ok(())
    }
}

impl Waiter {
    /// False if the deadline had passed already. Otherwise it is worth looking again.
    pub async fn until(&mut self, deadline: tokio::time::Instant) -> bool {
        let left = deadline.duration_since(tokio::time::Instant::now());
        timeout(left.min(RECHECK), self.changes.changed()).await.ok();
        !left.is_zero()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut subjects = self.wakes.subjects();
        // Swapped out under the lock, so that of two who leave together one is the last.
        drop(std::mem::replace(&mut self.changes, watch::channel(()).1));
        if subjects.get(&self.subject).is_some_and(watch::Sender::is_closed) {
            subjects.remove(&self.subject);
        }
    }
}
