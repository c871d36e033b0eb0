//! What counters alone can tell.

use gpuherd_protocol::sharing::{Mode, Resource};

use super::profile::{Sharer, total};

/// Published pairs of training jobs whose activities sum to this were within this slowdown 96 times in 100.
const SAFE_ACTIVITY: f64 = 0.9;
const SAFE_SLOWDOWN: f64 = 1.2;
/// Under MPS one job in twenty fell further than this below the estimate.
const MPS_MARGIN: f64 = 0.37;

/// Of two or more workloads, from the sum of their activities.
pub fn slowdown(activity: f64) -> f64 {
    (1.0 + (0.8 * activity).powi(5)).powf(0.2)
}

/// How far throughput may be from the estimate, as a share of the solo throughput.
pub fn margin(mode: Mode) -> f64 {
    match mode {
        Mode::Mps => MPS_MARGIN,
        _ => slowdown(SAFE_ACTIVITY).recip() - SAFE_SLOWDOWN.recip(),
    }
}

/// Each resource that any of them has a figure for, with the sum of those figures.
pub fn loads(sharers: &[Sharer]) -> impl Iterator<Item = (Resource, f64)> {
    let sum =
        |resource| (resource, total(sharers.iter().filter_map(|own| own.profile.load(resource))));
    Resource::ALL.into_iter().map(sum).filter(|&(_, load)| load > 0.0)
}
