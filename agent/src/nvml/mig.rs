//! The slices of a GPU in MIG mode. Their handles go stale when it is sliced anew, so none is kept.

use std::collections::BTreeMap;

use gpuherd_protocol::Metric;
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::NVML_DEVICE_MIG_ENABLE;

use super::gpm::Gpm;
use super::processes::ProcessMeter;
use super::raw;
use crate::survey::{GpuSlice, is_engine};

#[derive(Default)]
pub struct Mig {
    /// By the UUID of a slice's first device: a new slice can get an old one's instance id.
    meters: BTreeMap<String, Gpm>,
}

impl Mig {
    /// `None` outside MIG mode. With the slices comes any error in listing them or their processes.
    pub fn read(
        &mut self,
        parent: &Device<'static>,
        has_gpm: bool,
    ) -> Option<(Vec<GpuSlice>, Option<NvmlError>)> {
        let mut meters = std::mem::take(&mut self.meters);
        parent.mig_mode().ok().filter(|mode| mode.current == NVML_DEVICE_MIG_ENABLE)?;
        // The most devices that fit, which is also the GPU's size in compute units.
        let all_units = parent.mig_device_count().unwrap_or(0);
        let (mut slices, mut unlisted) = (Vec::<GpuSlice>::new(), None);
        for at in 0..all_units {
            let described = parent.mig_device_by_index(at).and_then(|device| {
                let instance_id = raw::gpu_instance_id(&device).ok_or(NvmlError::NotSupported)?;
                Ok((instance_id, device.uuid()?, device.attributes()?, device))
            });
            let (instance_id, uuid, attributes, device) = match described {
                Ok(described) => described,
                Err(NvmlError::NotFound) => continue,
                Err(error) => {
                    unlisted = Some(error);
                    continue;
                }
            };
            let known = slices.iter().position(|slice| slice.instance_id == instance_id);
            let at = known.unwrap_or_else(|| {
                let units = attributes.gpu_instance_slice_count;
                let share = (f64::from(units) / f64::from(all_units)).min(1.0);
                let mut slice = GpuSlice { instance_id, units, share, ..GpuSlice::default() };
                if attributes.compute_instance_slice_count == units {
                    // The driver names it as its GPU, then "MIG" and the profile.
                    let named = device
                        .name()
                        .ok()
                        .and_then(|name| Some(name.rsplit_once(" MIG ")?.1.to_owned()));
                    slice.profile = Some(named.unwrap_or_else(|| format!("{units}g")));
                }
                let mut meter = meters.remove(&uuid).unwrap_or_default();
                let measured = &mut slice.usage.measured;
                *measured = meter.read(has_gpm.then(|| parent.gpm_mig_sample(instance_id)));
                measured.remove(|metric| !is_engine(metric));
                measured.fill(Metric::MemoryUsed, || Some(device.memory_info().ok()?.used as f64));
                self.meters.insert(uuid.clone(), meter);
                slices.push(slice);
                slices.len() - 1
            });
            slices[at].uuids.push(uuid);
            match ProcessMeter::new().read(&device) {
                Ok(processes) => slices[at].usage.processes.extend(processes),
                Err(error) => unlisted = Some(error),
            }
        }
        Some((slices, unlisted))
    }
}
