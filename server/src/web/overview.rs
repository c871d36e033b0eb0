//! One screen for whoever pays: spend, waste, the funnel, and who wastes most.

use askama::Template;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;

use super::cell::Cell;
use super::chart::Chart;
use super::demand::{Gauge, gauges};
use super::frame::Frame;
use super::link::{FLEET, Link, SCHEDULER, WORKLOADS};
use super::page::{PageResult, render};
use super::recommendations::Shortlist;
use super::{add_host, format, funnel, workloads};
use crate::accounts::sign_ins::Viewer;
use crate::allocations::demand;
use crate::app::App;
use crate::demo;
use crate::error::Error;
use crate::findings::list::FindingQuery;
use crate::fleet::{Derived, Fleet, Funnel, Grouping, Measure, Page, Question, Row, Table};
use crate::fleet::{WorkloadOrder, WorkloadQuery};
use crate::ownership::TEAM;
use crate::policies::recoveries::{self, Recovered};
use crate::telemetry::hosts::{self, HostStatus, Presence, Which};

const ROWS: usize = 6;
const TROUBLED_HOSTS_SHOWN: usize = 3;
const USAGE_TARGET_PERCENT: f64 = 80.0;
/// Under the first is good, and over the second is a miss.
const IDLE_TARGET_PERCENT: [f64; 2] = [10.0, 20.0];

const MEASURES: [Derived; 6] = [
    Derived::TotalCost,
    Derived::HeadlineWaste,
    Derived::IdleCost,
    Derived::Usage,
    Derived::IdleShare,
    Derived::IdleDevices,
];

/// On the graph of those who may not see costs.
const IN_USE: [Derived; 3] = [Derived::TotalDevices, Derived::ActiveDevices, Derived::IdleDevices];

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    viewer: Viewer,
    frame: Frame,
    funnel: Funnel,
    charts: Vec<Chart>,
    rankings: [Ranking; 3],
    gauges: Vec<Gauge>,
    findings: Shortlist,
    /// It is kept for the whole organisation, so a filtered page has none.
    recovered: Option<Recovered>,
    troubled: Vec<HostStatus>,
    more_troubled: bool,
}

struct Headline {
    label: &'static str,
    meaning: &'static str,
    cell: Cell,
    detail: String,
    link: Link,
    /// Its class and its words.
    verdict: Option<(&'static str, &'static str)>,
}

/// The few that waste most.
struct Ranking {
    title: &'static str,
    measure: Measure,
    rows: Vec<Ranked>,
    all: Link,
    /// Shown when there are no rows.
    empty: String,
}

struct Ranked {
    label: String,
    detail: String,
    link: Link,
    cell: Cell,
    pieces: [funnel::Piece; 4],
}

