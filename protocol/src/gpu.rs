//! One GPU over one interval, as any source describes it, on its way into a sample.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Device, DeviceSample, Holder, Metric, Readings, Scope, Slice};

/// Of the power limit. Small cards draw half of theirs just to keep a context open.
const WORKING_POWER_SHARE: f64 = 0.7;

#[derive(Default, Serialize, Deserialize)]
pub struct Gpu {
    pub device: Device,
    pub usage: Usage,
    /// Error counts since the driver started.
    pub totals: Readings,
    /// `Some` in MIG mode, where they stand in for the GPU's own engines and processes.
    pub slices: Option<Vec<GpuSlice>>,
    /// Whether its Xids would be among the survey's events.
    pub is_watched: bool,
    pub is_from_dcgm: bool,
}

/// A MIG GPU instance.
#[derive(Default, Serialize, Deserialize)]
pub struct GpuSlice {
    pub instance_id: u32,
    /// Its compute size: the 3 of `3g.40gb`.
    pub units: u32,
    pub share: f64,
    /// One for each compute instance in it.
    pub uuids: Vec<String>,
    /// Such as `3g.40gb`, where it is all one compute instance.
    pub profile: Option<String>,
    pub usage: Usage,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Usage {
    pub measured: Measured,
    /// Each process's own use, by process id.
    pub processes: BTreeMap<u32, Readings>,
}

/// Readings gathered from the best source first.
#[derive(Default, Serialize, Deserialize)]
pub struct Measured {
    pub readings: Readings,
    /// By name.
    pub estimated: Vec<String>,
    /// Impossible values, which are left out so that another source can answer.
    pub discarded: u64,
}

impl Measured {
    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.readings.get(metric)
    }

    /// Asks `source` only if no better one has answered, and says whether it took the answer.
    pub fn fill(&mut self, metric: Metric, source: impl FnOnce() -> Option<f64>) -> bool {
        if self.get(metric).is_some() {
            return false;
        }
        let Some(value) = source() else { return false };
        match metric.accepts(value) {
            true => self.readings.set(metric, value),
            false => self.discarded += 1,
        }
        metric.accepts(value)
    }

    pub fn estimate(&mut self, metric: Metric, source: impl FnOnce() -> Option<f64>) {
        if self.fill(metric, source) {
            self.estimated.push(metric.name().to_owned());
        }
    }

    pub fn is_estimate(&self, metric: Metric) -> bool {
        self.estimated.iter().any(|name| name == metric.name())
    }

    pub fn remove(&mut self, unwanted: impl Fn(Metric) -> bool) {
        self.readings.retain(|metric| !unwanted(metric));
        self.estimated.retain(|name| !Metric::from_name(name).is_some_and(&unwanted));
    }

    /// Takes what `other` measured, where this has nothing or only an estimate.
    pub fn improve(&mut self, other: &Self) {
        self.discarded += other.discarded;
        for (metric, value) in other.readings.iter() {
            if !other.is_estimate(metric) {
                let is_rough = self.is_estimate(metric);
                self.remove(|own| own == metric && is_rough);
                self.fill(metric, || Some(value));
            }
        }
    }

    /// Call it when only the profiler has answered. Its counters can stick at zero after a fault, and
    /// have if the driver's plain reading is at least `least_percent`.
    pub fn drop_stuck_profile(&mut self, plain_busy_percent: Option<f64>, least_percent: f64) {
        let is_busy =
            plain_busy_percent.is_some_and(|percent| (least_percent..=100.0).contains(&percent));
        if is_busy && self.get(Metric::GraphicsActivity) == Some(0.0) {
            self.remove(is_engine);
        }
    }
}

impl Gpu {
    /// Call it once every source has answered for an interval of so many seconds.
    pub fn settle(&mut self, seconds: u32) {
        self.drop_stuck_activity();
        let measured = &mut self.usage.measured;
        // For a card without the counter, across its reset, and for DCGM's, which moves in steps.
        let watts = measured.get(Metric::Power);
        measured.estimate(Metric::Energy, || Some(watts? * f64::from(seconds)));
    }

