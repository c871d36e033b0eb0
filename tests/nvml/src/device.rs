//! A device's identity, levels and running counters.

use std::ffi::{c_char, c_uint};
use std::sync::LazyLock;
use std::time::Instant;

use nvml_wrapper_sys::bindings::{
    nvmlMemory_t, nvmlMemory_v2_t,
    nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_CORRECTED as CORRECTED,
};

use crate::call::{NOT_SUPPORTED, Outcome, Status, answer, write, write_text};
use crate::scenario::{Gpu, Handle};

const MIB: u64 = 1 << 20;
/// On each link, in each direction, at full load.
pub const NVLINK_MIB_PER_SECOND: f64 = 1_000.0;

static LOADED_AT: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A counter that has always grown at today's rate.
pub fn running_total(per_second: f64) -> u64 {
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
    answer(|| {
        let (kind, instance_id) =
            device.slice().map_or(("GPU", 0), |slice| ("MIG", slice.instance_id));
        let uuid = format!("{kind}-7e570000-{instance_id:04x}-4000-8000-{:012x}", device.serial()?);
        // SAFETY: the caller gives a buffer of that size.
        unsafe { write_text(text, size, &uuid) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(device: Handle, text: *mut c_char, size: c_uint) -> Status {
    answer(|| {
        let gigabytes = |units: u32| 10 * units.next_power_of_two();
        let slice =
            device.slice().map(|own| format!(" MIG {}g.{}gb", own.units, gigabytes(own.units)));
        let name = format!("{}{}", device.gpu()?.model.spec().name, slice.unwrap_or_default());
        // SAFETY: the caller gives a buffer of that size.
        unsafe { write_text(text, size, &name) }
    })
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
    answer(|| write(memory, nvmlMemory_v2_t { version, ..memory_of(&device.gpu()?)? }))
}

/// The first version counts what the driver reserves as used.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(device: Handle, memory: Option<&mut nvmlMemory_t>) -> Status {
    answer(|| {
        let nvmlMemory_v2_t { total, free, .. } = memory_of(&device.gpu()?)?;
        write(memory, nvmlMemory_t { total, free, used: total - free })
    })
}

fn memory_of(gpu: &Gpu) -> Outcome<nvmlMemory_v2_t> {
    let spec = Some(gpu.model.spec()).filter(|spec| spec.memory_mib > 0).ok_or(NOT_SUPPORTED)?;
    let (total, reserved) = (spec.memory_mib * MIB, spec.reserved_mib * MIB);
    let in_slices = gpu.slices.iter().flatten().flat_map(|slice| &slice.processes);
    let used = gpu.processes.iter().chain(in_slices).map(|process| process.memory_mib * MIB).sum();
    Ok(nvmlMemory_v2_t {
        version: 0,
        total,
        reserved,
        free: (total - reserved).saturating_sub(used),
        used,
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPowerUsage(device: Handle, milliwatts: Option<&mut c_uint>) -> Status {
    read(device, milliwatts, |gpu| (gpu.watts() * 1e3).round() as c_uint)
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
    answer(|| match device.gpu()? {
        gpu if gpu.lacks_energy => Err(NOT_SUPPORTED),
        gpu => write(millijoules, running_total(gpu.watts() * 1e3)),
    })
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
