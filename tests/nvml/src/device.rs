//! A device's identity, levels and running counters.

use std::ffi::{c_char, c_int, c_uint};
use std::sync::LazyLock;
use std::time::Instant;

use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX as NVLINK_RX,
    NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX as NVLINK_TX,
};
use nvml_wrapper_sys::bindings::{
    nvmlFieldValue_t, nvmlMemory_v2_t,
    nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_CORRECTED as CORRECTED,
    nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG as UNSIGNED_64,
};

use crate::call::{NOT_SUPPORTED, Outcome, Status, answer, write, write_text};
use crate::scenario::{Gpu, Handle};

const MIB: u64 = 1 << 20;
/// On each link, in each direction, at full load.
pub const NVLINK_MIB_PER_SECOND: f64 = 1_000.0;

static LOADED_AT: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A counter that has always grown at today's rate.
fn running_total(per_second: f64) -> u64 {
    (per_second * LOADED_AT.elapsed().as_secs_f64()) as u64
}

fn read<T>(device: Handle, place: Option<&mut T>, value: impl Fn(&Gpu) -> T) -> Status {
    answer(|| write(place, value(&device.gpu()?)))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, place: Option<&mut Handle>) -> Status {
    let handle = Handle(index as usize + 1);
    read(handle, place, |_| handle)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(device: Handle, text: *mut c_char, size: c_uint) -> Status {
    let uuid = format!("GPU-7e570000-0000-4000-8000-{:012x}", device.0);
    // SAFETY: the caller gives a buffer of that size.
    answer(|| device.gpu().and_then(|_| unsafe { write_text(text, size, &uuid) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(device: Handle, text: *mut c_char, size: c_uint) -> Status {
    // SAFETY: the caller gives a buffer of that size.
    answer(|| unsafe { write_text(text, size, device.gpu()?.model.spec().name) })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetNumGpuCores(device: Handle, cores: Option<&mut c_uint>) -> Status {
    read(device, cores, |gpu| gpu.model.spec().cores)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(
    device: Handle,
    memory: Option<&mut nvmlMemory_v2_t>,
) -> Status {
    let version = memory.as_ref().map_or(0, |memory| memory.version);
    read(device, memory, |gpu| {
        let spec = gpu.model.spec();
        let (total, reserved) = (spec.memory_mib * MIB, spec.reserved_mib * MIB);
        let used = gpu.processes.iter().map(|process| process.memory_mib * MIB).sum();
        let free = (total - reserved).saturating_sub(used);
        nvmlMemory_v2_t { version, total, reserved, free, used }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPowerUsage(device: Handle, milliwatts: Option<&mut c_uint>) -> Status {
    read(device, milliwatts, |gpu| (gpu.between(gpu.model.spec().watts) * 1e3).round() as c_uint)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetEnforcedPowerLimit(
    device: Handle,
    milliwatts: Option<&mut c_uint>,
) -> Status {
    read(device, milliwatts, |gpu| gpu.model.spec().limit_watts * 1_000)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTotalEnergyConsumption(
    device: Handle,
    millijoules: Option<&mut u64>,
) -> Status {
    read(device, millijoules, |gpu| running_total(gpu.between(gpu.model.spec().watts) * 1e3))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTemperature(
    device: Handle,
    _sensor: c_uint,
    celsius: Option<&mut c_uint>,
) -> Status {
    read(device, celsius, |gpu| gpu.between(gpu.model.spec().celsius) as c_uint)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetClockInfo(
    device: Handle,
    _clock: c_uint,
    megahertz: Option<&mut c_uint>,
) -> Status {
    // Any process with a context raises the clocks, working or not.
    let level = |gpu: &Gpu| usize::from(!gpu.processes.is_empty());
    read(device, megahertz, |gpu| gpu.model.spec().megahertz[level(gpu)] as c_uint)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCurrentClocksThrottleReasons(
    device: Handle,
    reasons: Option<&mut u64>,
) -> Status {
    const IDLE: u64 = 1;
    read(device, reasons, |gpu| if gpu.processes.is_empty() { IDLE } else { gpu.throttle_reasons })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTotalEccErrors(
    device: Handle,
    kind: c_uint,
    _period: c_uint,
    count: Option<&mut u64>,
) -> Status {
    answer(|| match device.gpu()? {
        gpu if !gpu.model.spec().ecc => Err(NOT_SUPPORTED),
        gpu => write(count, if kind == CORRECTED { gpu.corrected_errors } else { 0 }),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetFieldValues(
    device: Handle,
    count: c_int,
    fields: *mut nvmlFieldValue_t,
) -> Status {
    // SAFETY: the caller gives that many initialised fields.
    let fields = unsafe { std::slice::from_raw_parts_mut(fields, count as usize) };
    answer(|| {
        let gpu = device.gpu()?;
        for field in fields {
            field.nvmlReturn = answer(|| fill_field(&gpu, field));
        }
        Ok(())
    })
}

fn fill_field(gpu: &Gpu, field: &mut nvmlFieldValue_t) -> Outcome {
    let links = gpu.model.spec().nvlinks;
    if links == 0 || ![NVLINK_RX, NVLINK_TX].contains(&field.fieldId) {
        return Err(NOT_SUPPORTED);
    }
    // The scope is one link's number, or the largest number for all of them.
    let counted_links = if field.scopeId == u32::MAX { links } else { 1 };
    let kib_per_second = gpu.between([0.0, NVLINK_MIB_PER_SECOND * 1024.0]);
    field.valueType = UNSIGNED_64;
    field.value.ullVal = running_total(kib_per_second * f64::from(counted_links));
    Ok(())
}