pub async fn show(
    State(app): State<App>,
    viewer: Viewer,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> PageResult {
    if add_host::fleet_is_empty(&app, &viewer).await? {
        return add_host::show(State(app), viewer, headers).await;
    }
    let (store, organisation) = (&app.store, viewer.organisation);
    let frame = Frame::read(store, "/", query.as_deref())?;
    let fleet = Fleet::open(store, viewer.audience()).await?;
    let measures = MEASURES.map(Measure::from);
    let questions =
        [Grouping::tag(TEAM), Grouping::Host].map(|by| Question::new(&frame.filter, by, &measures));
    let answers = fleet.answers(frame.window, questions.into()).await?;
    let (lines, labels) = match viewer.sees_costs() {
        true => ([measures[0], measures[1], measures[2]], ["Spend", "Waste", "Idle cost"]),
        false => (IN_USE.map(Measure::from), ["Total", "Active", "Idle"]),
    };
    let trend = fleet.trend(frame.window, &frame.filter, &lines).await?;

    let rows = frame.link.at(FLEET).with("by", "host").with("sort", measures[1].name());
    let most = Page::largest(Derived::HeadlineWaste, ROWS);
    let teams = ranking(
        "Teams that waste most",
        answers[0].table(&most)?,
        rows.with("group", TEAM),
        |row| {
            let name = row.name.as_deref();
            (name.unwrap_or("No team").to_owned(), rows.within(TEAM, name))
        },
    );
    let hosts = ranking("Hosts that waste most", answers[1].table(&most)?, rows.clone(), |row| {
        let id = row.host.as_ref().map_or("", |host| &host.id);
        (row.name.clone().unwrap_or_default(), rows.with("panel", format_args!("host:{id}")))
    });
    let rankings = [teams, idlest_workloads(&fleet, &frame).await?, hosts];

    let mut troubled =
        hosts::list(store, organisation, Which::Troubled, 0, TROUBLED_HOSTS_SHOWN + 1).await?;
    let more_troubled = troubled.len() > TROUBLED_HOSTS_SHOWN;
    troubled.truncate(TROUBLED_HOSTS_SHOWN);
    let (funnel, charts) =
        (fleet.funnel(&answers[0]).await?, Chart::joined("trend", trend, &labels));
    // Demand is kept by pool, and most filters are about something else.
    let gauges = match frame.chips().is_empty() {
        true => {
            gauges(&demand::over(&store.pool, organisation, frame.window, [None; 2], None).await?)
        }
        false => Vec::new(),
    };
    let recovered = match frame.chips().is_empty() {
        true => Some(recoveries::summary(store, viewer.audience()).await?),
        false => None,
    };
    render(&OverviewPage {
        findings: Shortlist::load(
            &app,
            &viewer,
            &FindingQuery::open(&frame.filter, 3),
            &frame.link,
        )
        .await?,
        recovered,
        viewer,
        frame,
        funnel,
        charts,
        rankings,
        gauges,
        troubled,
        more_troubled,
    })
}

fn ranking(
    title: &'static str,
    table: Table,
    all: Link,
    name: impl Fn(&Row) -> (String, Link),
) -> Ranking {
    let measure = Derived::HeadlineWaste.into();
    let wastes = |row: &&Row| {
        let hours = &row.figures.gpu_hours;
        let priced = row.figures.value(measure);
        priced.map_or(hours.idle + hours.unallocated > 0.0, |waste| waste.number > 0.0)
    };
    let ranked = |row: &Row| {
        let ((label, link), figures) = (name(row), &row.figures);
        Ranked {
            label,
            detail: String::new(),
            link,
            cell: Cell::or_hours(
                figures,
                measure,
                figures.gpu_hours.idle + figures.gpu_hours.unallocated,
            ),
            pieces: funnel::pieces(figures),
        }
    };
    let rows = table.rows.iter().filter(wastes).map(ranked).collect();
    Ranking { title, measure, rows, all, empty: "Nothing was wasted.".into() }
}

async fn idlest_workloads(fleet: &Fleet<'_>, frame: &Frame) -> Result<Ranking, Error> {
    let query = WorkloadQuery::top(&frame.filter, WorkloadOrder::IdleCost, ROWS);
    let (found, empty) =
        match workloads::or_reason(fleet.workloads(Some(frame.window), &query).await)? {
            Ok(table) => (table.rows, "No workload held a GPU without using it.".into()),
            Err(reason) => (Vec::new(), reason),
        };
    let measure = Derived::IdleCost.into();
    let rows = found.into_iter().filter(|row| row.figures.gpu_hours.idle > 0.0).map(|row| Ranked {
        detail: workloads::owner(&row).unwrap_or_default(),
        link: workloads::link(&row),
        cell: Cell::or_hours(&row.figures, measure, row.figures.gpu_hours.idle),
        pieces: funnel::pieces(&row.figures),
        label: row.workload.name,
    });
    let all = frame.link.at(WORKLOADS).with("sort", "idle_cost");
    Ok(Ranking { title: "Workloads that waste most", measure, rows: rows.collect(), all, empty })
}

impl OverviewPage {
    fn headlines(&self) -> Vec<Headline> {
        let in_money = if self.viewer.sees_costs() { 0 } else { 3 };
        self.all_headlines().into_iter().skip(in_money).collect()
    }

    fn all_headlines(&self) -> [Headline; 5] {
        let figures = &self.funnel.figures;
        let number = |derived: Derived| figures.value(derived).map_or(0.0, |value| value.number);
        let headline = |label, derived: Derived, detail: String| {
            let measure = Measure::from(derived);
            let link = funnel::rows_behind(&self.frame.link, measure);
            Headline {
                label,
                meaning: measure.meaning(),
                cell: Cell::of(figures, measure),
                detail,
                link,
                verdict: None,
            }
        };
        let share = |derived: Derived, hours: f64| match number(Derived::TotalCost) {
            total if total > 0.0 => {
                format!("{} of spend", format::percent(100.0 * number(derived) / total))
            }
            _ => format!("{} GPU-hours", format::hours(hours)),
        };
        let hours = &figures.gpu_hours;
        let spend = format!(
            "{} GPU-hours on {}",
            format::hours(hours.total),
            format::counted(f64::from(figures.devices.total), "GPU")
        );
        let (idle_share, [good, tolerable]) = (number(Derived::IdleShare), IDLE_TARGET_PERCENT);
        let idle =
            format!("{} of GPUs · target under {good}–{tolerable}%", format::percent(idle_share));
        [
            headline("Spend", Derived::TotalCost, spend),
            headline(
                "Waste",
                Derived::HeadlineWaste,
                share(Derived::HeadlineWaste, hours.idle + hours.unallocated),
            ),
            headline("Idle cost", Derived::IdleCost, share(Derived::IdleCost, hours.idle)),
            Headline {
                // To a tenth, so that 79.6% does not read as 80% and a miss.
                cell: Cell {
                    text: format!("{:.1}%", number(Derived::Usage)),
                    ..Cell::of(figures, Derived::Usage)
                },
                verdict: Some(if number(Derived::Usage) > USAGE_TARGET_PERCENT {
                    ("good", "On target")
                } else {
                    ("warn", "Below target")
                }),
                ..headline(
                    "GPU usage",
                    Derived::Usage,
                    format!("Active hours · target above {USAGE_TARGET_PERCENT}%"),
                )
            },
            Headline {
                verdict: Some(match idle_share {
                    share if share < good => ("good", "On target"),
                    share if share <= tolerable => ("warn", "Near the limit"),
                    _ => ("bad", "Over target"),
                }),
                ..headline("Average idle GPUs", Derived::IdleDevices, idle)
            },
        ]
    }

    /// Quick while there is nothing to show, since a new host's figures are seconds away.
    fn refresh_seconds(&self) -> i64 {
        let usual = self.frame.refresh_seconds();
        if self.funnel.figures.devices.total == 0 && usual == 15 { 2 } else { usual }
    }
}
