//! One workload's slowdown under time-slicing or MPS, from the best evidence on each neighbour.

use gpuherd_protocol::sharing::{Evidence, Mode, Resource};

use super::counters;
use super::profile::{Profile, Sharer, total};

/// In throughput, as in [`counters::margin`].
const PROBE_MARGIN: f64 = 0.10;
pub(super) const OBSERVED_MARGIN: f64 = 0.03;
/// A probe cannot tell a smaller effect from none.
const PROBE_FLOOR: f64 = 0.02;

/// Shared time over solo time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub slowdown: f64,
    pub low: f64,
    pub high: f64,
    /// The estimate if all that was not measured is harmless.
    pub floor: f64,
    /// The weakest that went into it.
    pub evidence: Evidence,
    pub contention: Option<Contention>,
    /// The evidence leaves out something that could be far worse than the range.
    pub has_blind_spot: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contention {
    /// Turns on the whole GPU.
    GpuTime,
    /// The SMs of its slice.
    Multiprocessors,
    Resource(Resource),
}

/// What one neighbour was measured to do.
#[derive(Clone, Copy)]
struct Harm {
    /// The slowdown less one.
    excess: f64,
    /// What it may be at the worst.
    most_excess: f64,
    evidence: Evidence,
    resource: Option<Resource>,
    is_complete: bool,
}

impl Estimate {
    pub(super) const ALONE: Self = Self {
        slowdown: 1.0,
        low: 1.0,
        high: 1.0,
        floor: 1.0,
        evidence: Evidence::Observed,
        contention: None,
        has_blind_spot: false,
    };

    /// Measured harms add up, and the other neighbours go by their counters together. So no term is
    /// negative, and a further neighbour never helps.
    pub(super) fn of(
        mode: Mode,
        sharers: &[Sharer],
        own: usize,
        observed: &impl Fn(usize, usize) -> Option<f64>,
    ) -> Self {
        let (mut harms, mut unmeasured) = (Vec::new(), Vec::new());
        for other in (0..sharers.len()).filter(|&other| other != own) {
            let seen = observed(own, other).map(Harm::observed);
            match seen.or_else(|| Harm::probed(mode, &sharers[own], &sharers[other])) {
                Some(harm) => harms.push(harm),
                None => unmeasured.push(sharers[other].profile),
            }
        }
        let mut evidence =
            harms.iter().map(|harm| harm.evidence).min().unwrap_or(Evidence::Counters);
        let measured = total(harms.iter().map(|harm| harm.excess));
        // Under MPS, kernels that leave most SMs free can overlap at no cost.
        let at_least = |one: &Profile| {
            one.sm_activity
                .filter(|_| mode == Mode::Mps)
                .into_iter()
                .chain(one.busy)
                .reduce(f64::min)
        };
        let (mut likely, mut least) = (1.0, 1.0);
        if !unmeasured.is_empty() {
            unmeasured.push(sharers[own].profile);
            let each = || unmeasured.iter();
            let is_known = each().all(|one| one.busy.is_some());
            evidence = if is_known { Evidence::Counters } else { Evidence::NotMeasured };
            likely = counters::slowdown(total(each().map(|one| one.busy.unwrap_or(1.0))));
            least = counters::slowdown(total(each().filter_map(|one| at_least(one))));
        }
        // Pairs that are each harmless can still fill the GPU together.
        let is_crowd = sharers.len() > 2;
        let crowd = || sharers.iter().map(|one| one.profile).filter(|_| is_crowd);
        let slowdown = (likely + measured)
            .max(counters::slowdown(total(crowd().filter_map(|one| one.busy.or(at_least(one))))));
        let floor = (least + measured).max(counters::slowdown(total(crowd().filter_map(at_least))));
        let margin = match evidence {
            Evidence::Observed if !is_crowd => OBSERVED_MARGIN,
            Evidence::Observed | Evidence::Probes => PROBE_MARGIN,
            _ => counters::margin(mode),
        };
        let worst = harms
            .iter()
            .max_by(|a, b| a.excess.total_cmp(&b.excess).then(a.resource.cmp(&b.resource)));
        let fullest =
            || counters::loads(sharers).max_by(|a, b| a.1.total_cmp(&b.1)).map(|own| own.0);
        Self {
            slowdown,
            low: (floor.recip() + margin).recip().max(1.0),
            high: above(slowdown, margin)
                .max(likely + total(harms.iter().map(|harm| harm.most_excess))),
            floor,
            evidence,
            contention: match mode {
                Mode::Mps => {
                    worst.and_then(|harm| harm.resource).or_else(fullest).map(Contention::Resource)
                }
                _ => Some(Contention::GpuTime),
            },
            // Counters show rates, and neither a cache's footprint nor a block that cannot start.
            has_blind_spot: mode == Mode::Mps
                && (evidence < Evidence::Probes || harms.iter().any(|harm| !harm.is_complete)),
        }
    }
}

/// The slowdown if throughput falls short by the margin. It stops at twice the estimate.
pub(super) fn above(slowdown: f64, margin: f64) -> f64 {
    (slowdown.recip() - margin).max(0.5 / slowdown).recip()
}

impl Harm {
    fn observed(slowdown: f64) -> Self {
        let excess = (slowdown - 1.0).max(0.0);
        Self {
            excess,
            most_excess: excess,
            evidence: Evidence::Observed,
            resource: None,
            is_complete: true,
        }
    }

    /// Sensitivity times pressure, on the resource where that is most. Two stressors that each fill a
    /// resource double each other's time, so the product needs no scale.
    fn probed(mode: Mode, own: &Sharer, other: &Sharer) -> Option<Self> {
        let on = |resource| {
            let response = own.profile.response(mode, resource)?;
            let tail = response.tail_sensitivity.filter(|_| own.is_latency_critical);
            let sensitivity = response.sensitivity.max(tail.unwrap_or(0.0));
            let pressure = other.profile.response(mode, resource)?.pressure?;
            Some(((sensitivity + PROBE_FLOOR) * (pressure + PROBE_FLOOR), resource))
        };
        let each = Resource::ALL.map(on);
        let (excess, resource) = each.into_iter().flatten().max_by(|a, b| a.0.total_cmp(&b.0))?;
        let is_complete = each.iter().all(Option::is_some);
        // Turns that a neighbour takes from a stressor, it can take from anybody. On Gavel's pairs the product alone passed far too many.
        let pressures =
            Resource::ALL.into_iter().filter_map(|own| other.profile.response(mode, own)?.pressure);
        let most_excess = pressures.filter(|_| mode == Mode::TimeSlice).fold(excess, f64::max);
        Some(Self {
            excess,
            most_excess,
            evidence: Evidence::Probes,
            resource: Some(resource),
            is_complete,
        })
    }
}
