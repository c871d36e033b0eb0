//! What is read from the database at each scrape. Every replica gives the same.

use std::path::Path;

use super::Page;
use crate::accounts::Audience;
use crate::cost::CURRENCY;
use crate::error::Result;
use crate::findings::list;
use crate::fleet::{self, Filter, Fleet, Grouping, Question, Row};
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
        savings.add_known(&[("rule", rule.name), ("currency", CURRENCY)], saving);
    }
    Ok(())
}

fn write_groups(page: &mut Page, key: &str, rows: &[Row]) {
    let rate = |amount: f64| amount * HOUR as f64 / WINDOW_SECONDS as f64;
    let [funnel, states, costs, unpriced] =
        ["funnel_gpus", "state_gpus", "hourly_cost", "unpriced_gpus"]
            .map(|what| format!("gpuherd_{key}_{what}"));
    let rows =
        || rows.iter().map(|row| ((key, row.name.as_deref().unwrap_or_default()), &row.figures));

    let mut gpus =
        page.gauge(&funnel, "GPUs at each stage of the funnel, on average over five minutes.");
    for (group, figures) in rows() {
        let hours = &figures.gpu_hours;
        let stages = [
            ("total", hours.total),
            ("allocated", hours.allocated),
            ("active", hours.active),
            ("effective", hours.effective),
        ];
        stages
            .into_iter()
            .for_each(|(stage, hours)| gpus.add(&[group, ("stage", stage)], rate(hours)));
    }
    let mut gpus = page
        .gauge(&states, "GPUs in each state, on average over five minutes. They sum to the total.");
    for (group, figures) in rows() {
        let hours = &figures.gpu_hours;
        for (state, hours) in
            STATES.into_iter().zip([hours.active, hours.idle, hours.unknown, hours.unallocated])
        {
            gpus.add(&[group, ("state", state)], rate(hours));
        }
    }
    let mut money = page.gauge(&costs, "What those of them that have a price cost in an hour.");
    for (group, figures) in rows() {
        let cost = &figures.cost;
        for (state, cost) in
            STATES.into_iter().zip([cost.active, cost.idle, cost.unknown, cost.unallocated])
        {
            money.add_known(&[group, ("state", state), ("currency", CURRENCY)], cost.map(rate));
        }
    }
    let mut gpus = page.gauge(&unpriced, "GPUs that the cost leaves out.");
    rows().for_each(|(group, figures)| gpus.add(&[group], rate(figures.cost.unpriced_gpu_hours)));
}

const STATES: [&str; 4] = ["active", "idle", "unknown", "unallocated"];
