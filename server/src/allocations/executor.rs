//! One pass, in one transaction: take the organisation's lock, catch up with the database, apply the
//! commands, plan, check, write. A plan is thus never older than the lock under which it commits, and
//! a burst of requests shares one commit.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use gpuherd_scheduler::{JobId, Millis};
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::state::{Changes, Head, State};
use super::terms::Terms;
use super::{bookings, demand, events, loans, record, wakes};
use crate::accounts::OrganisationId;
use crate::database::Lock;
use crate::error::{Error, Result};
use crate::sharing::pairings;
use crate::telemetry::inventory;

/// Some replica passes at least this often.
pub(super) const TICK: Millis = 1_000;
/// A longer gap between passes, or one that fails, is an outage, in which leases and graces stand still.
const OUTAGE: Millis = 3 * TICK;
/// They stand still for this long after it too, which is longer than clients are told to stay away.
const RESUMING: Millis = 6_000;
/// With no word from any host, and no request for this long, it is down as far as clients can tell.
const UNASKED: Millis = 60_000;
const SAMPLE_DEMAND_EVERY: Millis = 15_000;

/// Runs before the plan, and returns what is to run after the commit.
type Step = Box<dyn FnOnce(&mut State) -> Box<dyn FnOnce(&mut State) + Send> + Send>;

pub struct Command {
    /// Its idempotency key as stored, so that an ended allocation with it can be fetched first.
    key: Option<String>,
    step: Step,
    pub(super) is_from_client: bool,
}

impl Command {
    pub fn unanswered(change: impl FnOnce(&mut State) + Send + 'static) -> Self {
        Self::new(
            None,
            |state| {
                change(state);
                Ok(())
            },
            |_, ()| Ok(()),
        )
        .0
    }

    /// `change` runs before the plan, and `read` once that has committed.
    pub(super) fn new<C: Send + 'static, T: Send + 'static>(
        key: Option<String>,
        change: impl FnOnce(&mut State) -> Result<C> + Send + 'static,
        read: impl FnOnce(&mut State, C) -> Result<T> + Send + 'static,
    ) -> (Self, impl Future<Output = Result<T>>) {
        let (reply, answer) = oneshot::channel();
        let step: Step = Box::new(move |state| {
            let changed = change(state);
            Box::new(move |state| drop(reply.send(changed.and_then(|done| read(state, done)))))
        });
        let failed = |_| Error::Busy("the scheduler could not commit; try again shortly".into());
        (Self { key, step, is_from_client: true }, async move { answer.await.map_err(failed)? })
    }
}

pub struct Executor {
    pool: PgPool,
    organisation: OrganisationId,
    longest_gap: Millis,
    cache: Option<Cache>,
    has_tried: bool,
}

#[derive(Default)]
struct Cache {
    state: State,
    /// For [`inventory::changed_since`].
    horizon: i64,
    standings_at: Millis,
    /// When this replica last had a request.
    asked_at: Millis,
    /// What the last pass took, without its waits for the database. A slow plan is no outage.
    last_work: Duration,
}

#[derive(sqlx::FromRow)]
struct HeadRow {
    #[sqlx(flatten)]
    head: Head,
    horizon: i64,
    now: Millis,
}

impl Executor {
    pub fn new(pool: PgPool, organisation: OrganisationId) -> Self {
        Self { pool, organisation, longest_gap: OUTAGE, cache: None, has_tried: false }
    }

    /// For a simulated clock, whose leaps are no outages.
    #[must_use]
    pub fn with_leaps(self) -> Self {
        Self { longest_gap: Millis::MAX, ..self }
    }

    /// As the last pass left it, unless that failed.
    pub(super) fn state(&mut self) -> Option<&mut State> {
        self.cache.as_mut().map(|cache| &mut cache.state)
    }

    /// Whether it should pass every [`TICK`].
    pub(super) fn is_in_use(&self) -> bool {
        self.cache.as_ref().is_none_or(|cache| !cache.state.terms.teams.is_empty())
    }

