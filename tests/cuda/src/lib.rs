//! A stand-in for `libcuda.so.1`, so that the shipped probe runs unchanged without a GPU.
//!
//! It runs no kernel. It checks each launch, and credits it with work by the rules in `model.rs`, on
//! a clock of its own, so that figures do not depend on the machine's load. It says nothing about
//! what the kernels do on hardware.
#![allow(unsafe_code, non_snake_case)]

mod device;
mod model;
mod outside;
mod work;

use std::ffi::{c_char, c_int};

type Status = c_int;
const SUCCESS: Status = 0;
const INVALID_VALUE: Status = 1;
const NOT_FOUND: Status = 500;
const NOT_READY: Status = 600;
const ILLEGAL_ADDRESS: Status = 700;

fn write<T>(place: Option<&mut T>, value: T) -> Status {
    let Some(place) = place else { return INVALID_VALUE };
    *place = value;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> Status {
    outside::attach_to_mps();
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Option<&mut c_int>) -> Status {
    write(version, if outside::has("old-driver") { 11_080 } else { 12_060 })
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(status: Status, name: Option<&mut *const c_char>) -> Status {
    let text = if status == ILLEGAL_ADDRESS { c"CUDA_ERROR_ILLEGAL_ADDRESS" } else { c"OTHER" };
    write(name, text.as_ptr())
}
