//! Where a borrower strands the least capacity, once there are fractions.

use super::Planner;
use crate::gpus::{GpuSet, Resources, WHOLE};
use crate::job::Shape;
use crate::mix::Room;
use crate::site::HostIndex;

/// Smaller differences count as none, and the first host wins. Filling hosts in one order is worth more
/// than they are.
const STEP_THOUSANDTHS: f64 = 40.0;

impl Planner {
    /// How much more of the host would be stranded with the job on these GPUs. Less is better.
    pub(super) fn stranding(&self, shape: &Shape, index: HostIndex, gpus: GpuSet) -> u32 {
        let mix = &self.knowledge.mix;
        let (node, host) = (&self.ledger.nodes[index], &self.site().hosts[index]);
        let used = node.resources(|_| true);
        let room = |taken: GpuSet, used: Resources| {
            let shared = if shape.fraction.is_some() { node.shared | taken } else { node.shared };
            let rest = |gpu| {
                let own = if taken.meets(gpu) { shape.thousandths() } else { 0 };
                WHOLE.saturating_sub(
                    node.on(gpu).map(|tenant| tenant.thousandths).sum::<u32>() + own,
                )
            };
            let left =
                |has: Option<u64>, used| has.map_or(u64::MAX, |has| has.saturating_sub(used));
            Room {
                whole_gpus: (node.free - taken).len(),
                rests: (shared & host.usable).places().map(GpuSet::only).map(rest).collect(),
                resources: Resources {
                    milli_cpus: left(host.milli_cpus, used.milli_cpus),
                    memory_bytes: left(host.memory_bytes, used.memory_bytes),
                },
            }
        };
        let more = mix.stranded(&room(gpus, used + shape.resources))
            - mix.stranded(&room(GpuSet::default(), used));
        ((more / STEP_THOUSANDTHS).ceil() + f64::from(u32::MAX / 2)) as u32
    }
}
