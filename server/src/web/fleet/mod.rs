//! The Fleet page: the funnel, a summary graph, and the inventory or the map.

mod columns;
mod health;
mod inventory;
mod panel;
pub mod regions;
mod subject;

use askama::Template;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect};
use gpuherd_protocol::Metric;

use self::columns::Column;
pub use self::columns::save_columns;
use self::inventory::{Inventory, Opened};
use self::panel::Panel;
pub use self::panel::save_graphs;
use super::cell::{Cell, Tile};
use super::chart::Chart;
use super::frame::Frame;
use super::link::{Choice, FLEET, Link};
use super::page::{PageResult, render};
use super::recommendations::{self, Shortlist};
use super::{add_host, format, funnel};
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::download::Download;
use crate::error::Result;
use crate::findings::Kind;
use crate::findings::list::FindingQuery;
use crate::fleet::{self, Derived, Fleet, Funnel, Grouping, Measure, Order, Question};
use crate::parameters::not_one_of;
use crate::telemetry::tags;

const LINES: usize = 10;

struct View {
    name: &'static str,
    label: &'static str,
    measures: &'static [Measure],
    findings: &'static [Kind],
}

const VIEWS: [View; 2] = [
    View {
        name: "provisioning",
        label: "Provisioning",
        findings: &[Kind::Provisioning],
        measures: &[
            Measure::Metric(Metric::GraphicsActivity),
            Measure::Metric(Metric::SmActivity),
            Measure::Metric(Metric::MemoryUsed),
            Measure::Derived(Derived::AllocatedDevices),
            Measure::Derived(Derived::ActiveDevices),
            Measure::Derived(Derived::IdleCost),
            Measure::Derived(Derived::EccErrors),
            Measure::Metric(Metric::XidErrors),
        ],
    },
    View {
        name: "performance",
        label: "Performance",
        findings: &[Kind::Performance, Kind::Hardware],
        measures: &[
            Measure::Metric(Metric::GraphicsActivity),
            Measure::Metric(Metric::SmActivity),
            Measure::Metric(Metric::MemoryUsed),
            Measure::Derived(Derived::EffectiveDevices),
            Measure::Metric(Metric::Power),
            Measure::Metric(Metric::Temperature),
            Measure::Metric(Metric::PcieRx),
            Measure::Metric(Metric::PcieTx),
            Measure::Metric(Metric::CpuTotal),
            Measure::Derived(Derived::EccErrors),
            Measure::Metric(Metric::XidErrors),
        ],
    },
];

/// What the address, and the viewer's own columns, ask of the page.
struct Settings {
    grouping: Grouping,
    view: &'static View,
    graph: Measure,
    order: Order,
    columns: Vec<Column>,
    shows_map: bool,
    colour: Option<Measure>,
}

#[derive(Template)]
#[template(path = "fleet.html")]
struct FleetPage {
    viewer: Viewer,
    frame: Frame,
    settings: Settings,
    keys: Vec<String>,
    funnel: Funnel,
    charts: Vec<Chart>,
    inventory: Inventory,
    findings: Shortlist,
    panel: Panel,
}

