//! A host's GPUs over one interval, as any source describes them.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Problem;
pub use gpuherd_protocol::gpu::{Gpu, GpuSlice, Measured, Usage, is_engine, pci_address};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    pub driver_version: Option<String>,
    pub gpus: Vec<Gpu>,
    pub problems: Vec<Problem>,
    pub events: Vec<XidEvent>,
}

/// An Xid with no text, as the driver's events and DCGM tell of them.
#[derive(Clone, Serialize, Deserialize)]
pub struct XidEvent {
    pub uuid: String,
    pub time: DateTime<Utc>,
    pub code: u16,
}

impl Survey {
    pub fn discarded(&self) -> u64 {
        self.gpus.iter().map(Gpu::discarded).sum()
    }

    /// Adds what a second source knows of the same GPUs. Its other GPUs may be stale rows.
    pub fn improve(&mut self, other: Self) {
        for more in &other.gpus {
            let Some(gpu) = self.gpus.iter_mut().find(|gpu| gpu.device.uuid == more.device.uuid)
            else {
                continue;
            };
            if gpu.slices.is_some() == more.slices.is_some() {
                gpu.usage.measured.improve(&more.usage.measured);
            }
            for slice in gpu.slices.iter_mut().flatten() {
                let mut others = more.slices.iter().flatten();
                if let Some(same) = others.find(|other| other.instance_id == slice.instance_id) {
                    slice.usage.measured.improve(&same.usage.measured);
                }
            }
        }
        self.problems.extend(other.problems);
    }
}
