//! Plausible readings for a simulated GPU under a given load.

use gpuherd_protocol::{Device, DeviceSample, Holder, Metric, Readings, Slice, Wiring};

const MIB: u64 = 1 << 20;

pub struct Model {
    pub name: &'static str,
    memory_mib: u64,
    core_count: u32,
    idle_watts: f64,
    limit_watts: f64,
    top_megahertz: f64,
    has_gpm: bool,
    nvlink_bytes_per_second: Option<f64>,
}

pub const H100: Model = Model {
    name: "NVIDIA H100 80GB HBM3",
    memory_mib: 81_559,
    core_count: 16_896,
    idle_watts: 70.0,
    limit_watts: 700.0,
    top_megahertz: 1_980.0,
    has_gpm: true,
    nvlink_bytes_per_second: Some(450e9),
};

pub const A100: Model = Model {
    name: "NVIDIA A100-SXM4-80GB",
    memory_mib: 81_920,
    core_count: 6_912,
    idle_watts: 62.0,
    limit_watts: 400.0,
    top_megahertz: 1_410.0,
    has_gpm: false,
    nvlink_bytes_per_second: Some(300e9),
};

pub const L40S: Model = Model {
    name: "NVIDIA L40S",
    memory_mib: 46_068,
    core_count: 18_176,
    idle_watts: 34.0,
    limit_watts: 350.0,
    top_megahertz: 2_520.0,
    has_gpm: false,
    nvlink_bytes_per_second: None,
};

/// An A100's MIG profiles, each with its sevenths of the compute and its GiB.
pub const SLICES: [(&str, f64, f64); 3] =
    [("3g.40gb", 3.0, 40.0), ("2g.20gb", 2.0, 20.0), ("1g.10gb", 1.0, 10.0)];

/// What is asked of a GPU. Each share is from 0 to 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// Of the time.
    pub busy: f64,
    /// Of the SMs, while busy.
    pub sm_share: f64,
    pub memory: f64,
    pub badly_cooled: bool,
}

impl Model {
    pub fn device(&self, uuid: String, index: u16) -> Device {
        Device {
            uuid,
            index,
            model: self.name.to_owned(),
            memory_total_bytes: Some(self.memory_mib * MIB),
            core_count: Some(self.core_count),
            nvlink_group: self.nvlink_bytes_per_second.map(|_| 0),
            wiring: Wiring {
                pci_address: Some(format!("0000:{:02x}:00.0", 0x18 + 0x12 * index)),
                minor: Some(index),
                pcie_group: Some(index / 2 * 2),
                pcie_max_lanes: Some(16),
                numa_node: Some(index / 4),
            },
            ..Device::default()
        }
    }

