//! From one GPU's DCGM fields to metrics.

use std::collections::BTreeMap;

use super::{Instance, Origin};
use crate::gpu::{Gpu, GpuSlice, Measured, is_engine};
use crate::{Device, Metric, limits};

const MIB: f64 = 1024.0 * 1024.0;
/// DCGM marks a blank with one of these, or a few above it: for 32 bits, for floats and for 64 bits.
const BLANK_32: std::ops::Range<f64> = 2_147_483_632.0..2_147_483_648.0;
const BLANK_FLOAT: std::ops::Range<f64> = 140_737_488_355_328.0..140_737_488_355_344.0;
const BLANK_64: f64 = 9.223_372e18;

/// `GPU_UTIL` sees only a moment, in which a job may just have started.
const PLAINLY_BUSY_PERCENT: f64 = 20.0;

/// Each without `DCGM_FI_`, with what turns it into the metric's unit.
const PROFILED: [(&str, Metric, f64); 12] = [
    ("PROF_GR_ENGINE_ACTIVE", Metric::GraphicsActivity, 100.0),
    ("PROF_SM_ACTIVE", Metric::SmActivity, 100.0),
    ("PROF_SM_OCCUPANCY", Metric::SmOccupancy, 100.0),
    ("PROF_PIPE_TENSOR_ACTIVE", Metric::TensorActivity, 100.0),
    ("PROF_PIPE_FP64_ACTIVE", Metric::Fp64Activity, 100.0),
    ("PROF_PIPE_FP32_ACTIVE", Metric::Fp32Activity, 100.0),
    ("PROF_PIPE_FP16_ACTIVE", Metric::Fp16Activity, 100.0),
    ("PROF_DRAM_ACTIVE", Metric::DramActivity, 100.0),
    ("PROF_PCIE_RX_BYTES", Metric::PcieRx, 1.0),
    ("PROF_PCIE_TX_BYTES", Metric::PcieTx, 1.0),
    ("PROF_NVLINK_RX_BYTES", Metric::NvlinkRx, 1.0),
    ("PROF_NVLINK_TX_BYTES", Metric::NvlinkTx, 1.0),
];
const PLAIN: [(&str, Metric, f64); 15] = [
    ("DEV_GPU_UTIL", Metric::GraphicsActivity, 1.0),
    ("DEV_ENC_UTIL", Metric::EncoderActivity, 1.0),
    ("DEV_DEC_UTIL", Metric::DecoderActivity, 1.0),
    ("DEV_FB_USED", Metric::MemoryUsed, MIB),
    ("DEV_POWER_USAGE", Metric::Power, 1.0),
    ("DEV_ENFORCED_POWER_LIMIT", Metric::PowerLimit, 1.0),
    ("DEV_POWER_MGMT_LIMIT", Metric::PowerLimit, 1.0),
    ("DEV_GPU_TEMP", Metric::Temperature, 1.0),
    ("DEV_SM_CLOCK", Metric::SmClock, 1.0),
    ("DEV_ECC_SBE_AGG_TOTAL", Metric::EccCorrectedLifetime, 1.0),
    ("DEV_ECC_DBE_AGG_TOTAL", Metric::EccUncorrectedLifetime, 1.0),
    ("DEV_ROW_REMAP_PENDING", Metric::RepairPending, 1.0),
    ("DEV_RETIRED_PENDING", Metric::RepairPending, 1.0),
    ("DEV_ROW_REMAP_FAILURE", Metric::RepairFailed, 1.0),
    ("DEV_PCIE_LINK_WIDTH", Metric::PcieLanes, 1.0),
];
const SUMMED: [(Metric, &[&str]); 2] = [
    (Metric::RetiredPages, &["DEV_RETIRED_SBE", "DEV_RETIRED_DBE"]),
    (Metric::RemappedRows, &["DEV_CORRECTABLE_REMAPPED_ROWS", "DEV_UNCORRECTABLE_REMAPPED_ROWS"]),
];
const TOTALS: [(Metric, &[&str]); 4] = [
    (Metric::EccCorrected, &["DEV_ECC_SBE_VOL_TOTAL"]),
    (Metric::EccUncorrected, &["DEV_ECC_DBE_VOL_TOTAL"]),
    (Metric::PcieReplays, &["DEV_PCIE_REPLAY_COUNTER"]),
    (
        Metric::NvlinkErrors,
        &[
            "DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL",
            "DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL",
            "DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL",
            "DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL",
        ],
    ),
];
/// Read by name below.
const OTHERS: [&str; 4] = ["DEV_FB_FREE", "DEV_FB_RESERVED", "DEV_FB_TOTAL", "DEV_MEM_COPY_UTIL"];
pub const XID_FIELD: &str = "DEV_XID_ERRORS";

