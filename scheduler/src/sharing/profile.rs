//! What is known of one workload, running alone on one model of GPU.

use gpuherd_protocol::sharing::{Curve, Mode, Probe, Resource};

const RESOURCES: usize = Resource::ALL.len();

/// Shares are from 0 to 1, and over all of its time. What is absent was not measured.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Profile {
    /// Any kernel ran.
    pub busy: Option<f64>,
    pub sm_activity: Option<f64>,
    pub memory_bytes: Option<u64>,
    loads: [Option<f64>; RESOURCES],
    /// Under time-slicing, and under MPS.
    responses: [[Option<Response>; RESOURCES]; 2],
}

/// Slowdowns beside one stressor, less one. Each is the worst on its curve, since a cache hurts most at a
/// middling size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Response {
    pub sensitivity: f64,
    pub tail_sensitivity: Option<f64>,
    /// What the stressor suffered.
    pub pressure: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Sharer<'a> {
    pub profile: &'a Profile,
    /// 1.2 for a budget of 20%.
    pub most_slowdown: f64,
    pub is_latency_critical: bool,
}

impl Profile {
    pub fn load(&self, resource: Resource) -> Option<f64> {
        self.loads[resource as usize]
    }

    pub fn set_load(&mut self, resource: Resource, load: Option<f64>) {
        self.loads[resource as usize] = load;
    }

    pub fn response(&self, mode: Mode, resource: Resource) -> Option<Response> {
        self.responses.get(mode as usize)?[resource as usize]
    }

    pub fn add_probe(&mut self, probe: &Probe) {
        let Some(responses) = self.responses.get_mut(probe.mode as usize) else { return };
        probe.curves.iter().for_each(|own| responses[own.resource as usize] = Response::of(own));
    }
}

impl Response {
    fn of(Curve { points, .. }: &Curve) -> Option<Self> {
        fn worst(slowdowns: impl Iterator<Item = f64>) -> Option<f64> {
            slowdowns.reduce(f64::max).map(|slowdown| (slowdown - 1.0).max(0.0))
        }
        Some(Self {
            sensitivity: worst(points.iter().map(|point| point.slowdown))?,
            tail_sensitivity: worst(points.iter().filter_map(|point| point.p90_slowdown)),
            pressure: worst(points.iter().filter_map(|point| point.stressor_slowdown)),
        })
    }
}

/// In whole millionths, so that the order cannot matter.
pub(super) fn total(amounts: impl IntoIterator<Item = f64>) -> f64 {
    amounts.into_iter().map(|amount| (amount * 1e6).round()).sum::<f64>() / 1e6
}
