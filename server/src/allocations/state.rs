//! One organisation's scheduler in memory. It is only a cache: the executor brings it up to date under
//! the lock before each use, and throws it away if a transaction fails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
use chrono::{DateTime, Utc};
use foldhash::HashMap;
use gpuherd_protocol::scheduling::{Reason, State as Stage};
use gpuherd_scheduler::{
    Action, Cause, Decision, JobId, Millis, Pace, Planner, PoolName, RecentUse, Snapshot,
};
use rustc_hash::FxHashMap;

use super::bookings::{self, Open};
use super::demand::Tally;
use super::events::Event;
use super::known::Known;
use super::layout::Layout;
use super::loans::{self, Loan};
use super::record::{self, Progress, Record};
use super::terms::{Edited, Terms};
use crate::sharing::pairings::Observation;
use crate::telemetry::inventory::{InventoriedHost, Standings};

/// The counters and the clock of the `schedulers` row, which explains them.
#[derive(Clone, Copy, Debug, Default, sqlx::FromRow)]
pub(super) struct Head {
    pub revision: i64,
    pub terms_revision: i64,
    pub last_allocation_id: i64,
    pub last_event_id: i64,
    pub alive_at: Millis,
    pub resumed_at: Millis,
    pub sampled_at: Millis,
    pub paused: Millis,
}

/// A pool, a team and the GPUs that it has lately borrowed there.
pub(super) type NamedUse = (PoolName, String, f64);

#[derive(Default)]
pub struct State {
    pub(super) head: Head,
    pub(super) terms: Terms,
    pub(super) hosts: HashMap<i64, InventoriedHost>,
    pub(super) standings: Standings,
    /// The live ones, and until the pass is over any that it ended.
    pub(super) records: FxHashMap<JobId, Record>,
    pub(super) keys: HashMap<String, JobId>,
    pub(super) changes: Changes,
    pub(super) needs_plan: bool,
    /// Estimated starts, and until when they are good enough.
    pub(super) forecast: Option<(Instant, FxHashMap<JobId, Millis>)>,
    /// While there is no planner to keep it, with the time at which it was true.
    pub(super) recent_use: (Vec<NamedUse>, Millis),
    pub(super) pace: Pace,
    pub(super) known: Known,
    built: Option<Built>,
    wake_at: Option<Millis>,
}

pub(super) struct Built {
    pub planner: Planner,
    pub layout: Arc<Layout>,
}

/// What the pass must write.
#[derive(Default)]
pub(super) struct Changes {
    pub records: BTreeSet<JobId>,
    /// Of those records, before the pass.
    pub booked: BTreeSet<Open>,
    pub terms: BTreeSet<Edited>,
    pub events: Vec<Event>,
    pub demand: BTreeMap<PoolName, Tally>,
    pub loans: Vec<Loan>,
    pub observations: Vec<Observation>,
}

impl State {
    /// On the scheduler's clock.
    pub(super) fn now(&self) -> Millis {
        self.head.alive_at - self.head.paused
    }

    pub(super) fn wall_time(&self, time: Millis) -> DateTime<Utc> {
        record::wall_time(time, self.head.paused)
    }

    pub(super) fn next_pass_in(&self) -> Option<Millis> {
        self.wake_at.map(|time| time - self.now())
    }

    pub(super) fn built(&mut self) -> &mut Built {
        let now = self.now();
        let built = self.built.get_or_insert_with(|| {
            let hosts = (&self.hosts, &self.standings);
            let (layout, jobs) = Layout::new(&self.terms, hosts, self.records.values());
            let (site, (named, time)) = (Arc::clone(&layout.site), &self.recent_use);
            let recent_use = named.iter().filter_map(|(pool, team, gpus)| {
                let (pool, team) = (site.pools.binary_search(pool).ok()?, site.team(team)?);
                Some(RecentUse { pool, team, gpus: *gpus })
            });
            let recent_use = recent_use.collect();
            let mut planner = Planner::new(Snapshot { site, jobs, recent_use, time: *time });
            planner.pace = std::mem::take(&mut self.pace);
            planner.knowledge = Arc::clone(&self.known.knowledge);
            Built { planner, layout: Arc::new(layout) }
        });
        built.planner.set_time(now);
        built
    }

