//! Means over a whole interval from the driver's own sample buffers. A single reading covers under
//! a second, and would call a bursty job idle.

use chrono::Utc;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::Sampling;
use nvml_wrapper::enums::device::SampleValue;

/// NVML stamps its samples with the wall clock, in microseconds.
pub fn now_micros() -> u64 {
    Utc::now().timestamp_micros().try_into().unwrap_or(0)
}

pub struct BufferedMean {
    kind: Sampling,
    seen_until_micros: u64,
    percent_micros: f64,
    micros: f64,
}

impl BufferedMean {
    pub fn new(kind: Sampling) -> Self {
        Self { kind, seen_until_micros: now_micros(), percent_micros: 0.0, micros: 0.0 }
    }

    pub fn drain(&mut self, device: &Device) {
        let samples = device.samples(self.kind, self.seen_until_micros).unwrap_or_default();
        let percents = samples.iter().filter_map(|sample| match sample.value {
            SampleValue::U32(percent) => Some((sample.timestamp, percent)),
            _ => None,
        });
        self.add(percents.collect());
        // After the clock steps back, newer samples carry older stamps.
        self.seen_until_micros = self.seen_until_micros.min(now_micros());
    }

    fn add(&mut self, mut samples: Vec<(u64, u32)>) {
        samples.sort_unstable();
        for (stamp_micros, percent) in samples {
            let micros = stamp_micros.saturating_sub(self.seen_until_micros) as f64;
            self.seen_until_micros = self.seen_until_micros.max(stamp_micros);
            if percent <= 100 {
                self.percent_micros += f64::from(percent) * micros;
                self.micros += micros;
            }
        }
    }

    /// The mean of what was drained since the last call.
    pub fn take(&mut self) -> Option<f64> {
        let (sum, micros) = (self.percent_micros, self.micros);
        (self.percent_micros, self.micros) = (0.0, 0.0);
        (micros > 0.0).then(|| sum / micros)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_weigh_by_time_and_repeats_or_garbage_do_not_count() {
        let mut mean = BufferedMean::new(Sampling::GpuUtilization);
        mean.seen_until_micros = 1_000;
        mean.add(vec![(1_400, 0), (900, 100), (1_100, 100)]);
        mean.add(vec![(1_400, 100), (1_500, 808_334_905)]);
        assert_eq!(mean.take(), Some(25.0));
        assert_eq!(mean.take(), None);
    }
}
