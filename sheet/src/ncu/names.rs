//! What Nsight Compute calls the figures that matter for sharing. Names differ by chip and by release.

use gpuherd_protocol::sharing::Resource;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Figure {
    Duration,
    Percent(Resource),
    /// The occupancy that a kernel's registers and shared memory allow.
    MostOccupancy,
}

pub const MODEL: &str = "device__attribute_display_name";

use Figure::{Duration, MostOccupancy, Percent};
use Resource::*;

/// For each figure the best comes first. The details page has labels, which count only in their section.
#[rustfmt::skip]
pub const NAMES: [(Figure, &str, &str); 38] = [
    (Duration, "", "gpu__time_duration.sum"),
    (Duration, "", "gpu__time_duration"),
    (Duration, "GPU Speed Of Light", "Duration"),
    (MostOccupancy, "", "sm__maximum_warps_per_active_cycle_pct"),
    (MostOccupancy, "Occupancy", "Theoretical Occupancy"),
    (Percent(BlockScheduler), "", "sm__warps_active.avg.pct_of_peak_sustained_active"),
    (Percent(BlockScheduler), "", "sm__active_warps_avg_per_active_cycle_pct"),
    (Percent(BlockScheduler), "Occupancy", "Achieved Occupancy"),
    (Percent(WarpScheduler), "", "sm__inst_issued.avg.pct_of_peak_sustained_active"),
    (Percent(WarpScheduler), "", "smsp__issue_active.avg.pct_of_peak_sustained_active"),
    (Percent(WarpScheduler), "", "sm__inst_issued_per_active_cycle_sol_pct"),
    (Percent(WarpScheduler), "Compute Workload Analysis", "Issue Slots Busy"),
    (Percent(Fp32Pipeline), "", "sm__pipe_fma_cycles_active.avg.pct_of_peak_sustained_active"),
    (Percent(Fp32Pipeline), "", "sm__inst_executed_pipe_fma.avg.pct_of_peak_sustained_active"),
    (Percent(Fp32Pipeline), "", "sm__pipe_fma_cycles_active.avg.pct_of_peak_sustained_elapsed"),
    (Percent(Fp64Pipeline), "", "sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_active"),
    (Percent(Fp64Pipeline), "", "sm__inst_executed_pipe_fp64.avg.pct_of_peak_sustained_active"),
    (Percent(Fp64Pipeline), "", "sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_elapsed"),
    (Percent(TensorPipeline), "", "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active"),
    (Percent(TensorPipeline), "", "sm__pipe_tensor_op_hmma_cycles_active.avg.pct_of_peak_sustained_active"),
    (Percent(TensorPipeline), "", "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"),
    (Percent(L1Cache), "", "l1tex__throughput.avg.pct_of_peak_sustained_active"),
    (Percent(L1Cache), "", "l1tex__throughput.avg.pct_of_peak_sustained_elapsed"),
    (Percent(L1Cache), "", "tex__sol_pct"),
    (Percent(L1Cache), "GPU Speed Of Light", "L1/TEX Cache Throughput"),
    (Percent(L1Cache), "GPU Speed Of Light", "SOL L1/TEX Cache"),
    (Percent(L1Cache), "GPU Speed Of Light", "SOL TEX"),
    (Percent(SharedMemory), "", "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum.pct_of_peak_sustained_elapsed"),
    (Percent(L2Cache), "", "lts__throughput.avg.pct_of_peak_sustained_elapsed"),
    (Percent(L2Cache), "", "ltc__sol_pct"),
    (Percent(L2Cache), "GPU Speed Of Light", "L2 Cache Throughput"),
    (Percent(L2Cache), "GPU Speed Of Light", "SOL L2 Cache"),
    (Percent(L2Cache), "GPU Speed Of Light", "SOL L2"),
    (Percent(MemoryBandwidth), "", "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"),
    (Percent(MemoryBandwidth), "", "fbpa__sol_pct"),
    (Percent(MemoryBandwidth), "GPU Speed Of Light", "DRAM Throughput"),
    (Percent(MemoryBandwidth), "GPU Speed Of Light", "SOL DRAM"),
    (Percent(MemoryBandwidth), "GPU Speed Of Light", "SOL FB"),
];

/// Its place in [`NAMES`].
pub fn find(section: &str, name: &str) -> Option<usize> {
    let is_in =
        |own: &str| section.get(..own.len()).is_some_and(|start| start.eq_ignore_ascii_case(own));
    NAMES
        .iter()
        .position(|(_, own_section, own)| own.eq_ignore_ascii_case(name) && is_in(own_section))
}

impl Figure {
    /// The metric to ask for.
    pub fn metric(self) -> &'static str {
        NAMES.iter().find(|own| own.0 == self).map_or("", |own| own.2)
    }
}
