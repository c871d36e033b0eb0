//! Serving the queue: first within quotas, then with what they leave idle.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuherd_protocol::scheduling::Class;

use super::Planner;
use super::turns::{Step, Turn};
use super::want::{Found, Want};
use crate::decision::Action;
use crate::job::{Job, JobId, Part, Phase, Right, Shape};
use crate::queue::Rank;
use crate::site::{PoolIndex, TeamIndex};

impl Planner {
    /// Oldest first, so that a shortfall falls on the newest.
    pub(super) fn admit_reserved(&mut self) {
        let takes_part = |planner: &Self, team, shape: &Shape, _| {
            let mut pools = 0..planner.ledger.pools.len();
            shape.class != Class::Elastic && pools.any(|pool| planner.has_quota(pool, team, shape))
        };
        self.serve(Step::Reserve, takes_part, Self::by_age, Self::reserve);
    }

    fn has_quota(&self, pool: PoolIndex, team: TeamIndex, shape: &Shape) -> bool {
        let account = &self.ledger.pools[pool].accounts[team];
        // A fraction may fit on a GPU that the team has already.
        let more = if shape.fraction.is_some() && account.reserved > 0 { 0 } else { shape.gpus() };
        account.reserved.saturating_add(more) <= account.quota
            && shape.allows_pool(&self.site().pools[pool])
    }

    fn reserve(&mut self, id: JobId) -> bool {
        let job = &self.jobs[&id];
        let pools =
            (0..self.ledger.pools.len()).filter(|&p| self.has_quota(p, job.team, &job.shape));
        let pools = Vec::from_iter(pools);
        let beyond =
            Vec::from_iter(pools.iter().copied().filter(|&pool| self.overflows(job, pool)));
        // With a choice, free GPUs anywhere come before evictions.
        let has_choice = pools.len() > 1 || !beyond.is_empty();
        has_choice && pools.iter().any(|&pool| self.reserve_in(id, pool, None))
            || beyond.iter().any(|&pool| self.borrow(id, pool, None))
            || pools.iter().any(|&pool| self.reserve_in(id, pool, Some(Right::Guarantee)))
    }

    /// Whether an auto job would take its team's whole use past the quota. Some of that use must then
    /// be borrowed, and it is no gain to evict others so that it is not this job.
    fn overflows(&self, job: &Job, pool: PoolIndex) -> bool {
        let pool = &self.ledger.pools[pool];
        let account = &pool.accounts[job.team];
        job.shape.class == Class::Auto
            && job.shape.fraction.is_none()
            && pool.free_gpus >= job.shape.gpus()
            && account.reserved + account.borrowed + job.shape.gpus() > account.quota
    }

    fn reserve_in(&mut self, id: JobId, pool: PoolIndex, right: Option<Right>) -> bool {
        let want = self.want(&self.jobs[&id], pool, true, right);
        self.backfill(&want)
            || (self.find(&want).or_else(|| self.find_after_trade(&want)))
                .map(|found| self.commit(&want, found))
                .is_some()
    }

    /// The team's own gang that has waited long for its quota, unless the team borrows beyond the
    /// quota anyway and the gang can too. One that insists on some hosts may be waiting for those.
    pub(super) fn quota_held_for(&self, pool: PoolIndex, team: TeamIndex) -> Option<&Job> {
        let account = &self.ledger.pools[pool].accounts[team];
        if !self.has_long_waits {
            return None;
        }
        let is_within_quota = account.reserved + account.borrowed <= account.quota;
        let gangs = self.queue.heads(team).filter(|&(shape, rank)| {
            (2..=account.quota).contains(&shape.gpus())
                && (shape.class == Class::Reserved || shape.class == Class::Auto && is_within_quota)
                && shape.is_guaranteed()
                && shape.allows_pool(&self.site().pools[pool])
                && self.has_waited_long(&self.jobs[&rank.job])
        });
        gangs.map(|(_, rank)| rank).min().map(|rank| &self.jobs[&rank.job])
    }

    pub(super) fn yields_quota(job: &Job, gang: &Job) -> bool {
        job.priority <= gang.priority && Self::passes(job, gang)
    }

    /// An auto job that would pass such a gang borrows if it can, so that the gang can evict it.
    fn backfill(&mut self, Want { job, pool, .. }: &Want) -> bool {
        let account = &self.ledger.pools[*pool].accounts[job.team];
        let passes = |gang: &Job| Self::yields_quota(job, gang);
        job.shape.class == Class::Auto
            && account.reserved + account.borrowed + job.shape.gpus() <= account.quota
            && self.ledger.pools[*pool].free_gpus >= job.shape.gpus()
            && self.quota_held_for(*pool, job.team).is_some_and(passes)
            && self.borrow(job.id, *pool, None)
    }

