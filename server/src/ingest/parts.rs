//! Divides each device into parts and gives each part its state. Every GPU-hour and every cost
//! follows from what is decided here.

use std::collections::BTreeMap;

use gpuherd_protocol::{DeviceSample, Holder, Metric, Readings, Sample, Scope};

use super::own_use;
use crate::telemetry::{Part, Reading, State, StoredDevice, StoredSample, WHOLE};

const ACTIVE_FROM_PERCENT: f64 = 1.0;

/// The dictionary's numbers for everything that a batch names.
pub struct Ids<'a> {
    pub devices: BTreeMap<&'a str, i64>,
    pub holders: BTreeMap<&'a str, HolderIds>,
}

#[derive(Clone, Copy, Default)]
pub struct HolderIds {
    pub workload: i64,
    pub owner: i64,
}

pub struct Divider<'a> {
    ids: &'a Ids<'a>,
    pub dropped_readings: usize,
}

impl<'a> Divider<'a> {
    pub fn new(ids: &'a Ids<'a>) -> Self {
        Self { ids, dropped_readings: 0 }
    }

    pub fn sample(&mut self, sample: &Sample) -> StoredSample {
        StoredSample {
            host: self.readings(&sample.metrics, &[], true),
            devices: sample.devices.iter().filter_map(|device| self.device(device)).collect(),
        }
    }

    fn device(&mut self, sample: &DeviceSample) -> Option<StoredDevice> {
        let device = *self.ids.devices.get(sample.uuid.as_str())?;
        let mut readings = self.readings(&sample.metrics, &sample.estimated, false);
        if !sample.xids.is_empty() && valid(&sample.metrics, Metric::XidErrors).is_none() {
            readings.push(Reading::new(Metric::XidErrors, sample.xids.len() as u32, false));
        }
        if sample.slices.is_empty() {
            let mut parts = self.parts(WHOLE, &sample.holders, &sample.metrics, None);
            own_use::attribute(&readings, &mut parts);
            return Some(StoredDevice { device, readings, parts });
        }

        // Shares that were rounded up can pass one, and then shrink to fit.
        let mut shares: Vec<f64> = sample.slices.iter().map(|slice| slice.share).collect();
        shares.push((1.0 - shares.iter().sum::<f64>()).max(0.0));
        let sizes = apportion(WHOLE, &shares);
        let mut parts = Vec::new();
        for (slice, &size) in sample.slices.iter().zip(&sizes) {
            let own = self.readings(&slice.metrics, &slice.estimated, false);
            let mut of_slice = self.parts(size, &slice.holders, &slice.metrics, Some(&own));
            own_use::attribute(&own, &mut of_slice);
            parts.extend(of_slice);
        }
        let unsliced = sizes[sample.slices.len()];
        parts.extend(self.parts(unsliced, &[], &Readings::default(), Some(&[])));

        // Without privileges, NVML gives memory for the slices and not for their parent.
        if valid(&sample.metrics, Metric::MemoryUsed).is_none() {
            let used = sample.slices.iter().map(|slice| valid(&slice.metrics, Metric::MemoryUsed));
            let steps = used.sum::<Option<f64>>().and_then(|sum| Metric::MemoryUsed.to_steps(sum));
            readings.extend(steps.map(|steps| Reading::new(Metric::MemoryUsed, steps, false)));
        }
        Some(StoredDevice { device, readings, parts })
    }

    /// Splits a device, or one slice of it, among its holders.
    fn parts(
        &mut self,
        size: u32,
        holders: &[Holder],
        metrics: &Readings,
        slice: Option<&[Reading]>,
    ) -> Vec<Part> {
        let state = state(metrics, !holders.is_empty());
        let part = |size, ids: HolderIds, holder| Part {
            size,
            state,
            owner: ids.owner,
            workload: ids.workload,
            slice: slice.map(<[Reading]>::to_vec),
            holder,
        };
        let mut parts = Vec::new();
        if holders.is_empty() {
            parts.push(part(size, HolderIds::default(), Vec::new()));
        }
        let (holders, shares) = self.shares(holders);
        for (holder, size) in holders.iter().zip(apportion(size, &shares)) {
            let ids = self.ids.holders.get(holder.workload.as_str()).copied().unwrap_or_default();
            parts.push(part(size, ids, self.readings(&holder.metrics, &[], false)));
        }
        parts.retain(|part| part.size > 0);
        parts
    }

    /// Each workload once, weighted by its share if all state one, and otherwise equally.
    fn shares<'h>(&mut self, listed: &'h [Holder]) -> (Vec<&'h Holder>, Vec<f64>) {
        let mut merged: BTreeMap<&str, (&Holder, Option<f64>)> = BTreeMap::new();
        for holder in listed {
            let share = holder.share.filter(|share| (0.0..=1.0).contains(share));
            self.dropped_readings += usize::from(share != holder.share);
            let (_, sum) = merged.entry(&holder.workload).or_insert((holder, Some(0.0)));
            *sum = sum.zip(share).map(|(sum, share)| sum + share);
        }
        let (holders, shares): (Vec<_>, Vec<_>) = merged.into_values().unzip();
        let stated = shares.into_iter().collect::<Option<Vec<f64>>>();
        let stated = stated.filter(|shares| shares.iter().any(|&share| share > 0.0));
        let shares = stated.unwrap_or_else(|| vec![1.0; holders.len()]);
        (holders, shares)
    }

    /// A host's metric on a device, or the reverse, is ignored like an unknown one.
    fn readings(
        &mut self,
        readings: &Readings,
        estimated: &[String],
        of_host: bool,
    ) -> Vec<Reading> {
        let mut kept = Vec::with_capacity(readings.iter().count());
        for (metric, value) in readings.iter() {
            let scope = metric.spec().scope;
            if scope == Scope::Holder || (scope == Scope::Host) != of_host {
                continue;
            }
            let is_estimate = estimated.iter().any(|name| name == metric.name());
            match metric.to_steps(value) {
                Some(steps) => kept.push(Reading::new(metric, steps, is_estimate)),
                None => self.dropped_readings += 1,
            }
        }
        kept
    }
}

