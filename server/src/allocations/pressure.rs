//! What waits in each pool and what is free there, for the rules about the scheduler.

use std::sync::Arc;

use gpuherd_protocol::scheduling::{Class, Pool, Reason, State as Stage};
use gpuherd_scheduler::{JobId, Phase};

use super::state::{Built, State};

/// Working out a reason takes time with the pool's size, so only the oldest get one.
const MOST_EXPLAINED: usize = 200;
/// Nearly every job waits for a moment.
const WAITED_MS: i64 = 60_000;

#[derive(Clone, Debug, Default)]
pub struct Pressure {
    pub pool: Pool,
    /// UUIDs.
    pub free: Vec<Arc<str>>,
    /// Oldest first.
    pub waiting: Vec<Waiting>,
    /// Running work of class reserved in the teams that wait: its id, team and priority.
    pub reserved: Vec<(JobId, String, i32)>,
}

#[derive(Clone, Debug, Default)]
pub struct Waiting {
    pub id: JobId,
    pub team: String,
    pub class: Class,
    pub priority: i32,
    pub gpus: u32,
    /// It asks for CPUs or memory, and does not choose its hosts.
    pub needs_only_resources: bool,
    pub reason: Reason,
}

impl State {
    /// One for each pool.
    pub fn pressure(&mut self) -> Vec<Pressure> {
        if self.terms.teams.is_empty() {
            return Vec::new();
        }
        let (now, queued) = (self.now(), self.live(&[Stage::Queued], None));
        let Built { planner, layout } = self.built();
        let site = &layout.site;
        let new = |pool| Pressure { pool, ..Pressure::default() };
        let mut all = Vec::from_iter(planner.pools().into_iter().map(new));
        let jobs = queued.into_iter().filter_map(|id| planner.job(id));
        let jobs = jobs.filter(|job| {
            job.status.phase == Phase::Waiting && now - job.status.since >= WAITED_MS
        });
        for job in jobs.take(MOST_EXPLAINED) {
            let (shape, pool) = (&job.shape, planner.likeliest_pool(job));
            let Some((pool, reason)) = pool.zip(planner.why_waiting(job.id)) else { continue };
            all[pool].waiting.push(Waiting {
                id: job.id,
                team: site.teams[job.team].name.clone(),
                class: shape.class,
                priority: job.priority,
                gpus: shape.gpus(),
                needs_only_resources: !shape.resources.is_nothing() && shape.is_guaranteed(),
                reason,
            });
        }
        for (index, host) in site.hosts.iter().enumerate() {
            let uuid = |place: usize| Arc::clone(&layout.uuids[index][place]);
            all[host.pool].free.extend(planner.free_on(index).places().map(uuid));
        }
        for job in planner.jobs().filter(|job| job.shape.class == Class::Reserved) {
            let Some(part) = job.status.parts.first() else { continue };
            let (own, team) = (&mut all[site.hosts[part.host].pool], &site.teams[job.team].name);
            if job.status.phase == Phase::Running && own.waiting.iter().any(|one| one.team == *team)
            {
                own.reserved.push((job.id, team.clone(), job.priority));
            }
        }
        all.iter_mut().for_each(|own| own.reserved.sort_unstable());
        all
    }
}
