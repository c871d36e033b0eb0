//! Graphs as `charts.js` draws them, and the timeline, which is plain SVG.

use serde_json::json;

use super::format;
use super::link::Link;
use crate::fleet::{Graph, Line, Series};
use crate::money::Currency;

pub struct Chart {
    /// Keeps its place, and its hidden lines, through a refresh.
    pub id: String,
    pub title: String,
    pub json: String,
    /// For a screen reader.
    pub summary: String,
    /// How fine it is, and whether it is an estimate.
    pub step: String,
}

impl Chart {
    pub fn all(id: &str, series: &Series) -> Vec<Self> {
        let chart = |(at, graph)| Self::new(format!("{id}-{at}"), series, graph);
        series.graphs.iter().enumerate().map(chart).collect()
    }

    /// One-line graphs in the same unit, as the lines of one.
    pub fn joined(id: &str, mut series: Series, labels: &[&str]) -> Vec<Self> {
        let lines = series.graphs.iter_mut().filter_map(|graph| graph.lines.pop());
        let lines =
            lines.zip(labels).map(|(line, &label)| Line { label: label.to_owned(), ..line });
        let lines = Vec::from_iter(lines);
        series.graphs.truncate(1);
        series.graphs.iter_mut().for_each(|graph| graph.lines.clone_from(&lines));
        Self::all(id, &series)
    }

    pub fn new(id: String, series: &Series, graph: &Graph) -> Self {
        let title = format!("{}{}", graph.label, if graph.per_hour { " per hour" } else { "" });
        let latest = |line: &Line| {
            let value = line.values.iter().rev().find_map(|value| *value)?;
            Some(format!("{} {}", line.label, format::quantity(graph.unit, value)))
        };
        let latest = Vec::from_iter(graph.lines.iter().take(11).filter_map(latest));
        let summary = match latest.is_empty() {
            true => format!("{title}: nothing was reported."),
            false => format!("{title}. Latest: {}.", latest.join(", ")),
        };
        let times = Vec::from_iter(series.times.iter().map(|time| time.timestamp()));
        let json = json!({
            "from": series.from.timestamp(), "to": series.to.timestamp(),
            "times": times, "unit": graph.unit, "lines": graph.lines,
            "sign": Currency::find(graph.unit).map(Currency::sign),
        });
        let step = series.step_seconds.map_or("single samples".into(), |seconds| {
            format!("{} steps", format::duration(seconds))
        });
        let step = if graph.lines.iter().any(|line| line.estimated) {
            step + " · an estimate"
        } else {
            step
        };
        Self { id, title, json: json.to_string(), summary, step }
    }
}

/// One holder's time on a device.
pub struct Lane {
    pub label: String,
    pub link: Option<Link>,
    pub spans: Vec<Span>,
}

pub struct Span {
    pub start_percent: f64,
    pub percent: f64,
    pub state: &'static str,
}

impl Lane {
    /// For a screen reader.
    pub fn summary(&self) -> String {
        let share = |state: &&str| {
            let spans = self.spans.iter().filter(|span| span.state == *state);
            let percent: f64 = spans.map(|span| span.percent).sum();
            (percent > 0.0).then(|| format!("{state} for {}", format::percent(percent)))
        };
        let shares = ["active", "idle", "unallocated", "unknown"].iter().filter_map(share);
        format!("{} of the time frame", Vec::from_iter(shares).join(", "))
    }
}

/// The last two graphs are usage and idle share, with a line for each holder. Lanes are in the order
/// that their holders came.
pub fn timeline(series: &Series) -> Vec<Lane> {
    let [.., usage, idle] = &series.graphs[..] else { return Vec::new() };
    let whole = (series.to - series.from).as_seconds_f64();
    let ends =
        series.times.iter().map(|&time| 100.0 * (time - series.from).as_seconds_f64() / whole);
    let lane = |(usage, idle): (&Line, &Line)| {
        let (mut spans, mut start, mut last_state) = (Vec::<Span>::new(), 0.0, None);
        for (end, (active, idle)) in ends.clone().zip(usage.values.iter().zip(&idle.values)) {
            let state = active.zip(*idle).map(|(active, idle)| match 100.0 - active - idle {
                other if other <= active.max(idle) && active >= idle => "active",
                other if other <= idle => "idle",
                _ if usage.name.is_none() && !usage.rest => "unallocated",
                _ => "unknown",
            });
            match (spans.last_mut(), state) {
                (Some(last), Some(_)) if state == last_state => {
                    last.percent = end - last.start_percent
                }
                (_, Some(state)) => {
                    spans.push(Span { start_percent: start, percent: end - start, state })
                }
                (_, None) => {}
            }
            (start, last_state) = (end, state);
        }
        let link = usage.name.as_ref().map(|number| Link::to(format!("/workloads/{number}")));
        Lane { label: usage.label.clone(), link, spans }
    };
    let mut lanes = Vec::from_iter(usage.lines.iter().zip(&idle.lines).map(lane));
    let start = |lane: &Lane| lane.spans.first().map_or(0.0, |span| span.start_percent);
    lanes.sort_by(|a, b| {
        b.link.is_some().cmp(&a.link.is_some()).then(start(a).total_cmp(&start(b)))
    });
    lanes
}