    /// Call it when hosts, terms or records have changed behind the planner's back.
    pub(super) fn rebuild(&mut self) {
        if let Some(built) = &mut self.built {
            self.pace = std::mem::take(&mut built.planner.pace);
            self.recent_use = (self.named_use(), self.now());
        }
        (self.built, self.needs_plan) = (None, true);
    }

    pub(super) fn named_use(&mut self) -> Vec<NamedUse> {
        let planner = &self.built().planner;
        let site = planner.site();
        let named = |RecentUse { pool, team, gpus }| {
            (site.pools[pool].clone(), site.teams[team].name.clone(), gpus)
        };
        planner.recent_use().into_iter().filter(|own| own.gpus >= 0.01).map(named).collect()
    }

    /// A record as the database has it.
    pub(super) fn remember(&mut self, record: Record) {
        self.keys.extend(record.idempotency_key.clone().map(|key| (key, record.id)));
        self.records.insert(record.id, record);
    }

    /// A record that another replica wrote, or that was there at the start.
    pub(super) fn catch_up_with(&mut self, record: Record) {
        let (id, Progress { version, lease_until, .. }) = (record.id, record.progress.clone());
        let is_renewal = self.records.get(&id).is_some_and(|own| own.progress.version == version);
        match &mut self.built {
            Some(_) if is_renewal && record.progress.tie.is_some() => {}
            Some(built) if is_renewal => built.planner.renew(id, lease_until),
            _ => self.rebuild(),
        }
        // That replica may have seen a pairing go wrong.
        if record.request.share.is_some() && !is_renewal {
            self.known.expire();
        }
        self.remember(record);
        self.forget_if_ended(id);
    }

    pub(super) fn forget_if_ended(&mut self, id: JobId) {
        if self.records.get(&id).is_some_and(|record| record.state() == Stage::Ended)
            && let Some(key) = self.records.remove(&id).and_then(|record| record.idempotency_key)
        {
            self.keys.remove(&key);
        }
    }

    /// Marks it to be written.
    pub(super) fn edit(&mut self, id: JobId) -> Option<&mut Record> {
        let record = self.records.get_mut(&id)?;
        if self.changes.records.insert(id) {
            self.changes.booked.extend(bookings::open_for(record));
        }
        Some(record)
    }

    pub(super) fn log(
        &mut self,
        kind: &str,
        team: Option<&str>,
        id: Option<JobId>,
        reason: Reason,
    ) {
        self.head.last_event_id += 1;
        self.changes.events.push(Event {
            id: self.head.last_event_id,
            time: self.wall_time(self.now()),
            kind: kind.to_owned(),
            team: team.or_else(|| Some(&self.records.get(&id?)?.request.team)).map(str::to_owned),
            allocation: id.map(|id| id.to_string()),
            reason,
            ..Event::default()
        });
    }

    /// Runs the planner if it could have anything to do, and checks what it did.
    pub(super) fn plan(&mut self) -> anyhow::Result<()> {
        let now = self.now();
        if std::mem::take(&mut self.needs_plan) || self.wake_at.is_some_and(|time| time <= now) {
            let decisions = self.built().planner.plan(now);
            self.check(&decisions)?;
            let frees_strays = self.built().layout.has_strays && !decisions.is_empty();
            self.follow(decisions);
            self.wake_at = self.built().planner.wake_at();
            if frees_strays {
                self.rebuild();
                return self.plan();
            }
        }
        self.complete_events();
        Ok(())
    }

    /// Against the inventory that this transaction has read. The database then checks the bookings.
    fn check(&mut self, decisions: &[Decision]) -> anyhow::Result<()> {
        let Built { planner, layout } = self.built();
        let starts = decisions.iter().filter(|made| matches!(made.action, Action::Started { .. }));
        for job in starts.filter_map(|made| planner.job(made.job)) {
            let (parts, shape) = (&job.status.parts, &job.shape);
            let is_sound = parts.iter().all(|part| {
                (part.gpus & layout.site.hosts[part.host].usable).len() == shape.gpus_per_host
            });
            let hosts = BTreeSet::from_iter(parts.iter().map(|part| part.host)).len() as u32;
            let is_whole = (shape.min_hosts..=shape.max_hosts).contains(&hosts);
            ensure!(parts.is_empty() || is_sound && is_whole, "the plan for {job:?} is not sound");
        }
        Ok(())
    }

