//! What callers can read.

use std::time::{Duration, Instant};

use gpuherd_protocol::scheduling::{Allocation, Class, Placement, Pool, Request, Settings};
use gpuherd_protocol::scheduling::{State as Stage, Team};
use gpuherd_scheduler::{JobId, Millis, Phase};

use super::record::{Held, Record};
use super::request;
use super::speed::Stint;
use super::state::State;
use super::terms::Cordon;

/// A forecast is kept for this many times as long as it took, and for a moment at least.
const FORECAST_LIFE: (u32, Duration) = (20, Duration::from_millis(50));

impl State {
    pub fn settings(&self) -> Settings {
        self.terms.settings
    }

    /// By name.
    pub fn teams(&self) -> Vec<Team> {
        self.terms.teams.values().cloned().collect()
    }

    /// Oldest first.
    pub fn cordons(&self) -> Vec<Cordon> {
        self.terms.cordons.values().cloned().collect()
    }

    /// By cluster and model.
    pub fn pools(&mut self) -> Vec<Pool> {
        self.built().planner.pools()
    }

    /// The live allocations in these states, oldest first.
    pub fn live(&self, states: &[Stage], team: Option<&str>) -> Vec<JobId> {
        let counts = |record: &&Record| {
            states.contains(&record.state()) && team.is_none_or(|team| record.request.team == team)
        };
        let mut ids = Vec::from_iter(self.records.values().filter(counts).map(|record| record.id));
        ids.sort_unstable();
        ids
    }

    /// `None` if it is not in memory: it ended before this pass, or there is none.
    pub fn allocation(&mut self, id: JobId) -> Option<Allocation> {
        let mut view = self.view(self.records.get(&id)?);
        if view.state == Stage::Queued {
            let planner = &self.built().planner;
            view.queue_position = planner.queue_position(id);
            view.reason = planner.why_waiting(id).unwrap_or(view.reason);
            let start = planner.clear_at(id).or_else(|| self.forecast_for(id));
            view.estimated_start = start.map(|time| self.wall_time(time));
        }
        if view.request.share.is_some() {
            let neighbours = self.built().planner.neighbours(id);
            view.neighbours = neighbours.iter().map(JobId::to_string).collect();
            let progress = &self.records.get(&id)?.progress;
            let stint = Stint { started: progress.since, neighbours };
            view.slowdown = progress.speed.as_ref().and_then(|speed| speed.slowdown_in(&stint));
        }
        Some(view)
    }

    fn forecast_for(&mut self, id: JobId) -> Option<Millis> {
        let started = Instant::now();
        if self.forecast.as_ref().is_none_or(|(until, _)| *until <= started) {
            let starts = self.built().planner.forecast();
            let life = (started.elapsed() * FORECAST_LIFE.0).max(FORECAST_LIFE.1);
            self.forecast = Some((started + life, starts));
        }
        self.forecast.as_ref()?.1.get(&id).copied()
    }

    pub(super) fn view(&self, record @ Record { request, progress, .. }: &Record) -> Allocation {
        let (state, most_grace) = (record.state(), self.terms.settings.max_grace_seconds);
        let is_leased =
            progress.tie.is_none() && progress.phase.is_some_and(|phase| phase != Phase::Ending);
        Allocation {
            id: record.id.to_string(),
            version: progress.version,
            state,
            preemptible: !progress.reserved && request.class != Class::Reserved,
            placement: self.placement(record.held()),
            reason: progress.reason.clone(),
            request: Request {
                hosts: Some(request.hosts.or(request.min_hosts).unwrap_or(1)),
                lease_seconds: progress.tie.is_none().then(|| request::lease_seconds(request)),
                grace_seconds: Some(request.grace_seconds.unwrap_or(most_grace).min(most_grace)),
                ..request.clone()
            },
            queue_position: None,
            estimated_start: None,
            evictions: progress.evictions,
            submitted_at: progress.submitted_at,
            since: progress.since_at,
            lease_expires_at: is_leased.then(|| self.wall_time(progress.lease_until)),
            neighbours: Vec::new(),
            slowdown: None,
            workloads: progress.tie.as_ref().map(|tie| tie.workloads.clone()).unwrap_or_default(),
        }
    }

    pub(super) fn placement(&self, parts: &[Held]) -> Vec<Placement> {
        parts.iter().map(|held| held.placement(self.head.paused)).collect()
    }
}