pub fn is_memory(bytes: u64) -> bool {
    Metric::MemoryUsed.accepts(bytes as f64)
}

fn valid(readings: &Readings, metric: Metric) -> Option<f64> {
    readings.get(metric).filter(|&value| metric.accepts(value))
}

fn state(readings: &Readings, held: bool) -> State {
    let engines = [Metric::GraphicsActivity, Metric::EncoderActivity, Metric::DecoderActivity];
    let busy = |metric| valid(readings, metric).is_some_and(|value| value >= ACTIVE_FROM_PERCENT);
    if engines.into_iter().any(busy) {
        State::Active
    } else if !held {
        State::Unallocated
    } else if valid(readings, Metric::GraphicsActivity).is_some() {
        State::Idle
    } else {
        State::Unknown
    }
}

/// Whole numbers in proportion to `weights`. Rounding the running total makes them sum to `total`.
fn apportion(total: u32, weights: &[f64]) -> Vec<u32> {
    let sum: f64 = weights.iter().sum();
    let (mut running, mut given) = (0.0, 0);
    let size = |weight: &f64| {
        running += weight;
        let due = (running / sum * f64::from(total)).round() as u32;
        due - std::mem::replace(&mut given, due)
    };
    weights.iter().map(size).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use State::{Active, Idle, Unallocated, Unknown};

    fn divide(mut device: Value) -> (StoredDevice, usize) {
        device["uuid"] = "gpu".into();
        let holder = |workload| HolderIds { workload, owner: 0 };
        let ids = Ids {
            devices: [("gpu", 1)].into(),
            holders: [("a", holder(1)), ("b", holder(2)), ("c", holder(3))].into(),
        };
        let mut divider = Divider::new(&ids);
        let stored = divider.device(&serde_json::from_value(device).unwrap()).unwrap();
        (stored, divider.dropped_readings)
    }

    fn sizes(holders: Value) -> Vec<u32> {
        divide(json!({ "holders": holders })).0.parts.iter().map(|part| part.size).collect()
    }

    #[test]
    fn states_follow_activity_and_holders() {
        for (graphics, encoder, held, expected) in [
            (Some(1.0), None, true, Active),
            (Some(50.0), None, false, Active),
            (Some(0.0), Some(1.0), true, Active),
            (None, Some(30.0), true, Active),
            (Some(0.99), Some(0.0), true, Idle),
            (Some(0.0), Some(900.0), true, Idle),
            (None, None, true, Unknown),
            (None, Some(0.0), true, Unknown),
            (Some(808.0), None, true, Unknown),
            (Some(0.0), None, false, Unallocated),
            (None, None, false, Unallocated),
        ] {
            let mut readings = Readings::default();
            readings.set(Metric::GraphicsActivity, graphics);
            readings.set(Metric::EncoderActivity, encoder);
            assert_eq!(state(&readings, held), expected, "{readings:?}, held: {held}");
        }
    }

    #[test]
    fn holders_split_by_share_only_if_all_state_one() {
        let holder = |name, share: Option<f64>| json!({"workload": name, "share": share});
        let (a, b) = (|share| holder("a", share), |share| holder("b", share));
        assert_eq!(sizes(json!([a(Some(0.1)), b(Some(0.3))])), [WHOLE / 4, WHOLE / 4 * 3]);
        assert_eq!(sizes(json!([a(Some(0.25))])), [WHOLE]);
        assert_eq!(sizes(json!([a(Some(0.1)), b(None), holder("c", None)])), [WHOLE / 3; 3]);
        assert_eq!(sizes(json!([a(Some(0.0)), b(Some(0.0))])), [WHOLE / 2; 2]);
        assert_eq!(sizes(json!([a(Some(7.0)), b(Some(0.1))])), [WHOLE / 2; 2]);
        assert_eq!(sizes(json!([a(None), b(None), a(None)])), [WHOLE / 2; 2]);
    }

    #[test]
    fn slices_have_their_own_states_and_the_rest_is_unallocated() {
        let (device, dropped) = divide(json!({
            "metrics": {"graphics_activity_percent": 90, "power_watts": -1},
            "slices": [
                {"id": "1", "share": 3.0 / 7.0, "holders": [{"workload": "a"}],
                 "metrics": {"graphics_activity_percent": 80, "memory_used_bytes": 3072}},
                {"id": "2", "share": 1.0 / 7.0, "holders": [{"workload": "b"}],
                 "metrics": {"memory_used_bytes": 1024}},
            ],
        }));
        let parts = device.parts.iter().map(|part| (part.size * 7 / WHOLE, part.state));
        assert_eq!(Vec::from_iter(parts), [(3, Active), (1, Unknown), (3, Unallocated)]);
        assert!(device.readings.contains(&Reading::new(Metric::MemoryUsed, 4, false)));
        assert_eq!(dropped, 1);
    }

    #[test]
    fn parts_always_sum_to_the_whole() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let scale = [1.0, 1e-3, 5e-324][rng.usize(..3)];
            let weights: Vec<f64> =
                (0..rng.usize(1..40)).map(|_| (1.0 + rng.f64()) * scale).collect();
            assert_eq!(apportion(WHOLE, &weights).iter().sum::<u32>(), WHOLE, "{weights:?}");
        }
    }
}
