//! The planner: its state, what it can be told, and the steps of a pass.

mod admission;
mod cells;
mod claims;
mod fractions;
mod lifecycle;
mod packing;
mod placement;
mod review;
mod turns;
mod victims;
mod want;

use std::collections::BTreeSet;
use std::sync::Arc;

use gpuherd_protocol::scheduling::Class;
use rustc_hash::FxHashMap;

pub(crate) use self::fractions::Refusal;
pub use self::turns::Pace;
use crate::decision::{Action, Decision};
use crate::job::{Job, JobId, Part, Phase};
use crate::knowledge::Knowledge;
use crate::ledger::{Ledger, Node, Stay, Tenant};
use crate::queue::Queue;
use crate::site::{PoolIndex, Site, TeamIndex};
use crate::{Millis, millis};

/// How many hosts a pass may look at in search of a better place. Past it, a search takes the first
/// place that works. Only a burst in a large pool gets that far, and it stays quick.
const EFFORT: isize = 100_000;
/// Between passes, while a queue is too hard to get through in one.
const BREATHER: Millis = 200;
/// Work that lingers this long past its notice may be stuck, and nothing more waits for it.
const OVERDUE: Millis = 60_000;

/// Everything that a plan depends on.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub site: Arc<Site>,
    pub jobs: Vec<Job>,
    pub recent_use: Vec<RecentUse>,
    /// When `recent_use` was true.
    pub time: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RecentUse {
    pub pool: PoolIndex,
    pub team: TeamIndex,
    pub gpus: f64,
}

/// A snapshot with its indexes. It applies its own decisions to itself, so it can be kept from pass
/// to pass until the site changes.
#[derive(Clone)]
pub struct Planner {
    pub(crate) ledger: Ledger,
    pub(crate) jobs: FxHashMap<JobId, Job>,
    pub(crate) queue: Queue,
    pub(crate) now: Millis,
    pub(crate) claimants: BTreeSet<JobId>,
    /// Elastic gangs below their maximum.
    growers: BTreeSet<JobId>,
    deadlines: BTreeSet<(Millis, JobId)>,
    next_notice: Option<Millis>,
    pub pace: Pace,
    pub knowledge: Arc<Knowledge>,
    /// No pass has yet compared the jobs with this site.
    is_new: bool,
    /// In this pass, some job has waited long.
    has_long_waits: bool,
    effort: isize,
    decisions: Vec<Decision>,
}

impl Planner {
    pub fn new(Snapshot { site, mut jobs, recent_use, time }: Snapshot) -> Self {
        jobs.sort_unstable_by_key(|job| job.id);
        let mut nodes = vec![Node::default(); site.hosts.len()];
        for job in &jobs {
            job.status
                .parts
                .iter()
                .for_each(|part| nodes[part.host].tenants.push(tenant(job, part)));
        }
        let mut planner = Self {
            queue: Queue::new(site.teams.len()),
            ledger: Ledger::new(site, nodes),
            jobs: FxHashMap::default(),
            now: time,
            claimants: BTreeSet::new(),
            growers: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            next_notice: None,
            pace: Pace::default(),
            knowledge: Arc::default(),
            is_new: true,
            has_long_waits: false,
            effort: EFFORT,
            decisions: Vec::new(),
        };
        for RecentUse { pool, team, gpus } in recent_use {
            planner.ledger.pools[pool].accounts[team].recently_borrowed = gpus;
        }
        planner.jobs.reserve(jobs.len());
        jobs.into_iter().for_each(|job| planner.file(job));
        planner.cover();
        planner
    }

    pub fn site(&self) -> &Arc<Site> {
        &self.ledger.site
    }

