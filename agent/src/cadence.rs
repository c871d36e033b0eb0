//! When samples are taken, and which stretch of time each one claims.
//!
//! Samples end on whole seconds of the wall clock, so that consecutive ones tile exactly. Their
//! length is checked against the monotonic clock, so that a clock step claims no time.

use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use gpuherd_protocol::limits;

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub wall: DateTime<Utc>,
    pub steady: Instant,
}

/// What a sample stands for.
#[derive(Debug, PartialEq, Eq)]
pub struct Span {
    pub end: DateTime<Utc>,
    pub seconds: u32,
}

impl Moment {
    pub fn now() -> Self {
        Self { wall: Utc::now(), steady: Instant::now() }
    }

    fn whole_second(self) -> DateTime<Utc> {
        let nearest = (self.wall + TimeDelta::milliseconds(500)).timestamp();
        DateTime::from_timestamp(nearest, 0).unwrap_or(self.wall)
    }

    /// When a sample that starts now should end.
    pub fn deadline(self, interval_seconds: u32) -> Instant {
        let end = self.whole_second() + TimeDelta::seconds(interval_seconds.into());
        self.steady + (end - self.wall).to_std().unwrap_or(Duration::ZERO)
    }

    /// The sample from now until `end`, or `None` after a stall, which nobody watched.
    pub fn span_until(self, end: Self, interval_seconds: u32) -> Option<Span> {
        let elapsed = (end.steady - self.steady).as_secs_f64();
        if elapsed > f64::from(2 * interval_seconds + 5) {
            return None;
        }
        let by_wall = (end.whole_second() - self.whole_second()).as_seconds_f64();
        let stepped = (by_wall - elapsed).abs() > 1.0;
        let seconds = if stepped { elapsed.round() } else { by_wall } as u32;
        let seconds = seconds.clamp(1, *limits::INTERVAL_SECONDS.end());
        Some(Span { end: end.whole_second(), seconds })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(origin: Instant, wall_ms: i64, steady_ms: u64) -> Moment {
        let wall = DateTime::from_timestamp_millis(wall_ms).unwrap();
        Moment { wall, steady: origin + Duration::from_millis(steady_ms) }
    }

    #[test]
    fn deadlines_fall_on_whole_seconds() {
        let origin = Instant::now();
        assert_eq!(at(origin, 100_300, 0).deadline(10) - origin, Duration::from_millis(9_700));
        assert_eq!(at(origin, 100_700, 0).deadline(10) - origin, Duration::from_millis(10_300));
    }

    #[test]
    fn a_late_sample_still_begins_where_the_last_one_ended() {
        let origin = Instant::now();
        let span = at(origin, 100_400, 0).span_until(at(origin, 110_600, 10_200), 10).unwrap();
        assert_eq!((span.end.timestamp(), span.seconds), (111, 11));
    }

    #[test]
    fn a_clock_step_claims_only_the_time_that_passed() {
        let origin = Instant::now();
        for wall_ms in [3_710_000, 20_000] {
            let span = at(origin, 100_000, 0).span_until(at(origin, wall_ms, 10_000), 10);
            assert_eq!(span.unwrap().seconds, 10);
        }
    }

    #[test]
    fn a_stall_is_a_gap() {
        let origin = Instant::now();
        assert_eq!(at(origin, 100_000, 0).span_until(at(origin, 190_000, 90_000), 10), None);
    }
}
