use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use gpuherd_protocol::scheduling::{Class, Quota, Settings, Team};
use rustc_hash::FxHashMap;

use super::guarantee::Watch;
use super::trace::Trace;
use crate::decision::{Action, Decision};
use crate::gpus::GpuSet;
use crate::job::{Job, JobId, Shape};
use crate::plan::{Planner, Snapshot};
use crate::site::{Host, HostIndex, PoolName, Site};
use crate::{Millis, millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Each team keeps to its own hosts.
    Static,
    Shared,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub policy: Policy,
    /// Zero is never.
    pub checkpoint_every: Millis,
    pub restart: Millis,
    pub settings: Settings,
}

impl Options {
    /// Half an hour between checkpoints, and five minutes to restart.
    pub fn usual(policy: Policy, settings: Settings) -> Self {
        Self { policy, checkpoint_every: 1_800_000, restart: 300_000, settings }
    }
}

/// Why a replay did not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// The job at this place is larger than its team's silo.
    Unfit(usize),
    /// The caller said so.
    Stopped,
}

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub ended: usize,
    pub jobs: usize,
    /// All jobs' time in the queue so far. Their waits will come to at least this.
    pub queued: f64,
}

/// One stretch in which a job held GPUs.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// Its place in the trace.
    pub job: usize,
    /// Hosts are numbered from 0, team by team.
    pub parts: Vec<(HostIndex, u32)>,
    pub start: Millis,
    pub end: Millis,
    pub reserved_from: Option<Millis>,
    /// The time in it whose work was kept.
    pub kept: (Millis, Millis),
    pub completed: bool,
}

pub struct Replay {
    /// In the order in which they ended.
    pub attempts: Vec<Attempt>,
    /// Jobs, by their places in the trace.
    pub breaches: Vec<usize>,
}

struct Run<'a> {
    trace: &'a Trace,
    options: Options,
    planner: Planner,
    watches: Vec<Watch>,
    running: FxHashMap<usize, Attempt>,
    /// For the jobs that have been preempted.
    work_done: FxHashMap<usize, Millis>,
    endings: BTreeSet<(Millis, usize)>,
    attempts: Vec<Attempt>,
    completed: usize,
}

/// Runs until every job has ended. `progress` hears of each step, and can stop it.
pub fn replay(
    trace: &Trace,
    options: Options,
    mut progress: impl FnMut(Progress) -> ControlFlow<()>,
) -> Result<Replay, Halt> {
    let site = Arc::new(site(trace, options));
    let reclaim_time = millis(options.settings.reclaim_seconds());
    let watches = trace
        .teams
        .iter()
        .map(|t| Watch::new(t.gpus / trace.gpus_per_host, trace.gpus_per_host, reclaim_time));
    let snapshot = Snapshot { site, jobs: vec![], recent_use: vec![], time: 0 };
    let mut run = Run {
        trace,
        options,
        planner: Planner::new(snapshot),
        watches: watches.collect(),
        running: FxHashMap::default(),
        work_done: FxHashMap::default(),
        endings: BTreeSet::new(),
        attempts: Vec::new(),
        completed: 0,
    };
    let mut arrivals = trace.jobs.iter().enumerate().peekable();
    let (mut submitted, mut queued, mut before) = (0, 0.0, 0);
    while run.completed < trace.jobs.len() {
        let arrival = arrivals.peek().map(|(_, job)| job.submitted);
        let ending = run.endings.first().map(|&(time, _)| time);
        let Some(now) = [arrival, ending, run.planner.wake_at()].into_iter().flatten().min() else {
            break;
        };
        queued += (submitted - run.completed - run.running.len()) as f64 * (now - before) as f64;
        before = now;
        if progress(Progress { ended: run.completed, jobs: trace.jobs.len(), queued }).is_break() {
            return Err(Halt::Stopped);
        }
        run.planner.set_time(now);
        while let Some(&(_, job)) = run.endings.first().filter(|&&(time, _)| time <= now) {
            run.close(job, now, true);
            run.planner.release(job as JobId);
        }
        while let Some((job, _)) = arrivals.next_if(|(_, job)| job.submitted <= now) {
            run.submit(job, now)?;
            submitted += 1;
        }
        run.planner.plan(now).into_iter().for_each(|decision| run.follow(decision, now));
        run.watches.iter_mut().for_each(|watch| watch.check(now));
    }
    let breaches = run.watches.iter().flat_map(|watch| &watch.breaches).map(|&id| id as usize);
    Ok(Replay { breaches: breaches.collect(), attempts: run.attempts })
}

