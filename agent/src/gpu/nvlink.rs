//! NVLink traffic for cards without GPM. The wrapper cannot set a field's scope and would count
//! link 0 alone, so this calls NVML directly.
#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
};
use nvml_wrapper_sys::bindings::{
    nvmlFieldValue_t, nvmlReturn_enum_NVML_SUCCESS as SUCCESS, nvmlValue_t,
    nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG as UNSIGNED_64,
};

const ALL_LINKS: u32 = u32::MAX;

pub fn received_and_sent_kib(device: &Device) -> [Option<u64>; 2] {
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
