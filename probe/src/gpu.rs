//! Finds the GPU through NVML, which only reads, and refuses one that others are using.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::interrupt;

/// A job that has just ended still shows for about a second.
const LINGER: Duration = Duration::from_secs(3);
/// A container may hide other processes, but not their activity or their memory.
const IDLE_PERCENT: u32 = 5;
const IDLE_BYTES: u64 = 1 << 30;

pub struct Gpu {
    /// Held open, it also keeps the GPU initialised, so runs alone do not pay for that each time.
    nvml: Nvml,
    index: u32,
    pub uuid: String,
    pub model: String,
}

impl Gpu {
    /// `wanted` is as in `CUDA_VISIBLE_DEVICES`.
    pub fn find_unused(wanted: &str) -> Result<Self> {
        let nvml = Nvml::init()
            .map_err(|error| anyhow!("found no working NVIDIA driver (NVML says: {error})"))?;
        let wanted = wanted.split(',').next().unwrap_or_default().trim();
        let count = nvml.device_count().context("cannot count the GPUs")?;
        let uuid_of = |index| nvml.device_by_index(index)?.uuid();
        let matching = Vec::from_iter((0..count).filter(|&index| {
            let by_uuid = || uuid_of(index).is_ok_and(|uuid| uuid.starts_with(wanted));
            wanted.parse() == Ok(index) || (wanted.starts_with("GPU-") && by_uuid())
        }));
        let [index] = matching[..] else {
            bail!("{wanted:?} is not one of this host's {count} GPUs; pass --gpu INDEX or UUID");
        };
        let unreadable = || format!("cannot read GPU {index}");
        let device = nvml.device_by_index(index).with_context(unreadable)?;
        ensure!(
            !device.mig_mode().is_ok_and(|mode| mode.current != 0),
            "GPU {index} is in MIG mode, and the probe needs a whole GPU"
        );
        let uuid = device.uuid().with_context(unreadable)?;
        let model = device.name().with_context(unreadable)?;
        let gpu = Self { nvml, index, uuid, model };
        gpu.refuse_if(|device| Ok(processes_beyond(device, 0)?.or_else(|| hidden_use(device))))?;
        Ok(gpu)
    }

    /// For between measurements. Ours are counted, as a container's process ids are not NVML's.
    pub fn ensure_still_unused(&self, own_processes: usize) -> Result<()> {
        self.refuse_if(|device| processes_beyond(device, own_processes))
    }

    /// Looked up anew, since indexes move when a GPU is added or removed.
    fn device(&self) -> Result<Device<'_>, NvmlError> {
        let mut all = (0..self.nvml.device_count()?).flat_map(|at| self.nvml.device_by_index(at));
        all.find(|device| device.uuid().is_ok_and(|uuid| uuid == self.uuid))
            .ok_or(NvmlError::NotFound)
    }

    fn refuse_if(&self, used: impl Fn(&Device) -> Result<Option<String>, NvmlError>) -> Result<()> {
        let (index, mut how) = (self.index, None);
        interrupt::wait_for(LINGER, Duration::from_millis(200), || {
            let found = self.device().and_then(|device| used(&device));
            how = found.with_context(|| format!("cannot tell whether GPU {index} is in use"))?;
            Ok(how.is_none().then_some(()))
        })?;
        let Some(how) = how else { return Ok(()) };
        bail!("GPU {index} is in use ({how}); the probe needs one to itself, which --gpu can name")
    }
}

fn processes_beyond(device: &Device, own_processes: usize) -> Result<Option<String>, NvmlError> {
    let mut processes = match device.running_compute_processes() {
        Err(NvmlError::FailedToLoadSymbol(_)) => device.running_compute_processes_v2(),
        listed => listed,
    }?;
    // Not every device has this kind.
    processes.extend(device.running_graphics_processes().unwrap_or_default());
    let mut ids = Vec::from_iter(processes.iter().map(|process| process.pid));
    ids.sort_unstable();
    ids.dedup();
    Ok((ids.len() > own_processes).then(|| format!("by the processes {ids:?}")))
}

fn hidden_use(device: &Device) -> Option<String> {
    let busy_percent = device.utilization_rates().ok().map(|rates| rates.gpu);
    let used_bytes = device.memory_info().ok().map(|memory| memory.used);
    match (busy_percent, used_bytes) {
        (Some(percent), _) if percent > IDLE_PERCENT => Some(format!("it is {percent}% busy")),
        (_, Some(bytes)) if bytes > IDLE_BYTES => Some(format!("{} MiB are taken", bytes >> 20)),
        _ => None,
    }
}