    /// With its slices'.
    pub fn discarded(&self) -> u64 {
        let slices = self.slices.iter().flatten().map(|slice| &slice.usage);
        slices.chain([&self.usage]).map(|usage| usage.measured.discarded).sum()
    }

    /// Takes as readings the errors since the totals were `last`, and brings those up to date.
    pub fn count_errors(&mut self, last: &mut Readings) {
        for (metric, total) in self.totals.iter() {
            // A smaller total began again from zero.
            let growth = |before| if total >= before { total - before } else { total };
            self.usage.measured.fill(metric, || last.get(metric).map(growth));
            last.set(metric, total);
        }
    }

    /// `holders` is given a slice's place among the slices, or `None` for the whole GPU.
    pub fn into_sample(
        self,
        mut holders: impl FnMut(Option<usize>) -> Vec<Holder>,
    ) -> DeviceSample {
        let is_sliced = self.slices.is_some();
        let slices = self.slices.into_iter().flatten().enumerate().map(|(at, slice)| Slice {
            id: format!("{}g-{}", slice.units, slice.instance_id),
            uuid: slice.profile.as_ref().and(slice.uuids.into_iter().next()),
            profile: slice.profile,
            share: slice.share,
            holders: holders(Some(at)),
            metrics: slice.usage.measured.readings.rounded(),
            estimated: slice.usage.measured.estimated,
        });
        let mut slices = Vec::from_iter(slices);
        // In MIG mode with no slice a GPU can run nothing, and must not look free for work.
        if is_sliced && slices.is_empty() {
            slices.push(Slice { id: "unsliced".into(), share: 1.0, ..Slice::default() });
        }
        DeviceSample {
            uuid: self.device.uuid,
            holders: holders(None),
            metrics: self.usage.measured.readings.rounded(),
            estimated: self.usage.measured.estimated,
            slices,
            xids: Vec::new(),
        }
    }

    /// A GPU that draws a working GPU's power is not idle, whatever its counters say.
    fn drop_stuck_activity(&mut self) {
        let whole = &mut self.usage.measured;
        let draws = whole.get(Metric::Power).zip(whole.get(Metric::PowerLimit));
        let works =
            draws.is_some_and(|(watts, limit)| limit > 0.0 && watts >= limit * WORKING_POWER_SHARE);
        let slices = self.slices.iter_mut().flatten().map(|slice| &mut slice.usage.measured);
        let all = Vec::from_iter(slices.chain([whole]));
        let mut readings = all.iter().flat_map(|measured| measured.readings.iter());
        let shows_nothing = readings.all(|(metric, value)| !is_engine(metric) || value == 0.0);
        drop(readings);
        if works && shows_nothing {
            all.into_iter().for_each(|measured| measured.remove(is_engine));
        }
    }
}

pub fn is_engine(metric: Metric) -> bool {
    metric.spec().scope == Scope::Engine
}

/// As Linux writes it. The driver's log has no function digit, and NVML has a longer domain.
pub fn pci_address(text: &str) -> Option<String> {
    let mut parts = text.trim().split('.').next()?.split(':');
    let mut number = || u32::from_str_radix(parts.next()?, 16).ok();
    let (domain, bus, device) = (number()?, number()?, number()?);
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_value_is_counted_and_the_next_source_answers() {
        let mut measured = Measured::default();
        measured.fill(Metric::GraphicsActivity, || Some(808_334_905.0));
        measured.estimate(Metric::GraphicsActivity, || Some(40.0));
        measured.estimate(Metric::GraphicsActivity, || Some(50.0));
        assert_eq!((measured.get(Metric::GraphicsActivity), measured.discarded), (Some(40.0), 1));
        assert_eq!(measured.estimated, ["graphics_activity_percent"]);
    }

    #[test]
    fn every_spelling_of_an_address_is_the_same_address() {
        for text in ["00000000:9B:00.0", "0000:9b:00", "0000:9b:00.0"] {
            assert_eq!(pci_address(text).unwrap(), "0000:9b:00.0");
        }
        assert_eq!(pci_address("9b:00"), None);
    }
}
