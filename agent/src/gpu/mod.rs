//! NVIDIA GPUs, through NVML.

mod buffered;
mod card;
mod gpm;
mod nvlink;
mod processes;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use gpuherd_protocol::{Device, Metric, Problem, Readings, limits};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use self::card::Card;

/// The driver's utilization buffers wrap after some seconds, so they are drained this often.
pub const BUFFER_SPAN: Duration = Duration::from_secs(10);

/// All of a host's GPUs over one interval.
#[derive(Default)]
pub struct Survey {
    pub driver_version: Option<String>,
    pub gpus: Vec<GpuReading>,
    pub problems: Vec<Problem>,
}

pub struct GpuReading {
    pub device: Device,
    pub measured: Measured,
    /// Each process's own use, by process id.
    pub processes: BTreeMap<u32, Readings>,
}

/// Readings gathered from the best source first.
#[derive(Default)]
pub struct Measured {
    pub readings: Readings,
    pub estimated: Vec<Metric>,
}

impl Measured {
    /// Asks `source` only if no better one has answered.
    fn fill(&mut self, metric: Metric, source: impl FnOnce() -> Option<f64>) {
        if self.readings.get(metric).is_none() {
            self.readings.set(metric, source());
        }
    }

    fn estimate(&mut self, metric: Metric, source: impl FnOnce() -> Option<f64>) {
        if self.readings.get(metric).is_none()
            && let Some(value) = source()
        {
            self.readings.set(metric, value);
            self.estimated.push(metric);
        }
    }
}

impl Survey {
    pub fn failed(problem: Problem) -> Self {
        Self { problems: vec![problem], ..Self::default() }
    }
}

pub fn load(library: &Path) -> Result<Nvml, Problem> {
    Nvml::builder().lib_path(library.as_os_str()).init().map_err(|error| driver_problem(&error))
}

pub struct Gpus<'nvml> {
    nvml: &'nvml Nvml,
    /// By index. `None` until that GPU can be opened.
    cards: Vec<Option<Card<'nvml>>>,
}

impl<'nvml> Gpus<'nvml> {
    /// Starts the first interval.
    pub fn open(nvml: &'nvml Nvml) -> Result<Self, Problem> {
        let count = nvml.device_count().map_err(|error| driver_problem(&error))?;
        Ok(Self { nvml, cards: (0..count).map(|index| Card::open(nvml, index).ok()).collect() })
    }

    pub fn drain_buffers(&mut self) {
        self.cards.iter_mut().flatten().for_each(Card::drain_buffers);
    }

    /// Ends one interval and starts the next. An error means that the driver needs loading again.
    pub fn read(&mut self) -> Result<Survey, Problem> {
        let count = self.nvml.device_count().map_err(|error| driver_problem(&error))?;
        self.cards.resize_with(self.cards.len().max(count as usize), || None);
        if self.cards.is_empty() {
            return Err(problem("no_gpus", "the NVIDIA driver is loaded but shows no GPU".into()));
        }
        let mut survey =
            Survey { driver_version: self.nvml.sys_driver_version().ok(), ..Survey::default() };
        for (index, slot) in (0..).zip(&mut self.cards) {
            let outcome = match slot {
                Some(card) => card.read(&mut survey),
                None => Card::open(self.nvml, index).map(|card| *slot = Some(card)),
            };
            if let Err(error) = outcome {
                let message = format!("GPU {index} cannot be read: {error}; see the kernel log");
                survey.problems.push(problem("gpu_unreadable", message));
            }
        }
        Ok(survey)
    }
}

fn driver_problem(error: &NvmlError) -> Problem {
    let fix = match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => {
            "install the NVIDIA driver, or pass --nvml-library PATH"
        }
        NvmlError::DriverNotLoaded => "load it with `modprobe nvidia`, or reboot",
        NvmlError::LibRmVersionMismatch => "reboot to finish the driver's upgrade",
        NvmlError::NoPermission => "give the agent's user access to /dev/nvidia*",
        _ => "check that `nvidia-smi` works",
    };
    problem("no_driver", format!("cannot use the NVIDIA driver ({error}); {fix}"))
}

fn problem(code: &str, mut message: String) -> Problem {
    message.truncate(message.floor_char_boundary(limits::TEXT_BYTES));
    Problem { code: code.to_owned(), message }
}

/// A running total, read as its growth.
#[derive(Default)]
struct Counter(Option<u64>);

impl Counter {
    /// Absent across a failed read or a reset, when the growth cannot be known.
    fn advance(&mut self, total: Option<u64>) -> Option<f64> {
        let before = std::mem::replace(&mut self.0, total);
        Some(total?.checked_sub(before?)? as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_is_absent_across_resets_and_failures() {
        let mut counter = Counter::default();
        let growth = [Some(10), Some(25), Some(3), Some(4), None, Some(9), Some(9)]
            .map(|total| counter.advance(total));
        assert_eq!(growth, [None, Some(15.0), None, Some(1.0), None, None, Some(0.0)]);
    }
}
