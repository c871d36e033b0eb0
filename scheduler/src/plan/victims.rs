//! Who may be evicted, what that costs, and the cheapest way to clear GPUs on one host.

use super::Planner;
use super::want::{Cost, Want};
use crate::Millis;
use crate::gpus::GpuSet;
use crate::job::{Job, JobId, Part, Right};
use crate::ledger::{Stay, Tenant};
use crate::site::HostIndex;

impl Planner {
    /// The cheapest `count` GPUs among these on the host.
    pub(super) fn vacate(
        &self,
        want: &Want,
        right: Right,
        index: HostIndex,
        among: GpuSet,
        count: u32,
        effort: &mut isize,
    ) -> Option<(Cost, GpuSet)> {
        let node = &self.ledger.nodes[index];
        let among = if right == Right::Guarantee { among } else { among - node.claimed };
        let among = if want.spares_free { among - node.free } else { among };
        let borrowers = || node.tenants.iter().filter(|tenant| tenant.borrows());
        let vacant = borrowers().fold(among, |vacant, tenant| vacant - tenant.gpus);
        let short = count.saturating_sub(vacant.len()) as usize;

        // `least[n]` is the cheapest way found so far to clear `n` more. Most hosts give none.
        let (mut least, mut spare) = (Vec::new(), among.len().checked_sub(count)?);
        let mut weighed = GpuSet::default();
        for tenant in borrowers().filter(|tenant| short > 0 && tenant.gpus.meets(among)) {
            // The fractions on one GPU go together.
            if weighed.meets(tenant.gpus) {
                continue;
            }
            weighed |= tenant.gpus;
            // Weighing a victim takes about as long as looking at four hosts.
            *effort -= 3 + self.jobs[&tenant.job].status.parts.len() as isize;
            let cleared = tenant.gpus & among;
            let cost = match tenant.is_fraction() {
                true => self.cost_of_clearing(want, right, index, cleared),
                false => self.cost_of_moving(&want.job, want.borrowed, right, index, tenant),
            };
            let Some(cost) = cost else {
                spare = spare.checked_sub(cleared.len())?;
                continue;
            };
            if least.is_empty() {
                least = vec![None; short + 1];
                least[0] = Some((Cost::default(), GpuSet::default()));
            }
            for n in (1..=short).rev() {
                let rest = least[n.saturating_sub(cleared.len() as usize)];
                let with = rest.map(|(so_far, gpus)| (so_far + cost, gpus | cleared));
                least[n] = match (least[n], with) {
                    (Some(known), Some(with)) if with.0 < known.0 => Some(with),
                    (known, with) => known.or(with),
                };
            }
        }
        let (mut cost, cleared) =
            if short == 0 { Default::default() } else { (*least.get(short)?)? };
        // The victims' GPUs first, so that a vacant one stays of use meanwhile.
        let gpus = cleared.lowest(count);
        let gpus = gpus | vacant.lowest(count - gpus.len());

        if right == Right::Guarantee {
            let more = self.crowding(&want.job, index, gpus)?;
            cost = more.into_iter().fold(cost, |cost, (more, _)| cost + more);
        } else {
            self.has_room_after_victims(&want.job, index, gpus).then_some(())?;
        }
        Some((cost, gpus))
    }

    /// Of all the borrowers on a shared GPU.
    pub(super) fn cost_of_clearing(
        &self,
        want: &Want,
        right: Right,
        index: HostIndex,
        gpu: GpuSet,
    ) -> Option<Cost> {
        let mut borrowers = self.ledger.nodes[index].on(gpu).filter(|own| own.borrows());
        borrowers.try_fold(Cost::default(), |sum, own| {
            Some(sum + self.cost_of_moving(&want.job, want.borrowed, right, index, own)?)
        })
    }

    /// Whether its CPUs and memory fit, once those who are leaving and those on these GPUs have gone.
    pub(super) fn has_room_after_victims(&self, job: &Job, index: HostIndex, gpus: GpuSet) -> bool {
        let remains =
            |own: &Tenant| (!own.is_leaving() || self.is_stuck(own)) && !own.gpus.meets(gpus);
        self.site().hosts[index]
            .holds(self.ledger.nodes[index].resources(remains) + job.shape.resources)
    }

