//! Looks ahead by running a copy of the planner, so the answers follow the real rules.

use gpuherd_protocol::scheduling::Reason;
use rustc_hash::FxHashMap;

use crate::Millis;
use crate::decision::{Action, Decision};
use crate::job::{Job, JobId, Phase, Status};
use crate::plan::Planner;

/// Passes times lines. With a long queue, only the next few starts are estimated.
const FORECAST_EFFORT: usize = 20_000;
const MOST_PASSES: usize = 500;

/// What would happen to a job that was submitted now.
pub struct Preview {
    /// With the parts that it would start on or claim.
    pub status: Status,
    pub reason: Reason,
    pub start: Option<Millis>,
    /// Each with whether it would only shrink.
    pub victims: Vec<(JobId, bool)>,
}

impl Planner {
    /// When the GPUs that are held for it will be clear, at the latest.
    pub fn clear_at(&self, id: JobId) -> Option<Millis> {
        let job = self.job(id).filter(|job| matches!(job.status.phase, Phase::Claiming(_)))?;
        self.obstacles(job, &job.status.parts).clear_at
    }

    /// When queued jobs would start if nothing arrived, every lease were renewed, and work ended only
    /// at its time limit. A job that this does not reach has no estimate.
    pub fn forecast(&self) -> FxHashMap<JobId, Millis> {
        let mut starts = FxHashMap::default();
        if self.queue.is_empty() || self.jobs().all(|job| job.time_is_up_at().is_none()) {
            return starts;
        }
        let mut future = self.clone();
        future.forget_leases();
        for _ in 0..(FORECAST_EFFORT / self.queue.lines().count()).clamp(1, MOST_PASSES) {
            let Some(time) = future.next_deadline() else { break };
            for Decision { job, action } in future.plan(time) {
                if let Action::Started { .. } = action {
                    starts.entry(job).or_insert(time);
                }
            }
        }
        starts
    }

    pub fn preview(&self, job: Job) -> Preview {
        let (id, mut future) = (job.id, self.clone());
        future.submit(job);
        let own = Vec::from_iter(future.plan(self.now).into_iter().filter(|made| made.job == id));
        let status = future.job(id).map(|job| job.status.clone()).unwrap_or_default();
        let first = own.iter().find(|made| matches!(made.action, Action::Started { .. }));
        let started =
            first.map(|made| made.action.reason(self.site(), self.now, &Reason::default()));
        let mut victims = Vec::new();
        if let Some(job) = future.job(id) {
            // Asked of the present, since in the copy they may have had their notice already.
            for (victim, hosts) in self.obstacles(job, &status.parts).victims {
                victims.push((victim, Self::can_shrink(&self.jobs[&victim], &hosts)));
            }
        }
        let start = started.as_ref().map(|_| self.now).or(future.clear_at(id));
        Preview {
            reason: future.why_waiting(id).or(started).unwrap_or_default(),
            start: start.or_else(|| future.forecast().get(&id).copied()),
            status,
            victims,
        }
    }
}