pub async fn show(
    State(app): State<App>,
    viewer: Viewer,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> PageResult {
    let (store, organisation) = (&app.store, viewer.organisation);
    let frame = Frame::read(store, FLEET, query.as_deref())?;
    if add_host::fleet_is_empty(&app, &viewer).await? {
        return Ok(Redirect::to(add_host::PATH).into_response());
    }
    // A tag that was picked from the suggestions is meant exactly.
    if let Some((key, value)) = frame.parameters.get("q").and_then(|text| text.split_once(':'))
        && tags::exists(store, organisation, key, Some(value)).await?
    {
        let link = frame.link.without(&["q"]).and("tag", format!("{key}:{value}"));
        return Ok(Redirect::to(&link.to_string()).into_response());
    }
    let settings = Settings::read(&app, &viewer, &frame).await?;
    let fleet = Fleet::open(store, viewer.audience()).await?;
    let panel = panel::build(&app, &viewer, &fleet, &frame).await?;
    if headers.get("hx-target").is_some_and(|target| target == "#panel") {
        return render(&panel);
    }

    let opened = if settings.shows_map { Vec::new() } else { Opened::all(&frame) };
    let in_table = settings.table_measures();
    let measures = [settings.view.measures, &in_table, &[settings.graph]].concat();
    let mut questions = vec![Question::new(&frame.filter, settings.grouping.clone(), &measures)];
    questions.extend(
        opened.iter().map(|row| row.question(&frame.filter, &settings.grouping, &in_table)),
    );
    let answers = fleet.answers(frame.window, questions).await?;
    let graphs = [settings.graph];
    let mut inventory = Inventory::new(&frame, &settings, &opened, &answers)?;
    let of_view = FindingQuery {
        kinds: settings.view.findings.into(),
        ..FindingQuery::open(&frame.filter, 3)
    };
    let (findings, (), funnel, series, keys) = tokio::try_join!(
        Shortlist::load(&app, &viewer, &of_view, &frame.link),
        inventory.add_findings(store, organisation, &frame),
        fleet.funnel(&answers[0]),
        fleet.series(&answers[0], &graphs, LINES),
        fleet::tag_keys(store, organisation)
    )?;
    render(&FleetPage {
        funnel,
        charts: Chart::all("summary", &series),
        inventory,
        findings,
        keys,
        viewer,
        frame,
        settings,
        panel,
    })
}

/// Every row of the table, with its columns.
pub async fn export(
    State(app): State<App>,
    viewer: Viewer,
    RawQuery(query): RawQuery,
) -> PageResult {
    let frame = Frame::read(&app.store, FLEET, query.as_deref())?;
    let settings = Settings::read(&app, &viewer, &frame).await?;
    let question =
        Question::new(&frame.filter, settings.grouping.clone(), &settings.table_measures());
    let answer =
        Fleet::open(&app.store, viewer.audience()).await?.answer(frame.window, question).await?;
    Ok(Download::csv("gpuherd-fleet", answer.csv(settings.order)?).into_response())
}

impl Settings {
    async fn read(app: &App, viewer: &Viewer, frame: &Frame) -> Result<Self> {
        let parameters = &frame.parameters;
        let view = parameters
            .get("view")
            .map_or(Some(&VIEWS[0]), |name| VIEWS.iter().find(|v| v.name == name));
        let view = view.ok_or_else(|| not_one_of("view", "provisioning or performance"))?;
        let order = parameters.order(Some(Derived::IdleCost.into()))?;
        let mut columns = Column::chosen(app, viewer).await?;
        // A link may sort by something that this viewer does not show.
        let asked = order.by.filter(|_| parameters.get("sort").is_some()).map(Column::Measure);
        if let Some(column) = asked.filter(|column| !columns.contains(column)) {
            columns.insert(columns.partition_point(|&own| own == Column::DeviceType), column);
        }
        Ok(Self {
            grouping: match parameters.grouping()? {
                Some(grouping) => grouping,
                None if tags::varies(&app.store, viewer.organisation, "cluster").await? => {
                    Grouping::tag("cluster")
                }
                None => Grouping::Host,
            },
            graph: parameters.measure("graph")?.unwrap_or(view.measures[0]),
            shows_map: match parameters.get("show") {
                None | Some("table") => false,
                Some("map") => true,
                Some(_) => return Err(not_one_of("show", "table or map")),
            },
            colour: parameters.measure("colour")?,
            view,
            order,
            columns,
        })
    }

    fn table_measures(&self) -> Vec<Measure> {
        let mut measures =
            Vec::from_iter(self.columns.iter().filter_map(|column| column.measure()));
        measures.extend(self.order.by.filter(|by| !measures.contains(by)));
        measures
    }

    /// What one row of the table is.
    fn noun(&self) -> &str {
        match &self.grouping {
            Grouping::Tag(key) => key,
            Grouping::Device => "device",
            _ => "host",
        }
    }
}

impl FleetPage {
    fn levels(&self) -> [Choice; 3] {
        let link = self.frame.link.without(&["group", "open"]);
        let grouped = self.frame.parameters.get("group").is_some();
        [("cluster", "Cluster"), ("host", "Host"), ("device", "Device")].map(|(by, label)| {
            Choice::new(label, link.with("by", by), !grouped && self.settings.noun() == by)
        })
    }

    fn views(&self) -> Vec<Choice> {
        let choice = |view: &View| {
            let link = self.frame.link.without(&["graph"]).with("view", view.name);
            Choice::new(view.label, link, view.name == self.settings.view.name)
        };
        VIEWS.iter().map(choice).collect()
    }

    fn displays(&self) -> [Choice; 2] {
        let (link, map) = (&self.frame.link, self.settings.shows_map);
        [
            Choice::new("Table", link.without(&["show", "colour"]), !map),
            Choice::new("Map", link.with("show", "map"), map),
        ]
    }

    /// The view's figures, each of which puts itself on the graph.
    fn tiles(&self) -> Vec<Tile> {
        let tile = |&measure: &Measure| Tile {
            link: Some(self.frame.link.with("graph", measure.name())),
            current: measure == self.settings.graph,
            ..Tile::of(&self.funnel.figures, measure)
        };
        let shown = |measure: &&Measure| self.viewer.sees_costs() || !measure.is_money();
        self.settings.view.measures.iter().filter(shown).map(tile).collect()
    }

    fn export_link(&self) -> Link {
        Link::here(format!("{FLEET}/export.csv"), &self.frame.parameters)
            .without(&["cursor", "open", "panel"])
    }

    fn map_link(&self) -> Link {
        let link = self.frame.link.at(regions::MAP_PATH);
        self.settings.colour.map_or(link.clone(), |measure| link.with("colour", measure.name()))
    }
}