    /// Has what the agent would send for this model, and nothing that it could not.
    pub fn sample(
        &self,
        uuid: &str,
        mut holders: Vec<Holder>,
        load: Load,
        interval_seconds: u32,
        rng: &mut fastrand::Rng,
    ) -> DeviceSample {
        let mut about = |value: f64| value * (0.96 + 0.08 * rng.f64());
        let percent = |share: f64| 100.0 * share.min(1.0);
        let flag = |on: bool| if on { 100.0 } else { 0.0 };
        let busy = about(load.busy).min(1.0);
        let work = about(busy * load.sm_share).min(busy);
        let throttled = load.badly_cooled && work > 0.3;
        let pace = if throttled { 0.72 } else { 1.0 };
        let watts = about(self.idle_watts + (self.limit_watts - self.idle_watts) * work * pace);
        let heat = if load.badly_cooled { 13.0 + 14.0 * work } else { 0.0 };
        let is_asleep = holders.is_empty() && load.memory == 0.0;
        let megahertz = if is_asleep { 345.0 } else { self.top_megahertz * pace };

        let mut metrics = Readings::from_iter([
            (Metric::GraphicsActivity, percent(busy)),
            (Metric::SmActivity, percent(if self.has_gpm { work } else { busy })),
            (Metric::DramActivity, percent(about(work * 0.55))),
            (Metric::EncoderActivity, 0.0),
            (Metric::DecoderActivity, 0.0),
            (Metric::MemoryUsed, (load.memory * self.memory_mib as f64).round() * MIB as f64),
            (Metric::Power, watts),
            (Metric::PowerLimit, self.limit_watts),
            (Metric::Energy, watts * f64::from(interval_seconds)),
            (Metric::Temperature, (34.0 + about(36.0 * work) + heat).round()),
            (Metric::SmClock, megahertz),
            (Metric::ThrottledByPower, flag(watts > 0.9 * self.limit_watts)),
            (Metric::ThrottledByHeat, flag(throttled)),
            (Metric::ThrottledByHardware, 0.0),
            (Metric::ThrottledBySettings, 0.0),
            (Metric::PcieRx, about(3e5 + 2.4e9 * busy)),
            (Metric::PcieTx, about(3e5 + 3e8 * busy)),
            (Metric::XidErrors, 0.0),
            (Metric::EccCorrected, 0.0),
            (Metric::EccUncorrected, 0.0),
            (Metric::EccCorrectedLifetime, 0.0),
            (Metric::EccUncorrectedLifetime, 0.0),
            (Metric::RemappedRows, 0.0),
            (Metric::RepairPending, 0.0),
            (Metric::RepairFailed, 0.0),
            (Metric::PcieReplays, 0.0),
            (Metric::PcieLanes, 16.0),
        ]);
        metrics.set(Metric::NvlinkErrors, self.nvlink_bytes_per_second.map(|_| 0.0));
        for direction in [Metric::NvlinkRx, Metric::NvlinkTx] {
            metrics.set(direction, self.nvlink_bytes_per_second.map(|top| about(top * work * 0.2)));
        }
        let mut estimated = Vec::new();
        if self.has_gpm {
            metrics.set(Metric::SmOccupancy, percent(about(work * 0.42)));
            metrics.set(Metric::TensorActivity, percent(about(work * 0.6)));
            metrics.set(Metric::Fp64Activity, 0.0);
            metrics.set(Metric::Fp32Activity, percent(about(work * 0.09)));
            metrics.set(Metric::Fp16Activity, percent(about(work * 0.03)));
        } else {
            let rough = [Metric::SmActivity, Metric::DramActivity, Metric::PcieRx, Metric::PcieTx];
            estimated.extend(rough.map(|metric| metric.name().to_owned()));
        }
        let metrics = metrics.rounded();
        for holder in &mut holders {
            for metric in [Metric::GraphicsActivity, Metric::MemoryUsed] {
                holder.metrics.set(
                    metric,
                    holder.share.zip(metrics.get(metric)).map(|(share, all)| share * all),
                );
            }
        }
        DeviceSample {
            uuid: uuid.to_owned(),
            holders,
            metrics,
            estimated,
            ..DeviceSample::default()
        }
    }
}

/// One of [`SLICES`], as dcgm-exporter reads it, and what it asks of its whole GPU.
pub fn slice(gpu_uuid: &str, at: usize, holder: Option<Holder>, load: Load) -> (Slice, Load) {
    let (profile, sevenths, gib) = SLICES[at];
    let (share, metrics) = (
        sevenths / 7.0,
        Readings::from_iter([
            (Metric::GraphicsActivity, 100.0 * load.busy),
            (Metric::SmActivity, 100.0 * load.busy * load.sm_share),
            (Metric::MemoryUsed, load.memory * gib * 1024.0 * MIB as f64),
        ]),
    );
    let slice = Slice {
        id: (at + 1).to_string(),
        uuid: Some(format!("MIG-{}-{at}", gpu_uuid.trim_start_matches("GPU-"))),
        profile: Some(profile.into()),
        share,
        holders: Vec::from_iter(holder),
        metrics: metrics.rounded(),
        ..Slice::default()
    };
    (slice, Load { busy: load.busy * share, memory: load.memory * gib / 80.0, ..load })
}

/// A host's own readings when its CPUs are this busy, from 0 to 1.
pub fn host_readings(cpu: f64, rng: &mut fastrand::Rng) -> Readings {
    const MEMORY_BYTES: f64 = 1024.0 * 1024.0 * MIB as f64;
    let cpu = (cpu * (0.97 + 0.06 * rng.f64())).min(1.0);
    let readings = Readings::from_iter([
        (Metric::CpuUser, 88.0 * cpu),
        (Metric::CpuTotal, 100.0 * cpu),
        (Metric::HostMemoryUsed, MEMORY_BYTES * (0.03 + 0.6 * cpu)),
        (Metric::HostMemoryTotal, MEMORY_BYTES),
        (Metric::IoUtilization, 90.0 * cpu * cpu),
    ]);
    readings.rounded()
}
