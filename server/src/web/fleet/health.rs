//! The health section of a host's or a device's panel.

use std::sync::Arc;

use gpuherd_protocol::{Metric, limits};

use super::subject::Subject;
use crate::error::Result;
use crate::fleet::{Answer, Derived, Measure, Page};
use crate::telemetry::hosts::HostStatus;
use crate::telemetry::inventory::Condition;
use crate::web::cell::Tile;
use crate::web::format;
use crate::web::link::Link;

pub const MEASURES: [Measure; 10] = [
    Measure::Derived(Derived::EccErrors),
    Measure::Metric(Metric::NvlinkErrors),
    Measure::Metric(Metric::PcieReplays),
    Measure::Metric(Metric::RemappedRows),
    Measure::Metric(Metric::RetiredPages),
    Measure::Metric(Metric::RepairPending),
    Measure::Metric(Metric::RepairFailed),
    Measure::Metric(Metric::ThrottledByPower),
    Measure::Metric(Metric::ThrottledByHeat),
    Measure::Metric(Metric::ThrottledByHardware),
];
/// Shown for each GPU, since a mean would hide one narrow link.
pub const LANES: Measure = Measure::Metric(Metric::PcieLanes);
pub const WIRING: [&str; 5] = ["PCI address", "Lanes", "PCIe group", "NVLink group", "NUMA node"];

#[derive(Default)]
pub struct Health {
    /// Over the time frame.
    pub figures: Vec<Tile>,
    /// As the host last described them.
    pub gpus: Vec<GpuNow>,
}

pub struct GpuNow {
    pub uuid: Arc<str>,
    pub label: String,
    pub link: Link,
    pub fault: Option<&'static str>,
    /// Its MIG profiles, if it has any.
    pub slices: String,
    pub wiring: [String; WIRING.len()],
}

impl Health {
    /// Of all the host's GPUs, or of `only` one.
    pub fn new(
        by_device: Option<&Answer>,
        host: Option<&HostStatus>,
        only: Option<&str>,
        here: &Link,
    ) -> Result<Self> {
        let table =
            by_device.map(|answer| answer.table(&Page::first(limits::DEVICES))).transpose()?;
        let rows = table.map(|table| table.rows).unwrap_or_default();
        let gpus = host.iter().flat_map(|host| &host.devices);
        let gpus = gpus.filter(|gpu| only.is_none_or(|uuid| *gpu.uuid == *uuid)).map(|gpu| {
            let number = |number: Option<u16>| number.map(|number| number.to_string());
            let row = rows.iter().find(|row| row.name.as_deref() == Some(&gpu.uuid));
            let lanes = row
                .and_then(|row| row.figures.value(LANES))
                .map(|own| format!("{:.0}", own.number));
            let most = number(gpu.wiring.pcie_max_lanes).map(|most| format!(" of {most}"));
            let wiring = [
                gpu.wiring.pci_address.clone(),
                lanes.map(|lanes| lanes + &most.unwrap_or_default()),
                number(gpu.wiring.pcie_group),
                number(gpu.nvlink_group),
                number(gpu.wiring.numa_node),
            ];
            GpuNow {
                uuid: Arc::clone(&gpu.uuid),
                slices: Vec::from_iter(gpu.slices.iter().map(|own| &*own.profile)).join(", "),
                label: format!("GPU {}", gpu.index),
                link: here.with("panel", Subject::Device(gpu.uuid.to_string())),
                fault: match gpu.condition {
                    Condition::Missing => Some("Lost"),
                    _ => gpu.recovery_action.as_deref().map(needs),
                },
                wiring: wiring.map(|text| text.unwrap_or_else(|| format::ABSENT.into())),
            }
        });
        let figures = by_device.map(Answer::figures);
        let tiles = figures.map(|figures| MEASURES.map(|measure| Tile::of(&figures, measure)));
        Ok(Self { figures: tiles.into_iter().flatten().collect(), gpus: gpus.collect() })
    }

    /// By its index, if it is still on the host.
    pub fn name_of(&self, uuid: &str) -> String {
        let known = self.gpus.iter().find(|gpu| *gpu.uuid == *uuid);
        known.map_or_else(|| format::short_uuid(uuid), |gpu| gpu.label.clone())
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
