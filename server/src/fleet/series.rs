//! Graphs. Each point is a tally of its own, so anything that can be a column can be a line.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::answer::{Answer, NamedGroup};
use super::figures::Value;
use super::filter::Filter;
use super::known::{Cells, Known};
use super::measure::Measure;
use super::query::{Grouping, Order, Question};
use super::scan::Fleet;
use super::sieve::{GroupKey, Sieve};
use super::tally::Tally;
use crate::clock::from_unix;
use crate::error::Result;
use crate::money::Currency;
use crate::telemetry::{DAY, HOUR, HostPlace, Level, Window, hosts, samples, workloads};

/// The step for windows up to a length, and the coarsest rows that fit in it.
const STEPS: [(i64, i64, Level); 6] = [
    (3 * HOUR, 60, Level::Minute),
    (8 * HOUR, 300, Level::Minute),
    (2 * DAY + HOUR, 900, Level::Quarter),
    (8 * DAY, HOUR, Level::Hour),
    (45 * DAY, 6 * HOUR, Level::SixHours),
    (i64::MAX, DAY, Level::SixHours),
];
/// Up to this long, one host's graph has a point for each sample.
const SINGLE_SAMPLES_UP_TO: i64 = HOUR + 900;
/// Samples are this late at most, so a rate over much less than ten times that would dip.
const USUAL_LAG: i64 = 30;

