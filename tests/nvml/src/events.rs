//! Xid events. Like the driver, it tells only of those after a device was registered.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::ptr::without_provenance_mut;
use std::time::{Duration, Instant};

use nvml_wrapper_sys::bindings::{nvmlEventData_t, nvmlEventTypeXidCriticalError as XID};

use crate::call::{INVALID_ARGUMENT, NOT_SUPPORTED, Status, TIMEOUT, answer, write};
use crate::scenario::{self, Handle};

/// How many of each registered device's Xids have been told.
type EventSet = BTreeMap<usize, usize>;

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetCreate(set: Option<&mut *mut EventSet>) -> Status {
    answer(|| write(set, Box::into_raw(Box::default())))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetFree(set: Option<Box<EventSet>>) -> Status {
    answer(|| set.map(drop).ok_or(INVALID_ARGUMENT))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceRegisterEvents(
    device: Handle,
    _kinds: u64,
    set: Option<&mut EventSet>,
) -> Status {
    answer(|| {
        let gpu = Some(device.gpu()?).filter(|gpu| !gpu.refuses_events).ok_or(NOT_SUPPORTED)?;
        set.ok_or(INVALID_ARGUMENT)?.insert(device.0, gpu.xids.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetWait_v2(
    set: Option<&mut EventSet>,
    data: Option<&mut nvmlEventData_t>,
    timeout_millis: c_uint,
) -> Status {
    answer(|| {
        let (set, started) = (set.ok_or(INVALID_ARGUMENT)?, Instant::now());
        while started.elapsed().as_millis() < timeout_millis.into() {
            let scenario = scenario::on_disk()?;
            for (&handle, told) in set.iter_mut() {
                if let Some(&code) =
                    scenario.gpus.get(handle - 1).and_then(|gpu| gpu.xids.get(*told))
                {
                    *told += 1;
                    let event = nvmlEventData_t {
                        device: without_provenance_mut(handle),
                        eventType: XID.into(),
                        eventData: code,
                        gpuInstanceId: u32::MAX,
                        computeInstanceId: u32::MAX,
                    };
                    return write(data, event);
                }
            }
            std::thread::sleep(Duration::from_millis(500));
        }
        Err(TIMEOUT)
    })
}
