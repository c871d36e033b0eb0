//! Jobs for the simulator to replay, from whichever kind of file.

use crate::Rows;

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    pub jobs: Rows<Job>,
    /// Submit times are Unix times. Numbers under `submit_s` are never taken for those.
    pub dated: bool,
    /// From submission to start, where the file has start times.
    pub observed_mean_wait_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub id: String,
    pub team: String,
    pub submitted_ms: i64,
    pub duration_ms: i64,
    pub gpus: u32,
}

#[derive(Default)]
pub(super) struct Waits {
    sum_ms: f64,
    count: u64,
}

impl Waits {
    pub fn add(&mut self, wait_ms: i64) {
        self.sum_ms += wait_ms as f64;
        self.count += 1;
    }

    pub fn mean_seconds(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum_ms / self.count as f64 / 1e3)
    }
}
