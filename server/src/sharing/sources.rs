//! What each source has measured of a workload, and how that makes one profile. It is pure.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use gpuherd_protocol::sharing::{Curve, Mode, Probe, Resource};
use gpuherd_protocol::{Metric, Readings};
use gpuherd_scheduler::sharing::Profile;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A service's busiest hour comes round in this time.
const REMEMBERED: TimeDelta = TimeDelta::days(7);
const FADING: TimeDelta = TimeDelta::days(30);
/// Less is not worth a write.
const NOTICED_PERCENT: f64 = 1.0;

/// The live counter for each resource that has one. Occupancy says only a part of what blocks need.
pub const COUNTERS: [(Resource, Metric); 5] = [
    (Resource::BlockScheduler, Metric::SmOccupancy),
    (Resource::Fp32Pipeline, Metric::Fp32Activity),
    (Resource::Fp64Pipeline, Metric::Fp64Activity),
    (Resource::TensorPipeline, Metric::TensorActivity),
    (Resource::MemoryBandwidth, Metric::DramActivity),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ProfileSources)]
pub struct Sources {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live: Option<Live>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nsight_compute: Option<Kernels>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mps_probe: Option<Probed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_slice_probe: Option<Probed>,
}

/// Its busiest hour with a GPU to itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = LiveCounters)]
pub struct Live {
    /// The end of that hour.
    pub at: DateTime<Utc>,
    /// Means, without any that are estimates.
    pub metrics: Readings,
    pub peak_memory_bytes: Option<u64>,
    /// The GPU's.
    pub memory_total_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = KernelLoads)]
pub struct Kernels {
    pub at: DateTime<Utc>,
    pub launches: usize,
    /// By resource, while its kernels ran.
    #[schema(value_type = BTreeMap<String, f64>)]
    pub percents: BTreeMap<Resource, f64>,
    /// What the export lacked.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Probed {
    pub at: DateTime<Utc>,
    pub curves: Vec<Curve>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = PressureSource)]
pub enum Source {
    LiveCounters,
    NsightCompute,
    Probe,
    NotMeasured,
}

impl Source {
    pub fn label(self) -> &'static str {
        match self {
            Self::LiveCounters => "Live counters",
            Self::NsightCompute => "Nsight Compute",
            Self::Probe => "Probe",
            Self::NotMeasured => "Not measured",
        }
    }
}

impl Live {
    pub fn busy_percent(&self) -> Option<f64> {
        self.metrics.get(Metric::GraphicsActivity)
    }

    /// The busier of the two hours, and the higher peak. An old hour counts for less and less, so that
    /// what replaces it is a busy hour too, and not the first quiet night.
    #[must_use]
    pub fn or_busier(self, known: Option<&Self>) -> Self {
        let Some(known) = known else { return self };
        if known.at - self.at >= REMEMBERED {
            return known.clone();
        }
        let faded = (self.at - known.at - REMEMBERED).as_seconds_f64() / FADING.as_seconds_f64();
        let weight = 1.0 - faded.clamp(0.0, 1.0);
        let is_busier =
            self.busy_percent() > known.busy_percent().map(|own| weight * (own + NOTICED_PERCENT));
        let old_peak = known
            .peak_memory_bytes
            .map(|bytes| if is_busier { (weight * bytes as f64) as u64 } else { bytes });
        Self {
            peak_memory_bytes: self.peak_memory_bytes.max(old_peak),
            ..if is_busier { self } else { known.clone() }
        }
    }
}

impl Sources {
    /// Over all of its time. Without live counters, its kernels are taken to run all the time.
    pub fn percent(&self, resource: Resource) -> Option<(f64, Source)> {
        let (live, kernels) = (self.live.as_ref(), self.nsight_compute.as_ref());
        let counter = COUNTERS.iter().find(|own| own.0 == resource);
        let counted =
            counter.and_then(|own| Some((live?.metrics.get(own.1)?, Source::LiveCounters)));
        let busy = live.and_then(Live::busy_percent).unwrap_or(100.0) / 100.0;
        let exported = kernels
            .and_then(|own| Some((own.percents.get(&resource)? * busy, Source::NsightCompute)));
        // Only an export knows what registers and shared memory leave.
        if resource == Resource::BlockScheduler {
            exported.or(counted)
        } else {
            counted.or(exported)
        }
    }

    pub fn probes(&self) -> impl Iterator<Item = (Mode, &Probed)> {
        let both = [(Mode::Mps, &self.mps_probe), (Mode::TimeSlice, &self.time_slice_probe)];
        both.into_iter().filter_map(|(mode, own)| Some((mode, own.as_ref()?)))
    }

    pub fn profile(&self) -> Profile {
        let mut profile = Profile::default();
        if let Some(live) = &self.live {
            let share = |metric| Some(live.metrics.get(metric)? / 100.0);
            (profile.busy, profile.sm_activity) =
                (share(Metric::GraphicsActivity), share(Metric::SmActivity));
            profile.memory_bytes = live.peak_memory_bytes;
        }
        for resource in Resource::ALL {
            profile.set_load(resource, self.percent(resource).map(|own| own.0 / 100.0));
        }
        self.probes()
            .for_each(|(mode, own)| profile.add_probe(&Probe { mode, curves: own.curves.clone() }));
        profile
    }
}

#[cfg(test)]
#[test]
fn the_busiest_hour_and_the_highest_peak_stand_for_a_week_and_then_fade() {
    let live = |day, busy, peak| Live {
        at: DateTime::UNIX_EPOCH + TimeDelta::days(day),
        metrics: Readings::from_iter([(Metric::GraphicsActivity, busy)]),
        peak_memory_bytes: Some(peak),
        memory_total_bytes: None,
    };
    let known = live(10, 50.0, 8);
    for (new, expected) in [
        (live(11, 10.0, 9), live(10, 50.0, 9)),
        (live(11, 70.0, 2), live(11, 70.0, 8)),
        (live(18, 10.0, 2), live(10, 50.0, 8)),
        (live(32, 30.0, 2), live(32, 30.0, 4)),
        (live(47, 1.0, 2), live(47, 1.0, 2)),
        (live(1, 90.0, 9), live(10, 50.0, 8)),
    ] {
        assert_eq!(new.or_busier(Some(&known)), expected);
    }
}
