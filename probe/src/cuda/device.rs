//! Loads the driver and opens a GPU.

use std::ptr;

use anyhow::{Context as _, Result, bail, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute::*};

use super::call;
use crate::stressors::Shape;

/// The release and the architecture that the PTX is compiled for.
const OLDEST_CUDA: i32 = 12_000;
const OLDEST_CAPABILITY: (u32, u32) = (7, 5);

pub struct Device {
    pub(super) handle: sys::CUdevice,
    pub whole: Context,
}

/// Some or all of a GPU's SMs. It lasts as long as the process.
#[derive(Clone, Copy)]
pub struct Context {
    pub(super) handle: sys::CUcontext,
    pub shape: Shape,
}

impl Device {
    /// `uuid` is as NVML writes it. CUDA may number the GPUs differently.
    pub fn open(uuid: &str) -> Result<Self> {
        start_driver()?;
        let handle = find(uuid)?;
        let read = |attribute| -> Result<u32> {
            let mut value = 0;
            // SAFETY: it writes one integer.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, handle)) }?;
            u32::try_from(value).with_context(|| format!("the GPU's {attribute:?} is {value}"))
        };
        let major = read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        ensure!(
            (major, minor) >= OLDEST_CAPABILITY,
            "the GPU has compute capability {major}.{minor}, and the probe needs 7.5 (Turing) or later"
        );
        let shape = Shape {
            sms: read(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            threads_per_sm: read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            shared_bytes_per_sm: read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            l2_bytes: read(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
        };
        let mut context = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, handle)) }?;
        Ok(Self { handle, whole: Context { handle: context, shape } })
    }
}

impl Context {
    pub(super) fn enter(self) -> Result<()> {
        // SAFETY: no context is ever destroyed.
        unsafe { call!(cuCtxSetCurrent(self.handle)) }
    }
}

fn start_driver() -> Result<()> {
    // SAFETY: this runs the initialisers of NVIDIA's library, as every CUDA program does.
    ensure!(unsafe { sys::is_culib_present() }, "found no NVIDIA driver (libcuda.so.1 is missing)");
    let mut version = 0;
    // SAFETY: the first takes no pointer, and the second writes one integer.
    unsafe { call!(cuInit(0)).and_then(|()| call!(cuDriverGetVersion(&mut version))) }
        .context("the NVIDIA driver did not start")?;
    ensure!(
        version >= OLDEST_CUDA,
        "the NVIDIA driver is for CUDA {}.{}, and the probe needs 12.0 (driver 525) or later",
        version / 1_000,
        version % 1_000 / 10
    );
    Ok(())
}

fn find(uuid: &str) -> Result<sys::CUdevice> {
    let (wanted, mut count) = (uuid.trim_start_matches("GPU-").replace('-', ""), 0);
    // SAFETY: it writes one integer.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    for ordinal in 0..count {
        let (mut handle, mut own) = (0, sys::CUuuid { bytes: [0; 16] });
        // SAFETY: each writes one value of the type that it is given.
        unsafe {
            call!(cuDeviceGet(&mut handle, ordinal))?;
            call!(cuDeviceGetUuid_v2(&mut own, handle))?;
        }
        if String::from_iter(own.bytes.map(|byte| format!("{byte:02x}"))) == wanted {
            return Ok(handle);
        }
    }
    bail!("CUDA does not see {uuid}; does CUDA_VISIBLE_DEVICES hide it?")
}
