//! NVML's calling conventions: status codes, and results through pointers.

use std::ffi::{c_char, c_uint};

pub use nvml_wrapper_sys::bindings::{
    nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST as GPU_IS_LOST,
    nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE as INSUFFICIENT_SIZE,
    nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT as INVALID_ARGUMENT,
    nvmlReturn_enum_NVML_ERROR_NOT_FOUND as NOT_FOUND,
    nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED as NOT_SUPPORTED,
    nvmlReturn_enum_NVML_ERROR_TIMEOUT as TIMEOUT,
    nvmlReturn_enum_NVML_ERROR_UNINITIALIZED as UNINITIALIZED,
    nvmlReturn_enum_NVML_ERROR_UNKNOWN as UNKNOWN, nvmlReturn_enum_NVML_SUCCESS as SUCCESS,
    nvmlReturn_t as Status,
};

pub type Outcome<T = ()> = Result<T, Status>;

pub fn answer(call: impl FnOnce() -> Outcome) -> Status {
    call().err().unwrap_or(SUCCESS)
}

pub fn write<T>(place: Option<&mut T>, value: T) -> Outcome {
    *place.ok_or(INVALID_ARGUMENT)? = value;
    Ok(())
}

/// # Safety
/// `buffer` has room for `size` bytes.
pub unsafe fn write_text(buffer: *mut c_char, mut size: c_uint, text: &str) -> Outcome {
    let bytes: Vec<c_char> = text.bytes().chain([0]).map(|byte| byte as c_char).collect();
    // SAFETY: passed on to the caller.
    unsafe { write_list(buffer, Some(&mut size), &bytes) }
}

/// A list is asked for twice: with no buffer to learn its length, and then with one.
///
/// # Safety
/// `buffer` is null, or has room for `count` items.
pub unsafe fn write_list<T: Copy>(
    buffer: *mut T,
    count: Option<&mut c_uint>,
    items: &[T],
) -> Outcome {
    let room = std::mem::replace(count.ok_or(INVALID_ARGUMENT)?, items.len() as c_uint);
    if items.is_empty() {
        return Ok(());
    }
    if buffer.is_null() || (room as usize) < items.len() {
        return Err(INSUFFICIENT_SIZE);
    }
    // SAFETY: the buffer has room for them, as was just checked.
    unsafe { buffer.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
    Ok(())
}
