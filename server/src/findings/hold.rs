//! Hold times: how verdicts, step by step, become a rule that fires and one that has cleared.

use crate::telemetry::HOUR;

/// With no reading for longer, evidence is no longer unbroken.
const LONGEST_GAP: i64 = HOUR;
/// A longer gap could hide work, which a policy must not risk.
const LONGEST_SURE_GAP: i64 = 300;
/// A shorter stretch of evidence that ended is not remembered. Half will do for one whose start was not seen.
const LONG_SECONDS: u32 = 6 * HOUR as u32;

pub const SEVERAL: i64 = -1;

/// What a rule makes of one step. Where a reading that it needs is absent, it gives none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// With the figure that shows it.
    Holds(f32),
    /// Something that has no length, at this time or soon after.
    Happened(f32, i64),
    Clear,
}

pub fn when(holds: bool, figure: f32) -> Option<Verdict> {
    Some(if holds { Verdict::Holds(figure) } else { Verdict::Clear })
}

#[derive(Clone, Copy, Debug)]
pub struct Holds {
    /// Of unbroken evidence, before it fires.
    pub open_seconds: u32,
    /// Of readings that are clear, before it stops.
    pub clear_seconds: u32,
    /// Whether the evidence, however long, is nothing unusual for this subject.
    pub excuse: Option<fn(&Run) -> bool>,
}

/// One rule's view of one GPU, or of one holder's part of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    pub firing: bool,
    pub excused: bool,
    /// The newest step was evidence, with this figure.
    pub latest: Option<f32>,
    /// The edges of the evidence. They stay as they are once it has cleared.
    pub since: i64,
    pub last: i64,
    /// The end of the newest stretch that was clear for long enough.
    pub cleared_to: i64,
    /// The end of the last long stretch of evidence before this one.
    pub ended_before: i64,
    /// Since when every step has been evidence, with none unknown or missing, once that is the hold time.
    pub sure_since: Option<i64>,
    /// The GPU's only holder during the evidence, or for what has no length, at the newest. See [`Span`].
    pub holder: i64,
    pub peak: f32,
    /// Over the evidence. For what has no length, the newest.
    pub mean: f32,
    unbroken_since: i64,
    evidence_seconds: u32,
    clear_seconds: u32,
}

/// The readings behind a verdict: so many seconds of them, up to this time.
#[derive(Clone, Copy)]
pub struct Span {
    pub to: i64,
    pub seconds: u32,
    /// 0 with none, and [`SEVERAL`].
    pub holder: i64,
}

impl Run {
    pub fn observe(&mut self, verdict: Option<Verdict>, span: Span, holds: &Holds) {
        let goes_on = self.latest.take().is_some();
        self.sure_since = None;
        match verdict {
            None => {}
            Some(Verdict::Clear) => self.clear(span, holds),
            Some(Verdict::Holds(figure)) => {
                let from = span.to - i64::from(span.seconds);
                if !goes_on || from - self.last > LONGEST_SURE_GAP {
                    self.unbroken_since = from;
                }
                let is_sure = span.to - self.unbroken_since >= holds.open_seconds.into();
                self.sure_since = is_sure.then_some(self.unbroken_since);
                self.hold(figure, span, holds);
            }
            Some(Verdict::Happened(figure, time)) => {
                self.hold(figure, Span { to: time, seconds: 0, ..span }, holds);
                (self.firing, self.mean, self.holder) = (true, figure, span.holder);
            }
        }
    }

    fn hold(&mut self, figure: f32, Span { to, seconds, holder }: Span, holds: &Holds) {
        let from = to - i64::from(seconds);
        if !self.firing && (self.evidence_seconds == 0 || from - self.last > LONGEST_GAP) {
            (self.since, self.evidence_seconds, self.peak) = (from, 0, figure);
            // The first step can also have whoever came before.
            self.holder = holder.max(0);
        } else if self.holder != holder {
            self.holder = if self.holder == 0 { holder } else { SEVERAL };
        }
        self.evidence_seconds += seconds;
        self.mean += (figure - self.mean) * seconds as f32 / self.evidence_seconds.max(1) as f32;
        (self.last, self.clear_seconds) = (to, 0);
        (self.latest, self.peak) = (Some(figure), self.peak.max(figure));
        self.excused = !self.firing && holds.excuse.is_some_and(|excuse| excuse(self));
        self.firing |= self.evidence_seconds >= holds.open_seconds && !self.excused;
    }

    fn clear(&mut self, Span { to, seconds, .. }: Span, holds: &Holds) {
        let long = if self.cleared_to == 0 { LONG_SECONDS / 2 } else { LONG_SECONDS };
        self.clear_seconds += seconds;
        if seconds > 0 && self.clear_seconds >= holds.clear_seconds {
            (self.firing, self.cleared_to) = (false, to);
        }
        if !self.firing {
            if self.evidence_seconds >= long {
                self.ended_before = self.last;
            }
            (self.evidence_seconds, self.excused) = (0, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter for each half hour: evidence, clear or no reading. `#` where it fires.
    fn firing(steps: &str) -> String {
        let holds = Holds { open_seconds: 5_400, clear_seconds: 3_600, excuse: None };
        let mut run = Run::default();
        let step = |(at, letter): (i64, char)| {
            let verdict = if letter == '?' { None } else { when(letter == 'e', 1.0) };
            run.observe(verdict, Span { to: at * 1_800, seconds: 1_800, holder: 0 }, &holds);
            if run.firing { '#' } else { '.' }
        };
        (1..).zip(steps.chars()).map(step).collect()
    }

    #[test]
    fn evidence_must_be_unbroken_to_open_and_so_must_its_absence_to_close() {
        assert_eq!(firing("eeceeceee"), "........#");
        assert_eq!(firing("eeececececc"), "..########.");
    }

    #[test]
    fn an_absent_reading_counts_for_neither_side_and_a_long_gap_breaks_the_evidence() {
        assert_eq!(firing("ee??e"), "....#");
        assert_eq!(firing("ee???eee"), ".......#");
        assert_eq!(firing("eee????????c?c"), "..###########.");
    }

    #[test]
    fn evidence_is_blamed_on_a_holder_only_while_it_has_had_no_other() {
        let holds = Holds { open_seconds: 0, clear_seconds: 3_600, excuse: None };
        let mut run = Run::default();
        let step = |(at, holder): (i64, i64)| {
            run.observe(when(true, 1.0), Span { to: at * 900, seconds: 900, holder }, &holds);
            run.holder.max(0)
        };
        assert_eq!(Vec::from_iter((1..).zip([SEVERAL, 7, 7, 8, 8]).map(step)), [0, 7, 7, 0, 0]);
    }
}
