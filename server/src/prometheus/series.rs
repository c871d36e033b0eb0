//! A series as Prometheus stores it, and which of its scrapes speaks for each moment.

use std::collections::BTreeMap;

use gpuherd_protocol::dcgm;
use serde::Deserialize;

/// Prometheus itself holds a series to be over after five minutes without a scrape.
pub const LONGEST_INTERVAL_SECONDS: i64 = 300;
/// A series' usual interval is the median of this many to either side, so it follows a new setting.
const NEIGHBOURS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Labels(pub BTreeMap<String, String>);

impl dcgm::Labels for Labels {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub time_ms: i64,
    pub value: f64,
}

/// Each one's points are oldest first.
pub type AllSeries = BTreeMap<Labels, Vec<Point>>;

/// The median over the series that are long enough to tell, for those that are not.
pub fn usual_interval_ms(all: &AllSeries) -> Option<i64> {
    let own = |points: &Vec<Point>| interval_near(points, points.len() / 2);
    let mut intervals = Vec::from_iter(all.values().filter_map(own));
    median(&mut intervals)
}

/// The scrape whose time includes the moment. A scrape speaks for the time since the one before, but
/// for one usual interval only if that was missed, so a gap stays a gap.
pub fn point_at(points: &[Point], moment_ms: i64, usual_ms: i64) -> Option<Point> {
    let at = points.partition_point(|point| point.time_ms < moment_ms);
    let point = *points.get(at)?;
    let usual_ms = interval_near(points, at).unwrap_or(usual_ms);
    let since_last_ms = at.checked_sub(1).map(|last| point.time_ms - points[last].time_ms);
    let follows_on = since_last_ms.is_some_and(|ms| ms <= usual_ms * 3 / 2);
    (follows_on || point.time_ms - moment_ms < usual_ms).then_some(point)
}

fn interval_near(points: &[Point], at: usize) -> Option<i64> {
    let near = &points[at.saturating_sub(NEIGHBOURS + 1)..points.len().min(at + NEIGHBOURS + 1)];
    let (mut intervals, count) = ([0; 2 * NEIGHBOURS + 1], near.len().saturating_sub(1));
    for at in 0..count {
        intervals[at] = near[at + 1].time_ms - near[at].time_ms;
    }
    // One interval alone could as well be a gap, and very long ones are.
    let longest_ms = LONGEST_INTERVAL_SECONDS * 1_100;
    median(&mut intervals[..count]).filter(|&usual_ms| count > 1 && usual_ms <= longest_ms)
}

/// The lower of two in the middle.
fn median(values: &mut [i64]) -> Option<i64> {
    values.sort_unstable();
    values.get(values.len().checked_sub(1)? / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of the moments 30 s apart in the first hour, those that some scrape speaks for.
    fn covered(times_seconds: impl IntoIterator<Item = f64>) -> Vec<i64> {
        let point = |time: f64| Point { time_ms: (time * 1e3) as i64, value: 0.0 };
        let points = Vec::from_iter(times_seconds.into_iter().map(point));
        let moments = (1..=120).map(|step| step * 30);
        moments.filter(|moment| point_at(&points, moment * 1_000, 30_000).is_some()).collect()
    }

    fn every(seconds: usize, from: i32, to: i32) -> impl Iterator<Item = f64> {
        (from..=to).step_by(seconds).map(f64::from)
    }

    #[test]
    fn any_interval_and_offset_covers_the_time_once() {
        for seconds in [5, 15, 30, 45, 60, 120, 300] {
            for offset in [0, 1, 17] {
                assert_eq!(covered(every(seconds, offset - 600, 4_200)).len(), 120, "{seconds}");
            }
        }
    }

    #[test]
    fn jitter_and_a_new_interval_leave_no_holes() {
        let mut rng = fastrand::Rng::with_seed(3);
        assert_eq!(covered(every(30, 0, 3_700).map(|time| time + rng.f64() - 0.5)).len(), 120);
        assert_eq!(covered(every(15, 0, 1_800).chain(every(120, 1_920, 3_600))).len(), 120);
    }

    #[test]
    fn even_one_missed_scrape_is_a_gap_and_nothing_lingers_after_the_last() {
        let missed = covered(every(60, 60, 600).filter(|&time| time != 300.0));
        let expected = (30..=600).step_by(30).filter(|moment| ![270, 300].contains(moment));
        assert_eq!(missed, Vec::from_iter(expected));
    }

    #[test]
    fn lone_scrapes_do_not_fill_the_time_between_them() {
        assert_eq!(covered([300.0, 540.0]), [300, 540]);
        assert_eq!(covered(every(1_200, 1_200, 3_600)), [1_200, 2_400, 3_600]);
    }
}
