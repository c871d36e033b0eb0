//! Which of some workloads, each with a GPU of its own, could do with fewer.

use gpuherd_protocol::sharing::{Mode, Verdict};

use super::predict::{Gpu, Outcome, predict};
use super::profile::Sharer;

/// The evidence for counters is on pairs.
const MOST_TAKING_TURNS: usize = 2;
const MOST_SLICES: usize = 7;

/// Two or more workloads for one GPU.
#[derive(Debug)]
pub struct Proposal {
    pub mode: Mode,
    /// Each one's place among the workloads, the busiest first.
    pub members: Vec<(usize, Outcome)>,
}

/// Only what is likely safe. Time-slicing wins a tie, since it needs no change to the GPU.
pub fn propose(
    (memory_bytes, has_mig): (Option<u64>, bool),
    workloads: &[Sharer],
    observed: impl Fn(usize, usize) -> Option<f64>,
) -> Vec<Proposal> {
    let (turns, slices) = ((Mode::TimeSlice, MOST_TAKING_TURNS), (Mode::Mig, MOST_SLICES));
    let orders: &[&[_]] = if has_mig { &[&[slices, turns], &[turns, slices]] } else { &[&[turns]] };
    let freed = |all: &Vec<Proposal>| all.iter().map(|own| own.members.len() - 1).sum::<usize>();
    let each = orders.iter().map(|modes| group(modes, memory_bytes, workloads, &observed));
    each.max_by_key(freed).unwrap_or_default()
}

/// First fit, the busiest first. Each mode, with its most on a GPU, gets what the one before has left.
fn group(
    modes: &[(Mode, usize)],
    memory_bytes: Option<u64>,
    workloads: &[Sharer],
    observed: &impl Fn(usize, usize) -> Option<f64>,
) -> Vec<Proposal> {
    let busy = |at: usize| workloads[at].profile.busy.unwrap_or(1.0);
    let mut left = Vec::from_iter(0..workloads.len());
    left.sort_by(|&a, &b| busy(b).total_cmp(&busy(a)));
    let mut proposals = Vec::new();
    for &(mode, most) in modes {
        let together = |group: &[usize]| {
            let sharers = Vec::from_iter(group.iter().map(|&at| workloads[at]));
            predict(Gpu { mode, memory_bytes }, &sharers, |a, b| observed(group[a], group[b]))
        };
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for at in left.drain(..) {
            let takes = |group: &&mut Vec<usize>| {
                group.len() < most
                    && together(&[&group[..], &[at]].concat()).verdict == Verdict::LikelySafe
            };
            match groups.iter_mut().find(takes) {
                Some(group) => group.push(at),
                None => groups.push(vec![at]),
            }
        }
        for group in groups {
            match group[..] {
                [only] => left.push(only),
                _ => {
                    let outcomes = together(&group).outcomes;
                    proposals.push(Proposal {
                        mode,
                        members: group.into_iter().zip(outcomes).collect(),
                    });
                }
            }
        }
    }
    proposals
}
