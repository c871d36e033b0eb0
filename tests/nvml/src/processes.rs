//! The processes on a device. The library has no lists of graphics or MPS processes, which also
//! shows that the agent copes with a symbol that a driver lacks.

use std::ffi::c_uint;

use nvml_wrapper_sys::bindings::{nvmlProcessInfo_t, nvmlProcessUtilizationSample_t};

use crate::call::{NOT_FOUND, Status, answer, write_list};
use crate::scenario::{Handle, Process, now_micros};

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: Handle,
    count: Option<&mut c_uint>,
    buffer: *mut nvmlProcessInfo_t,
) -> Status {
    let info = |process: &Process| nvmlProcessInfo_t {
        pid: process.pid,
        usedGpuMemory: process.memory_mib << 20,
        gpuInstanceId: u32::MAX,
        computeInstanceId: u32::MAX,
    };
    answer(|| {
        let list = Vec::from_iter(device.gpu()?.processes.iter().map(info));
        // SAFETY: the caller gives room for `count` processes, or no buffer.
        unsafe { write_list(buffer, count, &list) }
    })
}

/// Like the driver, it leaves out processes that did nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetProcessUtilization(
    device: Handle,
    buffer: *mut nvmlProcessUtilizationSample_t,
    count: Option<&mut c_uint>,
    _since_micros: u64,
) -> Status {
    let usage = |process: &Process| nvmlProcessUtilizationSample_t {
        pid: process.pid,
        timeStamp: now_micros(),
        smUtil: process.busy_percent,
        memUtil: process.busy_percent / 2,
        encUtil: 0,
        decUtil: 0,
    };
    answer(|| {
        let processes = device.whole_gpu()?.processes;
        let list = Vec::from_iter(processes.iter().filter(|p| p.busy_percent > 0).map(usage));
        if list.is_empty() {
            return Err(NOT_FOUND);
        }
        // SAFETY: the caller gives room for `count` samples, or no buffer.
        unsafe { write_list(buffer, count, &list) }
    })
}
