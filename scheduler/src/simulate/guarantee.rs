//! Watches the guarantee from outside the planner, with books of its own. It is right only for quotas of
//! whole hosts.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Millis;
use crate::job::{Job, JobId, Phase};
use crate::site::HostIndex;

/// One team's jobs.
pub(super) struct Watch {
    gpus_per_host: u32,
    reclaim_time: Millis,
    /// How many of the quota's hosts have each number of GPUs open.
    open: Vec<i64>,
    reserved_on: FxHashMap<HostIndex, u32>,
    jobs: FxHashMap<JobId, Seen>,
    /// By size.
    waiting: BTreeMap<u32, FxHashSet<JobId>>,
    pub breaches: FxHashSet<JobId>,
}

#[derive(Default)]
struct Seen {
    gpus: u32,
    reserved: Vec<(HostIndex, u32)>,
    due: Option<Millis>,
}

impl Watch {
    pub fn new(hosts: u32, gpus_per_host: u32, reclaim_time: Millis) -> Self {
        let mut open = vec![0; gpus_per_host as usize + 1];
        open[gpus_per_host as usize] = hosts.into();
        let (reserved_on, jobs, waiting, breaches) = Default::default();
        Self { gpus_per_host, reclaim_time, open, reserved_on, jobs, waiting, breaches }
    }

    /// The job has changed, or with `None` has ended.
    pub fn see(&mut self, id: JobId, job: Option<&Job>, now: Millis) {
        let before = self.jobs.remove(&id).unwrap_or_default();
        before.reserved.iter().for_each(|&(host, gpus)| self.book(host, |used| used - gpus));
        self.waiting.entry(before.gpus).or_default().remove(&id);
        if before.due.is_some_and(|due| now > due) {
            self.breaches.insert(id);
        }
        let Some(Job { status, shape, .. }) = job else { return };
        let parts = status.parts.iter().filter(|_| status.reserved);
        let reserved = Vec::from_iter(parts.map(|part| (part.host, part.gpus.len())));
        reserved.iter().for_each(|&(host, gpus)| self.book(host, |used| used + gpus));
        if !status.reserved && status.phase.is_queued() {
            self.waiting.entry(shape.gpus()).or_default().insert(id);
        }
        let is_owed = status.reserved && matches!(status.phase, Phase::Claiming(_));
        let due = before.due.filter(|_| status.phase.is_queued());
        let due = due.or(is_owed.then_some(now + self.reclaim_time));
        self.jobs.insert(id, Seen { gpus: shape.gpus(), reserved, due });
    }

    fn book(&mut self, host: HostIndex, change: impl Fn(u32) -> u32) {
        let used = self.reserved_on.entry(host).or_default();
        self.open[self.gpus_per_host.saturating_sub(*used) as usize] -= 1;
        *used = change(*used);
        self.open[self.gpus_per_host.saturating_sub(*used) as usize] += 1;
    }

    /// After a pass, the clock starts for any job that fits and has not been given its place.
    pub fn check(&mut self, now: Millis) {
        let host = self.gpus_per_host as usize;
        for (&gpus, jobs) in self.waiting.iter().filter(|(_, jobs)| !jobs.is_empty()) {
            let (whole, rest) = (i64::from(gpus / self.gpus_per_host), gpus as usize % host);
            let with_rest = || self.open[rest..].iter().sum::<i64>() > whole;
            if self.open[host] >= whole && (rest == 0 || with_rest()) {
                for id in jobs {
                    self.jobs.entry(*id).or_default().due.get_or_insert(now + self.reclaim_time);
                }
            }
        }
    }
}
