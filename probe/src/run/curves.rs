//! From timings to the points of a curve.

use std::time::Duration;

use gpuherd_protocol::sharing::Point;

use crate::rate::Mark;
use crate::stressors::Intensity;

/// With fewer, the 90th percentile is just the largest.
const LEAST_FOR_P90: usize = 10;
/// Latencies that come within less were printed all at once, at some time after the work.
const LEAST_SERVING_SECONDS: f64 = 1.0;

/// Of one run, or the medians of several.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// The run's seconds, or its median latency in the command's own unit. Above 0.
    pub typical: f64,
    pub p90: Option<f64>,
}

impl Timing {
    pub fn of_run(elapsed: Duration) -> Self {
        Self { typical: elapsed.as_secs_f64().max(f64::MIN_POSITIVE), p90: None }
    }

    pub fn of_latencies(latencies: &mut [f64]) -> Option<Self> {
        let typical = median(latencies).filter(|&median| median > 0.0)?;
        let count = latencies.len();
        let p90 = (count >= LEAST_FOR_P90).then(|| latencies[(count * 9).div_ceil(10) - 1]);
        Some(Self { typical, p90 })
    }

    pub fn median_of(runs: &[Self]) -> Option<Self> {
        let typical = median(&mut Vec::from_iter(runs.iter().map(|run| run.typical)))?;
        Some(Self { typical, p90: median_of_all(runs.iter().map(|run| run.p90)) })
    }
}

/// A stressor's marks around one run.
pub struct Marks {
    pub start: Mark,
    pub end: Mark,
    /// At the first and the last latency.
    pub serving: Option<(Mark, Mark)>,
}

impl Marks {
    /// Leaves out the command's start-up where its latencies show when that was over.
    pub fn rounds_per_second(&self) -> Option<f64> {
        let long =
            |(first, last): &(Mark, Mark)| last.seconds - first.seconds >= LEAST_SERVING_SECONDS;
        let (from, to) = self.serving.filter(long).unwrap_or((self.start, self.end));
        to.rounds_per_second_since(from)
    }
}

/// `stressor_slowdowns` has one for each run.
pub fn point(
    intensity: Intensity,
    alone: Timing,
    beside: Timing,
    stressor_slowdowns: &[Option<f64>],
) -> Point {
    // The range that the server takes, in no more digits than mean something.
    let tidy = |slowdown: f64| (slowdown.clamp(0.01, 1_000.0) * 1_000.0).round() / 1_000.0;
    Point {
        intensity_percent: intensity.percent().into(),
        slowdown: tidy(beside.typical / alone.typical),
        p90_slowdown: beside.p90.zip(alone.p90).map(|(beside, alone)| tidy(beside / alone)),
        stressor_slowdown: median_of_all(stressor_slowdowns.iter().copied()).map(tidy),
    }
}

/// How much longer the slowest run took than the fastest. One run tells nothing.
pub fn spread_percent(runs: &[Timing]) -> Option<f64> {
    let times = runs.iter().map(|run| run.typical);
    let (least, most) = (times.clone().reduce(f64::min)?, times.reduce(f64::max)?);
    (runs.len() > 1).then_some((most / least - 1.0) * 100.0)
}

/// Unknown if any is.
fn median_of_all(values: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    median(&mut values.collect::<Option<Vec<_>>>()?)
}

/// Leaves them sorted.
fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    let lower = values.get(values.len().checked_sub(1)? / 2)?;
    Some(lower.midpoint(values[values.len() / 2]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_need_enough_latencies() {
        let of = |count: u32| {
            Timing::of_latencies(&mut Vec::from_iter((1..=count).rev().map(f64::from)))
        };
        assert_eq!(of(0), None);
        assert_eq!(of(9), Some(Timing { typical: 5.0, p90: None }));
        assert_eq!(of(20), Some(Timing { typical: 10.5, p90: Some(18.0) }));
        assert_eq!(Timing::of_latencies(&mut [0.0, 0.0, 1.0]), None);
    }

    #[test]
    fn a_point_is_in_range_and_the_unknown_stays_unknown() {
        let (alone, beside) =
            (Timing { typical: 1e-9, p90: Some(1.0) }, Timing { typical: 5.0, p90: None });
        let expected = Point { intensity_percent: 25.0, slowdown: 1_000.0, ..Point::default() };
        assert_eq!(point(Intensity::WEAKEST, alone, beside, &[Some(2.0), None]), expected);
    }

    #[test]
    fn the_stressor_is_measured_while_the_command_serves() {
        let mark = |seconds, rounds| Mark { seconds, rounds };
        let (start, end) = (mark(0.0, 0), mark(10.0, 900));
        let rate = |first| Marks { start, end, serving: Some((first, end)) }.rounds_per_second();
        assert_eq!(rate(mark(8.0, 800)), Some(50.0));
        assert_eq!(rate(mark(9.9, 890)), Some(90.0));
    }
}
