//! Hold times: how verdicts, step by step, become a rule that fires and one that has cleared.

use crate::telemetry::HOUR;

/// With no reading for longer, evidence is no longer unbroken.
const LONGEST_GAP: i64 = HOUR;
/// A shorter stretch of evidence that ended is not remembered.
const LONG_SECONDS: u32 = 3 * HOUR as u32;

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
    /// The GPU's only holder at the last evidence, or 0.
    pub holder: i64,
    pub peak: f32,
    /// Over the evidence. For what has no length, the newest.
    pub mean: f32,
    evidence_seconds: u32,
    clear_seconds: u32,
}

/// The readings behind a verdict: so many seconds of them, up to this time.
#[derive(Clone, Copy)]
pub struct Span {
    pub to: i64,
    pub seconds: u32,
    pub holder: i64,
}

impl Run {
    pub fn observe(&mut self, verdict: Option<Verdict>, span: Span, holds: &Holds) {
        self.latest = None;
        match verdict {
            None => {}
            Some(Verdict::Clear) => self.clear(span, holds),
            Some(Verdict::Holds(figure)) => self.hold(figure, span, holds),
            Some(Verdict::Happened(figure, time)) => {
                self.hold(figure, Span { to: time, seconds: 0, ..span }, holds);
                (self.firing, self.mean) = (true, figure);
            }
        }
    }

    fn hold(&mut self, figure: f32, Span { to, seconds, holder }: Span, holds: &Holds) {
        let from = to - i64::from(seconds);
        if !self.firing && (self.evidence_seconds == 0 || from - self.last > LONGEST_GAP) {
            (self.since, self.evidence_seconds, self.peak) = (from, 0, figure);
        }
        self.evidence_seconds += seconds;
        self.mean += (figure - self.mean) * seconds as f32 / self.evidence_seconds.max(1) as f32;
        (self.last, self.holder, self.clear_seconds) = (to, holder, 0);
        (self.latest, self.peak) = (Some(figure), self.peak.max(figure));
        self.excused = !self.firing && holds.excuse.is_some_and(|excuse| excuse(self));
        self.firing |= self.evidence_seconds >= holds.open_seconds && !self.excused;
    }

    fn clear(&mut self, Span { to, seconds, .. }: Span, holds: &Holds) {
        self.clear_seconds += seconds;
        if seconds > 0 && self.clear_seconds >= holds.clear_seconds {
            (self.firing, self.cleared_to) = (false, to);
        }
        if !self.firing {
            if self.evidence_seconds >= LONG_SECONDS {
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
}
