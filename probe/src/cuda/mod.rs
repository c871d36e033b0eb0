//! The edge to the CUDA driver.
//!
//! Nothing here is freed. Freeing waits for the GPU without a limit, each process makes at most
//! four lanes, and the driver takes everything back when the process ends.
#![allow(unsafe_code)]

mod device;
mod green;
mod lane;

use std::ffi::{CStr, c_void};
use std::ptr;

use anyhow::{Result, bail};
use cudarc::driver::sys::{self, CUresult};

pub use self::device::{Context, Device};
pub use self::lane::{Lane, POLL, STALL};

/// cudarc panics on a function that the driver lacks, so each is looked for before it is called.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::look_up(stringify!($function)).and_then(|()| {
            let status = cudarc::driver::sys::$function($($argument),*);
            $crate::cuda::check(stringify!($function), status)
        })
    };
}
use call;

/// Only once the library is known to be there.
fn look_up(function: &str) -> Result<()> {
    // SAFETY: the address is not used.
    match unsafe { sys::culib().get::<*const c_void>(function.as_bytes()) } {
        Ok(_) => Ok(()),
        Err(_) => bail!("the NVIDIA driver is too old to have {function}"),
    }
}

fn check(function: &str, status: CUresult) -> Result<()> {
    let (code, mut name) = (status as u32, ptr::null());
    if code == 0 {
        return Ok(());
    }
    look_up("cuGetErrorName")?;
    // SAFETY: the driver leaves the pointer null, or points it at a string that it keeps.
    let name = unsafe {
        sys::cuGetErrorName(status, &mut name);
        if name.is_null() { c"unknown" } else { CStr::from_ptr(name) }
    };
    bail!("{function} failed with error {code} ({})", name.to_string_lossy())
}
