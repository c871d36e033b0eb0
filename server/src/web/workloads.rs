//! The list of workloads, and each one's own page.

use askama::Template;
use axum::extract::{Path, RawQuery, State};
use gpuherd_protocol::Metric;
use gpuherd_protocol::clusters::JobState;
use gpuherd_protocol::scheduling::{Allocation, State as Stage};

use super::cell::{Cell, Tile};
use super::chart::Chart;
use super::frame::Frame;
use super::link::{FLEET, Link, WORKLOADS};
use super::page::{self, PageResult, render};
use super::recommendations::Shortlist;
use super::{format, funnel, sharing};
use crate::accounts::sign_ins::Viewer;
use crate::allocations::Listing;
use crate::app::App;
use crate::clusters::queue::{self, ClusterJob, JobQuery};
use crate::clusters::registry::{self, Cluster};
use crate::error::{Error, Result};
use crate::findings::Standing;
use crate::findings::list::FindingQuery;
use crate::fleet::{Derived, Filter, Fleet, Grouping, Measure, Order, Page, Question, Row, Table};
use crate::fleet::{WorkloadOrder, WorkloadRow, WorkloadTable};
use crate::sharing::pressure::ProfileView;
use crate::sharing::runs;
use crate::telemetry::Window;

const ROWS: usize = 100;
const WAITING_ROWS: usize = 5;
const MOST_GPUS: usize = 1_000;
/// A GPU whose SM activity is under this share of its job's median is marked.
const STRAGGLER_SHARE: f64 = 0.8;

const SM: Measure = Measure::Metric(Metric::WorkloadSmActivity);
const PEAK_MEMORY: Measure = Measure::Metric(Metric::WorkloadPeakMemory);
const TILES: [Measure; 7] = [
    Measure::Derived(Derived::TotalDevices),
    Measure::Derived(Derived::GpuHours),
    Measure::Derived(Derived::TotalCost),
    Measure::Derived(Derived::IdleCost),
    Measure::Derived(Derived::IdleShare),
    SM,
    PEAK_MEMORY,
];
const COLUMNS: [Measure; 6] = [
    SM,
    Measure::Metric(Metric::GraphicsActivity),
    PEAK_MEMORY,
    Measure::Metric(Metric::Power),
    Measure::Metric(Metric::Temperature),
    Measure::Derived(Derived::IdleShare),
];

const LIST_COLUMNS: [(&str, Measure); 6] = [
    ("SM activity", SM),
    ("Peak memory", PEAK_MEMORY),
    ("GPU-hours", Measure::Derived(Derived::GpuHours)),
    ("Idle share", Measure::Derived(Derived::IdleShare)),
    ("Idle cost", Measure::Derived(Derived::IdleCost)),
    ("Cost", Measure::Derived(Derived::TotalCost)),
];

#[derive(Template)]
#[template(path = "workloads.html")]
struct ListPage {
    viewer: Viewer,
    frame: Frame,
    table: WorkloadTable,
    /// In clusters' queues, for longest.
    waiting: Vec<ClusterJob>,
    clusters: Vec<Cluster>,
    /// Those of the scheduler's that a search finds.
    queued: Vec<Allocation>,
}

#[derive(Template)]
#[template(path = "workload.html")]
struct WorkloadPage {
    viewer: Viewer,
    frame: Frame,
    row: WorkloadRow,
    duration: String,
    graph: Measure,
    charts: Vec<Chart>,
    gpus: Table,
    findings: Shortlist,
    /// One for each model.
    profiles: Vec<ProfileView>,
}

pub fn link(row: &WorkloadRow) -> Link {
    Link::to(format!("{WORKLOADS}/{}", row.workload.number))
}

/// Too many workloads to rank must not take the rest of a page with them.
pub fn or_reason(listed: Result<WorkloadTable>) -> Result<Result<WorkloadTable, String>> {
    match listed {
        Err(error @ Error::Malformed(_)) => Ok(Err(page::sentence(&error))),
        other => other.map(Ok),
    }
}

/// Its user, or else its team.
pub fn owner(row: &WorkloadRow) -> Option<String> {
    row.workload.tags.get("user").or(row.team.as_ref()).cloned()
}

pub fn kind(row: &WorkloadRow) -> &str {
    match row.workload.kind.as_deref() {
        Some("slurm_job") => "Slurm job",
        kind => kind.unwrap_or("workload"),
    }
}

