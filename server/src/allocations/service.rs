//! What the API, the pages and the demo call.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use gpuherd_protocol::scheduling::{Allocation, AllocationList, Request, State as Stage};
use gpuherd_scheduler::JobId;
use sqlx::PgPool;
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::commands::scoped_key;
use super::desk;
use super::dry_run::DryRun;
use super::events::{self, Event, EventQuery};
use super::executor::{Command, Executor};
use super::record::{self, Listing};
use super::state::State;
use super::wakes::Wakes;
use crate::accounts::{OrganisationId, Teams};
use crate::database::{ROUND_TRIP, cut_to_page, within};
use crate::error::{Error, Result};
use crate::gate::Gate;

/// Under the deadline of a request, and under most proxies' patience.
pub const LONGEST_WAIT_SECONDS: u64 = 30;

static DRY_RUNS: Gate = Gate::new(2, "dry runs");

#[derive(Clone)]
pub struct Scheduler {
    pub(super) pool: PgPool,
    desks: Arc<Mutex<HashMap<OrganisationId, Sender<Command>>>>,
    wakes: Arc<Wakes>,
    is_for_clients: bool,
    /// For the desks, so that one which a query opens does not take on its low priority.
    runtime: Handle,
}

impl Scheduler {
    pub fn new(pool: PgPool) -> Self {
        Self {
            pool,
            desks: Arc::default(),
            wakes: Arc::default(),
            is_for_clients: true,
            runtime: Handle::current(),
        }
    }

    /// The same, for the server's own commands. Those are no sign that clients can reach it.
    #[must_use]
    pub fn for_own_work(&self) -> Self {
        Self { is_for_clients: false, ..self.clone() }
    }

    /// Keeps time for every organisation that schedules, whichever replica its requests go to.
    pub async fn forever(&self) {
        let open_desks = async {
            loop {
                // The desk of an organisation that was deleted is closed.
                let query = sqlx::query_as(
                    "SELECT id, EXISTS (SELECT FROM schedulers WHERE organisation_id = id) FROM organisations
                     WHERE deleted_at IS NULL",
                );
                if let Ok(rows) = within(ROUND_TRIP, query.fetch_all(&self.pool)).await {
                    let schedules: HashMap<OrganisationId, bool> = rows.into_iter().collect();
                    self.desks().retain(|organisation, _| schedules.contains_key(organisation));
                    schedules
                        .into_iter()
                        .filter(|own| own.1)
                        .for_each(|own| drop(self.desk(own.0)));
                }
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        };
        tokio::join!(open_desks, self.wakes.listen_forever(&self.pool));
    }

    fn desk(&self, organisation: OrganisationId) -> Sender<Command> {
        let open = || desk::open(Executor::new(self.pool.clone(), organisation), &self.runtime);
        self.desks().entry(organisation).or_insert_with(open).clone()
    }

    fn desks(&self) -> MutexGuard<'_, HashMap<OrganisationId, Sender<Command>>> {
        self.desks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn send<C: Send + 'static, T: Send + 'static>(
        &self,
        organisation: OrganisationId,
        key: Option<String>,
        change: impl FnOnce(&mut State) -> Result<C> + Send + 'static,
        read: impl FnOnce(&mut State, C) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mut command, answer) = Command::new(key, change, read);
        command.is_from_client = self.is_for_clients;
        let full = |_| Error::Busy("the scheduler is overloaded; try again shortly".into());
        self.desk(organisation).try_send(command).map_err(full)?;
        answer.await
    }

