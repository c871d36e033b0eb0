//! The scenario file: which GPUs the machine has, and what they are doing.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs};

use serde::Deserialize;

use crate::call::{GPU_IS_LOST, INVALID_ARGUMENT, Outcome, Status, UNINITIALIZED, UNKNOWN};
use crate::models::Model;

static CURRENT: Mutex<Option<Arc<Scenario>>> = Mutex::new(None);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(default)]
    pub driver_version: String,
    /// A status that the driver answers with instead of working, such as 9 for "not loaded".
    driver_error: Option<Status>,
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
    /// It has fallen off the bus.
    lost: bool,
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

/// A device handle: its index plus one, so that none is null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(pub usize);

impl Handle {
    pub fn gpu(self) -> Outcome<Gpu> {
        let gpu = current()?.gpus.get(self.0.wrapping_sub(1)).cloned().ok_or(INVALID_ARGUMENT)?;
        if gpu.lost { Err(GPU_IS_LOST) } else { Ok(gpu) }
    }
}

pub fn reload() -> Outcome {
    let scenario = read().map_err(|error| {
        eprintln!("cannot read GPUHERD_TEST_NVML_SCENARIO: {error}");
        UNKNOWN
    })?;
    *CURRENT.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(scenario));
    current().map(drop)
}

fn read() -> Result<Scenario, Box<dyn std::error::Error>> {
    Ok(toml::from_str(&fs::read_to_string(env::var("GPUHERD_TEST_NVML_SCENARIO")?)?)?)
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

    /// What a reading of the last moment sees.
    pub fn last_moment(&self, percent: u32) -> u32 {
        if self.bursty { 0 } else { percent }
    }
}
