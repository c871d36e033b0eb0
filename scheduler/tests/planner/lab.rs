//! A small site and a clock, with times in seconds.

use std::sync::Arc;

use gpuherd_protocol::scheduling::{Class, Quota, Settings, Team};
use gpuherd_scheduler::{Action, Decision, GpuSet, Host, Job, JobId, Millis, Phase, Planner};
use gpuherd_scheduler::{Knowledge, PoolName, Shape, Site, Snapshot};

pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;
/// The default minimum runtime and grace.
pub const RECLAIM: i64 = 420;
pub const HOLD_AFTER: i64 = 900;

pub struct Lab {
    pub planner: Planner,
    pub now: Millis,
    pub log: Vec<Decision>,
    last_id: JobId,
}

/// What a test may change of the site.
pub struct Parts {
    pub settings: Settings,
    pub hosts: Vec<Host>,
    pub teams: Vec<Team>,
}

pub fn reserved(hosts: u32, gpus: u32) -> Shape {
    Shape::new(Class::Reserved, hosts, gpus)
}

pub fn elastic(hosts: u32, gpus: u32) -> Shape {
    Shape::new(Class::Elastic, hosts, gpus)
}

pub fn auto(hosts: u32, gpus: u32) -> Shape {
    Shape::new(Class::Auto, hosts, gpus)
}

impl Parts {
    fn snapshot(self, jobs: Vec<Job>, time: Millis) -> Snapshot {
        let last = self.hosts.iter().map(|host| host.pool).max().unwrap_or(0);
        let name = |pool| PoolName { cluster: "x".repeat(pool), model: "H100".into() };
        let pools = (0..=last).map(name).collect();
        let site = Arc::new(Site::new(self.settings, pools, self.hosts, self.teams));
        Snapshot { site, jobs, recent_use: Vec::new(), time }
    }

    pub fn quota(&mut self, team: usize) -> &mut Quota {
        &mut self.teams[team].quotas[0]
    }
}

impl Lab {
    /// Hosts of eight GPUs and 64 CPUs, and a team for each quota.
    pub fn new(hosts: usize, quotas: &[u32]) -> Self {
        let host = |index| Host {
            name: format!("h{index}").into(),
            installed: 8,
            usable: GpuSet::first(8),
            milli_cpus: Some(64_000),
            gpu_memory_bytes: Some(80 << 30),
            ..Host::default()
        };
        let team = |(name, &gpus): (char, &u32)| {
            let quotas = vec![Quota { model: "H100".into(), gpus, ..Quota::default() }];
            Team { name: name.into(), weight: 1, quotas, ..Team::default() }
        };
        let (hosts, teams) =
            ((0..hosts).map(host).collect(), ('a'..).zip(quotas).map(team).collect());
        let snapshot =
            Parts { settings: Settings::default(), hosts, teams }.snapshot(Vec::new(), 0);
        Self { planner: Planner::new(snapshot), now: 0, log: Vec::new(), last_id: 0 }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Parts)) -> Self {
        self.change(change);
        self
    }

    /// Makes a new planner from a snapshot, as the server does.
    pub fn change(&mut self, change: impl FnOnce(&mut Parts)) {
        let Site { settings, hosts, teams, .. } = &**self.planner.site();
        let mut parts = Parts { settings: *settings, hosts: hosts.clone(), teams: teams.clone() };
        change(&mut parts);
        let snapshot = parts.snapshot(self.planner.jobs().cloned().collect(), self.now);
        let knowledge = Arc::clone(&self.planner.knowledge);
        self.planner = Planner::new(Snapshot { recent_use: self.planner.recent_use(), ..snapshot });
        self.planner.knowledge = knowledge;
        self.plan();
    }

    pub fn teach(&mut self, change: impl FnOnce(&mut Knowledge)) {
        change(Arc::make_mut(&mut self.planner.knowledge));
        self.plan();
    }

    pub fn plan(&mut self) -> usize {
        let decisions = self.planner.plan(self.now);
        self.log.extend(&decisions);
        decisions.len()
    }

    pub fn new_job(&mut self, team: usize, shape: Shape) -> Job {
        self.last_id += 1;
        Job::new(self.last_id, team, Arc::new(shape), self.now)
    }

    pub fn ask(&mut self, team: usize, shape: Shape) -> JobId {
        self.ask_with(team, shape, |_| ())
    }

    pub fn ask_with(&mut self, team: usize, shape: Shape, change: impl FnOnce(&mut Job)) -> JobId {
        let mut job = self.new_job(team, shape);
        change(&mut job);
        self.planner.submit(job);
        self.plan();
        self.last_id
    }

    pub fn ask_many(&mut self, count: usize, team: usize, shape: Shape) -> Vec<JobId> {
        (0..count).map(|_| self.ask(team, shape.clone())).collect()
    }

    pub fn release(&mut self, id: JobId) {
        self.planner.release(id);
        self.plan();
    }

    /// With a pass only when the planner asks for one.
    pub fn wait(&mut self, seconds: i64) {
        let until = self.now + seconds * 1_000;
        while let Some(time) = self.planner.wake_at().filter(|&time| time <= until) {
            self.now = self.now.max(time);
            self.plan();
        }
        self.now = until;
        self.planner.set_time(until);
    }

    pub fn job(&self, id: JobId) -> &Job {
        self.planner.job(id).unwrap()
    }

    pub fn phase(&self, id: JobId) -> Phase {
        self.job(id).status.phase
    }

    pub fn runs(&self, id: JobId) -> bool {
        self.phase(id) == Phase::Running
    }

    pub fn hosts(&self, id: JobId) -> Vec<usize> {
        self.job(id).status.parts.iter().map(|part| part.host).collect()
    }

    pub fn code(&self, id: JobId) -> String {
        self.planner.why_waiting(id).unwrap().code
    }

    pub fn gpus_of(&self, team: usize) -> u32 {
        let own = self.planner.jobs().filter(|job| job.team == team && self.runs(job.id));
        own.map(Job::gpus).sum()
    }

    /// Each job that has had notice, in order.
    pub fn noticed(&self) -> Vec<JobId> {
        let notices = self.log.iter().filter(|made| matches!(made.action, Action::Notice { .. }));
        notices.map(|made| made.job).collect()
    }
}
