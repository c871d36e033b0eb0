//! Buckets of time, in Unix seconds. A bucket is named by its start and holds `start < t <= end`.

pub const HOUR: i64 = 3_600;
pub const DAY: i64 = 24 * HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::Type)]
#[repr(i32)]
pub enum Level {
    Minute = 60,
    Quarter = 900,
    Hour = 3_600,
    SixHours = 21_600,
}

impl Level {
    pub const fn seconds(self) -> i64 {
        self as i64
    }

    /// The level that must be rebuilt after this one. Minutes have no marks apart from their quarter-hour's.
    pub fn parent(self) -> Option<Self> {
        match self {
            Self::Quarter => Some(Self::Hour),
            Self::Hour => Some(Self::SixHours),
            Self::Minute | Self::SixHours => None,
        }
    }

    pub fn floor(self, time: i64) -> i64 {
        time - time.rem_euclid(self.seconds())
    }

    pub fn ceil(self, time: i64) -> i64 {
        self.floor(time + self.seconds() - 1)
    }

    /// The bucket of a sample that ends at `time`.
    pub fn bucket_of(self, time: i64) -> i64 {
        self.floor(time - 1)
    }
}

/// The samples with `from < time <= to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub from: i64,
    pub to: i64,
}

impl Window {
    /// It may have no length.
    #[must_use]
    pub fn intersection(self, other: Self) -> Self {
        let from = self.from.max(other.from);
        Self { from, to: self.to.min(other.to).max(from) }
    }

    /// The shortest that has both in it.
    #[must_use]
    pub fn hull(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    pub fn seconds(self) -> i64 {
        self.to - self.from
    }

    pub fn holds(self, time: i64) -> bool {
        self.from < time && time <= self.to
    }

    /// Widened to the finest buckets that are still kept at each edge.
    #[must_use]
    pub fn snapped(self, minutes_kept_from: i64) -> Self {
        let level = |time| if time >= minutes_kept_from { Level::Minute } else { Level::Quarter };
        Self { from: level(self.from).floor(self.from), to: level(self.to).ceil(self.to) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_on_an_edge_belongs_to_the_bucket_that_it_ends() {
        assert_eq!([60, 61, 120].map(|time| Level::Minute.bucket_of(time)), [0, 60, 60]);
    }

    #[test]
    fn edges_snap_outwards_and_whole_hours_stay() {
        let snapped = |from, to| Window { from, to }.snapped(2 * HOUR);
        assert_eq!(snapped(1_000, 7_261), Window { from: 900, to: 7_320 });
        assert_eq!(snapped(0, 1_000), Window { from: 0, to: 1_800 });
        assert_eq!(snapped(HOUR, 3 * HOUR), Window { from: HOUR, to: 3 * HOUR });
    }
}