    /// `None` once it has ended.
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values()
    }

    pub fn recent_use(&self) -> Vec<RecentUse> {
        let mut all = Vec::new();
        for (pool, of_pool) in self.ledger.pools.iter().enumerate() {
            let each = of_pool.accounts.iter().map(|account| account.recently_borrowed).enumerate();
            let used = each.filter(|&(_, gpus)| gpus > 0.0);
            all.extend(used.map(|(team, gpus)| RecentUse { pool, team, gpus }));
        }
        all
    }

    /// Moves its clock on. Call it before telling the planner what happened at that time.
    pub fn set_time(&mut self, now: Millis) {
        if now <= self.now {
            return;
        }
        let half_life = millis(self.site().settings.usage_half_life_seconds.max(1));
        let kept = 0.5_f64.powf((now - self.now) as f64 / half_life as f64);
        for account in self.ledger.pools.iter_mut().flat_map(|pool| &mut pool.accounts) {
            let borrowed = f64::from(account.borrowed);
            account.recently_borrowed = borrowed + (account.recently_borrowed - borrowed) * kept;
        }
        self.now = now;
    }

    /// One pass. It returns what it decided, after what it has been told since the last one.
    pub fn plan(&mut self, now: Millis) -> Vec<Decision> {
        self.set_time(now);
        let mut reviews = self.now >= self.pace.next_review;
        if reviews {
            self.pace.next_review = self.now + self.review_period();
        }
        if std::mem::take(&mut self.is_new) {
            self.check_against_site();
        }
        // A step can free something that an earlier one could use, so they repeat until all is still.
        self.effort = EFFORT;
        loop {
            let decided = self.decisions.len();
            self.expire();
            self.has_long_waits = self.next_case_at().is_some_and(|time| time <= self.now);
            self.cover();
            self.advance_claims();
            self.admit_reserved();
            self.promote();
            if reviews {
                self.serve_holds();
            }
            self.admit_elastic();
            self.serve_priorities();
            if std::mem::take(&mut reviews) {
                self.share_fairly();
            }
            self.enforce_lend_limits();
            self.grow();
            if self.decisions.len() == decided {
                break;
            }
        }
        self.take_decisions()
    }

    /// What has followed from releases and confirmations since the last pass.
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }

    /// How many of the team's jobs have no GPUs held for them.
    pub fn waiting(&self, team: TeamIndex) -> usize {
        self.queue.len(team)
    }

    /// When a pass is next needed if nothing else happens.
    pub fn wake_at(&self) -> Option<Millis> {
        let review = self.next_case_at().map(|time| time.max(self.pace.next_review));
        let rest = self.pace.is_behind().then_some(self.now + BREATHER);
        self.next_deadline().into_iter().chain(review).chain(rest).min()
    }

    pub(crate) fn next_deadline(&self) -> Option<Millis> {
        self.deadlines.first().map(|&(time, _)| time).into_iter().chain(self.next_notice).min()
    }

    pub(crate) fn forget_leases(&mut self) {
        self.jobs.values_mut().for_each(|job| job.lease_until = None);
        self.deadlines = self.jobs().filter_map(|job| Some((job.deadline()?, job.id))).collect();
    }

    fn decide(&mut self, job: JobId, action: Action) {
        self.decisions.push(Decision { job, action });
    }

    /// The only way that a job changes, so that the hosts and the indexes follow it.
    fn update(&mut self, id: JobId, change: impl FnOnce(&mut Job)) {
        let Some(mut job) = self.unfile(id) else { return };
        let before = job.status.clone();
        change(&mut job);
        if job.status != before {
            let parts = &job.status.parts;
            let hosts = BTreeSet::from_iter(parts.iter().map(|part| part.host));
            for left in before.parts.iter().filter(|old| !hosts.contains(&old.host)) {
                self.ledger.edit(left.host, |node| node.tenants.retain(|own| own.job != id));
            }
            for part in parts {
                self.ledger.edit(part.host, |node| node.seat(tenant(&job, part)));
            }
        }
        self.file(job);
    }

    fn file(&mut self, job: Job) {
        match job.status.phase {
            Phase::Waiting => self.queue.insert(&job),
            Phase::Claiming(_) => _ = self.claimants.insert(job.id),
            _ if Self::can_grow(&job) => _ = self.growers.insert(job.id),
            _ => {}
        }
        self.deadlines.extend(job.deadline().map(|time| (time, job.id)));
        self.jobs.insert(job.id, job);
    }

    fn unfile(&mut self, id: JobId) -> Option<Job> {
        let job = self.jobs.remove(&id)?;
        match job.status.phase {
            Phase::Waiting => self.queue.remove(&job),
            Phase::Claiming(_) => _ = self.claimants.remove(&id),
            _ => _ = self.growers.remove(&id),
        }
        if let Some(time) = job.deadline() {
            self.deadlines.remove(&(time, id));
        }
        Some(job)
    }

    pub(crate) fn pools_for(&self, job: &Job) -> Vec<PoolIndex> {
        let pools = &self.site().pools;
        (0..pools.len()).filter(|&pool| job.shape.allows_pool(&pools[pool])).collect()
    }

    fn grace(&self, job: &Job) -> Millis {
        job.grace.min(millis(self.site().settings.max_grace_seconds))
    }

    fn protected_until(&self, job: &Job) -> Millis {
        job.status.since + millis(self.site().settings.min_runtime_seconds)
    }

    fn is_stuck(&self, tenant: &Tenant) -> bool {
        matches!(tenant.stay, Stay::Leaving(time) if self.now > time + OVERDUE)
    }

    fn has_waited_long(&self, job: &Job) -> bool {
        self.now - job.status.since >= millis(self.site().settings.hold_after_seconds)
    }
}

fn tenant(job: &Job, part: &Part) -> Tenant {
    let stay = match job.status.phase {
        phase if phase.is_queued() => Stay::Coming,
        _ => part.release_by.map_or(Stay::Staying, Stay::Leaving),
    };
    let reserved = job.status.reserved;
    Tenant {
        job: job.id,
        team: job.team,
        gpus: part.gpus,
        thousandths: job.shape.thousandths(),
        resources: job.shape.resources,
        priority: job.priority,
        reserved,
        stay,
        promotable: job.shape.class == Class::Auto && !reserved && stay == Stay::Staying,
    }
}
