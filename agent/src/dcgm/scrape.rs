//! From dcgm-exporter's rows to GPUs, slices and their holders.

use std::collections::BTreeMap;

use gpuherd_protocol::{Device, Metric, Wiring, limits};

use super::exposition::Row;
use crate::holders::{Claim, DeviceId, GpuId, Owner, PodName};
use crate::survey::{Gpu, GpuSlice, Measured, Survey, is_engine, pci_address};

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

#[derive(Default)]
pub struct Scrape {
    pub survey: Survey,
    pub claims: Vec<Claim>,
    /// Each GPU's last Xid, by UUID. The gauge keeps it for good.
    pub last_xids: BTreeMap<String, u16>,
}

/// A GPU's or a slice's values, by field. Each is with whether its row named no holder.
#[derive(Default)]
struct Fields(BTreeMap<String, (bool, f64)>);

#[derive(Default)]
struct Card {
    device: Device,
    own: Fields,
    /// By instance id, each with its compute units.
    slices: BTreeMap<u32, (u32, Fields)>,
}

pub fn read<'a>(rows: impl Iterator<Item = Row<'a>>) -> Scrape {
    let (mut scrape, mut cards) = (Scrape::default(), BTreeMap::<String, Card>::new());
    for row in rows {
        // Rows of NVSwitches, links and CPUs have no GPU's UUID.
        let uuid = row.label(&["UUID", "uuid"]).map(limits::fitted);
        let Some((field, uuid)) = row.name.strip_prefix("DCGM_FI_").zip(uuid) else { continue };
        let count = cards.len();
        if count >= limits::DEVICES && !cards.contains_key(&uuid) {
            continue;
        }
        let card = cards
            .entry(uuid.clone())
            .or_insert_with(|| Card { device: device(&row, &uuid, count), ..Card::default() });
        let version = || row.label(&["DCGM_FI_DRIVER_VERSION"]).map(limits::fitted);
        scrape.survey.driver_version = scrape.survey.driver_version.or_else(version);
        let instance_id = row.label(&["GPU_I_ID"]).and_then(|id| id.parse().ok());
        let (fields, device) = match instance_id {
            Some(id) => {
                let slice =
                    card.slices.entry(id).or_insert_with(|| (units(&row), Fields::default()));
                (&mut slice.1, DeviceId::Instance(GpuId::Uuid(uuid), id))
            }
            None => (&mut card.own, DeviceId::Whole(GpuId::Uuid(uuid))),
        };
        let claim = owner(&row).map(|owner| Claim { owner, device, share: 1.0 });
        fields.add(field, claim.is_none(), row.value);
        let is_new = |claim: &Claim| {
            scrape.claims.len() < limits::WORKLOADS && !scrape.claims.contains(claim)
        };
        scrape.claims.extend(claim.filter(is_new));
    }
    for card in cards.into_values() {
        if let Some(code) = card.get("DEV_XID_ERRORS") {
            scrape.last_xids.insert(card.device.uuid.clone(), code as u16);
        }
        scrape.survey.gpus.push(card.gpu());
    }
    scrape.survey.gpus.sort_by_key(|gpu| gpu.device.index);
    scrape
}

fn device(row: &Row, uuid: &str, seen_before: usize) -> Device {
    Device {
        uuid: uuid.to_owned(),
        index: row
            .label(&["gpu"])
            .and_then(|index| index.parse().ok())
            .unwrap_or(seen_before as u16),
        model: limits::fitted(row.label(&["modelName"]).unwrap_or("Unknown NVIDIA GPU")),
        wiring: Wiring {
            pci_address: row.label(&["pci_bus_id"]).and_then(pci_address),
            ..Wiring::default()
        },
        ..Device::default()
    }
}

/// The 3 of `3g.40gb` or `1c.3g.40gb`.
fn units(row: &Row) -> u32 {
    let words = row.label(&["GPU_I_PROFILE"]).unwrap_or_default().split('.');
    words.filter_map(|word| word.strip_suffix('g')?.parse().ok()).next().unwrap_or(1)
}

fn owner(row: &Row) -> Option<Owner> {
    let pod = row.label(&["exported_pod", "pod", "pod_name"]).map(|name| PodName {
        namespace: row
            .label(&["exported_namespace", "namespace", "pod_namespace"])
            .unwrap_or_default()
            .into(),
        name: name.into(),
    });
    pod.map(Owner::Pod).or_else(|| Some(Owner::Job(row.label(&["hpc_job"])?.into())))
}

impl Fields {
    /// A shared GPU's row is repeated for each holder, and is never added up.
    fn add(&mut self, field: &str, is_unheld: bool, value: f64) {
        let is_blank =
            BLANK_32.contains(&value) || BLANK_FLOAT.contains(&value) || value >= BLANK_64;
        if !is_blank
            && !value.is_nan()
            && self.0.get(field).is_none_or(|&known| (is_unheld, value) > known)
        {
            self.0.insert(field.to_owned(), (is_unheld, value));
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
    /// Each slice repeats what belongs to the whole card, such as its power.
    fn get(&self, field: &str) -> Option<f64> {
        self.own.get(field).or_else(|| self.slices.values().find_map(|(_, own)| own.get(field)))
    }

    fn gpu(self) -> Gpu {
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
