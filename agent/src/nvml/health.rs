//! A GPU's errors, repairs, link and throttling.

use std::time::Duration;

use gpuherd_protocol::Metric;
use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons as Reason;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper_sys::bindings::field_id as id;

use super::Counter;
use crate::survey::Gpu;

const ECC: [(MemoryError, Metric, Metric); 2] = [
    (MemoryError::Corrected, Metric::EccCorrected, Metric::EccCorrectedLifetime),
    (MemoryError::Uncorrected, Metric::EccUncorrected, Metric::EccUncorrectedLifetime),
];

/// Each is the sum of those of its fields that the card has.
const LEVELS: [(Metric, &[u32]); 4] = [
    (Metric::RetiredPages, &[id::NVML_FI_DEV_RETIRED_SBE, id::NVML_FI_DEV_RETIRED_DBE]),
    (Metric::RemappedRows, &[id::NVML_FI_DEV_REMAPPED_COR, id::NVML_FI_DEV_REMAPPED_UNC]),
    (Metric::RepairPending, &[id::NVML_FI_DEV_RETIRED_PENDING, id::NVML_FI_DEV_REMAPPED_PENDING]),
    (Metric::RepairFailed, &[id::NVML_FI_DEV_REMAPPED_FAILURE]),
];
const TOTALS: [(Metric, &[u32]); 2] = [
    (Metric::PcieReplays, &[id::NVML_FI_DEV_PCIE_REPLAY_COUNTER]),
    (
        Metric::NvlinkErrors,
        &[
            id::NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
            id::NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
            id::NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
            id::NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
            id::NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
        ],
    ),
];

/// The causes of throttling that the driver times, in nanoseconds.
const TIMED: [(Reason, u32); 4] = [
    (Reason::SW_POWER_CAP, id::NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP),
    (Reason::SW_THERMAL_SLOWDOWN, id::NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN),
    (Reason::HW_THERMAL_SLOWDOWN, id::NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN),
    (Reason::HW_POWER_BRAKE_SLOWDOWN, id::NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN),
];
const THROTTLES: [(Metric, &[Reason]); 4] = [
    (Metric::ThrottledByPower, &[Reason::SW_POWER_CAP]),
    (Metric::ThrottledByHeat, &[Reason::SW_THERMAL_SLOWDOWN, Reason::HW_THERMAL_SLOWDOWN]),
    (Metric::ThrottledByHardware, &[Reason::HW_SLOWDOWN, Reason::HW_POWER_BRAKE_SLOWDOWN]),
    (
        Metric::ThrottledBySettings,
        &[Reason::APPLICATIONS_CLOCKS_SETTING, Reason::SYNC_BOOST, Reason::DISPLAY_CLOCK_SETTING],
    ),
];

#[derive(Default)]
pub struct Health {
    throttled_nanos: [Counter; TIMED.len()],
}

impl Health {
    pub fn read(&mut self, handle: &Device, gpu: &mut Gpu, interval: Duration) {
        let (fields, measured) = (Fields::read(handle), &mut gpu.usage.measured);
        for (kind, new, lifetime) in ECC {
            let total = |period| handle.total_ecc_errors(kind, period).ok().map(|n| n as f64);
            gpu.totals.set(new, total(EccCounter::Volatile));
            measured.fill(lifetime, || total(EccCounter::Aggregate));
        }
        for (metric, ids) in LEVELS {
            measured.fill(metric, || fields.sum(ids));
        }
        for (metric, ids) in TOTALS {
            gpu.totals.set(metric, fields.sum(ids));
        }
        measured.fill(Metric::PcieLanes, || handle.current_pcie_link_width().ok().map(f64::from));
        gpu.device.recovery_action =
            fields.get(id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION).and_then(recovery_action);

        let timed = Vec::from_iter(TIMED.into_iter().zip(&mut self.throttled_nanos).filter_map(
            |((reason, field), counter)| {
                let share = counter.advance(fields.get(field))? / interval.as_nanos() as f64;
                // The driver's clock is not read at the same instant as this one.
                Some((reason, 100.0 * share.min(1.0)))
            },
        ));
        let active = handle.current_throttle_reasons().ok();
        let percent = |reason: &Reason| {
            let by_time = timed.iter().find(|(own, _)| own == reason).map(|&(_, percent)| percent);
            by_time.or(active.map(|active| if active.intersects(*reason) { 100.0 } else { 0.0 }))
        };
        for (metric, reasons) in THROTTLES {
            measured.fill(metric, || reasons.iter().filter_map(percent).reduce(f64::max));
        }
    }
}

fn recovery_action(number: u64) -> Option<String> {
    let name = match number {
        0 => return None,
        1 => "reset_gpu",
        2 => "reboot_host",
        3 => "drain_p2p",
        4 => "drain_and_reset",
        _ => "other",
    };
    Some(name.to_owned())
}

/// Those that the card answered for, by id.
struct Fields(Vec<(u32, u64)>);

impl Fields {
    fn read(handle: &Device) -> Self {
        let summed = LEVELS.iter().chain(&TOTALS).flat_map(|(_, ids)| ids.iter().copied());
        let others =
            TIMED.iter().map(|&(_, id)| id).chain([id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION]);
        let ids = Vec::from_iter(summed.chain(others).map(FieldId));
        // Matched by position, since drivers from 580.82 on number some fields differently.
        let answers = handle.field_values_for(&ids).unwrap_or_default();
        let values = ids.iter().zip(answers).filter_map(|(id, answer)| match answer.ok()?.value {
            Ok(SampleValue::U32(value)) => Some((id.0, value.into())),
            Ok(SampleValue::U64(value)) => Some((id.0, value)),
            Ok(SampleValue::I64(value)) => Some((id.0, value.try_into().ok()?)),
            _ => None,
        });
        Self(values.collect())
    }

    fn get(&self, id: u32) -> Option<u64> {
        self.0.iter().find(|&&(own, _)| own == id).map(|&(_, value)| value)
    }

    fn sum(&self, ids: &[u32]) -> Option<f64> {
        ids.iter().filter_map(|&id| Some(self.get(id)? as f64)).reduce(|a, b| a + b)
    }
}
