//! A profile as people read it: a line for each resource, and the bottleneck in words. It is pure.

use gpuherd_protocol::sharing::{Mode, Resource};
use gpuherd_scheduler::sharing::Profile;
use serde::Serialize;
use utoipa::ToSchema;

use super::advice::rounded;
use super::profiles::Entry;
use super::sources::{Source, Sources};
use crate::format::{capitalised, percent};

/// Of a resource while kernels run. Few kernels get much beyond it.
const NEAR_LIMIT: f64 = 0.6;
const SENSITIVE: f64 = 1.2;
const MOSTLY_IDLE: f64 = 0.5;
/// Of the SMs, while kernels run.
const NARROW: f64 = 0.3;

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = SharingProfile)]
pub struct ProfileView {
    /// Null until something is stored under its name.
    pub id: Option<i64>,
    /// Runs with the same name share it, on this model.
    pub name: String,
    pub model: String,
    /// A sentence.
    pub bottleneck: String,
    /// One for each resource.
    pub pressures: Vec<Pressure>,
    /// What those rest on. Memory is in `live`.
    pub sources: Sources,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Pressure {
    pub resource: Resource,
    pub source: Source,
    /// Of what the GPU has, over all of its time.
    pub percent: Option<f64>,
    /// From a probe under MPS: its worst beside this resource's stressor.
    pub slowdown: Option<f64>,
    /// The stressor's worst beside it.
    pub stressor_slowdown: Option<f64>,
}

impl From<Entry> for ProfileView {
    fn from(Entry { id, name, model, sources }: Entry) -> Self {
        let profile = sources.profile();
        let pressure = |resource| {
            let (counted, probed) =
                (sources.percent(resource), profile.response(Mode::Mps, resource));
            Pressure {
                resource,
                source: counted
                    .map(|own| own.1)
                    .or(probed.map(|_| Source::Probe))
                    .unwrap_or(Source::NotMeasured),
                percent: counted.map(|own| (own.0 * 10.0).round() / 10.0),
                slowdown: probed.map(|own| rounded(1.0 + own.sensitivity)),
                stressor_slowdown: probed.and_then(|own| Some(rounded(1.0 + own.pressure?))),
            }
        };
        Self {
            id,
            name,
            model,
            bottleneck: bottleneck(&profile),
            pressures: Resource::ALL.map(pressure).into(),
            sources,
        }
    }
}

impl ProfileView {
    /// Its peak, and what the GPU has.
    pub fn memory(&self) -> Option<(f64, Option<f64>)> {
        let live = self.sources.live.as_ref()?;
        Some((live.peak_memory_bytes? as f64, live.memory_total_bytes.map(|bytes| bytes as f64)))
    }
}

/// Having many blocks resident slows others, and is no limit on the workload itself.
fn bottleneck(profile: &Profile) -> String {
    let most = |of: &dyn Fn(Resource) -> Option<f64>| {
        let each = Resource::ALL.into_iter().filter(|&own| own != Resource::BlockScheduler);
        each.filter_map(|own| Some((own.label(), of(own)?))).max_by(|a, b| a.1.total_cmp(&b.1))
    };
    let (busy, shown) =
        (profile.busy.unwrap_or(1.0).max(0.01), |share: f64| percent(100.0 * share.min(1.0)));
    let fullest = most(&|own| Some(profile.load(own)? / busy));
    let sorest = most(&|own| Some(1.0 + profile.response(Mode::Mps, own)?.sensitivity));
    match (fullest, sorest, profile.sm_activity.map(|own| own / busy)) {
        _ if busy < MOSTLY_IDLE => format!("Its bottleneck is outside the GPU, which waits {} of the time for input, the CPU or requests.", shown(1.0 - busy)),
        (Some((label, share @ NEAR_LIMIT..)), ..) => format!("{} is its bottleneck: its kernels use {} of it.", capitalised(label), shown(share)),
        (_, Some((label, slowdown @ SENSITIVE..)), _) => format!("It depends most on {label}: a neighbour that fills that makes it take {slowdown:.2} times as long."),
        (.., Some(share @ ..NARROW)) => format!("Small kernels are its bottleneck: they keep the GPU {} busy, on only {} of the SMs.", shown(busy), shown(share)),
        (Some((label, share)), ..) => format!("Nothing that was measured is near its limit. The fullest is {label}, at {} while its kernels run.", shown(share)),
        (_, Some(_), _) => "No stressor that was tried slows it much.".into(),
        _ if profile.busy.is_some() => format!("It keeps the GPU {} busy. What limits it there is not measured.", shown(busy)),
        _ => "Its bottleneck is not measured. Ten active minutes with a GPU to itself would begin to show it.".into(),
    }
}

#[cfg(test)]
#[test]
fn the_bottleneck_is_the_strongest_thing_that_is_known() {
    for (busy, sms, bandwidth, expected) in [
        (Some(0.2), Some(0.01), Some(0.19), "outside the GPU, which waits 80"),
        (Some(0.8), Some(0.7), Some(0.6), "Memory bandwidth is its bottleneck: its kernels use 75"),
        (Some(1.0), Some(0.01), Some(0.01), "Small kernels"),
        (Some(1.0), Some(0.9), Some(0.3), "Nothing that was measured"),
        (Some(1.0), None, None, "What limits it there is not measured"),
        (None, None, None, "Its bottleneck is not measured"),
    ] {
        let mut profile = Profile::default();
        (profile.busy, profile.sm_activity) = (busy, sms);
        profile.set_load(Resource::MemoryBandwidth, bandwidth);
        profile.set_load(Resource::BlockScheduler, Some(1.0));
        assert!(bottleneck(&profile).contains(expected), "{}", bottleneck(&profile));
    }
}
