//! From estimates to verdicts, behind the gate of memory.

use gpuherd_protocol::sharing::{Evidence, Mode, Resource, Verdict};

use super::counters;
use super::estimate::Estimate;
use super::mig::Slice;
use super::profile::Sharer;

/// Peaks between samples, and the driver, need the rest.
const USABLE_MEMORY: f64 = 0.95;
/// Rounding must not move a workload that is just on its budget.
const TOLERANCE: f64 = 1e-9;

#[derive(Clone, Copy)]
pub struct Gpu {
    pub mode: Mode,
    pub memory_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Fits,
    /// With under 5% to spare.
    Tight,
    Unknown,
    TooLittle,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    pub verdict: Verdict,
    pub memory: Memory,
    /// One for each workload, or none if memory does not fit.
    pub outcomes: Vec<Outcome>,
    /// Those whose loads sum to more than all of it, with that sum.
    pub overloads: Vec<(Resource, f64)>,
    /// Under MIG: the slices that they need are more than one GPU has.
    pub lacks_slices: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    pub estimate: Estimate,
    /// By its own slowdown alone.
    pub verdict: Verdict,
    pub slice: Option<Slice>,
}

/// `observed` gives the first one's slowdown beside the second, where they have run together.
pub fn predict(
    gpu: Gpu,
    sharers: &[Sharer],
    observed: impl Fn(usize, usize) -> Option<f64>,
) -> Prediction {
    let is_sliced = gpu.mode == Mode::Mig && sharers.len() > 1;
    let (memory, mut outcomes) = match is_sliced {
        true => in_slices(gpu, sharers),
        false => (memory(gpu, sharers), outcomes(gpu.mode, sharers, observed)),
    };
    if memory == Memory::TooLittle {
        outcomes.clear();
    }
    let lacks_slices = !Slice::fit_one_gpu(outcomes.iter().filter_map(|own| own.slice));
    let gate = match memory {
        _ if lacks_slices => Verdict::DoNotShare,
        Memory::Fits => Verdict::LikelySafe,
        Memory::Tight | Memory::Unknown => Verdict::MeasureFirst,
        Memory::TooLittle => Verdict::DoNotShare,
    };
    let verdict = outcomes.iter().map(|own| own.verdict).fold(gate, Verdict::max);
    let overloads = overloads(sharers).filter(|_| !is_sliced).collect();
    Prediction { verdict, memory, outcomes, overloads, lacks_slices }
}

/// Under time-slicing or MPS, for a caller that has seen to memory.
pub fn outcomes(
    mode: Mode,
    sharers: &[Sharer],
    observed: impl Fn(usize, usize) -> Option<f64>,
) -> Vec<Outcome> {
    if let [_] = sharers {
        return vec![Outcome {
            estimate: Estimate::ALONE,
            verdict: Verdict::LikelySafe,
            slice: None,
        }];
    }
    let is_overloaded = overloads(sharers).next().is_some();
    let outcome = |(own, sharer)| {
        let estimate = Estimate::of(mode, sharers, own, &observed);
        // An overload only worsens what counters say. Better evidence has it in already.
        let is_doubted = is_overloaded && estimate.evidence < Evidence::Probes;
        let verdict = match judge(&estimate, sharer) {
            Verdict::LikelySafe if is_doubted => Verdict::MeasureFirst,
            verdict => verdict,
        };
        Outcome { estimate, verdict, slice: None }
    };
    sharers.iter().enumerate().map(outcome).collect()
}

fn judge(estimate: &Estimate, sharer: &Sharer) -> Verdict {
    let most = sharer.most_slowdown + TOLERANCE;
    let least_evidence =
        if sharer.is_latency_critical { Evidence::Probes } else { Evidence::Counters };
    if estimate.floor > most {
        Verdict::DoNotShare
    } else if estimate.high > most || estimate.has_blind_spot || estimate.evidence < least_evidence
    {
        Verdict::MeasureFirst
    } else {
        Verdict::LikelySafe
    }
}

fn overloads(sharers: &[Sharer]) -> impl Iterator<Item = (Resource, f64)> {
    counters::loads(sharers).filter(|&(_, load)| load > 1.0)
}

fn memory(gpu: Gpu, sharers: &[Sharer]) -> Memory {
    let Some(has) = gpu.memory_bytes else { return Memory::Unknown };
    let each = || sharers.iter().map(|own| own.profile.memory_bytes);
    match each().flatten().fold(0, u64::saturating_add) {
        used if used > has => Memory::TooLittle,
        _ if each().any(|own| own.is_none()) => Memory::Unknown,
        used if used as f64 > USABLE_MEMORY * has as f64 => Memory::Tight,
        _ => Memory::Fits,
    }
}

fn in_slices(gpu: Gpu, sharers: &[Sharer]) -> (Memory, Vec<Outcome>) {
    let share = |own: &Sharer| {
        Some(own.profile.memory_bytes? as f64 / gpu.memory_bytes? as f64 / USABLE_MEMORY)
    };
    let smallest = sharers.iter().map(|own| Slice::holding(share(own).unwrap_or(0.0)).next());
    if !smallest.collect::<Option<Vec<_>>>().is_some_and(Slice::fit_one_gpu) {
        return (Memory::TooLittle, Vec::new());
    }
    let outcome = |sharer: &Sharer| {
        let slice = Slice::for_sharer(sharer, share(sharer).unwrap_or(0.0))?;
        let estimate = slice.estimate(sharer.profile);
        Some(Outcome { estimate, verdict: judge(&estimate, sharer), slice: Some(slice) })
    };
    let is_known = sharers.iter().all(|own| share(own).is_some());
    (
        if is_known { Memory::Fits } else { Memory::Unknown },
        sharers.iter().filter_map(outcome).collect(),
    )
}
