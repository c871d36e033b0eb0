//! Fields: many values in one call, each with a status of its own.

use std::ffi::c_int;

use nvml_wrapper_sys::bindings::{
    field_id as id, nvmlFieldValue_t,
    nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG as UNSIGNED_64,
};

use crate::call::{NOT_SUPPORTED, Outcome, Status, answer};
use crate::device::{NVLINK_MIB_PER_SECOND, running_total};
use crate::scenario::{self, Gpu, Handle};

/// Its number from driver 580.82 on, when the old one went to another field.
const THERMAL_TIME_RENUMBERED: u32 = id::NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN + 18;

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetFieldValues(
    device: Handle,
    count: c_int,
    fields: *mut nvmlFieldValue_t,
) -> Status {
    // SAFETY: the caller gives that many initialised fields.
    let fields = unsafe { std::slice::from_raw_parts_mut(fields, count as usize) };
    answer(|| {
        let (gpu, is_renumbered) =
            (device.gpu()?, scenario::current()?.driver_version.as_str() >= "580.82");
        for field in fields {
            field.valueType = UNSIGNED_64;
            let found = value(&gpu, field.fieldId, field.scopeId, is_renumbered);
            field.nvmlReturn = answer(|| found.map(|value| field.value.ullVal = value));
        }
        Ok(())
    })
}

fn value(gpu: &Gpu, field: u32, scope: u32, is_renumbered: bool) -> Outcome<u64> {
    let spec = gpu.model.spec();
    let thermal_time = if is_renumbered {
        THERMAL_TIME_RENUMBERED
    } else {
        id::NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN
    };
    Ok(match field {
        id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX | id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX
            if spec.nvlinks > 0 =>
        {
            // The scope is one link's number, or the largest number for all of them.
            let links = if scope == u32::MAX { spec.nvlinks } else { 1 };
            running_total(gpu.between([0.0, NVLINK_MIB_PER_SECOND * 1024.0]) * f64::from(links))
        }
        id::NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL if spec.nvlinks > 0 => gpu.nvlink_errors,
        id::NVML_FI_DEV_PCIE_REPLAY_COUNTER => gpu.pcie_replays,
        id::NVML_FI_DEV_REMAPPED_COR | id::NVML_FI_DEV_REMAPPED_FAILURE if spec.ecc => 0,
        id::NVML_FI_DEV_REMAPPED_UNC if spec.ecc => gpu.remapped_rows,
        id::NVML_FI_DEV_REMAPPED_PENDING if spec.ecc => gpu.remap_pending.into(),
        id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION => gpu.recovery_action,
        _ if field == thermal_time => running_total(gpu.hot_percent * 1e7),
        _ => return Err(NOT_SUPPORTED),
    })
}
