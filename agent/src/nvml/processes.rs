//! The processes on a GPU, with the memory and activity of each.

use std::collections::BTreeMap;

use gpuherd_protocol::{Metric, Readings};
use nvml_wrapper::Device;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::{ProcessInfo, ProcessUtilizationSample as Usage};

use super::buffered::now_micros;

/// All that Linux can give out.
const PROCESS_IDS: std::ops::Range<u32> = 1..1 << 22;

pub struct ProcessMeter {
    seen_until_micros: u64,
}

impl ProcessMeter {
    pub fn new() -> Self {
        Self { seen_until_micros: now_micros() }
    }

    pub fn read(&mut self, device: &Device) -> Result<BTreeMap<u32, Readings>, NvmlError> {
        let usage = self.usage(device);
        let mut processes = BTreeMap::<u32, Readings>::new();
        // Some drivers pad their lists, or misplace the fields, with numbers that no process has.
        for process in list(device)?.iter().filter(|process| PROCESS_IDS.contains(&process.pid)) {
            let readings = processes.entry(process.pid).or_default();
            if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
                readings.set(Metric::MemoryUsed, bytes as f64);
            }
            if let Some(usage) = &usage {
                let mean = |percent| mean_percent(usage, process.pid, percent);
                // Despite its name, `sm_util` is time with a kernel running.
                readings.set(Metric::GraphicsActivity, mean(|sample| sample.sm_util));
                readings.set(Metric::EncoderActivity, mean(|sample| sample.enc_util));
                readings.set(Metric::DecoderActivity, mean(|sample| sample.dec_util));
            }
        }
        Ok(processes)
    }

    /// `None` where the device cannot tell, and empty where nothing ran.
    fn usage(&mut self, device: &Device) -> Option<Vec<Usage>> {
        let usage = match device.process_utilization_stats(self.seen_until_micros) {
            Ok(usage) => usage,
            Err(NvmlError::NotFound) => Vec::new(),
            Err(_) => return None,
        };
        let newest = usage.iter().map(|sample| sample.timestamp).max();
        self.seen_until_micros = newest.unwrap_or(u64::MAX).min(now_micros());
        Some(usage)
    }
}

fn list(device: &Device) -> Result<Vec<ProcessInfo>, NvmlError> {
    let compute = || match device.running_compute_processes() {
        Err(NvmlError::FailedToLoadSymbol(_)) => device.running_compute_processes_v2(),
        listed => listed,
    };
    let mut processes = twice_if_outgrown(compute)?;
    // Not every device has these two kinds.
    processes.extend(twice_if_outgrown(|| device.running_graphics_processes()).unwrap_or_default());
    processes
        .extend(twice_if_outgrown(|| device.mps_running_compute_processes()).unwrap_or_default());
    Ok(processes)
}

/// A list is sized and then fetched, and processes can start in between.
fn twice_if_outgrown<T>(fetch: impl Fn() -> Result<T, NvmlError>) -> Result<T, NvmlError> {
    match fetch() {
        Err(NvmlError::InsufficientSize(_)) => fetch(),
        fetched => fetched,
    }
}

/// The driver leaves out processes that did nothing, so no sample means zero.
fn mean_percent(usage: &[Usage], pid: u32, percent: fn(&Usage) -> u32) -> Option<f64> {
    let all: Vec<u32> = usage.iter().filter(|sample| sample.pid == pid).map(percent).collect();
    let valid: Vec<u32> = all.iter().copied().filter(|&percent| percent <= 100).collect();
    match (all.len(), valid.len()) {
        (0, _) => Some(0.0),
        (_, 0) => None,
        (_, count) => Some(f64::from(valid.iter().sum::<u32>()) / count as f64),
    }
}
