//! MIG slices. Each has a handle of its own, which answers for its memory and its processes.

use std::ffi::c_uint;

use nvml_wrapper_sys::bindings::nvmlDeviceAttributes_t;

use crate::call::{NOT_FOUND, NOT_SUPPORTED, Status, answer, write};
use crate::scenario::Handle;

pub const UNITS: u32 = 7;

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigMode(
    device: Handle,
    current: Option<&mut c_uint>,
    pending: Option<&mut c_uint>,
) -> Status {
    answer(|| {
        let mode = device.gpu()?.slices.is_some().into();
        write(current, mode).and(write(pending, mode))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMaxMigDeviceCount(device: Handle, count: Option<&mut c_uint>) -> Status {
    answer(|| write(count, device.gpu().map(|_| UNITS)?))
}

/// Index 0 is left empty, as when the first slice has been destroyed.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(
    device: Handle,
    index: c_uint,
    place: Option<&mut Handle>,
) -> Status {
    let handle = device.of_slice(index as usize);
    answer(|| write(place, handle.slice().map(|_| handle).map_err(|_| NOT_FOUND)?))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetGpuInstanceId(device: Handle, id: Option<&mut c_uint>) -> Status {
    answer(|| write(id, device.slice()?.instance_id))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetAttributes_v2(
    device: Handle,
    place: Option<&mut nvmlDeviceAttributes_t>,
) -> Status {
    answer(|| {
        let units = device.slice().map_err(|_| NOT_SUPPORTED)?.units;
        let attributes = place.ok_or(NOT_SUPPORTED)?;
        (attributes.gpuInstanceSliceCount, attributes.computeInstanceSliceCount) = (units, units);
        Ok(())
    })
}