    /// Answers once what it changed is committed.
    pub async fn run<T: Send + 'static>(
        &self,
        organisation: OrganisationId,
        change: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.send(organisation, None, change, |_, done| Ok(done)).await
    }

    /// Sees the state after a plan, with everything that was committed before.
    pub async fn read<T: Send + 'static>(
        &self,
        organisation: OrganisationId,
        read: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.send(organisation, None, |_| Ok(()), |state, ()| read(state)).await
    }

    /// The allocation after its first plan.
    pub async fn submit(
        &self,
        organisation: OrganisationId,
        request: Request,
        key: Option<String>,
    ) -> Result<Allocation> {
        let stored_key = key.as_ref().map(|key| scoped_key(&request.team, key));
        // Postgres refuses a NUL, and the command's own check will name it.
        let stored_key = stored_key.filter(|key| !key.contains('\0'));
        let read = |state: &mut State, id| state.allocation(id).ok_or_else(|| missing(id));
        self.send(organisation, stored_key, |state| state.submit(request, key), read).await
    }

    /// On a copy and off the desk, since it can take as long as many passes.
    pub async fn dry_run(&self, organisation: OrganisationId, request: Request) -> Result<DryRun> {
        let slot = DRY_RUNS.enter().await?;
        let mut rehearsal = self.read(organisation, |state| state.rehearse(request)).await?;
        rehearsal.look_up_profile(&self.pool, organisation).await?;
        Ok(spawn_blocking(move || (rehearsal.run(), slot)).await?.0)
    }

    /// Does something to a live allocation, and returns it afterwards. One that has ended stays so.
    pub async fn act(
        &self,
        organisation: OrganisationId,
        teams: &Teams,
        id: JobId,
        action: impl FnOnce(&mut State, JobId) -> Result<()> + Send + 'static,
    ) -> Result<Allocation> {
        let own = teams.clone();
        let change = move |state: &mut State| {
            state.records.get(&id).map(|record| own.allows(&record.request.team)).transpose()?;
            action(state, id)
        };
        let live = self.send(organisation, None, change, move |state, ()| Ok(state.allocation(id)));
        let found = match live.await? {
            Some(allocation) => allocation,
            None => {
                let record = record::get(&self.pool, organisation, id).await?;
                let record = record
                    .filter(|record| record.state() == Stage::Ended)
                    .ok_or_else(|| missing(id))?;
                self.read(organisation, move |state| Ok(state.view(&record))).await?
            }
        };
        teams.allows(&found.request.team).map(|()| found)
    }

    /// Waits up to `patience` for a version past `after`, or without one for the queue to be left.
    pub async fn get(
        &self,
        organisation: OrganisationId,
        teams: &Teams,
        id: JobId,
        (after, patience): (Option<u64>, Duration),
    ) -> Result<Allocation> {
        let (deadline, mut waiter) =
            (Instant::now() + patience, self.wakes.waiter(organisation, Some(id))?);
        loop {
            let found = self.act(organisation, teams, id, |_, _| Ok(())).await?;
            let is_news = after.map_or(found.state != Stage::Queued, |after| found.version > after);
            if is_news || found.state == Stage::Ended || !waiter.until(deadline).await {
                return Ok(found);
            }
        }
    }

    pub async fn list(
        &self,
        organisation: OrganisationId,
        listing: Listing,
    ) -> Result<AllocationList> {
        let one_more = Listing { limit: listing.limit + 1, ..listing };
        let mut records = record::list(&self.pool, organisation, &one_more).await?;
        let next = cut_to_page(&mut records, listing.limit).map(|record| record.id.to_string());
        let views = move |state: &mut State| {
            Ok(records
                .iter()
                .map(|own| state.allocation(own.id).unwrap_or_else(|| state.view(own)))
                .collect())
        };
        Ok(AllocationList { allocations: self.read(organisation, views).await?, next })
    }

    /// Waits up to `patience` if there are none.
    pub async fn events(
        &self,
        organisation: OrganisationId,
        query: &EventQuery,
        patience: Duration,
    ) -> Result<Vec<Event>> {
        let (deadline, mut waiter) =
            (Instant::now() + patience, self.wakes.waiter(organisation, None)?);
        loop {
            let events = events::list(&self.pool, organisation, query).await?;
            if !events.is_empty() || !waiter.until(deadline).await {
                return Ok(events);
            }
        }
    }
}

fn missing(id: JobId) -> Error {
    Error::NotFound(format!("id: there is no allocation {id}; list them to find it"))
}

#[cfg(test)]
mod tests {
    use sqlx::postgres::PgConnectOptions;

    use super::*;
    use crate::aside;

    #[tokio::test]
    async fn a_desk_that_a_query_opens_runs_beside_the_pushes() {
        let empty = tempfile::tempdir().unwrap();
        let scheduler =
            Scheduler::new(PgPool::connect_lazy_with(PgConnectOptions::new().socket(&empty)));
        let tasks = || Handle::current().metrics().num_alive_tasks();
        let (before, own) = (tasks(), scheduler.clone());
        aside::run(async move { own.desk(OrganisationId::FIRST) }).await;
        assert_eq!(tasks(), before + 1);
    }
}
