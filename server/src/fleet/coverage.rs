//! How far each commitment reaches, hour by hour.
//!
//! In each hour of UTC a commitment covers up to its number of GPU-hours. If more of its GPUs report, each
//! has the same share of its time covered. If fewer do, the rest is unused, and is not carried over.

use std::sync::Arc;

use super::known::{Cells, Known};
use super::scan::Fleet;
use super::sieve::Sieve;
use super::{Filter, Grouping};
use crate::cost::Rate;
use crate::cost::commitments::Commitment;
use crate::error::Result;
use crate::telemetry::rollups::Plan;
use crate::telemetry::{HOUR, Level, WHOLE, Wanted, Window};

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
    fn new(commitments: &[Commitment], window: Window, now: i64) -> Self {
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

    fn find_changes(&mut self, window: Window) {
        let differs = |&start: &i64| {
            let mut each = (0..self.commitments.len()).map(Some);
            each.any(|own| self.cover(own, start) != self.cover(own, start - HOUR))
        };
        self.changes =
            (self.first_hour + HOUR..window.to).step_by(HOUR as usize).filter(differs).collect();
    }
}

impl Fleet<'_> {
    /// It takes a reading of its own of the whole fleet, and so is kept for the next question.
    pub(super) async fn coverage(&self, window: Window) -> Result<Arc<Coverage>> {
        let commitments = &self.books.prices.commitments;
        if commitments.iter().all(|own| window.intersection(own.term()).seconds() == 0) {
            return Ok(Arc::default());
        }
        let mut kept = self.last_coverage.lock().await;
        if let Some((_, coverage)) = kept.as_ref().filter(|(known, _)| *known == window) {
            return Ok(Arc::clone(coverage));
        }
        let mut coverage = Coverage::new(commitments, window, self.store.clock.unix());
        let (everything, mut cells_kept) = (Filter::default(), Vec::new());
        let mut sieve = Sieve::new(&everything, &Grouping::Whole, &self.books);
        let add = |known: &Known, cells: &Cells| {
            sieve.sift(known, cells, &mut cells_kept)?;
            let hour = coverage.place(cells.bucket);
            for own in &cells_kept {
                let hours =
                    sieve.terms(own.device).commitment.map(|at| &mut coverage.commitments[at].1);
                if let Some(hour) = hours.and_then(|hours| hours.get_mut(hour)) {
                    hour.reported += cells.rollup.time.total.at(own.cell as usize);
                }
            }
            Ok(())
        };
        let wanted = Wanted { merged: true, ..Wanted::default() };
        let plan = Plan { window, coarsest: Level::Hour, cuts: Vec::new(), blocks: None, wanted };
        drop(self.scan(&plan, add).await?);
        coverage.find_changes(window);
        Ok(Arc::clone(&kept.insert((window, Arc::new(coverage))).1))
    }
}
