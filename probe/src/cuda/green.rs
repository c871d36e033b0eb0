//! Green contexts, which give streams of one process different SMs. They came with CUDA 12.4.

use std::{mem, ptr};

use anyhow::{Result, ensure};
use cudarc::driver::sys::CUdevResource;
use cudarc::driver::sys::CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
use cudarc::driver::sys::CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM;

use super::{Context, Device, call};
use crate::stressors::Shape;

/// Hopper and later divide in steps of this, and older GPUs in steps that divide it.
const STEP_SMS: u32 = 8;

impl Device {
    /// About half of the SMs, and the rest.
    pub fn halves(&self) -> Result<[Context; 2]> {
        let (sms, mut groups) = (self.whole.shape.sms / 2 / STEP_SMS * STEP_SMS, 1);
        ensure!(sms > 0, "the GPU has too few SMs to divide");
        self.whole.enter()?;
        // SAFETY: all zeros is a resource of the type "invalid".
        let [mut all, mut half, mut rest]: [CUdevResource; 3] = unsafe { mem::zeroed() };
        // SAFETY: each pointer is to one resource, and one group is asked for.
        unsafe {
            call!(cuDeviceGetDevResource(self.handle, &mut all, CU_DEV_RESOURCE_TYPE_SM))?;
            call!(cuDevSmResourceSplitByCount(&mut half, &mut groups, &all, &mut rest, 0, sms))?;
        }
        Ok([self.context_on(half)?, self.context_on(rest)?])
    }

    fn context_on(&self, mut part: CUdevResource) -> Result<Context> {
        // SAFETY: the union was zeroed, and any bits are a count.
        let sms = unsafe { part.__bindgen_anon_1.sm.smCount };
        ensure!(sms > 0, "the driver did not divide the SMs");
        let (mut description, mut green) = (ptr::null_mut(), ptr::null_mut());
        let (mut handle, flags) = (ptr::null_mut(), CU_GREEN_CTX_DEFAULT_STREAM as u32);
        // SAFETY: each writes one handle, from the one that the call before gave.
        unsafe {
            call!(cuDevResourceGenerateDesc(&mut description, &mut part, 1))?;
            call!(cuGreenCtxCreate(&mut green, description, self.handle, flags))?;
            call!(cuCtxFromGreenCtx(&mut handle, green))?;
        }
        Ok(Context { handle, shape: Shape { sms, ..self.whole.shape } })
    }
}
