//! Evictions among borrowers. Each kind follows a strict order (of age, of priority, or of shares
//! that it brings closer), so equals never evict each other, and the cap bounds them all.

use std::collections::BTreeMap;

use super::turns::Step;
use super::want::{Found, Want};
use super::{EFFORT, Planner};
use crate::decision::Cause;
use crate::job::{Job, Phase, Right, Shape};
use crate::queue::Rank;
use crate::site::{PoolIndex, TeamIndex};
use crate::{Millis, millis};

impl Planner {
    /// Holds and fair shares act only after a long wait, so they need not be tried in every pass.
    pub(super) fn review_period(&self) -> Millis {
        (millis(self.site().settings.hold_after_seconds) / 10).clamp(1_000, 60_000)
    }

    /// When a job at the head of a line first has a case for either.
    pub(super) fn next_case_at(&self) -> Option<Millis> {
        let heads = (0..self.site().teams.len()).flat_map(|team| self.queue.heads(team));
        let since = heads.map(|(_, rank)| self.jobs[&rank.job].status.since).min()?;
        Some(since + millis(self.site().settings.hold_after_seconds))
    }

    /// A hold names no hosts. All that passes a gang is backfill, and the gang takes the first hosts
    /// on which nothing else is left. So no GPU stands idle for it, and no long job pins it.
    pub(super) fn serve_holds(&mut self) {
        self.review(Right::Hold, |planner, _, _, job| {
            job.shape.gpus() > 1 && planner.has_waited_long(job)
        });
    }

    pub(super) fn serve_priorities(&mut self) {
        self.review(Right::Priority, |planner, pool, team, job| {
            let mut priorities = planner.ledger.pools[pool].accounts[team].priorities.keys();
            priorities.next().is_some_and(|&lowest| lowest < job.priority)
        });
    }

    pub(super) fn share_fairly(&mut self) {
        self.review(Right::FairShare, |planner, pool, team, job| {
            let borrowed = planner.ledger.pools[pool].accounts[team].keeps_borrowing();
            let after = (team, borrowed.saturating_add(job.shape.gpus()));
            let mut others = 0..planner.site().teams.len();
            planner.has_waited_long(job)
                && others.any(|other| planner.is_fair_to_take(pool, after, (other, 1)))
        });
    }

    fn review(&mut self, right: Right, has_case: fn(&Self, PoolIndex, TeamIndex, &Job) -> bool) {
        if !self.queue.has_borrowers() {
            return;
        }
        let effort = std::mem::replace(&mut self.effort, EFFORT / 2);
        for pool in 0..self.ledger.pools.len() {
            let takes_part = |planner: &Self, team, shape: &Shape, rank: Rank| {
                planner.may_borrow(pool, shape)
                    && has_case(planner, pool, team, &planner.jobs[&rank.job])
            };
            let admit = |planner: &mut Self, id| planner.borrow(id, pool, Some(right));
            let step = Step::Review(pool, right);
            match right {
                Right::Hold => self.serve(step, takes_part, Self::by_age, admit),
                _ => self.serve(step, takes_part, Self::by_fair_share(pool), admit),
            }
        }
        self.effort = effort;
    }

    pub(super) fn weight(&self, team: TeamIndex) -> u128 {
        self.site().teams[team].weight.max(1).into()
    }

    /// Whether a team that borrows so much has no more, for its weight, than another would after
    /// losing so much.
    pub(super) fn borrows_no_more(
        &self,
        pool: PoolIndex,
        (team, borrows): (TeamIndex, u32),
        (other, loses): (TeamIndex, u32),
    ) -> bool {
        let keeps = self.ledger.pools[pool].accounts[other].keeps_borrowing().saturating_sub(loses);
        u128::from(borrows) * self.weight(other) <= u128::from(keeps) * self.weight(team)
    }