    pub(super) fn admit_elastic(&mut self) {
        // Work that any pool suits goes to the emptiest, where a reclaim is furthest off.
        let mut pools = Vec::from_iter(0..self.ledger.pools.len());
        pools.sort_by_key(|&pool| Reverse(self.ledger.pools[pool].free_gpus));
        let has_borrowers = self.queue.has_borrowers();
        for pool in pools {
            let takes_part = |planner: &Self, _, shape: &Shape, _| {
                planner.ledger.pools[pool].may_hold(shape) && planner.may_borrow(pool, shape)
            };
            let own = &self.ledger.pools[pool];
            if has_borrowers && (own.free_gpus > 0 || !own.sharing.is_empty()) {
                let admit = |planner: &mut Self, id| planner.borrow(id, pool, None);
                self.serve(Step::Borrow(pool), takes_part, Self::by_fair_share(pool), admit);
            } else {
                self.pace.forget(Step::Borrow(pool));
            }
        }
    }

    pub(super) fn may_borrow(&self, pool: PoolIndex, shape: &Shape) -> bool {
        shape.class != Class::Reserved && shape.allows_pool(&self.site().pools[pool])
    }

    /// The team that borrows least for its weight, now and lately together.
    pub(super) fn by_fair_share(pool: PoolIndex) -> impl Fn(&Self, TeamIndex, Rank) -> Turn {
        move |planner, team, rank| {
            let account = &planner.ledger.pools[pool].accounts[team];
            let load = f64::from(account.keeps_borrowing()) + account.recently_borrowed;
            // Numbers that are not negative sort as their bits do.
            ((load / planner.weight(team) as f64).to_bits(), rank.submitted, rank.job)
        }
    }

    pub(super) fn borrow(&mut self, id: JobId, pool: PoolIndex, right: Option<Right>) -> bool {
        let want = self.want(&self.jobs[&id], pool, false, right);
        self.find_within_limits(&want).map(|found| self.commit(&want, found)).is_some()
    }

    pub(super) fn find_within_limits(&mut self, want: &Want) -> Option<Found> {
        self.within_limits(want, |planner| planner.find(want)).or_else(|| {
            let pool = &self.ledger.pools[want.pool];
            let is_limited =
                !pool.withholders.is_empty() || pool.accounts[want.job.team].borrow_limit.is_some();
            let want = want
                .right
                .filter(|_| is_limited)
                .map(|_| Want { spares_free: true, ..want.clone() })?;
            self.within_limits(&want, |planner| planner.find(&want))
        })
    }

    /// What `find` finds, unless it breaks a borrow limit, a lend limit or a fair share.
    fn within_limits(
        &mut self,
        want: &Want,
        find: impl FnOnce(&mut Self) -> Option<Found>,
    ) -> Option<Found> {
        let (team, free_before) = (want.job.team, self.ledger.pools[want.pool].free_gpus);
        let found = find(self)?;
        let (pool, losses) = (&self.ledger.pools[want.pool], self.losses(want, &found));
        let lost = losses.get(&team).copied().unwrap_or(0);
        let borrowed = pool.accounts[team].keeps_borrowing().saturating_sub(lost);
        let is_fair =
            |(&other, &gpus)| self.is_fair_to_take(want.pool, (team, borrowed), (other, gpus));
        if pool.accounts[team].borrow_limit.is_none_or(|limit| borrowed <= limit)
            && pool.free_gpus >= pool.withheld_from(Some(team)).min(free_before)
            && (want.right != Some(Right::FairShare) || losses.iter().all(is_fair))
        {
            return Some(found);
        }
        self.ledger.undo(found.undo);
        None
    }

    /// Elastic gangs take, a host each in turn, what nothing in the queue could use.
    pub(super) fn grow(&mut self) {
        let mut growing = Vec::from_iter(self.growers.iter().copied());
        let mut gained = BTreeMap::<JobId, Vec<Part>>::new();
        while !growing.is_empty() {
            growing.retain(|&id| {
                let part = self.one_more_part(id, gained.get(&id).map_or(0, Vec::len));
                part.map(|part| gained.entry(id).or_default().push(part)).is_some()
            });
        }
        for (id, parts) in gained {
            self.update(id, |job| job.status.parts.extend(parts));
            self.decide(id, Action::Grew { hosts: self.jobs[&id].status.parts.len() });
        }
    }

    pub(super) fn can_grow(Job { status, shape, .. }: &Job) -> bool {
        status.phase == Phase::Running
            && status.parts.len() < shape.max_hosts as usize
            && status.parts.iter().all(|part| part.release_by.is_none())
    }

    fn one_more_part(&mut self, id: JobId, gained: usize) -> Option<Part> {
        let job @ Job { status, shape, .. } = &self.jobs[&id];
        let beside = status.parts.first()?.host;
        let pool = self.site().hosts[beside].pool;
        if status.parts.len() + gained >= shape.max_hosts as usize
            || self.ledger.pools[pool].most_free_on_a_host() < shape.gpus_per_host
        {
            return None;
        }
        let want = self.want(job, pool, false, None);
        self.within_limits(&want, |planner| planner.find_one_more(&want, beside))?.parts.pop()
    }
}