/// A static site is the same planner with a pool for each team, whose last host may be a smaller one.
pub(super) fn site(trace: &Trace, Options { policy, settings, .. }: Options) -> Site {
    let cluster =
        |name: &String| if policy == Policy::Static { name.clone() } else { String::new() };
    let parts = match policy {
        Policy::Static => {
            Vec::from_iter(trace.teams.iter().map(|team| (team.name.clone(), team.gpus)))
        }
        Policy::Shared => vec![(String::new(), trace.gpus())],
    };
    let (mut pools, mut hosts) = (Vec::new(), Vec::new());
    for (pool, (cluster, gpus)) in parts.into_iter().enumerate() {
        pools.push(PoolName { cluster, model: String::new() });
        for first in (0..gpus).step_by(trace.gpus_per_host as usize) {
            let installed = trace.gpus_per_host.min(gpus - first);
            hosts.push(Host {
                pool,
                installed,
                usable: GpuSet::first(installed),
                ..Host::default()
            });
        }
    }
    let teams = trace.teams.iter().map(|team| {
        let quota = Quota { cluster: cluster(&team.name), gpus: team.gpus, ..Quota::default() };
        Team { name: team.name.clone(), weight: 1, quotas: vec![quota], ..Team::default() }
    });
    Site::new(settings, pools, hosts, teams.collect())
}

impl Run<'_> {
    fn submit(&mut self, index: usize, now: Millis) -> Result<(), Halt> {
        let (job, host) = (&self.trace.jobs[index], self.trace.gpus_per_host);
        let team = &self.trace.teams[job.team];
        let class = match self.options.policy {
            Policy::Shared => Class::Auto,
            Policy::Static if job.gpus <= team.gpus => Class::Reserved,
            Policy::Static => return Err(Halt::Unfit(index)),
        };
        let shape = match job.gpus / host {
            0 => Shape::new(class, 1, job.gpus),
            whole => Shape { extra_gpus: job.gpus % host, ..Shape::new(class, whole, host) },
        };
        let job = Job::new(index as JobId, job.team, Arc::new(shape), now);
        self.watches[job.team].see(job.id, Some(&job), now);
        self.planner.submit(job);
        Ok(())
    }

    fn follow(&mut self, Decision { job: id, action }: Decision, now: Millis) {
        let (index, job) = (id as usize, self.planner.job(id));
        self.watches[self.trace.jobs[index].team].see(id, job, now);
        match action {
            Action::Started { reserved, .. } => {
                let done = self.work_done.get(&index);
                let from = now + done.map_or(0, |_| self.options.restart);
                let end = from + self.trace.jobs[index].duration - done.unwrap_or(&0);
                let parts = job.iter().flat_map(|job| &job.status.parts);
                let attempt = Attempt {
                    job: index,
                    parts: parts.map(|part| (part.host, part.gpus.len())).collect(),
                    start: now,
                    end,
                    reserved_from: reserved.then_some(now),
                    kept: (from, end),
                    completed: true,
                };
                self.running.insert(index, attempt);
                self.endings.insert((end, index));
            }
            Action::Promoted => {
                self.running.entry(index).and_modify(|attempt| attempt.reserved_from = Some(now));
            }
            // A job works on through its grace, and never confirms early.
            Action::Requeued => self.close(index, now, false),
            _ => {}
        }
    }

    fn close(&mut self, index: usize, now: Millis, completed: bool) {
        let Some(mut attempt) = self.running.remove(&index) else { return };
        self.endings.remove(&(attempt.end, index));
        if completed {
            self.completed += 1;
        } else {
            let (from, every) = (attempt.kept.0.min(now), self.options.checkpoint_every);
            let kept = (now - from).checked_div(every).map_or(0, |checkpoints| checkpoints * every);
            *self.work_done.entry(index).or_default() += kept;
            attempt = Attempt { end: now, kept: (from, from + kept), completed, ..attempt };
        }
        self.attempts.push(attempt);
    }
}
