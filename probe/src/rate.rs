//! How fast a stressor works.

/// Time for a stressor's queue to fill and the GPU's clocks to rise, which is not measured.
pub const SETTLE_SECONDS: f64 = 0.1;

/// A stressor's totals at the end of a batch of launches. The time is the GPU's own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mark {
    pub seconds: f64,
    pub rounds: u64,
}

impl Mark {
    /// Unknown if no batch ended in between.
    pub fn rounds_per_second_since(self, earlier: Self) -> Option<f64> {
        let (rounds, seconds) =
            (self.rounds.checked_sub(earlier.rounds)?, self.seconds - earlier.seconds);
        (rounds > 0 && seconds > 0.0).then(|| rounds as f64 / seconds)
    }

    pub fn to_line(self) -> String {
        format!("{} {}", self.seconds, self.rounds)
    }

    pub fn from_line(line: &str) -> Option<Self> {
        let (seconds, rounds) = line.trim_end().split_once(' ')?;
        Some(Self { seconds: seconds.parse().ok()?, rounds: rounds.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_progress_is_no_rate() {
        let (earlier, later) =
            (Mark { seconds: 1.0, rounds: 10 }, Mark { seconds: 1.5, rounds: 60 });
        assert_eq!(later.rounds_per_second_since(earlier), Some(100.0));
        assert_eq!(later.rounds_per_second_since(later), None);
        assert_eq!(earlier.rounds_per_second_since(later), None);
    }
}
