//! Chooses the fewest rollup rows that add up to a window.

use std::collections::HashSet;

use super::level::{Level, Window};

/// Consecutive buckets of one level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub level: Level,
    pub window: Window,
}

/// `unbuilt` buckets have only their finer rows so far. No bucket is coarser than `coarsest`, or
/// straddles one of the `cuts`, which fall on quarter-hours. The window's edges must be on whole minutes.
pub fn cover(window: Window, coarsest: Level, unbuilt: &[(Level, i64)], cuts: &[i64]) -> Vec<Span> {
    let mut avoid = HashSet::new();
    for &(level, bucket) in unbuilt {
        let and_coarser = std::iter::successors(Some(level), |level| level.parent());
        avoid.extend(and_coarser.map(|level| (level, level.floor(bucket))));
    }
    for level in [Level::Hour, Level::SixHours] {
        let inner_cuts = cuts.iter().filter(|&&cut| cut != level.floor(cut));
        avoid.extend(inner_cuts.map(|&cut| (level, level.floor(cut))));
    }

    let mut spans: Vec<Span> = Vec::new();
    let mut from = window.from;
    while from < window.to {
        let fits = |level: Level| {
            level.seconds() <= coarsest.seconds()
                && level.floor(from) == from
                && from + level.seconds() <= window.to
                && !avoid.contains(&(level, from))
        };
        let mut coarse = [Level::SixHours, Level::Hour, Level::Quarter].into_iter();
        let level = coarse.find(|&level| fits(level)).unwrap_or(Level::Minute);
        let to = from + level.seconds();
        match spans.last_mut() {
            Some(last) if last.level == level => last.window.to = to,
            _ => spans.push(Span { level, window: Window { from, to } }),
        }
        from = to;
    }
    spans
}

#[cfg(test)]
mod tests {
    use super::super::level::HOUR;
    use super::*;
    use Level::{Hour, Minute, Quarter, SixHours};

    fn ends(from: i64, to: i64, unbuilt: &[(Level, i64)], cuts: &[i64]) -> Vec<(Level, i64)> {
        let spans = cover(Window { from, to }, SixHours, unbuilt, cuts);
        spans.iter().map(|span| (span.level, span.window.to)).collect()
    }

    #[test]
    fn coarse_rows_fill_the_middle() {
        assert_eq!(
            ends(5 * HOUR - 1_020, 19 * HOUR + 60, &[], &[]),
            [
                (Minute, 5 * HOUR - 900),
                (Quarter, 5 * HOUR),
                (Hour, 6 * HOUR),
                (SixHours, 18 * HOUR),
                (Hour, 19 * HOUR),
                (Minute, 19 * HOUR + 60)
            ]
        );
    }

    #[test]
    fn an_unbuilt_quarter_is_read_from_its_minutes() {
        assert_eq!(
            ends(0, 12 * HOUR, &[(Quarter, HOUR)], &[]),
            [
                (Hour, HOUR),
                (Minute, HOUR + 900),
                (Quarter, 2 * HOUR),
                (Hour, 6 * HOUR),
                (SixHours, 12 * HOUR)
            ]
        );
    }

    #[test]
    fn no_bucket_straddles_a_price_change_or_a_midnight() {
        assert_eq!(
            ends(0, 6 * HOUR, &[], &[HOUR + 1_800]),
            [(Hour, HOUR), (Quarter, 2 * HOUR), (Hour, 6 * HOUR)]
        );
        assert_eq!(
            ends(0, 18 * HOUR, &[], &[6 * HOUR, 13 * HOUR]),
            [(SixHours, 12 * HOUR), (Hour, 18 * HOUR)]
        );
    }
}
