//! Which kernel loads each resource, and how it is sized for a device and an intensity.

use std::ffi::CStr;
use std::str::FromStr;

use gpuherd_protocol::sharing::Resource;

/// Long beside the microseconds between launches, and short for a kernel that waits for room.
const LAUNCH_NS: u32 = 1_000_000;
/// With no room left on any SM, each of the workload's kernels waits this long.
const HOLD_NS: u32 = 250_000;
/// One warp for each of an SM's four schedulers.
const WARP_EACH_THREADS: u32 = 128;
const VECTOR_BYTES: u64 = 16;
/// The reading kernels take whole tiles.
const TILE_VECTORS: u32 = 128;
/// Beyond this many times L2, next to nothing is found there.
const L2_MULTIPLE: u64 = 8;

/// From one to four quarters of a stressor's strongest setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Intensity(u32);

impl Intensity {
    pub const WEAKEST: Self = Self(1);
    pub const STRONGEST: Self = Self(4);

    pub fn percent(self) -> u32 {
        self.0 * 25
    }
}

impl FromStr for Intensity {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse::<u32>() {
            Ok(percent @ (25 | 50 | 75 | 100)) => Ok(Self(percent / 25)),
            _ => Err("give 25, 50, 75 or 100"),
        }
    }
}

/// A GPU, or the part of one that a green context has.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub sms: u32,
    pub threads_per_sm: u32,
    /// The driver does not tell L1's size. It is the same memory as this, and no smaller.
    pub shared_bytes_per_sm: u32,
    pub l2_bytes: u32,
}

/// The arguments are explained in `kernels/stressors.cu`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launch {
    pub kernel: &'static CStr,
    pub blocks: u32,
    pub threads: u32,
    pub duration_ns: u32,
    pub size: u32,
    /// How much of `data` it reads.
    pub data_bytes: u64,
    /// An SM divides its memory between L1 and shared memory only while it is empty. So the others
    /// ask for shared memory, or they would keep out every kernel that needs some.
    pub prefers_l1: bool,
}

pub fn launch(resource: Resource, Intensity(quarters): Intensity, shape: Shape) -> Launch {
    // A block for each SM, and at most half of the smallest SM's threads: a neighbour must fit.
    let warps = |kernel| Launch {
        kernel,
        blocks: shape.sms,
        threads: WARP_EACH_THREADS * quarters,
        duration_ns: LAUNCH_NS,
        size: 0,
        data_bytes: 0,
        prefers_l1: false,
    };
    let reading = |kernel, threads: u32, block_bytes: u64| {
        let tiles = (block_bytes / VECTOR_BYTES / u64::from(TILE_VECTORS)).clamp(1, 1 << 20);
        let size = tiles as u32 * TILE_VECTORS;
        let data_bytes = u64::from(size) * VECTOR_BYTES * u64::from(shape.sms);
        Launch { threads, size, data_bytes, ..warps(kernel) }
    };
    // Three quarters of a cache at most: that fits alone, and two of it do not.
    let part_of = |cache_bytes: u64| cache_bytes * 3 / 4 * u64::from(quarters) / 4;
    let l2_bytes_per_sm = u64::from(shape.l2_bytes / shape.sms.max(1));
    match resource {
        Resource::BlockScheduler => Launch {
            blocks: shape.sms * quarters,
            threads: shape.threads_per_sm / 4 / 32 * 32,
            duration_ns: HOLD_NS,
            ..warps(c"hold_threads")
        },
        Resource::WarpScheduler => warps(c"issue_instructions"),
        Resource::Fp32Pipeline => warps(c"multiply_fp32"),
        Resource::Fp64Pipeline => warps(c"multiply_fp64"),
        Resource::TensorPipeline => warps(c"multiply_matrices"),
        Resource::L1Cache => Launch {
            prefers_l1: true,
            ..reading(c"read_through_l1", 256, part_of(shape.shared_bytes_per_sm.into()))
        },
        Resource::SharedMemory => Launch {
            threads: WARP_EACH_THREADS,
            // Four warps keep the banks nearly full from 8 ways on, so 16 would add little.
            size: if quarters < 4 { 1 << quarters } else { 32 },
            ..warps(c"conflict_banks")
        },
        Resource::L2Cache => reading(c"read_past_l1", 512, part_of(l2_bytes_per_sm)),
        Resource::MemoryBandwidth => {
            reading(c"read_past_l1", WARP_EACH_THREADS * quarters, l2_bytes_per_sm * L2_MULTIPLE)
        }
    }
}

/// A neighbour that is on every SM and uses nothing. It slows `other` only if they take turns.
pub fn sleeper_beside(other: Launch, shape: Shape) -> Launch {
    let sleeper = launch(Resource::BlockScheduler, Intensity::WEAKEST, shape);
    Launch { duration_ns: other.duration_ns, prefers_l1: other.prefers_l1, ..sleeper }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn shape(sms: u32, threads_per_sm: u32, shared_kib: u32, l2_mib: u32) -> Shape {
        Shape { sms, threads_per_sm, shared_bytes_per_sm: shared_kib << 10, l2_bytes: l2_mib << 20 }
    }

    /// A T4, an RTX 3090, an A100, an L4, an H100, and an H100's smallest green context.
    const SHAPES: [Shape; 6] = [
        shape(40, 1_024, 64, 4),
        shape(82, 1_536, 100, 6),
        shape(108, 2_048, 164, 40),
        shape(58, 1_536, 100, 48),
        shape(132, 2_048, 228, 50),
        shape(8, 2_048, 228, 50),
    ];

    #[test]
    fn each_step_is_stronger_and_leaves_room_for_a_neighbour() {
        for (shape, resource) in SHAPES.iter().flat_map(|&shape| Resource::ALL.map(|r| (shape, r)))
        {
            let steps = [1, 2, 3, 4].map(|quarters| launch(resource, Intensity(quarters), shape));
            let strength = |step: &Launch| match resource {
                Resource::L1Cache | Resource::L2Cache | Resource::SharedMemory => step.size,
                _ => step.blocks * step.threads,
            };
            assert!(steps.is_sorted_by(|a, b| strength(a) < strength(b)), "{steps:?}");
            for step in steps {
                assert!(step.threads % 32 == 0 && step.threads <= shape.threads_per_sm / 2);
                assert!(step.data_bytes == 0 || step.size % TILE_VECTORS == 0, "{step:?}");
            }
        }
    }

    #[test]
    fn the_strongest_settings_follow_the_device() {
        for shape in SHAPES {
            let strongest = |resource| launch(resource, Intensity::STRONGEST, shape);
            let (hold, l2_bytes) = (strongest(Resource::BlockScheduler), u64::from(shape.l2_bytes));
            assert_eq!(hold.blocks * hold.threads, shape.sms * shape.threads_per_sm);
            assert!((l2_bytes / 2..l2_bytes).contains(&strongest(Resource::L2Cache).data_bytes));
            assert!(strongest(Resource::MemoryBandwidth).data_bytes > 7 * l2_bytes);
        }
    }
}