pub async fn list(State(app): State<App>, viewer: Viewer, RawQuery(query): RawQuery) -> PageResult {
    let mut frame = Frame::read(&app.store, WORKLOADS, query.as_deref())?;
    let query = frame.parameters.workload_query(ROWS)?;
    let fleet = Fleet::open(&app.store, viewer.audience()).await?;
    let table = fleet.workloads(frame.is_chosen().then_some(frame.window), &query).await?;
    let used = Window { from: table.from.timestamp(), to: table.to.timestamp() };
    frame.custom |= used.from < frame.window.from;
    frame.window = used;
    let search =
        Some(query.search.trim()).filter(|text| !text.is_empty()).map(crate::parameters::storable);
    // The filters are on tags that only work on GPUs has.
    let is_filtered = frame
        .parameters
        .pairs()
        .any(|(name, _)| name != "q" && crate::parameters::FILTER.contains(&name));
    let mut queued = Vec::new();
    if search.is_some() && !is_filtered {
        let (states, search) = (vec![Stage::Queued], search.clone());
        let listing = Listing { states, team: None, search, before: None, limit: WAITING_ROWS };
        queued = app.scheduler.list(viewer.organisation, listing).await?.allocations;
        // A cluster's job shows as itself.
        queued.retain(|own| own.workloads.is_empty());
    }
    let waiting = match is_filtered {
        true => Vec::new(),
        false => {
            queue::list(
                &app.store,
                viewer.organisation,
                &JobQuery { search, limit: WAITING_ROWS, ..JobQuery::default() },
            )
            .await?
            .jobs
        }
    };
    let clusters = match waiting.is_empty() {
        true => Vec::new(),
        false => {
            registry::list(&app.store.pool, viewer.organisation, app.store.clock.unix()).await?
        }
    };
    render(&ListPage { viewer, frame, table, waiting, clusters, queued })
}

pub async fn show(
    State(app): State<App>,
    viewer: Viewer,
    Path(number): Path<String>,
    RawQuery(query): RawQuery,
) -> PageResult {
    let number: i64 = number.parse().map_err(|_| page::not_found())?;
    let mut frame = Frame::read(&app.store, &format!("{WORKLOADS}/{number}"), query.as_deref())?;
    let graph = frame.parameters.measure("graph")?.unwrap_or(SM);
    let fleet = Fleet::open(&app.store, viewer.audience()).await?;
    let (row, life) = fleet.workload(number).await?;
    if !frame.is_chosen() {
        frame.window = life;
    }
    let filter = Filter::default().of_workloads([number]);
    let question = Question::new(&filter, Grouping::Device, &[&COLUMNS[..], &[graph]].concat());
    let answer = fleet.answer(frame.window, question).await?;
    let series = fleet.series(&answer, &[graph], MOST_GPUS).await?;
    let end = row.workload.ended_at.unwrap_or_else(|| app.store.clock.now());
    let duration = format::duration((end - row.workload.started_at).num_seconds());
    let slowest_first = Order { by: Some(SM), descending: false };
    let gpus = answer.table(&Page { order: slowest_first, limit: MOST_GPUS, cursor: None })?;
    let states =
        if row.workload.ended_at.is_some() { Standing::ALL.into() } else { vec![Standing::Open] };
    let own = Link::to(WORKLOADS).and("workload", number);
    let query = FindingQuery { states, ..FindingQuery::open(&filter, 8) };
    let profiles =
        runs::profiles(&app.store, viewer.organisation, &row.workload, &row.models).await?;
    render(&WorkloadPage {
        profiles: profiles.into_iter().map(Into::into).collect(),
        findings: Shortlist::load(&app, &viewer, &query, &own).await?,
        viewer,
        frame,
        row,
        duration,
        graph,
        charts: Chart::all("gpus", &series),
        gpus,
    })
}

impl ListPage {
    fn can_sort_by(name: &str) -> bool {
        WorkloadOrder::NAMES.iter().any(|&(own, _)| own == name)
    }

    fn tags(row: &WorkloadRow) -> [(&'static str, Option<&String>); 3] {
        let WorkloadRow { workload, team, .. } = row;
        [
            ("user", workload.tags.get("user")),
            ("team", team.as_ref()),
            ("cluster", workload.cluster.as_ref()),
        ]
    }

    fn is_sorted_by(&self, name: &str) -> bool {
        self.frame.parameters.get("sort").unwrap_or("recent") == name
    }
}

impl WorkloadPage {
    fn tiles(&self) -> [Tile; 7] {
        TILES.map(|measure| Tile::of(&self.row.figures, measure))
    }

    fn lags(&self, gpu: &Row) -> bool {
        let sm = |row: &Row| row.figures.value(SM).map(|value| value.number);
        let known = self.gpus.rows.partition_point(|row| sm(row).is_some());
        let median = self.gpus.rows.get(known / 2).and_then(sm).filter(|&median| median >= 5.0);
        sm(gpu).zip(median).is_some_and(|(own, median)| own < STRAGGLER_SHARE * median)
    }

    fn device_link(&self, gpu: &Row) -> Link {
        let [from, to] = [self.frame.window.from, self.frame.window.to].map(crate::clock::rfc3339);
        let link = Link::to(FLEET).and("by", "device").and("workload", self.row.workload.number);
        link.and("from", from)
            .and("to", to)
            .and("panel", format_args!("device:{}", gpu.name.as_deref().unwrap_or_default()))
    }

    fn refresh_seconds(&self) -> i64 {
        if self.row.workload.ended_at.is_some() { 0 } else { self.frame.refresh_seconds() }
    }
}