    /// Copies the planner's decisions into the records and the history.
    pub(super) fn follow(&mut self, decisions: Vec<Decision>) {
        let (now, wall_time) = (self.now(), self.wall_time(self.now()));
        for Decision { job: id, action } in decisions {
            let Built { planner, layout } = self.built();
            let site = Arc::clone(&layout.site);
            let status = planner.job(id).map(|job| job.status.clone());
            let parts = status.iter().flat_map(|status| &status.parts);
            let parts = Vec::from_iter(parts.map(|part| layout.held(part)));
            let why_drained = match action {
                Action::Notice { cause: Cause::Drained(_), .. } => self.why_drained(&parts),
                _ => None,
            };
            let Some(Record { progress, .. }) = self.edit(id) else { continue };
            progress.version += 1;
            progress.reason = action.reason(&site, now, &progress.reason);
            if let Some(why) = why_drained {
                let message = &mut progress.reason.message;
                *message = message.replacen(" draining.", &format!(" draining: {why}."), 1);
            }
            (progress.phase, progress.parts) = (status.as_ref().map(|status| status.phase), parts);
            if let Some(status) = status {
                (progress.reserved, progress.since) = (status.reserved, status.since);
                progress.evictions = status.evictions;
            }
            if matches!(action, Action::Started { .. } | Action::Requeued | Action::Ended(_)) {
                progress.since_at = wall_time;
            }
            let (reason, is_tied) = (progress.reason.clone(), progress.tie.is_some());
            self.log(action.kind(), None, Some(id), reason);
            if let Action::Started { pool, waited, .. } = action
                && !is_tied
                && site.pools[pool].slices().is_none()
            {
                let tally = self.changes.demand.entry(site.pools[pool].clone()).or_default();
                (tally.starts, tally.waited_ms) = (tally.starts + 1, tally.waited_ms + waited);
            }
        }
    }

    /// Says why each newcomer to the queue waits, and gives each event its allocation's new state.
    fn complete_events(&mut self) {
        let id = |event: &Event| event.allocation.as_ref()?.parse::<JobId>().ok();
        let last_kinds =
            self.changes.events.iter().filter_map(|event| Some((id(event)?, &*event.kind)));
        let mut newcomers = BTreeMap::from_iter(last_kinds);
        newcomers.retain(|_, kind| matches!(*kind, "submitted" | "requeued" | "claim_dropped"));
        for id in Vec::from_iter(newcomers.into_keys()) {
            if let Some(reason) = self.built().planner.why_waiting(id) {
                self.log("waiting", None, Some(id), reason);
            }
        }
        let mut events = std::mem::take(&mut self.changes.events);
        for event in &mut events {
            if let Some(record) = id(event).and_then(|id| self.records.get(&id)) {
                (event.state, event.placement) =
                    (Some(record.state()), self.placement(record.held()));
            }
        }
        self.changes.events = events;
    }

    /// Before the pass changes anything, since it stands for the time since the last sample.
    pub(super) fn sample_loans(&mut self) {
        let Head { sampled_at, alive_at, .. } = self.head;
        let planner = &self.built().planner;
        let mut pools = planner.pools();
        // Statements count GPUs, and a slice is none.
        let mut names = planner.site().pools.iter();
        pools.retain(|_| names.next().is_some_and(|name| name.slices().is_none()));
        self.changes.loans = loans::accrue(&pools, sampled_at, alive_at);
    }

    pub(super) fn sample_demand(&mut self) {
        self.head.sampled_at = self.head.alive_at;
        let Built { planner, layout } = self.built();
        let managed = layout.site.hosts.iter().filter(|host| host.groups.is_some());
        let managed = BTreeSet::from_iter(managed.map(|host| host.pool));
        for (_, pool) in
            planner.pools().into_iter().enumerate().filter(|(at, _)| !managed.contains(at))
        {
            let name = PoolName { cluster: pool.cluster, model: pool.model };
            if name.slices().is_some() {
                continue;
            }
            let tally = self.changes.demand.entry(name).or_default();
            tally.samples += 1;
            tally.supply_gpus +=
                i64::from(pool.usable_gpus.max(pool.allocated_gpus + pool.free_gpus));
            tally.demand_gpus += i64::from(pool.allocated_gpus) + i64::from(pool.waiting_gpus);
        }
    }
}
