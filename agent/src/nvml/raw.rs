//! The calls that the wrapper lacks, or cannot make in full.
#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
};
use nvml_wrapper_sys::bindings::{
    nvmlFieldValue_t, nvmlMemory_t, nvmlReturn_enum_NVML_SUCCESS as SUCCESS, nvmlValue_t,
    nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG as UNSIGNED_64,
};

const ALL_LINKS: u32 = u32::MAX;

/// The wrapper cannot set a field's scope, and would count link 0 alone.
pub fn nvlink_received_and_sent_kib(device: &Device) -> [Option<u64>; 2] {
    let Ok(get_fields) = &device.nvml().lib().nvmlDeviceGetFieldValues else { return [None; 2] };
    let mut fields = [NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX]
        .map(|id| nvmlFieldValue_t {
            fieldId: id,
            scopeId: ALL_LINKS,
            timestamp: 0,
            latencyUsec: 0,
            valueType: 0,
            nvmlReturn: 0,
            value: nvmlValue_t { ullVal: 0 },
        });
    // SAFETY: the handle lives as long as `device`, and the count is the array's length.
    let status = unsafe { get_fields(device.handle(), 2, fields.as_mut_ptr()) };
    fields.map(|field| {
        let valid = [status, field.nvmlReturn] == [SUCCESS; 2] && field.valueType == UNSIGNED_64;
        // SAFETY: all eight bytes were initialised above, and any bits are a valid u64.
        valid.then_some(unsafe { field.value.ullVal })
    })
}

/// For drivers before 510, whose used memory includes what they reserve.
pub fn memory_v1(device: &Device) -> Option<nvmlMemory_t> {
    let get = device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref().ok()?;
    let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
    // SAFETY: the handle lives as long as `device`, and `memory` has the type that the call fills.
    (unsafe { get(device.handle(), &raw mut memory) } == SUCCESS).then_some(memory)
}

pub fn gpu_instance_id(mig_device: &Device) -> Option<u32> {
    let get = mig_device.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref().ok()?;
    let mut id = 0;
    // SAFETY: the handle lives as long as `mig_device`, and `id` has the type that the call fills.
    (unsafe { get(mig_device.handle(), &raw mut id) } == SUCCESS).then_some(id)
}

/// Equal for handles of one device.
pub fn address(device: &Device) -> usize {
    // SAFETY: the handle is only compared, never used.
    unsafe { device.handle() }.addr()
}
