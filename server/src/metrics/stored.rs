//! What is read from the database at each scrape. Every replica gives the same.

use std::collections::BTreeMap;
use std::path::Path;

use super::Page;
use crate::accounts::Audience;
use crate::error::Result;
use crate::findings::list;
use crate::fleet::{self, Figures, Filter, Fleet, Grouping, Question, Row};
use crate::ownership::TEAM;
use crate::status;
use crate::telemetry::{HOUR, Level, Store, Window};

/// The longest interval of a sample, so that every host has one in it.
const WINDOW_SECONDS: i64 = 300;
/// Samples and their rollups are still on their way for this long.
const SETTLING_SECONDS: i64 = 30;
/// Of clusters, and of teams. The largest are kept.
const MOST_GROUPS: usize = 1_000;

pub async fn of_storage(page: &mut Page, store: &Store, own_database: Option<&Path>) -> Result<()> {
    let (lags, disk) = (status::lags(store, None).await?, status::disk(store, own_database).await?);
    page.gauge(
        "gpuherd_ingest_lag_seconds",
        "The age of a host's newest sample on arrival, at the slowest host.",
    )
    .add_known(&[], lags.ingest_lag_seconds);
    page.gauge(
        "gpuherd_rollup_lag_seconds",
        "How long the oldest sample that no query shows yet has waited.",
    )
    .add(&[], lags.rollup_lag_seconds);
    page.gauge("gpuherd_ingest_quiet_seconds", "Since the last batch of any host.")
        .add_known(&[], lags.quiet_seconds);
    page.gauge("gpuherd_reporting_hosts", "That have sent a batch in the last ten minutes.")
        .add(&[], lags.reporting_hosts as f64);
    let mut bytes =
        page.gauge("gpuherd_database_bytes", "On Postgres' disk, without its write-ahead log.");
    for (part, size) in disk.parts() {
        bytes.add(&[("part", part)], size as f64);
    }
    page.gauge("gpuherd_disk_free_bytes", "Under the server's own Postgres.")
        .add_known(&[], disk.free_bytes.map(|bytes| bytes as f64));
    Ok(())
}

pub async fn of_fleet(page: &mut Page, store: &Store, audience: Audience) -> Result<()> {
    let to = Level::Minute.floor(store.clock.unix() - SETTLING_SECONDS);
    let keys = ["cluster", TEAM];
    let questions = keys.map(|key| {
        Question::new(&Filter::default(), Grouping::tag(key), &[fleet::Derived::GpuHours.into()])
    });
    let window = Window { from: to - WINDOW_SECONDS, to };
    let answers = Fleet::open(store, audience).await?.answers(window, questions.into()).await?;
    for (key, answer) in keys.into_iter().zip(answers) {
        write_groups(
            page,
            key,
            &answer.table(&fleet::Page::largest(fleet::Derived::GpuHours, MOST_GROUPS))?.rows,
        );
    }

    let by_rule = list::open_by_rule(store, audience).await?;
    let mut open = page.gauge("gpuherd_open_findings", "Neither snoozed nor muted.");
    for (rule, count, _) in &by_rule {
        open.add(
            &[("rule", rule.name), ("kind", rule.kind.name()), ("severity", rule.severity.name())],
            *count as f64,
        );
    }
    let mut savings = page.gauge("gpuherd_monthly_saving", "Of the open findings, at 730 hours.");
    for (rule, _, saving) in by_rule {
        savings.add_known(&[("rule", rule.name)], saving);
    }
    Ok(())
}

/// A label's value, and its figure if that is known.
type Amount = (&'static str, Option<f64>);

/// A metric, with what it takes from a group's figures for each value of its label. The amounts are over the window.
struct Gauge {
    name: &'static str,
    help: &'static str,
    label: &'static str,
    amounts: fn(&Figures) -> Vec<Amount>,
}

const GAUGES: [Gauge; 4] = [
    Gauge {
        name: "funnel_gpus",
        help: "GPUs at each stage of the funnel, on average over five minutes.",
        label: "stage",
        amounts: |Figures { gpu_hours: hours, .. }| {
            let amounts = [hours.total, hours.allocated, hours.active, hours.effective].map(Some);
            ["total", "allocated", "active", "effective"].into_iter().zip(amounts).collect()
        },
    },
    Gauge {
        name: "state_gpus",
        help: "GPUs in each state, on average over five minutes. They sum to the total.",
        label: "state",
        amounts: |Figures { gpu_hours: hours, .. }| {
            by_state([hours.active, hours.idle, hours.unknown, hours.unallocated].map(Some))
        },
    },
    Gauge {
        name: "hourly_cost",
        help: "What the GPUs that have a price cost in an hour, in the currency of the prices.",
        label: "state",
        amounts: |Figures { cost, .. }| {
            by_state([cost.active, cost.idle, cost.unknown, cost.unallocated])
        },
    },
    Gauge {
        name: "price_gpus",
        help: "GPUs whose cost is an estimate, or is left out.",
        label: "price",
        amounts: |Figures { cost, .. }| {
            vec![
                ("estimated", Some(cost.estimated_gpu_hours)),
                ("none", Some(cost.unpriced_gpu_hours)),
            ]
        },
    },
];

fn by_state(amounts: [Option<f64>; 4]) -> Vec<Amount> {
    ["active", "idle", "unknown", "unallocated"].into_iter().zip(amounts).collect()
}

fn write_groups(page: &mut Page, key: &str, rows: &[Row]) {
    for Gauge { name, help, label, amounts } in GAUGES {
        // To Prometheus, an empty tag and none are one series.
        let mut sums = BTreeMap::<_, f64>::new();
        for row in rows {
            for (value, amount) in amounts(&row.figures) {
                let Some(amount) = amount else { continue };
                *sums.entry((row.name.as_deref().unwrap_or_default(), value)).or_default() +=
                    amount;
            }
        }
        let name = format!("gpuherd_{key}_{name}");
        let mut gauge = page.gauge(&name, help);
        for ((group, value), sum) in sums {
            gauge.add(&[(key, group), (label, value)], sum * HOUR as f64 / WINDOW_SECONDS as f64);
        }
    }
}
