//! Serving the queue: first within quotas, then with what they leave idle.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use gpuherd_protocol::scheduling::Class;

use super::Planner;
use super::placement::{Found, Want};
use crate::decision::Action;
use crate::job::{Job, JobId, Phase, Right, Shape};
use crate::queue::Rank;
use crate::site::{PoolIndex, TeamIndex};

/// Which team goes next. The least goes first.
pub(super) type Turn = (u64, i64, JobId);

impl Planner {
    /// Offers each team's best waiting job to `admit`, in the order of `turn`. A job that is refused
    /// takes its line with it, and those in other lines may pass it.
    pub(super) fn serve(
        &mut self,
        takes_part: impl Fn(&Self, TeamIndex, &Shape, Rank) -> bool,
        turn: impl Fn(&Self, TeamIndex, Rank) -> Turn,
        admit: impl Fn(&mut Self, JobId) -> bool,
    ) {
        let mut teams = BinaryHeap::new();
        let mut heads = Vec::new();
        for team in 0..self.site().teams.len() {
            let lines = self.queue.heads(team);
            let lines = lines.filter(|&(shape, rank)| takes_part(self, team, shape, rank));
            let own = BinaryHeap::from_iter(lines.map(|(_, rank)| Reverse(rank)));
            if let Some(&Reverse(best)) = own.peek() {
                teams.push(Reverse((turn(self, team, best), team, heads.len())));
                heads.push(own);
            }
        }
        while let Some(Reverse((_, team, at))) = teams.pop() {
            let Some(Reverse(Rank { job: id, .. })) = heads[at].pop() else { continue };
            if admit(self, id) {
                let shape = &self.jobs[&id].shape;
                let next = self.queue.head(team, shape);
                heads[at]
                    .extend(next.filter(|&rank| takes_part(self, team, shape, rank)).map(Reverse));
            }
            if let Some(&Reverse(best)) = heads[at].peek() {
                teams.push(Reverse((turn(self, team, best), team, at)));
            }
        }
    }

    pub(super) fn by_age(&self, _: TeamIndex, rank: Rank) -> Turn {
        (0, rank.submitted, rank.job)
    }

    /// Oldest first, so that a shortfall falls on the newest.
    pub(super) fn admit_reserved(&mut self) {
        let takes_part = |planner: &Self, team, shape: &Shape, _| {
            let mut pools = 0..planner.ledger.pools.len();
            shape.class != Class::Elastic && pools.any(|pool| planner.has_quota(pool, team, shape))
        };
        self.serve(takes_part, Self::by_age, Self::reserve);
    }

    fn has_quota(&self, pool: PoolIndex, team: TeamIndex, shape: &Shape) -> bool {
        let account = &self.ledger.pools[pool].accounts[team];
        account.reserved.saturating_add(shape.gpus()) <= account.quota
            && shape.allows_pool(&self.site().pools[pool])
    }

    fn reserve(&mut self, id: JobId) -> bool {
        let job = &self.jobs[&id];
        let pools =
            (0..self.ledger.pools.len()).filter(|&p| self.has_quota(p, job.team, &job.shape));
        let pools = Vec::from_iter(pools);
        // With a choice of pools, free GPUs in any come before evictions in the first.
        let on_free = pools.iter().filter(|_| pools.len() > 1).map(|&pool| (pool, None));
        let by_right = pools.iter().map(|&pool| (pool, Some(Right::Guarantee)));
        for (pool, right) in on_free.chain(by_right) {
            let want = self.want(&self.jobs[&id], pool, true, right);
            if self.backfill(&want) {
                return true;
            }
            if let Some(found) = self.find(&want).or_else(|| self.find_after_trade(&want)) {
                self.commit(&want, found);
                return true;
            }
        }
        false
    }

    /// The team's own gang that has waited long for its quota, unless the team borrows beyond the
    /// quota anyway and the gang can too.
    pub(super) fn quota_held_for(&self, pool: PoolIndex, team: TeamIndex) -> Option<&Job> {
        let account = &self.ledger.pools[pool].accounts[team];
        let is_within_quota = account.reserved + account.borrowed <= account.quota;
        let gangs = self.queue.heads(team).filter(|&(shape, rank)| {
            (2..=account.quota).contains(&shape.gpus())
                && (shape.class == Class::Reserved || shape.class == Class::Auto && is_within_quota)
                && shape.allows_pool(&self.site().pools[pool])
                && self.has_waited_long(&self.jobs[&rank.job])
        });
        gangs.map(|(_, rank)| rank).min().map(|rank| &self.jobs[&rank.job])
    }

    /// An auto job that would pass such a gang borrows if it can, so that the gang can evict it.
    fn backfill(&mut self, Want { job, pool, .. }: &Want) -> bool {
        let account = &self.ledger.pools[*pool].accounts[job.team];
        let passes = |gang: &Job| job.priority <= gang.priority && Self::passes(job, gang);
        job.shape.class == Class::Auto
            && account.reserved + account.borrowed + job.shape.gpus() <= account.quota
            && self.ledger.pools[*pool].free_gpus >= job.shape.gpus()
            && self.quota_held_for(*pool, job.team).is_some_and(passes)
            && self.borrow(job.id, *pool, None)
    }

    pub(super) fn admit_elastic(&mut self) {
        for pool in 0..self.ledger.pools.len() {
            let takes_part = |planner: &Self, _, shape: &Shape, _| {
                let own = &planner.ledger.pools[pool];
                own.free_gpus >= shape.gpus()
                    && own.most_free_on_a_host() >= shape.gpus_per_host
                    && planner.may_borrow(pool, shape)
            };
            if self.ledger.pools[pool].free_gpus > 0 {
                let admit = |planner: &mut Self, id| planner.borrow(id, pool, None);
                self.serve(takes_part, Self::by_fair_share(pool), admit);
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
        self.within_limits(want, |planner| planner.find(want))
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
        let mut grown = Vec::new();
        while !growing.is_empty() {
            growing.retain(|&id| self.grow_by_one(id));
            grown.extend(&growing);
        }
        grown.sort_unstable();
        grown.dedup();
        for id in grown {
            self.decide(id, Action::Grew { hosts: self.jobs[&id].status.parts.len() });
        }
    }

    pub(super) fn can_grow(Job { status, shape, .. }: &Job) -> bool {
        status.phase == Phase::Running
            && status.parts.len() < shape.max_hosts as usize
            && status.parts.iter().all(|part| part.release_by.is_none())
    }

    fn grow_by_one(&mut self, id: JobId) -> bool {
        let job = &self.jobs[&id];
        let Some(beside) = job.status.parts.first().map(|part| part.host) else { return false };
        let (pool, shape) = (self.site().hosts[beside].pool, Arc::clone(&job.shape));
        if !Self::can_grow(job)
            || self.ledger.pools[pool].most_free_on_a_host() < shape.gpus_per_host
        {
            return false;
        }
        let want = self.want(job, pool, false, None);
        let found = self.within_limits(&want, |planner| planner.find_one_more(&want, beside));
        found.map(|found| self.update(id, |job| job.status.parts.extend(found.parts))).is_some()
    }
}