    /// The borrowers that are not on these GPUs, and must go all the same for their CPUs or memory.
    /// `None` if that would not be enough.
    pub(super) fn crowding(
        &self,
        job: &Job,
        index: HostIndex,
        gpus: GpuSet,
    ) -> Option<Vec<(Cost, JobId)>> {
        if job.shape.resources.is_nothing() {
            return Some(Vec::new());
        }
        let (node, host) = (&self.ledger.nodes[index], &self.site().hosts[index]);
        let stays = |own: &Tenant| {
            (own.stay == Stay::Staying || self.is_stuck(own))
                && (own.reserved || !own.gpus.meets(gpus))
        };
        let needed = job.shape.resources + node.claimed_before(job.id);
        let fits = |victims: &[(Cost, JobId)]| {
            let spared =
                |own: &Tenant| stays(own) && victims.iter().all(|victim| victim.1 != own.job);
            host.holds(node.resources(spared) + needed)
        };
        if fits(&[]) {
            return Some(Vec::new());
        }
        let cost = |own: &Tenant| {
            Some((self.cost_of_moving(job, 0, Right::Guarantee, index, own)?, own.job))
        };
        let borrowers = node.tenants.iter().filter(|own| own.borrows() && stays(own));
        let mut victims = Vec::from_iter(borrowers.filter_map(cost));
        victims.sort_unstable();
        fits(&victims).then_some(())?;
        // Spare each that can be spared, dearest first.
        for at in (0..victims.len()).rev() {
            let victim = victims.remove(at);
            if !fits(&victims) {
                victims.insert(at, victim);
            }
        }
        Some(victims)
    }

    /// `None` if the claimant has no right to it. Work that is leaving anyway costs only the wait.
    fn cost_of_moving(
        &self,
        claimant: &Job,
        borrowed: u32,
        right: Right,
        index: HostIndex,
        tenant: &Tenant,
    ) -> Option<Cost> {
        if let Stay::Leaving(time) = tenant.stay {
            return (!self.is_stuck(tenant))
                .then(|| Cost { delay: (time - self.now).max(0), ..Cost::default() });
        }
        let job = &self.jobs[&tenant.job];
        if job.is_shielded {
            return None;
        }
        let is_claimed = |part: &Part| part.gpus.meets(self.ledger.nodes[part.host].claimed);
        let part = job.status.parts.iter().find(|part| part.host == index)?;
        let delay = (self.protected_until(job) - self.now).max(0) + self.grace(job);
        let keeps = |part: &&Part| part.release_by.is_none() && !is_claimed(part);
        let (kept, least) =
            (job.status.parts.iter().filter(keeps).count(), job.shape.least_parts());
        if is_claimed(part) || kept < least {
            return Some(Cost { delay, ..Cost::default() });
        }
        let shrinks = kept > least;
        let gpus = if shrinks { part.gpus.len() } else { job.gpus() };
        let is_capped = !shrinks && job.status.evictions >= self.site().settings.max_evictions;
        let pool = self.site().hosts[index].pool;
        let is_own = job.team == claimant.team;
        let is_allowed = match right {
            Right::Guarantee => true,
            _ if is_capped || job.status.since >= self.now => false,
            Right::Priority => is_own && job.priority < claimant.priority,
            Right::Hold if is_own && job.priority > claimant.priority => false,
            Right::Hold => {
                (shrinks || Self::passes(job, claimant))
                    && (is_own
                        || self.borrows_no_more(pool, (claimant.team, borrowed), (job.team, 0)))
            }
            Right::FairShare => {
                let after = (claimant.team, borrowed + claimant.shape.gpus());
                !is_own
                    && self.protected_until(job) <= self.now
                    && self.is_fair_to_take(pool, after, (job.team, gpus))
            }
        };
        is_allowed.then(|| Cost {
            over_cap: is_capped.into(),
            evicted_gpus: if shrinks { 0 } else { gpus },
            victims: (!shrinks).into(),
            shrunk_gpus: if shrinks { gpus } else { 0 },
            priority: job.priority.into(),
            delay,
            work: Millis::from(gpus).saturating_mul(self.now - job.status.since),
        })
    }

    /// Whether it is smaller and younger than the waiting gang, and has not run since before the gang
    /// began to wait.
    pub(super) fn passes(job: &Job, gang: &Job) -> bool {
        job.shape.gpus() < gang.shape.gpus()
            && (job.submitted, job.id) > (gang.submitted, gang.id)
            && job.status.since >= gang.status.since
    }
}