#[derive(Debug, Serialize, ToSchema)]
pub struct Series {
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    /// Null when each point is one sample.
    pub step_seconds: Option<i64>,
    /// The end of each point, which begins where the one before it ends.
    pub times: Vec<DateTime<Utc>>,
    pub graphs: Vec<Graph>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Graph {
    pub metric: &'static str,
    pub label: &'static str,
    pub unit: &'static str,
    /// Amounts such as cost are given for each hour, so that steps of any length compare.
    pub per_hour: bool,
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Line {
    /// As a table's row is named, or a workload's number. Null for untagged parts, and for the rest.
    pub name: Option<String>,
    /// For people.
    pub label: String,
    /// This line is all the groups that have none of their own.
    pub rest: bool,
    pub estimated: bool,
    /// Null where nothing was reported.
    pub values: Vec<Option<f64>>,
}

impl Fleet<'_> {
    /// One graph for each measure, with a line for each of the answer's largest groups by the first
    /// measure, and one for the rest.
    pub async fn series(&self, of: &Answer, measures: &[Measure], lines: usize) -> Result<Series> {
        self.series_led_by(of, measures, lines, &[]).await
    }

    /// The groups with these names get lines before any others.
    pub async fn series_led_by(
        &self,
        of: &Answer,
        measures: &[Measure],
        lines: usize,
        names: &[String],
    ) -> Result<Series> {
        let mut leaders = of.sorted(Order { by: measures.first().copied(), descending: true });
        leaders.sort_by_cached_key(|group| !names.iter().any(|name| Some(&**name) == group.name()));
        // One line for "the rest" of a single group would only hide its name.
        leaders.truncate(if leaders.len() == lines + 1 { lines + 1 } else { lines });
        let keys = Vec::from_iter(leaders.iter().map(|group| group.key.clone()));
        let mut lines = self.name_lines(&of.question.grouping, &leaders).await?;
        let others = of.groups.len() - leaders.len();
        lines.extend(
            (others > 0)
                .then(|| Line { rest: true, ..Line::new(None, format!("{others} others")) }),
        );
        let question = Question { measures: measures.to_vec(), ..of.question.clone() };
        self.draw(of.window, question, &keys, lines).await
    }

    /// One graph for each measure, with one line for all that the filter passes.
    pub async fn trend(
        &self,
        window: Window,
        filter: &Filter,
        measures: &[Measure],
    ) -> Result<Series> {
        let question = Question::new(filter, Grouping::Whole, measures);
        self.draw(window, question, &[], vec![Line::new(None, "All".into())]).await
    }

    async fn name_lines(&self, grouping: &Grouping, groups: &[&NamedGroup]) -> Result<Vec<Line>> {
        let number = |group: &NamedGroup| match group.key {
            GroupKey::Workload(number) if number != 0 => Some(number),
            _ => None,
        };
        let numbers = Vec::from_iter(groups.iter().filter_map(|group| number(group)));
        let entries = match numbers.is_empty() {
            true => Vec::new(),
            false => workloads::entries(self.store, self.organisation, &numbers).await?,
        };
        let one_host = groups.windows(2).all(|two| two[0].device.host.id == two[1].device.host.id);
        let line = |group: &&NamedGroup| {
            let name = group.name().map(str::to_owned).or(number(group).map(|n| n.to_string()));
            let workload = entries.iter().find(|entry| Some(entry.number) == number(group));
            let label = match grouping {
                Grouping::Device if one_host => format!("GPU {}", group.device.entry.index),
                Grouping::Device => {
                    format!("{} GPU {}", group.device.host.name, group.device.entry.index)
                }
                Grouping::Workload => workload.map_or("No holder", |entry| &entry.name).to_owned(),
                Grouping::Tag(key) => name.clone().unwrap_or_else(|| format!("No {key}")),
                Grouping::Host | Grouping::Whole => name.clone().unwrap_or_else(|| "All".into()),
            };
            Line::new(name, label)
        };
        Ok(groups.iter().map(line).collect())
    }

    async fn draw(
        &self,
        window: Window,
        question: Question,
        keys: &[GroupKey],
        lines: Vec<Line>,
    ) -> Result<Series> {
        let Question { filter, grouping, measures } = &question;
        let mut plan = self.plan(window, std::slice::from_ref(&question)).await?;
        let mut sieve = Sieve::new(filter, grouping, &self.books);
        sieve.limit_to(keys)?;
        plan.wanted.states = measures.iter().any(|measure| matches!(measure, Measure::Derived(_)));
        let count_gpus = measures.iter().any(|measure| measure.counts_gpus());
        plan.wanted.merged = !count_gpus
            && !plan.wanted.workloads
            && !filter.depends_on_devices()
            && *grouping != Grouping::Device;
        let coverage = match measures.iter().any(|measure| measure.is_money()) {
            true => self.coverage(window).await?,
            false => Arc::default(),
        };
        plan.cuts.extend(&coverage.changes);
        let tally = Tally::new(sieve, &coverage, plan.wanted.metrics.clone(), count_gpus);
        let graph = |&measure| Graph::new(measure, self.books.prices.currency, lines.clone());
        let graphs = measures.iter().map(graph).collect();
        let (from, to) = (from_unix(window.from), from_unix(window.to));
        let series = Series { from, to, step_seconds: None, times: Vec::new(), graphs };
        let mut plot = Plot { tally, measures, series, drawn_to: window.from };

        if let Some(host) = self.host_with_samples(window, filter).await? {
            let mut known = self.known.lock().await;
            for (span, rollup) in samples::singles(
                self.store,
                self.organisation,
                (host, window),
                &plan.wanted.metrics,
            )
            .await?
            {
                if span.from > plot.drawn_to {
                    plot.end_point(&known, span.from, None);
                }
                let cells =
                    known.place(self.store, self.organisation, (span.to - 1, rollup)).await?;
                plot.tally.add(&known, &cells)?;
                plot.end_point(&known, span.to, Some(span.to - span.from));
            }
            return Ok(plot.series);
        }

        let (step, coarsest) = self.step(window).await?;
        (plot.series.step_seconds, plan.coarsest) = (Some(step), coarsest);
        let reported = self.reported_part(window, std::slice::from_ref(&question)).await?;
        let steps = Steps { seconds: step, reported, now: self.store.clock.unix() };
        let add = |known: &Known, cells: &Cells| {
            plot.end_steps(known, &steps, cells.bucket - cells.bucket.rem_euclid(step));
            plot.tally.add(known, cells)
        };
        let known = self.scan(&plan, add).await?;
        plot.end_steps(&known, &steps, window.to);
        Ok(plot.series)
    }

    async fn step(&self, window: Window) -> Result<(i64, Level)> {
        let minutes_kept =
            window.from >= self.store.retention.minutes_kept_from(self.store.clock.unix());
        // A step shorter than the samples would be mostly gaps.
        let shortest = match minutes_kept {
            false => Level::Quarter.seconds(),
            true if hosts::has_long_samples(self.store, self.organisation, window.from).await? => {
                300
            }
            true => 0,
        };
        let fits = |&(longest, step, _): &(i64, i64, Level)| {
            window.to - window.from <= longest && step >= shortest
        };
        let (_, step, level) = STEPS.into_iter().find(fits).unwrap_or(STEPS[STEPS.len() - 1]);
        Ok((step, level))
    }

    async fn host_with_samples(
        &self,
        window: Window,
        filter: &Filter,
    ) -> Result<Option<HostPlace>> {
        let one_thing = filter.hosts.len() + filter.devices.len() == 1;
        let short = window.to - window.from <= SINGLE_SAMPLES_UP_TO;
        if !one_thing || !short || window.from < self.store.oldest_accepted() {
            return Ok(None);
        }
        let places =
            hosts::places(self.store, self.organisation, &filter.hosts, &filter.devices, window);
        Ok(<[HostPlace; 1]>::try_from(places.await?).ok().map(|[only]| only))
    }
}

struct Plot<'a> {
    tally: Tally<'a>,
    measures: &'a [Measure],
    series: Series,
    drawn_to: i64,
}

