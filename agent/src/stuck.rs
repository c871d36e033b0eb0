//! GPUs on which the driver hangs, and which are left alone so that the others can be read.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use gpuherd_protocol::{Cause, Problem};

/// Trying a stuck GPU again costs the others a gap, so it is done ever more rarely.
const FIRST_RETRY: Duration = Duration::from_secs(300);
const LAST_RETRY: Duration = Duration::from_secs(3_600);

#[derive(Default)]
pub struct StuckGpus {
    /// By index.
    skipped: BTreeSet<u32>,
    /// One hang proves nothing: a large job's exit can hold the whole driver for seconds.
    suspects: BTreeSet<u32>,
    retry: Option<(Instant, Duration)>,
}

impl StuckGpus {
    pub fn skipped(&self) -> impl Iterator<Item = u32> {
        self.skipped.iter().copied()
    }

    pub fn hung_on(&mut self, index: u32, now: Instant) {
        if !self.suspects.insert(index) {
            self.skipped.insert(index);
            let wait = self.retry.map_or(FIRST_RETRY, |(_, last)| LAST_RETRY.min(2 * last));
            self.retry = Some((now + wait, wait));
        }
    }

    /// All that are not skipped have answered.
    pub fn answered(&mut self) {
        self.suspects.clone_from(&self.skipped);
        self.retry.take_if(|_| self.skipped.is_empty());
    }

    /// Says whether it is time to try the skipped ones, and if so skips them no longer.
    pub fn retry(&mut self, now: Instant) -> bool {
        let is_due = self.retry.is_some_and(|(at, _)| now >= at);
        is_due && !std::mem::take(&mut self.skipped).is_empty()
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.skipped().map(|index| {
            Cause::DriverHung.problem(format!(
                "the driver hangs on GPU {index}, so the agent leaves it alone; run `gpuherd-agent \
                 pause`, reset that GPU, and resume"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_two_hangs_in_a_row_set_a_gpu_aside_and_then_it_is_tried_ever_more_rarely() {
        let (mut stuck, start) = (StuckGpus::default(), Instant::now());
        stuck.hung_on(3, start);
        stuck.answered();
        stuck.hung_on(3, start);
        assert_eq!(stuck.skipped().count(), 0);
        stuck.hung_on(3, start);
        stuck.answered();
        assert_eq!(Vec::from_iter(stuck.skipped()), [3]);

        assert!(!stuck.retry(start) && stuck.retry(start + FIRST_RETRY));
        stuck.hung_on(3, start);
        assert!(!stuck.retry(start + FIRST_RETRY) && stuck.retry(start + 2 * FIRST_RETRY));
    }
}
