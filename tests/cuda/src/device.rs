//! The one device, and its contexts.

use std::cell::Cell;
use std::ffi::c_int;

use crate::model::{SMS, THREADS_PER_SM};
use crate::{INVALID_VALUE, SUCCESS, Status, write};

/// The first GPU of the test NVML library.
const UUID: u128 = 0x7e570000_0000_4000_8000_000000000001;

thread_local! {
    /// A context's handle is its number of SMs.
    pub static CURRENT: Cell<usize> = const { Cell::new(0) };
}

/// `CUdevResource`.
#[repr(C)]
struct Resource {
    kind: u32,
    padding: [u8; 92],
    sms: u32,
    rest: [u8; 44],
}

fn resource(sms: u32) -> Resource {
    Resource { kind: 1, padding: [0; 92], sms, rest: [0; 44] }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Option<&mut c_int>) -> Status {
    write(count, 1)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Option<&mut c_int>, ordinal: c_int) -> Status {
    write(device, ordinal)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Option<&mut [u8; 16]>, _device: c_int) -> Status {
    write(uuid, UUID.to_be_bytes())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Option<&mut u32>, which: u32, _device: c_int) -> Status {
    let known =
        [(16, SMS), (38, 50 << 20), (39, THREADS_PER_SM), (75, 9), (76, 0), (81, 228 << 10)];
    known.iter().find(|(id, _)| *id == which).map_or(INVALID_VALUE, |found| write(value, found.1))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Option<&mut usize>, _device: c_int) -> Status {
    write(context, SMS as usize)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> Status {
    CURRENT.set(context);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetDevResource(
    _device: c_int,
    all: Option<&mut Resource>,
    _kind: u32,
) -> Status {
    write(all, resource(SMS))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevSmResourceSplitByCount(
    group: Option<&mut Resource>,
    groups: Option<&mut u32>,
    all: &Resource,
    rest: Option<&mut Resource>,
    _flags: u32,
    least_sms: u32,
) -> Status {
    let sms = least_sms.next_multiple_of(8);
    write(group, resource(sms)) | write(groups, 1) | write(rest, resource(all.sms - sms))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevResourceGenerateDesc(
    made: Option<&mut usize>,
    of: &Resource,
    _count: u32,
) -> Status {
    write(made, of.sms as usize)
}

#[unsafe(no_mangle)]
extern "C" fn cuGreenCtxCreate(
    made: Option<&mut usize>,
    of: usize,
    _device: c_int,
    flags: u32,
) -> Status {
    if flags == 1 { write(made, of) } else { INVALID_VALUE }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxFromGreenCtx(context: Option<&mut usize>, green: usize) -> Status {
    write(context, green)
}
