//! The scenario file: which GPUs the machine has, and what they are doing.

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, fs};

use serde::Deserialize;

use crate::call::{
    GPU_IS_LOST, INVALID_ARGUMENT, NOT_SUPPORTED, Outcome, Status, UNINITIALIZED, UNKNOWN,
};
use crate::models::Model;

static CURRENT: Mutex<Option<Arc<Scenario>>> = Mutex::new(None);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(default)]
    pub driver_version: String,
    /// A status that the driver answers with instead of working, such as 9 for "not loaded".
    driver_error: Option<Status>,
    /// No call returns while it is set.
    #[serde(default)]
    hung: bool,
    /// The library ends its process.
    #[serde(default)]
    crashes: bool,
    #[serde(default)]
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpu {
    pub model: Model,
    /// Share of the time in which a kernel runs.
    pub busy_percent: u32,
    /// Only GPM can see it.
    pub sm_percent: f64,
    pub encoder_percent: u32,
    /// The work comes in one burst each second, which a reading of the last moment misses.
    pub bursty: bool,
    /// The driver's bits for why the clocks are held down.
    pub throttle_reasons: u64,
    pub corrected_errors: u64,
    pub nvlink_errors: u64,
    pub pcie_replays: u64,
    pub remapped_rows: u64,
    pub remap_pending: bool,
    pub recovery_action: u64,
    /// Share of the time in which heat holds the clocks down.
    pub hot_percent: f64,
    /// In place of what its load would draw.
    watts: Option<f64>,
    pub lacks_energy: bool,
    /// GPM reads zero, whatever the load.
    pub gpm_stuck: bool,
    /// Every Xid so far. Adding one raises an event.
    pub xids: Vec<u64>,
    pub refuses_events: bool,
    /// It has fallen off the bus.
    lost: bool,
    /// No call about this GPU returns.
    hung: bool,
    /// Gives its UUID and PCI address. By default its index plus one.
    serial: Option<u32>,
    pub minor: Option<u32>,
    pub lanes: Option<u32>,
    /// GPUs with the same number are joined.
    pub nvlink_island: Option<u32>,
    pub pcie_switch: Option<u32>,
    /// Given, even empty, it is in MIG mode.
    pub slices: Option<Vec<Slice>>,
    pub processes: Vec<Process>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Slice {
    pub instance_id: u32,
    pub units: u32,
    busy_percent: u32,
    sm_percent: f64,
    pub processes: Vec<Process>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Process {
    pub pid: u32,
    pub memory_mib: u64,
    #[serde(default)]
    pub busy_percent: u32,
}

/// A device handle: its index plus one, so that none is null. A slice's has its own index above that.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(pub usize);

const SLICE_SHIFT: u32 = 16;

impl Handle {
    fn number(self) -> usize {
        self.0 % (1 << SLICE_SHIFT)
    }

    fn card(self) -> Outcome<Gpu> {
        let gpu = current()?.gpus.get(self.number().wrapping_sub(1)).cloned();
        if gpu.as_ref().is_some_and(|gpu| gpu.hung) {
            std::thread::sleep(Duration::from_secs(600));
        }
        Some(gpu.ok_or(INVALID_ARGUMENT)?).filter(|gpu| !gpu.lost).ok_or(GPU_IS_LOST)
    }

    /// A slice looks like a GPU with the slice's own load.
    pub fn gpu(self) -> Outcome<Gpu> {
        let card = self.card()?;
        Ok(match self.slice() {
            Ok(Slice { busy_percent, sm_percent, processes, .. }) => {
                Gpu { busy_percent, sm_percent, processes, slices: None, ..card }
            }
            Err(_) => card,
        })
    }

    /// For the calls that MIG mode does not support.
    pub fn whole_gpu(self) -> Outcome<Gpu> {
        Some(self.card()?).filter(|gpu| gpu.slices.is_none()).ok_or(NOT_SUPPORTED)
    }

    pub fn serial(self) -> Outcome<u32> {
        Ok(self.card()?.serial.unwrap_or(self.number() as u32))
    }

    pub fn of_slice(self, index: usize) -> Self {
        Self(self.0 | index << SLICE_SHIFT)
    }

    pub fn slice(self) -> Outcome<Slice> {
        let at = (self.0 >> SLICE_SHIFT).checked_sub(1).ok_or(INVALID_ARGUMENT)?;
        self.card()?.slices.into_iter().flatten().nth(at).ok_or(INVALID_ARGUMENT)
    }
}

pub fn reload() -> Outcome {
    let mut scenario = on_disk()?;
    while scenario.hung {
        std::thread::sleep(Duration::from_millis(100));
        scenario = on_disk()?;
    }
    if scenario.crashes {
        std::process::exit(139);
    }
    *CURRENT.lock().unwrap_or_else(PoisonError::into_inner) = Some(scenario);
    current().map(drop)
}

pub fn on_disk() -> Outcome<Arc<Scenario>> {
    read().map_err(|error| {
        eprintln!("cannot read GPUHERD_TEST_NVML_SCENARIO: {error}");
        UNKNOWN
    })
}

/// Parsed only when it has changed, so that the benchmark measures the agent.
fn read() -> Result<Arc<Scenario>, Box<dyn std::error::Error>> {
    type Version = (u64, SystemTime);
    static PARSED: Mutex<Option<(Version, Arc<Scenario>)>> = Mutex::new(None);
    let path = env::var("GPUHERD_TEST_NVML_SCENARIO")?;
    let file = fs::metadata(&path)?;
    let version = (file.ino(), file.modified()?);
    let mut parsed = PARSED.lock().unwrap_or_else(PoisonError::into_inner);
    match &*parsed {
        Some((known, scenario)) if *known == version => Ok(Arc::clone(scenario)),
        _ => {
            let scenario = Arc::new(toml::from_str(&fs::read_to_string(path)?)?);
            Ok(Arc::clone(&parsed.insert((version, scenario)).1))
        }
    }
}

pub fn current() -> Outcome<Arc<Scenario>> {
    let scenario = CURRENT.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let scenario = scenario.ok_or(UNINITIALIZED)?;
    scenario.driver_error.map_or(Ok(scenario), Err)
}

/// NVML stamps samples with the wall clock.
pub fn now_micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

impl Gpu {
    /// Between the model's idle and loaded figures, by how busy it is.
    pub fn between(&self, [idle, loaded]: [f64; 2]) -> f64 {
        idle + (loaded - idle) * f64::from(self.busy_percent.min(100)) / 100.0
    }

    pub fn watts(&self) -> f64 {
        self.watts.unwrap_or(self.between(self.model.spec().watts))
    }

    /// What a reading of the last moment sees.
    pub fn last_moment(&self, percent: u32) -> u32 {
        if self.bursty { 0 } else { percent }
    }
}
