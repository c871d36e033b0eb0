//! Lengths of time, as seconds or as a clock shows them.

use super::date::digits;
use crate::Error;
use crate::table::Cell;

/// A hundred years, so that Unix times will do.
const MOST_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;

impl Cell<'_> {
    pub fn duration_ms(self) -> Result<i64, Error> {
        let seconds = match self.text.matches(':').count() {
            0 if self.table.is_sacct => Some(self.whole(0, u32::MAX)?.into()),
            0 => self.number()?,
            // Slurm's is always minutes and seconds.
            1 if !self.table.is_sacct => {
                return Err(self.error(
                    "may be hours and minutes, or minutes and seconds; write it like 1:30:00",
                ));
            }
            _ => clock_seconds(self.text),
        };
        let seconds = seconds.filter(|seconds| (0.0..=MOST_SECONDS).contains(seconds));
        seconds.map(|seconds| (seconds * 1e3).round() as i64).ok_or_else(|| {
            self.error(format!(
                "is not a number of seconds from 0 to {MOST_SECONDS}; write it like 5400 or 1:30:00"
            ))
        })
    }
}

/// `[days-][hours:]minutes:seconds[.fraction]`
fn clock_seconds(text: &str) -> Option<f64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let (rest, seconds) = clock.rsplit_once(':')?;
    let (hours, minutes) = rest.split_once(':').unwrap_or(("0", rest));
    let seconds = seconds.parse().ok().filter(|seconds| (0.0..60.0).contains(seconds))?;
    let minutes = digits(minutes).filter(|&minutes| minutes < 60)?;
    let hours = f64::from(digits(days)?) * 24.0 + f64::from(digits(hours)?);
    Some([hours * 3_600.0, f64::from(minutes) * 60.0, seconds].iter().sum())
}
