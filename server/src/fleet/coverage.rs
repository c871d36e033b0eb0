//! How far each commitment reaches, hour by hour.
//!
//! In each hour of UTC a commitment covers up to its number of GPU-hours. If more of its GPUs report, each
//! has the same share of its time covered. If fewer do, the rest is unused, and is not carried over.

use crate::cost::Rate;
use crate::cost::commitments::Commitment;
use crate::telemetry::{HOUR, Level, WHOLE, Window};

/// Samples for the last moments may be on their way, so those are not yet called unused.
const SETTLING_SECONDS: i64 = 120;

/// For one window. The default covers nothing.
#[derive(Default)]
pub struct Coverage {
    first_hour: i64,
    /// Side by side with the price book's commitments. Those outside the window have no hours.
    commitments: Vec<(Rate, Vec<Hour>)>,
    /// The hours at which some share differs from the one before, in order.
    pub changes: Vec<i64>,
}

/// In weight, and only what is within the window and the term.
#[derive(Clone, Copy, Default)]
struct Hour {
    committed: u64,
    /// What of that is long enough ago to be called unused.
    settled: u64,
    reported: u64,
}

/// A commitment's price, and the share of its GPUs' time that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cover {
    pub rate: Rate,
    covered: u64,
    of: u64,
}

impl Cover {
    /// All of the time, where there is no more than `covered`.
    pub fn new(rate: Rate, covered: u64, of: u64) -> Self {
        let (covered, of) = if covered >= of { (1, 1) } else { (covered, of) };
        Self { rate, covered, of }
    }

    #[inline]
    pub fn part_of(self, weight: u64) -> u64 {
        match self.of {
            1 => weight * self.covered,
            of => (u128::from(weight) * u128::from(self.covered) / u128::from(of)) as u64,
        }
    }
}

impl Coverage {
    pub fn new(commitments: &[Commitment], window: Window, now: i64) -> Self {
        let first_hour = Level::Hour.floor(window.from);
        let of_commitment = |own: &Commitment| {
            let within = window.intersection(own.term());
            let weight = |from: i64, until: i64| {
                let hour = within.intersection(Window { from, to: until.min(from + HOUR) });
                hour.seconds() as u64 * u64::from(own.gpus) * u64::from(WHOLE)
            };
            let hour = |start| Hour {
                committed: weight(start, Level::Minute.ceil(now)),
                settled: weight(start, now - SETTLING_SECONDS),
                reported: 0,
            };
            let starts = (first_hour..window.to).step_by(HOUR as usize);
            (Rate::of(own), starts.filter(|_| within.seconds() > 0).map(hour).collect())
        };
        Self {
            first_hour,
            commitments: commitments.iter().map(of_commitment).collect(),
            changes: Vec::new(),
        }
    }

    fn place(&self, time: i64) -> usize {
        ((time - self.first_hour) / HOUR) as usize
    }

    /// For the hour that `time` starts or is in.
    pub fn cover(&self, commitment: Option<usize>, time: i64) -> Option<Cover> {
        let (rate, hours) = self.commitments.get(commitment?)?;
        let hour = hours.get(self.place(time))?;
        Some(Cover::new(*rate, hour.committed, hour.reported))
    }

    /// The start of each hour in the window, with the commitment's unused weight in it.
    pub fn unused(&self, commitment: usize) -> impl Iterator<Item = (i64, u64)> {
        let hours = self.commitments.get(commitment).into_iter().flat_map(|(_, hours)| hours);
        (self.first_hour..)
            .step_by(HOUR as usize)
            .zip(hours.map(|own| own.settled.saturating_sub(own.reported)))
    }

    /// What is left of it in the hour from `start`, whether or not that has settled.
    pub fn room(&self, commitment: usize, start: i64) -> u64 {
        let hour =
            self.commitments.get(commitment).and_then(|(_, hours)| hours.get(self.place(start)));
        hour.map_or(0, |own| own.committed.saturating_sub(own.reported))
    }

    pub fn used(&self, commitment: usize) -> u64 {
        let hours = self.commitments.get(commitment).into_iter().flat_map(|(_, hours)| hours);
        hours.map(|own| own.committed.min(own.reported)).sum()
    }

    pub fn add_reported(&mut self, commitment: usize, time: i64, weight: u64) {
        let place = self.place(time);
        if let Some(hour) = self.commitments[commitment].1.get_mut(place) {
            hour.reported += weight;
        }
    }

    /// Once all that was reported has been added.
    pub fn find_changes(&mut self, window: Window) {
        let differs = |&start: &i64| {
            let mut each = (0..self.commitments.len()).map(Some);
            each.any(|own| self.cover(own, start) != self.cover(own, start - HOUR))
        };
        self.changes =
            (self.first_hour + HOUR..window.to).step_by(HOUR as usize).filter(differs).collect();
    }
}
