//! Where a device sits, and how it reaches the others.

use std::ffi::c_uint;

use nvml_wrapper_sys::bindings::{self as nvml, nvmlPciInfo_t};

use crate::call::{INVALID_ARGUMENT, Status, answer, write, write_text};
use crate::scenario::Handle;

const LANES: c_uint = 16;

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPciInfo_v3(device: Handle, place: Option<&mut nvmlPciInfo_t>) -> Status {
    answer(|| {
        let info = place.ok_or(INVALID_ARGUMENT)?;
        info.bus = 0x9a + device.serial()?;
        let text = format!("00000000:{:02X}:00.0", info.bus);
        // SAFETY: the size is the array's.
        unsafe { write_text(info.busId.as_mut_ptr(), info.busId.len() as c_uint, &text) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMinorNumber(device: Handle, minor: Option<&mut c_uint>) -> Status {
    answer(|| write(minor, device.gpu()?.minor.unwrap_or(device.serial()? - 1)))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMaxPcieLinkWidth(device: Handle, lanes: Option<&mut c_uint>) -> Status {
    answer(|| write(lanes, device.gpu().map(|_| LANES)?))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCurrPcieLinkWidth(device: Handle, lanes: Option<&mut c_uint>) -> Status {
    answer(|| write(lanes, device.gpu()?.lanes.unwrap_or(LANES)))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetP2PStatus(
    a: Handle,
    b: Handle,
    kind: c_uint,
    place: Option<&mut c_uint>,
) -> Status {
    answer(|| {
        let (own, other) = (a.gpu()?.nvlink_island, b.gpu()?.nvlink_island);
        let is_joined = kind != nvml::nvmlGpuP2PCapsIndex_enum_NVML_P2P_CAPS_INDEX_NVLINK
            || (own.is_some() && own == other);
        let statuses = [
            nvml::nvmlGpuP2PStatus_enum_NVML_P2P_STATUS_NOT_SUPPORTED,
            nvml::nvmlGpuP2PStatus_enum_NVML_P2P_STATUS_OK,
        ];
        write(place, statuses[usize::from(is_joined)])
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTopologyCommonAncestor(
    a: Handle,
    b: Handle,
    place: Option<&mut c_uint>,
) -> Status {
    answer(|| {
        let (own, other) = (a.gpu()?.pcie_switch, b.gpu()?.pcie_switch);
        let levels = [
            nvml::nvmlGpuLevel_enum_NVML_TOPOLOGY_SYSTEM,
            nvml::nvmlGpuLevel_enum_NVML_TOPOLOGY_SINGLE,
        ];
        write(place, levels[usize::from(own.is_some() && own == other)])
    })
}
