//! Which fractions may share a GPU, and which of them moves when that goes wrong.

use gpuherd_protocol::sharing::Verdict;

use super::Planner;
use crate::decision::Cause;
use crate::gpus::{GpuSet, WHOLE};
use crate::job::{Fraction, Job, JobId, Phase};
use crate::ledger::{Stay, Tenant};
use crate::sharing::{self, Profile, Sharer};
use crate::site::HostIndex;

/// As many as MPS serves.
const MOST_SHARERS: usize = 48;

/// Why a fraction cannot join others, from the least hopeful.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refusal {
    Full,
    Memory,
    Advisor(Verdict),
}

impl Planner {
    /// `None` if the job may share a GPU of this host with those tenants.
    pub(crate) fn refusal<'a>(
        &self,
        job: &Job,
        index: HostIndex,
        neighbours: impl Iterator<Item = &'a Tenant> + Clone,
    ) -> Option<Refusal> {
        let booked = neighbours.clone().map(|own| own.thousandths).sum::<u32>();
        if booked + job.shape.thousandths() > WHOLE {
            return Some(Refusal::Full);
        }
        let jobs = neighbours.map(|own| &self.jobs[&own.job]).chain([job]);
        let all = Vec::from_iter(jobs.filter_map(|own| own.shape.fraction.as_ref()));
        if all.len() > MOST_SHARERS {
            return Some(Refusal::Full);
        }
        let host = &self.site().hosts[index];
        let (model, unknown) = (&self.site().pools[host.pool].model, Profile::default());
        let profile =
            |own: &Fraction| self.knowledge.profile(&own.profile, model).unwrap_or(&unknown);
        // What a workload was seen to use counts if it is more than it booked.
        let memory_fits = match host.gpu_memory_bytes {
            None => all.iter().all(|own| own.memory_bytes.is_none()),
            Some(has) => {
                let by_share = |own: &Fraction| has / u64::from(WHOLE) * u64::from(own.thousandths);
                let needs = |own: &&Fraction| {
                    own.memory_bytes
                        .unwrap_or(by_share(own))
                        .max(profile(own).memory_bytes.unwrap_or(0))
                };
                all.iter().map(needs).fold(0, u64::saturating_add) <= has
            }
        };
        if !memory_fits {
            return Some(Refusal::Memory);
        }
        if all.iter().all(|own| own.most_slowdown().is_none()) {
            return None;
        }
        let sharer = |own: &&Fraction| Sharer {
            profile: profile(own),
            most_slowdown: own.most_slowdown().unwrap_or(f64::INFINITY),
            is_latency_critical: own.is_latency_critical,
        };
        let (sharers, mode) = (Vec::from_iter(all.iter().map(sharer)), host.sharing_mode());
        let observed = |a: usize, b: usize| {
            self.knowledge.observed([&all[a].profile, &all[b].profile], model, mode)
        };
        let outcomes = sharing::outcomes(mode, &sharers, observed).into_iter().zip(&all);
        let minding = outcomes.filter(|(_, own)| own.most_slowdown().is_some());
        minding
            .map(|(outcome, _)| outcome.verdict)
            .max()
            .filter(|&worst| worst != Verdict::LikelySafe)
            .map(Refusal::Advisor)
    }

    /// The shared GPUs of a host that a further fraction could be put on. One that all are leaving is wanted.
    pub(crate) fn joinable(&self, index: HostIndex) -> impl Iterator<Item = GpuSet> + use<> {
        let node = &self.ledger.nodes[index];
        ((node.gpus(|own| own.is_fraction() && own.stay == Stay::Staying)
            & self.site().hosts[index].usable)
            - node.claimed)
            .places()
            .map(GpuSet::only)
    }

    /// The others on a running fraction's GPU, by id.
    pub fn neighbours(&self, id: JobId) -> Vec<JobId> {
        let job = self.job(id).filter(|job| !job.status.phase.is_queued());
        let parts = job.into_iter().flat_map(|job| &job.status.parts);
        let tenants = parts.flat_map(|part| self.ledger.nodes[part.host].on(part.gpus));
        let mut ids = Vec::from_iter(tenants.map(|own| own.job).filter(|&other| other != id));
        ids.sort_unstable();
        ids
    }

    /// For a job whose budget is broken: gives notice to the borrower that came last to its GPU, which may
    /// be the job itself, and returns that one. Reserved work stays.
    pub fn separate(&mut self, id: JobId) -> Option<JobId> {
        let neighbours = self.neighbours(id);
        let all = neighbours
            .first()
            .map(|_| &id)
            .into_iter()
            .chain(&neighbours)
            .map(|own| &self.jobs[own]);
        let borrowers =
            all.filter(|job| !job.status.reserved && job.status.phase == Phase::Running);
        let (_, mover) = borrowers.map(|job| (job.status.since, job.id)).max()?;
        self.give_notice(mover, Cause::Interference(id), None);
        Some(mover)
    }
}
