//! The scheduler's part of Overview: demand against supply, and waiting.

use gpuherd_scheduler::words;

use super::chart::Chart;
use super::format;
use crate::allocations::demand::{Demand, DemandFigures};
use crate::fleet::{Graph, Line, Series};

const WAIT_TARGET_MINUTES: f64 = 30.0;

pub struct Gauge {
    pub label: &'static str,
    pub meaning: &'static str,
    pub figure: String,
    pub detail: String,
    /// Its class and its words.
    pub verdict: Option<(&'static str, &'static str)>,
    pub chart: Chart,
}

type Figure = fn(&DemandFigures) -> Option<f64>;

/// None unless the scheduler or a connector was in use.
pub fn gauges(demand: &Demand) -> Vec<Gauge> {
    let DemandFigures { supply_gpus, demand_gpus, starts, mean_wait_minutes } = demand.figures;
    let Some((supply, wanted)) = supply_gpus.zip(demand_gpus).filter(|&(supply, _)| supply > 0.0)
    else {
        return Vec::new();
    };
    let verdict = |is_met: bool, miss| if is_met { ("good", "On target") } else { ("warn", miss) };
    let gpus: [(_, Figure); 2] =
        [("Supply", |own| own.supply_gpus), ("Demand", |own| own.demand_gpus)];
    let against_supply = Gauge {
        label: "Demand against supply",
        meaning: "GPUs allocated or waited for, over the usable GPUs in the scheduler's pools and in connectors' clusters.",
        figure: format::percent(100.0 * wanted / supply),
        detail: format!(
            "{} of {} GPUs on average · target above 100%",
            format::count(wanted),
            format::count(supply)
        ),
        verdict: Some(verdict(wanted > supply, "Below target")),
        chart: chart(demand, ("demand", "Demand and supply", "GPUs"), &gpus),
    };
    let wait = Gauge {
        label: "Wait time",
        meaning: "The mean time in the queue of the allocations, pods and Slurm jobs that started. One that was preempted counts again.",
        figure: mean_wait_minutes
            .map_or(format::ABSENT.into(), |minutes| words::duration((minutes * 60_000.0) as i64)),
        detail: format!(
            "Mean of {} · target under {WAIT_TARGET_MINUTES} min",
            format::counted(starts as f64, "start")
        ),
        verdict: mean_wait_minutes
            .map(|minutes| verdict(minutes < WAIT_TARGET_MINUTES, "Over target")),
        chart: chart(
            demand,
            ("wait", "Mean wait", "min"),
            &[("Mean wait", |own| own.mean_wait_minutes)],
        ),
    };
    vec![against_supply, wait]
}

fn chart(
    demand: &Demand,
    (metric, label, unit): (&'static str, &'static str, &'static str),
    lines: &[(&str, Figure)],
) -> Chart {
    let line = |&(label, figure): &(&str, Figure)| Line {
        values: demand.points.iter().map(|point| figure(&point.figures)).collect(),
        ..Line::new(None, label.into())
    };
    let graph =
        Graph { metric, label, unit, per_hour: false, lines: lines.iter().map(line).collect() };
    let times = demand.points.iter().map(|point| point.time).collect();
    let (from, to, step_seconds) = (demand.from, demand.to, Some(demand.step_seconds));
    Chart::new(metric.into(), &Series { from, to, step_seconds, times, graphs: Vec::new() }, &graph)
}