struct Steps {
    seconds: i64,
    reported: Window,
    now: i64,
}

impl Steps {
    /// The time that a point's rates are taken over, unless they would mislead.
    fn covered(&self, start: i64, end: i64) -> Option<i64> {
        let seconds = end.min(self.reported.to).min(self.now) - start.max(self.reported.from);
        let settled = end <= self.now - USUAL_LAG || seconds >= 10 * USUAL_LAG;
        // A sample counts whole where it ends, which would swell a step that the window cuts.
        let uncut = start % self.seconds == 0 || seconds >= HOUR;
        (settled && uncut && seconds > 0).then_some(seconds)
    }
}

impl Plot<'_> {
    fn end_steps(&mut self, known: &Known, steps: &Steps, until: i64) {
        while self.drawn_to < until {
            let start = self.drawn_to;
            let end = until.min(start - start.rem_euclid(steps.seconds) + steps.seconds);
            self.end_point(known, end, steps.covered(start, end));
        }
    }

    /// Without its `seconds`, a point has no rates.
    fn end_point(&mut self, known: &Known, time: i64, seconds: Option<i64>) {
        let (groups, _) = self.tally.take(known, seconds);
        for (graph, measure) in self.series.graphs.iter_mut().zip(self.measures) {
            let per_hour = seconds.map(|seconds| HOUR as f64 / seconds as f64);
            let scale = if graph.per_hour { per_hour } else { Some(1.0) };
            for (line, group) in graph.lines.iter_mut().zip(&groups) {
                let value = group.as_ref().and_then(|group| measure.of(&group.totals));
                line.estimated |= value.is_some_and(|value| value.estimated);
                line.values
                    .push(value.zip(scale).map(|(Value { number, .. }, by)| trim(number * by)));
            }
        }
        self.series.times.push(from_unix(time));
        self.drawn_to = time;
    }
}

/// To seven significant digits, which halves the size of a reply.
fn trim(number: f64) -> f64 {
    format!("{number:.6e}").parse().unwrap_or(number)
}

impl Graph {
    fn new(measure: Measure, currency: Currency, lines: Vec<Line>) -> Self {
        let (metric, label, unit) = (measure.name(), measure.label(), measure.unit_in(currency));
        Self { metric, label, unit, per_hour: measure.is_amount(), lines }
    }
}

impl Line {
    pub fn new(name: Option<String>, label: String) -> Self {
        Self { name, label, rest: false, estimated: false, values: Vec::new() }
    }
}
