//! A stand-in for `libnvidia-ml.so.1`, so that the shipped agent runs unchanged without a GPU.
//!
//! `GPUHERD_TEST_NVML_SCENARIO` names a TOML file; `tests/scenarios` has some. The file is read
//! again whenever the devices are counted, so a test can change the machine under a running agent.
#![allow(unsafe_code, non_snake_case)]

mod activity;
mod call;
mod device;
mod events;
mod fields;
mod mig;
mod models;
mod processes;
mod scenario;
mod wiring;

use std::ffi::{c_char, c_uint};

use self::call::{Status, answer, write, write_text};

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> Status {
    answer(scenario::reload)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> Status {
    call::SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: Option<&mut c_uint>) -> Status {
    answer(|| {
        scenario::reload()?;
        write(count, scenario::current()?.gpus.len() as c_uint)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetDriverVersion(buffer: *mut c_char, size: c_uint) -> Status {
    // SAFETY: the caller gives a buffer of that size.
    answer(|| unsafe { write_text(buffer, size, &scenario::current()?.driver_version) })
}
