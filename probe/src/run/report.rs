//! The curves as text.

use gpuherd_protocol::sharing::{Curve, Mode, Point, Probe};

use super::curves::{self, Timing};

const BAR_COLUMNS: usize = 24;

/// What was measured, which after a failure is only a part.
#[derive(Default)]
pub struct Findings {
    pub alone: Vec<Timing>,
    pub curves: Vec<Curve>,
    /// Why there is no daemon.
    pub without_mps: Option<String>,
    /// Points at which the stressor and the command were never seen attached together.
    pub unconfirmed_points: usize,
}

impl Findings {
    pub fn probe(&self) -> Probe {
        let mode = if self.why_time_sliced().is_some() { Mode::TimeSlice } else { Mode::Mps };
        Probe { mode, curves: self.curves.clone() }
    }

    fn why_time_sliced(&self) -> Option<String> {
        let points: usize = self.curves.iter().map(|curve| curve.points.len()).sum();
        let unseen = self.unconfirmed_points;
        self.without_mps.clone().or((unseen > 0).then(|| {
            format!("the command was not seen attached to MPS at {unseen} of {points} points")
        }))
    }

    pub fn text(&self, model: &str, of_latencies: bool) -> String {
        let mut lines = vec![match self.why_time_sliced() {
            None => format!("{model}, under MPS: both processes were seen attached."),
            Some(why) => format!(
                "{model}, time-sliced: {why}.\nThe curves show taking turns, not contention for each resource."
            ),
        }];
        lines.extend(self.alone_line(of_latencies));
        let first = if of_latencies { "p50" } else { "Time" };
        lines.push(String::new());
        lines.push(row(["Slowdown beside", "At", first, "p90", "Stressor", ""]));
        let points = self.curves.iter().flat_map(|curve| &curve.points);
        // The bars' scale reaches 2x at least, so that noise looks small.
        let worst = points.map(|point| point.slowdown).fold(2.0, f64::max);
        for curve in &self.curves {
            let labels = std::iter::once(curve.resource.label()).chain(std::iter::repeat(""));
            lines.extend(
                labels.zip(&curve.points).map(|(label, point)| point_row(label, point, worst)),
            );
        }
        lines.join("\n")
    }

    fn alone_line(&self, of_latencies: bool) -> Option<String> {
        let Timing { typical, p90 } = Timing::median_of(&self.alone)?;
        let figures = match (of_latencies, p90) {
            (false, _) => format!("{typical:.3} s"),
            (true, Some(p90)) => format!("p50 {typical:.4}, p90 {p90:.4}"),
            (true, None) => format!("p50 {typical:.4}, too few latencies for p90"),
        };
        let noise = curves::spread_percent(&self.alone).map(|percent| {
            format!(" Its runs differ by {percent:.1}%, so a smaller slowdown means nothing.")
        });
        Some(format!("Alone: {figures}.{}", noise.unwrap_or_default()))
    }
}

fn point_row(label: &str, point: &Point, worst: f64) -> String {
    let times = |slowdown: Option<f64>| slowdown.map_or("-".to_owned(), |by| format!("{by:.2}x"));
    let share = (point.slowdown.ln() / worst.ln()).max(0.0);
    row([
        label,
        &format!("{}%", point.intensity_percent),
        &times(Some(point.slowdown)),
        &times(point.p90_slowdown),
        &times(point.stressor_slowdown),
        &"#".repeat((share * BAR_COLUMNS as f64).round() as usize),
    ])
}

fn row([label, at, typical, p90, stressor, bar]: [&str; 6]) -> String {
    format!("{label:<17}{at:>5}{typical:>9}{p90:>9}{stressor:>10}  {bar}").trim_end().to_owned()
}
