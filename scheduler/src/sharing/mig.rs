//! Slices of a GPU that is cut into sevenths. Neighbours cannot slow each other there, so all slowdown
//! comes from having less.

use gpuherd_protocol::sharing::{Evidence, Resource};

use super::estimate::{Contention, Estimate, OBSERVED_MARGIN, above};
use super::profile::{Profile, Sharer};

const COMPUTE_UNITS: u8 = 7;
const MEMORY_UNITS: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// Sevenths of the SMs: the 3 of `3g.40gb`.
    pub compute: u8,
    /// Eighths of the memory, of its bandwidth and of the L2 cache.
    pub memory: u8,
}

const HALF: Slice = Slice { compute: 3, memory: 4 };
/// Smallest first. The last is the whole GPU.
const SLICES: [Slice; 5] = [
    Slice { compute: 1, memory: 1 },
    Slice { compute: 2, memory: 2 },
    HALF,
    Slice { compute: 4, memory: 4 },
    Slice { compute: 7, memory: 8 },
];

impl Slice {
    /// As `nvidia-smi mig` names it.
    pub fn name(self, gpu_memory_bytes: Option<u64>) -> String {
        let gigabytes = |bytes: u64| (bytes.div_ceil(1 << 30) * u64::from(self.memory) + 4) / 8;
        let memory = gpu_memory_bytes.map(|bytes| format!(".{}gb", gigabytes(bytes)));
        format!("{}g{}", self.compute, memory.unwrap_or_default())
    }

    /// Those that hold this share of the GPU's memory.
    pub(super) fn holding(memory_share: f64) -> impl Iterator<Item = Self> + Clone {
        SLICES.into_iter().filter(move |slice| memory_share <= slice.memory_share())
    }

    /// The smallest that keeps its budget, or else half of the GPU. It does not depend on the neighbours.
    pub(super) fn for_sharer(sharer: &Sharer, memory_share: f64) -> Option<Self> {
        let mut holding = Self::holding(memory_share);
        let keeps = |slice: &Self| {
            slice.compute < COMPUTE_UNITS
                && slice.estimate(sharer.profile).high <= sharer.most_slowdown
        };
        holding.clone().find(keeps).or_else(|| holding.find(|slice| slice.compute >= HALF.compute))
    }

    pub(super) fn fit_one_gpu(slices: impl IntoIterator<Item = Self>) -> bool {
        let add = |(compute, memory): (u8, u8), own: Self| {
            (compute.saturating_add(own.compute), memory.saturating_add(own.memory))
        };
        let (compute, memory) = slices.into_iter().fold((0, 0), add);
        compute <= COMPUTE_UNITS && memory <= MEMORY_UNITS
    }

    pub(super) fn memory_share(self) -> f64 {
        f64::from(self.memory) / f64::from(MEMORY_UNITS)
    }

    /// At best its kernels stretch into time that was idle, and at worst they used all of the GPU
    /// whenever they used any.
    pub(super) fn estimate(self, profile: &Profile) -> Estimate {
        let busy = profile.busy.unwrap_or(1.0);
        let sms = (
            profile.sm_activity.unwrap_or(busy),
            f64::from(self.compute) / f64::from(COMPUTE_UNITS),
        );
        let bandwidth = profile.load(Resource::MemoryBandwidth);
        let memory = (bandwidth.unwrap_or(busy), self.memory_share());
        let needed = |(used, share): (f64, f64)| used / share;
        let stretched = |(used, share): (f64, f64)| 1.0 - used + used / share;
        let most = needed(sms).max(needed(memory));
        let slowdown = 1.0 + (most - busy).max(0.0);
        let least = [profile.sm_activity.map(|_| needed(sms)), bandwidth.map(|_| needed(memory))];
        let low = least.into_iter().flatten().fold(1.0, f64::max).min(slowdown);
        Estimate {
            slowdown,
            low,
            floor: if profile.busy.is_some() { slowdown } else { low },
            high: above(stretched(sms).max(stretched(memory)).max(slowdown), OBSERVED_MARGIN),
            evidence: if profile.busy.is_some() {
                Evidence::Counters
            } else {
                Evidence::NotMeasured
            },
            contention: Some(match bandwidth.is_some() && needed(memory) > needed(sms) {
                true => Contention::Resource(Resource::MemoryBandwidth),
                false => Contention::Multiprocessors,
            }),
            has_blind_spot: false,
        }
    }
}
