//! An allocation's slowdown, from its reports of throughput. It is pure.

use gpuherd_protocol::scheduling::Throughput;
use gpuherd_scheduler::{JobId, Millis};
use serde::{Deserialize, Serialize};

/// For work that has stopped altogether.
const MOST_SLOWDOWN: f64 = 1_000.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Speed {
    /// The model of GPU, and the throughput with one to itself.
    solo: Option<(String, f64)>,
    stint: Option<Stint>,
    /// By its last report.
    slowdown: Option<f64>,
    /// The worst that two reports in a row have shown in this stint.
    worst: Option<f64>,
    counted_at: Option<Millis>,
}

/// A time in which neither its GPU nor its neighbours change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stint {
    pub started: Millis,
    pub neighbours: Vec<JobId>,
}

/// A slowdown that has lasted for two reports. One alone could be a checkpoint.
#[derive(Debug, PartialEq)]
pub struct Lasting {
    pub slowdown: f64,
    pub is_worst_yet: bool,
}

impl Speed {
    pub fn slowdown_in(&self, stint: &Stint) -> Option<f64> {
        self.slowdown.filter(|_| self.stint.as_ref() == Some(stint))
    }

    /// Reports in quick succession could all fall into one checkpoint, so only some count.
    pub fn counts(&mut self, now: Millis, spacing: Millis) -> bool {
        let is_due = self.counted_at.is_none_or(|last| (now - last).abs() >= spacing);
        self.counted_at = if is_due { Some(now) } else { self.counted_at };
        is_due
    }

    pub fn report(&mut self, stint: Stint, model: &str, report: Throughput) -> Option<Lasting> {
        let is_alone = stint.neighbours.is_empty();
        // A report that spans a change, or its start, says nothing of either side of it.
        let is_settled = self.stint.as_ref() == Some(&stint);
        self.stint = Some(stint);
        let measured =
            (is_alone && is_settled && report.per_second > 0.0).then_some(report.per_second);
        if let Some(solo) = report.solo_per_second.or(measured) {
            self.solo = Some((model.to_owned(), solo));
        }
        if is_alone || !is_settled {
            (self.slowdown, self.worst) = (None, None);
            return None;
        }
        let (_, solo) = self.solo.as_ref().filter(|own| own.0 == model)?;
        let now = (1e3 * (solo / report.per_second).clamp(1.0, MOST_SLOWDOWN)).round() / 1e3;
        let slowdown = self.slowdown.replace(now)?.min(now);
        let is_worst_yet = self.worst.is_none_or(|worst| slowdown > worst);
        self.worst = self.worst.filter(|_| !is_worst_yet).or(Some(slowdown));
        Some(Lasting { slowdown, is_worst_yet })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each report has its neighbours, and its throughput.
    fn lasting(reports: &[(&[JobId], f64)]) -> Vec<Option<f64>> {
        let mut speed = Speed::default();
        // While it warms up.
        speed.report(
            Stint { started: 0, neighbours: Vec::new() },
            "H100",
            Throughput { per_second: 1.0, solo_per_second: None },
        );
        let report = |&(neighbours, per_second): &(&[JobId], f64)| {
            let stint = Stint { started: 0, neighbours: neighbours.to_vec() };
            Some(
                speed
                    .report(stint, "H100", Throughput { per_second, solo_per_second: None })?
                    .slowdown,
            )
        };
        reports.iter().map(report).collect()
    }

    #[test]
    fn a_slowdown_counts_once_two_settled_reports_show_it() {
        let beside = |per_second| (&[7][..], per_second);
        assert_eq!(
            lasting(&[
                (&[], 100.0),
                beside(10.0),
                beside(50.0),
                beside(80.0),
                beside(0.0),
                beside(0.0)
            ]),
            [None, None, None, Some(1.25), Some(1.25), Some(MOST_SLOWDOWN)]
        );
    }

    #[test]
    fn a_change_of_neighbours_begins_anew_and_spoils_no_solo_figure() {
        let reports: [(&[JobId], f64); 7] = [
            (&[], 100.0),
            (&[7], 50.0),
            (&[7], 50.0),
            (&[], 60.0),
            (&[8], 50.0),
            (&[8], 50.0),
            (&[8], 50.0),
        ];
        assert_eq!(lasting(&reports), [None, None, None, None, None, None, Some(2.0)]);
    }

    #[test]
    fn reports_count_only_some_time_apart() {
        let mut speed = Speed::default();
        assert_eq!(
            [0, 10, 29, 30, 59].map(|time| speed.counts(time, 30)),
            [true, false, false, true, false]
        );
    }

    #[test]
    fn without_a_solo_figure_nothing_is_known() {
        assert_eq!(lasting(&[(&[7][..], 1.0); 4]), [None; 4]);
    }
}