    /// A pass for one change.
    pub async fn run<T: Send + 'static>(
        &mut self,
        now: Millis,
        change: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (command, answer) = Command::new(None, change, |_, done| Ok(done));
        self.pass(Some(now), vec![command]).await?;
        answer.await
    }

    /// `time` is in Unix milliseconds. Without it the database's clock counts, on which replicas agree.
    /// On failure nothing is kept, and no command hears back.
    pub async fn pass(&mut self, time: Option<Millis>, commands: Vec<Command>) -> Result<()> {
        let is_asked = !commands.is_empty();
        let outcome = self.attempt(time, commands).await;
        // A full disk can refuse renewals and still take a bare pass. Other replicas would then keep
        // the clock running, so this tells them of the outage.
        if outcome.is_err() && is_asked {
            self.attempt(time, Vec::new()).await.ok();
        }
        outcome
    }

    async fn attempt(&mut self, time: Option<Millis>, commands: Vec<Command>) -> Result<()> {
        // A replica that freezes must not keep the lock. Every statement has an index, and a plan that
        // was made while the tables were small must not scan them once a burst has filled them.
        const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s';
                             SET LOCAL enable_seqscan = off";
        let cached = self.cache.take();
        let has_failed = std::mem::replace(&mut self.has_tried, true) && cached.is_none();
        let mut db = self.pool.begin_with(BEGIN).await?;
        Lock::Scheduler.hold_for(&mut db, self.organisation.number()).await?;
        let is_asked = commands.iter().any(|command| command.is_from_client);
        let (mut cache, stored) =
            self.catch_up(&mut db, cached, time, is_asked, has_failed).await?;

        let keys = Vec::from_iter(commands.iter().filter_map(|command| command.key.as_deref()));
        let mut visitors = Vec::new();
        if !keys.is_empty() {
            for ended in record::ended_with_keys(&mut db, self.organisation, &keys).await? {
                visitors.push(ended.id);
                cache.state.remember(ended);
            }
        }
        let started = Instant::now();
        let is_due = (cache.state.head.alive_at - stored.sampled_at).abs() >= SAMPLE_DEMAND_EVERY;
        let (mut cache, replies) = spawn_blocking(move || {
            let state = &mut cache.state;
            if is_due && !state.terms.teams.is_empty() {
                state.sample_loans();
            }
            let replies = Vec::from_iter(commands.into_iter().map(|command| (command.step)(state)));
            (cache, replies)
        })
        .await?;
        // Before the knowledge is read, or that would forget them.
        for observation in std::mem::take(&mut cache.state.changes.observations) {
            pairings::save(&mut db, self.organisation, &observation).await?;
        }
        cache.state.update_knowledge(&mut db, self.organisation).await?;
        let mut cache = spawn_blocking(move || -> anyhow::Result<_> {
            let state = &mut cache.state;
            state.plan()?;
            if is_due && !state.terms.teams.is_empty() {
                state.sample_demand();
            }
            Ok(cache)
        })
        .await??;
        let planning = started.elapsed();

        let changes = std::mem::take(&mut cache.state.changes);
        self.write(&mut db, &mut cache.state, stored, &changes).await?;
        db.commit().await?;
        let committed = Instant::now();
        let reply = move || {
            replies.into_iter().for_each(|reply| reply(&mut cache.state));
            changes
                .records
                .into_iter()
                .chain(visitors)
                .for_each(|id| cache.state.forget_if_ended(id));
            cache
        };
        let cache = spawn_blocking(reply).await?;
        self.cache = Some(Cache { last_work: planning + committed.elapsed(), ..cache });
        Ok(())
    }

    /// Returns the head as it is stored, too.
    async fn catch_up(
        &self,
        db: &mut PgConnection,
        cached: Option<Cache>,
        time: Option<Millis>,
        is_asked: bool,
        has_failed: bool,
    ) -> Result<(Cache, Head)> {
        let query = sqlx::query_as(
            "SELECT coalesce(revision, 0) AS revision, coalesce(terms_revision, 0) AS terms_revision,
                    coalesce(last_allocation_id, 0) AS last_allocation_id,
                    coalesce(last_event_id, 0) AS last_event_id, coalesce(alive_at, now) AS alive_at,
                    coalesce(resumed_at, 0) AS resumed_at, coalesce(sampled_at, 0) AS sampled_at,
                    coalesce(paused, 0) AS paused, now,
                    pg_snapshot_xmin(pg_current_snapshot())::text::bigint AS horizon
             FROM coalesce($2, (extract(epoch FROM clock_timestamp()) * 1000)::bigint) AS now
             LEFT JOIN schedulers ON organisation_id = $1",
        );
        let HeadRow { head: stored, horizon, now } =
            query.bind(self.organisation).bind(time).fetch_one(&mut *db).await?;
        // After a fail-over to a standby that was behind, the cache knows more than the database.
        let cached = cached.filter(|cache| {
            cache.state.head.revision <= stored.revision && cache.horizon <= horizon
        });
        let known = cached.as_ref().map(|cache| cache.state.head);
        let mut cache = cached.unwrap_or_default();
        let state = &mut cache.state;

        if is_asked {
            cache.asked_at = now;
        }
        let (gap, is_cut_off) = (now - stored.alive_at, state.standings.is_cut_off);
        let idle = gap - cache.last_work.as_millis() as Millis;
        // A clock that was set back is an outage of negative length.
        let was_down = has_failed || gap < 0 || idle > self.longest_gap;
        let is_paused = match is_cut_off {
            _ if was_down => true,
            true => now - cache.asked_at > UNASKED,
            false => now - stored.resumed_at < RESUMING,
        };
        state.head = Head {
            alive_at: now,
            paused: stored.paused + if is_paused { gap } else { 0 },
            resumed_at: if was_down || is_cut_off { now } else { stored.resumed_at },
            ..stored
        };
        if known.is_none() {
            let query =
                sqlx::query_scalar("SELECT recent_use FROM schedulers WHERE organisation_id = $1");
            let named = query.bind(self.organisation).fetch_optional(&mut *db).await?;
            state.recent_use = (named.map_or(Vec::new(), |Json(named)| named), state.now());
        }
        if known.is_none_or(|known| known.terms_revision != stored.terms_revision) {
            state.rebuild();
            state.terms = Terms::load(db, self.organisation).await?;
        }
        if known.is_none_or(|known| known.revision != stored.revision) {
            let records =
                record::load(db, self.organisation, known.map(|known| known.revision)).await?;
            records.into_iter().for_each(|record| state.catch_up_with(record));
        }
        self.read_hosts(db, &mut cache).await?;
        cache.horizon = horizon;
        Ok((cache, stored))
    }

    async fn read_hosts(&self, db: &mut PgConnection, cache: &mut Cache) -> Result<()> {
        let state = &mut cache.state;
        let changed = inventory::changed_since(db, self.organisation, cache.horizon).await?;
        if !changed.is_empty() || (state.head.alive_at - cache.standings_at).abs() >= TICK {
            let [now, resumed_at] =
                [state.head.alive_at, state.head.resumed_at].map(|time| time / 1_000);
            let standings = inventory::standings(db, self.organisation, now, resumed_at).await?;
            cache.standings_at = state.head.alive_at;
            if standings != state.standings {
                state.standings = standings;
                state.rebuild();
            }
        }
        for (number, host) in changed {
            if state.standings.has(number) && state.hosts.get(&number) != Some(&host) {
                state.rebuild();
            }
            state.hosts.insert(number, host);
        }
        Ok(())
    }

    async fn write(
        &self,
        db: &mut PgConnection,
        state: &mut State,
        stored: Head,
        changes: &Changes,
    ) -> Result<()> {
        let has_news = !changes.records.is_empty() || !changes.terms.is_empty();
        let is_due = (state.head.alive_at - stored.alive_at).abs() >= TICK / 2
            || state.head.resumed_at != stored.resumed_at;
        let is_beat = is_due && !state.terms.teams.is_empty();
        if !has_news && !is_beat && changes.demand.is_empty() {
            return Ok(());
        }
        state.head.revision += i64::from(has_news);
        if !changes.terms.is_empty() {
            state.head.terms_revision = state.head.revision;
        }
        let (organisation, now) = (self.organisation, state.head.alive_at / 1_000);
        self.write_head(db, state, stored).await?;
        for edited in &changes.terms {
            state.terms.write(db, organisation, edited).await?;
        }
        if !changes.records.is_empty() {
            let records =
                Vec::from_iter(changes.records.iter().filter_map(|id| state.records.get(id)));
            record::write(db, organisation, state.head.revision, &records).await?;
            let booked = BTreeSet::from_iter(records.into_iter().flat_map(bookings::open_for));
            bookings::write(db, organisation, now, [&changes.booked, &booked]).await?;
        }
        if !changes.demand.is_empty() {
            demand::add(
                db,
                organisation,
                (demand::bucket(now), demand::Source::Scheduler),
                &changes.demand,
            )
            .await?;
        }
        if !changes.loans.is_empty() {
            loans::add(db, organisation, &changes.loans).await?;
        }
        if !changes.events.is_empty() {
            events::write(db, organisation, &changes.events).await?;
            let ids =
                changes.events.iter().filter_map(|event| event.allocation.as_ref()?.parse().ok());
            wakes::send(db, organisation, BTreeSet::<JobId>::from_iter(ids)).await?;
        }
        Ok(())
    }

    async fn write_head(
        &self,
        db: &mut PgConnection,
        state: &mut State,
        stored: Head,
    ) -> Result<()> {
        let head = state.head;
        let recent_use = (head.sampled_at != stored.sampled_at).then(|| Json(state.named_use()));
        let mut query = sqlx::query(
            "INSERT INTO schedulers VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
             ON CONFLICT (organisation_id) DO UPDATE
             SET revision = $2, terms_revision = $3, last_allocation_id = $4, last_event_id = $5,
                 alive_at = $6, resumed_at = $7, sampled_at = $8, paused = $9,
                 recent_use = coalesce($10, schedulers.recent_use)",
        )
        .bind(self.organisation);
        for number in
            [head.revision, head.terms_revision, head.last_allocation_id, head.last_event_id]
        {
            query = query.bind(number);
        }
        for time in [head.alive_at, head.resumed_at, head.sampled_at, head.paused] {
            query = query.bind(time);
        }
        query.bind(recent_use).execute(db).await?;
        Ok(())
    }
}
