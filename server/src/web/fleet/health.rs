//! The health section of a host's or a device's panel.

use gpuherd_protocol::Metric;

use super::subject::Subject;
use crate::fleet::{Derived, Figures, Measure};
use crate::telemetry::hosts::HostStatus;
use crate::telemetry::inventory::Condition;
use crate::web::cell::Tile;
use crate::web::format;
use crate::web::link::Link;

pub const MEASURES: [Measure; 12] = [
    Measure::Derived(Derived::EccErrors),
    Measure::Metric(Metric::XidErrors),
    Measure::Metric(Metric::NvlinkErrors),
    Measure::Metric(Metric::PcieReplays),
    Measure::Metric(Metric::RemappedRows),
    Measure::Metric(Metric::RetiredPages),
    Measure::Metric(Metric::RepairPending),
    Measure::Metric(Metric::RepairFailed),
    Measure::Metric(Metric::ThrottledByPower),
    Measure::Metric(Metric::ThrottledByHeat),
    Measure::Metric(Metric::ThrottledByHardware),
    Measure::Metric(Metric::PcieLanes),
];
pub const WIRING: [&str; 5] = ["PCI address", "Lanes", "PCIe group", "NVLink group", "NUMA node"];

#[derive(Default)]
pub struct Health {
    /// Over the time frame.
    pub figures: Vec<Tile>,
    /// As the host last described them.
    pub gpus: Vec<GpuNow>,
}

pub struct GpuNow {
    pub label: String,
    pub link: Link,
    pub fault: Option<&'static str>,
    pub wiring: [String; WIRING.len()],
}

impl Health {
    /// Of all the host's GPUs, or of `only` one.
    pub fn new(
        figures: Option<&Figures>,
        host: Option<&HostStatus>,
        only: Option<&str>,
        here: &Link,
    ) -> Self {
        let gpus = host.iter().flat_map(|host| &host.devices);
        let gpus = gpus.filter(|gpu| only.is_none_or(|uuid| *gpu.uuid == *uuid)).map(|gpu| {
            let number = |number: Option<u16>| number.map(|number| number.to_string());
            let wiring = [
                gpu.wiring.pci_address.clone(),
                number(gpu.wiring.pcie_max_lanes),
                number(gpu.wiring.pcie_group),
                number(gpu.nvlink_group),
                number(gpu.wiring.numa_node),
            ];
            GpuNow {
                label: format!("GPU {}", gpu.index),
                link: here.with("panel", Subject::Device(gpu.uuid.to_string())),
                fault: match gpu.condition {
                    Condition::Missing => Some("Lost"),
                    _ => gpu.recovery_action.as_deref().map(needs),
                },
                wiring: wiring.map(|text| text.unwrap_or_else(|| format::ABSENT.into())),
            }
        });
        let tiles = figures.map(|figures| MEASURES.map(|measure| Tile::of(figures, measure)));
        Self { figures: tiles.into_iter().flatten().collect(), gpus: gpus.collect() }
    }
}

fn needs(recovery_action: &str) -> &'static str {
    match recovery_action {
        "reset_gpu" => "Needs a reset",
        "reboot_host" => "Needs a reboot",
        "drain_p2p" => "Needs its peer traffic stopped",
        "drain_and_reset" => "Needs draining and a reset",
        _ => "Needs recovery",
    }
}
