//! What a replay is given.

use crate::Millis;
use crate::site::TeamIndex;

#[derive(Clone, Debug)]
pub struct Trace {
    pub hosts: u32,
    pub gpus_per_host: u32,
    pub teams: Vec<TraceTeam>,
    /// In order of submission. None is larger than the fleet.
    pub jobs: Vec<TraceJob>,
}

#[derive(Clone, Debug)]
pub struct TraceTeam {
    pub name: String,
    /// Its quota, or its silo. Silos come to the whole fleet.
    pub gpus: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceJob {
    pub team: TeamIndex,
    pub submitted: Millis,
    pub duration: Millis,
    pub gpus: u32,
}

impl Trace {
    pub fn gpus(&self) -> u32 {
        self.hosts * self.gpus_per_host
    }
}

impl TraceJob {
    pub fn gpu_time(&self) -> f64 {
        self.duration as f64 * f64::from(self.gpus)
    }
}
