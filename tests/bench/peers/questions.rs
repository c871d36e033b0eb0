//! The Fleet page's questions, as each system is asked them, and their answers in one form.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use chrono::DateTime;
use gpuherd::clock::rfc3339;
use gpuherd::telemetry::{HOUR, Window};
use gpuherd_protocol::Metric::{self, *};
use serde_json::Value;

use crate::fleet::{self, INTERVAL_SECONDS};

pub const PER_GPU_HOUR: f64 = 2.0;
pub const COLUMNS: [Metric; 8] =
    [GraphicsActivity, SmActivity, DramActivity, MemoryUsed, Power, Temperature, PcieRx, SmClock];
const OF_A_DEVICE: usize = 4;
const ROWS: usize = 50;
const HOURS_A_SAMPLE: f64 = INTERVAL_SECONDS as f64 / HOUR as f64;

/// By the row or the time, and the column or the line.
pub type Figures = BTreeMap<(String, String), f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    HostTable,
    GraphByTeam,
    Funnel,
    DeviceHour,
}

/// One request to a peer.
pub struct Query {
    /// The column that it gives, unless a label names that.
    column: &'static str,
    pub path: &'static str,
    pub parameters: Vec<(&'static str, String)>,
}

fn device() -> String {
    fleet::batch(1, []).devices[0].uuid.clone()
}

fn names(count: usize, between: &str) -> String {
    Vec::from_iter(COLUMNS[..count].iter().map(|own| own.name())).join(between)
}

impl Question {
    pub const ALL: [Self; 4] = [Self::HostTable, Self::GraphByTeam, Self::Funnel, Self::DeviceHour];

    pub fn path(self, Window { from, to }: Window) -> String {
        let (from, asked) = match self {
            Self::HostTable => (
                from,
                format!(
                    "?by=host&sort=idle_cost&limit={ROWS}&metrics={}",
                    names(COLUMNS.len(), ",")
                ),
            ),
            Self::GraphByTeam => (from, "/series?group=team&lines=100&metrics=idle_cost".into()),
            Self::Funnel => (from, "/funnel?metrics=none".into()),
            Self::DeviceHour => (
                to - HOUR,
                format!("/series?device={}&metrics={}", device(), names(OF_A_DEVICE, ",")),
            ),
        };
        format!("/api/v1/fleet{asked}&from={}&to={}", rfc3339(from), rfc3339(to))
    }

    /// A range is a second short, since Prometheus takes in both of its ends.
    pub fn queries(self, window: Window, has_rules: bool) -> Vec<Query> {
        let (range, time) = (window.seconds() - 1, window.to.to_string());
        let instant = |column, query| Query {
            column,
            path: "/api/v1/query",
            parameters: vec![("query", query), ("time", time.clone())],
        };
        let sum = |by: &str, name: &str| match has_rules {
            true => format!("sum {by} (sum_over_time(host:{name}:sum[{range}s]))"),
            false if name == "samples" => {
                format!("sum {by} (count_over_time({}[{range}s]))", COLUMNS[0].name())
            }
            false => format!("sum {by} (sum_over_time({name}[{range}s]))"),
        };
        match self {
            Self::HostTable => {
                let mean = |name| match has_rules {
                    true => format!("{} / {}", sum("by (host)", name), sum("by (host)", "samples")),
                    false => format!("avg by (host) (avg_over_time({name}[{range}s]))"),
                };
                let idle = instant(
                    "idle_cost",
                    format!(
                        "{} * {}",
                        sum("by (host)", "idle_gpus"),
                        HOURS_A_SAMPLE * PER_GPU_HOUR
                    ),
                );
                COLUMNS
                    .iter()
                    .map(|own| instant(own.name(), mean(own.name())))
                    .chain([idle])
                    .collect()
            }
            Self::GraphByTeam => {
                let (step, name) = (
                    if range < HOUR { 60 } else { 900 },
                    if has_rules { "team:idle_gpus:sum" } else { "idle_gpus" },
                );
                let hourly = PER_GPU_HOUR * INTERVAL_SECONDS as f64 / step as f64;
                let query =
                    format!("sum by (team) (sum_over_time({name}[{}s])) * {hourly}", step - 1);
                let edges = [
                    ("start", (window.from + 2 * step - 1) / step * step),
                    ("end", window.to / step * step),
                    ("step", step),
                ];
                let parameters = edges
                    .map(|(name, time)| (name, time.to_string()))
                    .into_iter()
                    .chain([("query", query)])
                    .collect();
                vec![Query { column: "team", path: "/api/v1/query_range", parameters }]
            }
            Self::Funnel => {
                let states =
                    [("total", "samples"), ("active", "active_gpus"), ("idle", "idle_gpus")];
                states
                    .map(|(state, name)| {
                        instant(state, format!("{} * {HOURS_A_SAMPLE}", sum("", name)))
                    })
                    .into()
            }
            Self::DeviceHour => {
                vec![instant(
                    "__name__",
                    format!(
                        "{{__name__=~\"{}\",gpu=\"{}\"}}[{}s]",
                        names(OF_A_DEVICE, "|"),
                        device(),
                        HOUR - 1
                    ),
                )]
            }
        }
    }