/// Every field that a reading comes from, without its prefix.
pub fn fields() -> impl Iterator<Item = &'static str> {
    let single = PROFILED.iter().chain(&PLAIN).map(|&(field, ..)| field);
    let summed = SUMMED.iter().chain(&TOTALS).flat_map(|&(_, fields)| fields).copied();
    single.chain(summed).chain(OTHERS)
}

pub fn is_blank(value: f64) -> bool {
    BLANK_32.contains(&value) || BLANK_FLOAT.contains(&value) || value >= BLANK_64 || value.is_nan()
}

/// A GPU's or a slice's values, by field. Each is with whether its row named no holder.
#[derive(Default)]
struct Fields(BTreeMap<&'static str, (bool, f64)>);

pub struct Card {
    device: Device,
    own: Fields,
    /// By instance id, each with its compute units.
    slices: BTreeMap<u32, (u32, Fields)>,
}

impl Fields {
    /// A shared GPU's row is repeated for each holder, and is never added up.
    fn add(&mut self, field: &'static str, is_unheld: bool, value: f64) {
        if !is_blank(value) && self.0.get(field).is_none_or(|&known| (is_unheld, value) > known) {
            self.0.insert(field, (is_unheld, value));
        }
    }

    fn get(&self, field: &str) -> Option<f64> {
        self.0.get(field).map(|&(_, value)| value)
    }

    fn memory_total_bytes(&self) -> Option<u64> {
        let parts = || {
            Some(
                self.get("DEV_FB_USED")?
                    + self.get("DEV_FB_FREE")?
                    + self.get("DEV_FB_RESERVED").unwrap_or(0.0),
            )
        };
        let bytes = self.get("DEV_FB_TOTAL").or_else(parts)? * MIB;
        (bytes > 0.0 && Metric::MemoryUsed.accepts(bytes)).then_some(bytes as u64)
    }
}

fn measure(get: impl Fn(&str, Metric) -> Option<f64>) -> Measured {
    let mut measured = Measured::default();
    for (field, metric, scale) in PROFILED {
        measured.fill(metric, || Some(get(field, metric)? * scale));
    }
    measured
        .drop_stuck_profile(get("DEV_GPU_UTIL", Metric::GraphicsActivity), PLAINLY_BUSY_PERCENT);
    for (field, metric, scale) in PLAIN {
        measured.fill(metric, || Some(get(field, metric)? * scale));
    }
    measured.estimate(Metric::DramActivity, || get("DEV_MEM_COPY_UTIL", Metric::DramActivity));
    measured
}

impl Card {
    pub fn new(device: Device) -> Self {
        Self { device, own: Fields::default(), slices: BTreeMap::new() }
    }

    pub fn add(&mut self, origin: &Origin, value: f64) {
        let fields = match origin.instance {
            Some(Instance { id, units }) => {
                &mut self.slices.entry(id).or_insert_with(|| (units, Fields::default())).1
            }
            None => &mut self.own,
        };
        if let Some(field) = origin.field {
            fields.add(field, origin.owner.is_none(), value);
        }
    }

    pub fn last_xid(&self) -> Option<u16> {
        self.get(XID_FIELD).map(|code| code as u16)
    }

    /// Each slice repeats what belongs to the whole card, such as its power.
    fn get(&self, field: &str) -> Option<f64> {
        self.own.get(field).or_else(|| self.slices.values().find_map(|(_, own)| own.get(field)))
    }

    pub fn gpu(self) -> Gpu {
        let is_sliced = !self.slices.is_empty();
        let is_of_slice = |metric| is_engine(metric) || metric == Metric::MemoryUsed;
        let mut gpu = Gpu { is_from_dcgm: true, ..Gpu::default() };
        gpu.usage.measured = measure(|field, metric| match is_of_slice(metric) {
            true => self.own.get(field).filter(|_| !is_sliced || !is_engine(metric)),
            false => self.get(field),
        });
        let sum = |fields: &[&str]| {
            fields.iter().filter_map(|field| self.get(field)).reduce(|a, b| a + b)
        };
        for (metric, fields) in SUMMED {
            gpu.usage.measured.fill(metric, || sum(fields));
        }
        for (metric, fields) in TOTALS {
            gpu.totals.set(metric, sum(fields).filter(|&total| total >= 0.0));
        }
        let all_units =
            if self.device.model.contains("A30") || self.device.model.contains("RTX PRO") {
                4.0
            } else {
                7.0
            };
        let slice = |(&instance_id, (units, fields)): (&u32, &(u32, Fields))| {
            let share = (f64::from(*units) / all_units).min(1.0);
            let mut slice = GpuSlice { instance_id, units: *units, share, ..GpuSlice::default() };
            slice.usage.measured =
                measure(|field, metric| fields.get(field).filter(|_| is_of_slice(metric)));
            slice
        };
        gpu.slices =
            is_sliced.then(|| self.slices.iter().take(limits::SLICES).map(slice).collect());
        gpu.device = Device { memory_total_bytes: self.own.memory_total_bytes(), ..self.device };
        gpu
    }
}