    /// The same, both now and with recent use added. Recent use alone would swing back and forth.
    pub(super) fn is_fair_to_take(
        &self,
        pool: PoolIndex,
        (team, borrows): (TeamIndex, u32),
        (other, loses): (TeamIndex, u32),
    ) -> bool {
        let accounts = &self.ledger.pools[pool].accounts;
        let with_recent = |team: TeamIndex, gpus: u32| {
            u128::from(gpus) + accounts[team].recently_borrowed.round() as u128
        };
        let keeps = accounts[other].keeps_borrowing().saturating_sub(loses);
        self.borrows_no_more(pool, (team, borrows), (other, loses))
            && with_recent(team, borrows) * self.weight(other)
                <= with_recent(other, keeps) * self.weight(team)
    }

    /// The GPUs that each team would lose to this placement.
    pub(super) fn losses(&self, want: &Want, found: &Found) -> BTreeMap<TeamIndex, u32> {
        let (mut losses, mut shared) = (BTreeMap::new(), Vec::new());
        if want.right.is_some() {
            for (id, hosts) in self.obstacles(&want.job, &found.parts).victims {
                let job = &self.jobs[&id];
                // A team's fractions on one GPU count once.
                if let (Some(_), [part]) = (&job.shape.fraction, &job.status.parts[..]) {
                    if shared.contains(&(job.team, part.host, part.gpus)) {
                        continue;
                    }
                    shared.push((job.team, part.host, part.gpus));
                }
                *losses.entry(job.team).or_default() += match Self::can_shrink(job, &hosts) {
                    true => hosts.len() as u32 * job.shape.gpus_per_host,
                    false => job.gpus(),
                };
            }
        }
        losses
    }

    /// Admission keeps withheld GPUs free. They go short all the same when a limit is lowered, or when
    /// reserved work starts on them, and then the newest borrowers give them back.
    pub(super) fn enforce_lend_limits(&mut self) {
        for index in 0..self.ledger.pools.len() {
            let is_short = |planner: &Self| {
                let pool = &planner.ledger.pools[index];
                let leaving = || pool.accounts.iter().map(|account| account.leaving).sum::<u32>();
                !pool.withholders.is_empty()
                    && pool.free_gpus + leaving() < pool.withheld_from(None)
            };
            if !is_short(self) {
                continue;
            }
            let nodes =
                self.site().hosts_in(index).iter().map(|&host| (host, &self.ledger.nodes[host]));
            let tenants =
                nodes.flat_map(|(host, node)| node.tenants.iter().map(move |own| (host, own)));
            let mut newest = Vec::from_iter(
                (tenants.filter(|(host, own)| {
                    own.borrows() && !own.gpus.meets(self.ledger.nodes[*host].fixed)
                }))
                .map(|(host, own)| (self.jobs[&own.job].status.since, own.job, host)),
            );
            newest.sort_unstable();
            while is_short(self)
                && let Some((_, id, host)) = newest.pop()
            {
                let job = &self.jobs[&id];
                let account = &self.ledger.pools[index].accounts[job.team];
                let stays =
                    job.status.parts.iter().any(|p| p.host == host && p.release_by.is_none());
                let own = account.lend_limit.map_or(0, |limit| account.quota.saturating_sub(limit));
                // A shared GPU comes free only when all on it go.
                let mut ids = self.neighbours(id);
                ids.retain(|other| self.jobs[other].status.phase == Phase::Running);
                ids.push(id);
                let all = || ids.iter().map(|own| &self.jobs[own]);
                let most = self.site().settings.max_evictions;
                if !stays
                    || all().any(|job| job.is_shielded || job.status.evictions >= most)
                    || account.reserved + account.keeps_borrowing() < own + job.gpus()
                {
                    continue;
                }
                match all().map(|job| self.protected_until(job)).max() {
                    Some(time) if time > self.now => self.wake_for_notice(time),
                    _ => ids
                        .iter()
                        .for_each(|&id| self.give_notice(id, Cause::LendLimit, Some(&[host]))),
                }
            }
        }
    }
}