    pub fn read(self, reply: &Value) -> Result<Figures> {
        let mut all = Figures::new();
        let mut add = |row: &str, column: &str, value: &Value| {
            all.extend(value.as_f64().map(|own| ((row.into(), column.into()), own)))
        };
        match self {
            Self::HostTable => {
                for row in items(&reply["rows"]) {
                    add(text(&row["name"]), "idle_cost", &row["cost"]["idle"]);
                    COLUMNS.iter().for_each(|own| {
                        add(text(&row["name"]), own.name(), &row["metrics"][own.name()])
                    });
                }
            }
            Self::Funnel => ["total", "active", "idle"]
                .into_iter()
                .for_each(|state| add("", state, &reply["gpu_hours"][state])),
            Self::GraphByTeam | Self::DeviceHour => {
                let step = reply["step_seconds"].as_i64().unwrap_or(1);
                for (graph, line) in items(&reply["graphs"])
                    .flat_map(|graph| items(&graph["lines"]).map(move |line| (graph, line)))
                {
                    let name = text(if self == Self::DeviceHour {
                        &graph["metric"]
                    } else {
                        &line["name"]
                    });
                    for (time, value) in items(&reply["times"]).zip(items(&line["values"])) {
                        let time = DateTime::parse_from_rfc3339(text(time))?.timestamp();
                        // The peers have no line for GPUs that nobody holds, and no point for a part of a step.
                        if !name.is_empty() && time % step == 0 {
                            add(&time.to_string(), name, value);
                        }
                    }
                }
            }
        }
        Ok(all)
    }

    /// Whoever asks a peer for the table has still to join its columns and keep the top rows. That is not timed.
    pub fn check(self, ours: &Figures, mut theirs: Figures) -> Result<()> {
        if self == Self::HostTable {
            let costs = |all: &Figures| {
                Vec::from_iter(all.iter().filter(|own| own.0.1 == "idle_cost").map(|own| *own.1))
            };
            let least = costs(ours).into_iter().fold(f64::MAX, f64::min);
            theirs.retain(|key, cost| {
                ours.contains_key(key) || key.1 == "idle_cost" && *cost > least * 1.000_1
            });
        }
        ensure!(ours.values().any(|&own| own > 0.0), "{self:?} has no answer");
        for key in ours.keys().chain(theirs.keys()) {
            let [own, other] = [ours, &theirs].map(|all| all.get(key).copied().unwrap_or(0.0));
            ensure!(
                (own - other).abs() <= 1e-4 * own.abs(),
                "{self:?} differs at {key:?}: {own} here, and {other} there"
            );
        }
        Ok(())
    }
}

impl Query {
    pub fn read(&self, reply: &str, all: &mut Figures) -> Result<()> {
        for series in items(&serde_json::from_str::<Value>(reply)?["data"]["result"]) {
            let (labels, number) = (&series["metric"], |point: &Value| {
                text(&point[1]).parse::<f64>().context("no number")
            });
            if series["value"].is_array() {
                all.insert(
                    (text(&labels["host"]).into(), self.column.into()),
                    number(&series["value"])?,
                );
            }
            for point in items(&series["values"]) {
                all.insert(
                    (point[0].to_string(), text(&labels[self.column]).into()),
                    number(point)?,
                );
            }
        }
        Ok(())
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
