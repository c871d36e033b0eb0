//! The side panel of a cluster or another group, of a host, or of a device.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use gpuherd_protocol::Metric;

use super::health::{self, Health, WIRING};
use super::subject::{Subject, describe};
use crate::accounts::preferences;
use crate::accounts::sign_ins::Viewer;
use crate::allocations::Cordon;
use crate::app::App;
use crate::error::{Error, Result};
use crate::findings::list::FindingQuery;
use crate::fleet::{
    Answer, Derived, Filter, Fleet, Funnel, Grouping, Measure, Page, Question, Row,
};
use crate::fleet::{WorkloadOrder, WorkloadQuery, WorkloadTable};
use crate::parameters::not_one_of;
use crate::telemetry::hosts::{self, HostStatus, Life, Presence};
use crate::telemetry::xid_codes::XidClass;
use crate::telemetry::xids::{self, LoggedXid};
use crate::web::cell::{Cell, Tile};
use crate::web::chart::{self, Chart, Lane};
use crate::web::frame::Frame;
use crate::web::link::{FLEET, Link, WORKLOADS, local_path};
use crate::web::page::{PageResult, Submitted, sentence};
use crate::web::recommendations::Shortlist;
use crate::web::{format, funnel, workloads};

const PREFERENCE: &str = "cluster graphs";
const ROWS: usize = 16;
const LANES: usize = 12;

const GRAPHICS: Measure = Measure::Metric(Metric::GraphicsActivity);
const SM: Measure = Measure::Metric(Metric::SmActivity);
const TEMPERATURE: Measure = Measure::Metric(Metric::Temperature);
const MEMORY: Measure = Measure::Derived(Derived::MemoryUtilization);
const IDLE_COST: Measure = Measure::Derived(Derived::IdleCost);

const GROUP_TILES: [Measure; 3] =
    [Measure::Derived(Derived::TotalCost), IDLE_COST, Measure::Derived(Derived::Waste)];
const GROUP_GRAPHS: [Measure; 4] =
    [Measure::Derived(Derived::CoreUtilization), MEMORY, Measure::Derived(Derived::Pcie), GRAPHICS];
const HOST_TILES: [Measure; 6] = [
    Measure::Metric(Metric::CpuTotal),
    Measure::Metric(Metric::HostMemoryUsed),
    Measure::Metric(Metric::HostMemoryTotal),
    Measure::Metric(Metric::IoUtilization),
    SM,
    TEMPERATURE,
];
const DEVICE_TILES: [Measure; 6] = [
    SM,
    TEMPERATURE,
    MEMORY,
    IDLE_COST,
    Measure::Derived(Derived::EccErrors),
    Measure::Metric(Metric::XidErrors),
];
const DEVICE_GRAPHS: [Measure; 4] = [SM, MEMORY, Measure::Metric(Metric::Power), GRAPHICS];
const COLUMNS: [Measure; 5] = [GRAPHICS, SM, MEMORY, TEMPERATURE, IDLE_COST];

const ENTITY_COLUMNS: [(&str, Measure); 4] = [
    ("SM activity", Measure::Metric(Metric::WorkloadSmActivity)),
    ("Core utilization", Measure::Derived(Derived::WorkloadCoreUtilization)),
    ("Memory", Measure::Metric(Metric::WorkloadMemory)),
    ("Cost", Measure::Derived(Derived::TotalCost)),
];

/// With no heading, there is no panel.
#[derive(Default, Template)]
#[template(path = "fleet/panel.html")]
pub struct Panel {
    heading: Option<Heading>,
    /// In place of everything else, when the link is stale.
    problem: Option<String>,
    facts: Vec<Fact>,
    status: Option<HostStatus>,
    tiles: Vec<Tile>,
    funnel: Option<Funnel>,
    findings: Option<Shortlist>,
    charts: Vec<Chart>,
    /// One for each chart, where the viewer may change them.
    chosen_graphs: Vec<Measure>,
    members: Option<Members>,
    timeline: Vec<Lane>,
    health: Health,
    cordons: Vec<Cordon>,
    xids: Vec<LoggedXid>,
    /// Or why they cannot be listed.
    entities: Option<(Result<WorkloadTable, String>, Link)>,
}

struct Heading {
    kind: String,
    title: String,
    viewer: Viewer,
    here: Link,
    /// The table of its hosts or devices.
    rows: Link,
    edges: [chrono::DateTime<chrono::Utc>; 2],
}

struct Fact {
    label: &'static str,
    text: Option<String>,
    link: Option<Link>,
}

/// A group's hosts, or a host's devices.
struct Members {
    title: &'static str,
    rows: Vec<(String, Link, Row)>,
    count: usize,
}

pub async fn build(app: &App, viewer: &Viewer, fleet: &Fleet<'_>, frame: &Frame) -> Result<Panel> {
    let Some(text) = frame.parameters.get("panel") else { return Ok(Panel::default()) };
    let subject = Subject::parse(text)
        .ok_or_else(|| not_one_of("panel", "host:ID, device:UUID or tag:KEY:VALUE"))?;
    let builder =
        Builder { app, viewer, fleet, frame, filter: subject.filter(&frame.filter), subject };
    let built = match &builder.subject {
        Subject::Group { .. } => builder.group().await,
        Subject::Host(id) => builder.host(id).await,
        Subject::Device(uuid) => builder.device(uuid).await,
    };
    match built {
        Err(error @ Error::NotFound(_)) => {
            let heading = builder.heading(builder.subject.title());
            Ok(Panel { heading, problem: Some(sentence(&error)), ..Panel::default() })
        }
        other => other,
    }
}

struct Builder<'a> {
    app: &'a App,
    viewer: &'a Viewer,
    fleet: &'a Fleet<'a>,
    frame: &'a Frame,
    subject: Subject,
    filter: Filter,
}

impl Builder<'_> {
    async fn group(&self) -> Result<Panel> {
        let answer = self.answer(Grouping::Host, &GROUP_TILES).await?;
        let names = preferences::get(&self.app.store.pool, self.viewer, PREFERENCE).await?;
        let mut graphs = GROUP_GRAPHS;
        for (graph, name) in graphs.iter_mut().zip(&names) {
            *graph = Measure::parse("graph", name).unwrap_or(*graph);
        }
        let series = self.fleet.trend(self.frame.window, &self.filter, &graphs).await?;
        Ok(Panel {
            funnel: Some(self.fleet.funnel(&answer).await?),
            charts: Chart::all("panel", &series),
            chosen_graphs: graphs.into(),
            members: Some(self.members(&answer, "Hosts", IDLE_COST)?),
            ..self.common(self.subject.title(), &answer, &GROUP_TILES).await?
        })
    }

    async fn host(&self, id: &str) -> Result<Panel> {
        let status = hosts::get(&self.app.store, self.viewer.organisation, id).await?;
        let host = &status.host;
        let tags = [
            ("Provider", "provider"),
            ("Instance type", "instance_type"),
            ("Region", "region"),
            ("Cluster", "cluster"),
        ];
        let mut facts = Vec::from(tags.map(|(label, key)| fact(label, host.tags.get(key))));
        facts.extend([
            fact("Driver", host.driver_version.as_ref()),
            fact("Agent", host.agent_version.as_ref()),
        ]);
        let name = host.name.clone();
        // A host with no driver, or a silent one, has no figures, and its state says why.
        let answer = match self.answer(Grouping::Device, &HOST_TILES).await {
            Err(error @ Error::NotFound(_)) => {
                let unread = self.unread(name, &error, &status, None).await?;
                return Ok(Panel { facts, status: Some(status), ..unread });
            }
            answer => answer?,
        };
        Ok(Panel {
            facts,
            health: Health::new(Some(&answer), Some(&status), None, &self.frame.here)?,
            cordons: self.cordons(Some(&status), None).await?,
            status: Some(status),
            charts: Chart::all(
                "panel",
                &self.fleet.series(&answer, &[GRAPHICS, TEMPERATURE], ROWS).await?,
            ),
            members: Some(self.members(&answer, "Devices", GRAPHICS)?),
            xids: self.xids().await?,
            ..self.common(name, &answer, &HOST_TILES).await?
        })
    }

    async fn device(&self, uuid: &str) -> Result<Panel> {
        let window = self.frame.window;
        let status = hosts::with_gpu(&self.app.store, self.viewer.organisation, uuid).await?;
        let answer = match (self.answer(Grouping::Device, &DEVICE_TILES).await, &status) {
            (Err(error @ Error::NotFound(_)), Some(status)) => {
                return self.unread(self.subject.title(), &error, status, Some(uuid)).await;
            }
            (answer, _) => answer?,
        };
        let row = answer.table(&Page::first(1))?.rows.swap_remove(0);
        let (title, _) = describe(&row, &self.subject, 0);
        let host = row.host.as_ref().map(|host| Fact {
            link: Some(self.frame.here.with("panel", Subject::Host(host.id.clone()))),
            ..fact("Host", Some(&host.name))
        });
        let facts = [fact("Type", row.models.first()), fact("UUID", Some(&uuid.to_owned()))];
        let hours = Measure::from(Derived::GpuHours);
        let holders = self
            .fleet
            .answer(window, Question::new(&self.filter, Grouping::Workload, &[hours]))
            .await?;
        let shares = [hours, Derived::Usage.into(), Derived::IdleShare.into()];
        Ok(Panel {
            facts: host.into_iter().chain(facts).collect(),
            health: Health::new(Some(&answer), status.as_ref(), Some(uuid), &self.frame.here)?,
            cordons: self.cordons(status.as_ref(), Some(uuid)).await?,
            charts: Chart::all(
                "panel",
                &self.fleet.trend(window, &self.filter, &DEVICE_GRAPHS).await?,
            ),
            timeline: chart::timeline(&self.fleet.series(&holders, &shares, LANES).await?),
            xids: self.xids().await?,
            ..self.common(title, &answer, &DEVICE_TILES).await?
        })
    }

    /// For hardware with no figures in the time frame. Its state and its Xids may say why.
    async fn unread(
        &self,
        title: String,
        error: &Error,
        host: &HostStatus,
        only: Option<&str>,
    ) -> Result<Panel> {
        Ok(Panel {
            heading: self.heading(title),
            problem: Some(sentence(error)),
            findings: self.findings().await?,
            health: Health::new(None, Some(host), only, &self.frame.here)?,
            cordons: self.cordons(Some(host), only).await?,
            xids: self.xids().await?,
            ..Panel::default()
        })
    }

    async fn answer(&self, grouping: Grouping, tiles: &[Measure]) -> Result<Answer> {
        let of_health = [&health::MEASURES[..], &[health::LANES]].concat();
        let of_health = if grouping == Grouping::Device { &of_health[..] } else { &[] };
        let question =
            Question::new(&self.filter, grouping, &[tiles, &COLUMNS, of_health].concat());
        let answer = self.fleet.answer(self.frame.window, question).await?;
        match answer.figures().devices.total {
            0 => Err(Error::NotFound(
                "no GPU reported here in this time frame; choose a longer one, or search the fleet"
                    .into(),
            )),
            _ => Ok(answer),
        }
    }

    async fn common(&self, title: String, answer: &Answer, tiles: &[Measure]) -> Result<Panel> {
        let figures = answer.figures();
        let query = WorkloadQuery::top(&self.filter, WorkloadOrder::Cost, ROWS);
        let entities =
            workloads::or_reason(self.fleet.workloads(Some(self.frame.window), &query).await)?;
        let all = self.subject.narrow(&self.frame.link.at(WORKLOADS)).without(&["q"]);
        Ok(Panel {
            heading: self.heading(title),
            tiles: tiles.iter().map(|&measure| Tile::of(&figures, measure)).collect(),
            entities: Some((entities, all)),
            findings: self.findings().await?,
            ..Panel::default()
        })
    }

    fn heading(&self, title: String) -> Option<Heading> {
        let kind = match &self.subject {
            Subject::Group { key, .. } if self.frame.chips().is_empty() => format::capitalised(key),
            Subject::Group { key, .. } => {
                format::capitalised(&format!("{key}, with the page's filters"))
            }
            Subject::Host(_) => "Host".into(),
            Subject::Device(_) => "Device".into(),
        };
        Some(Heading {
            kind,
            title,
            viewer: self.viewer.clone(),
            here: self.frame.here.clone(),
            rows: self.subject.rows_link(&self.frame.link),
            edges: self.frame.edges(),
        })
    }

    fn members(&self, answer: &Answer, title: &'static str, by: Measure) -> Result<Members> {
        let table = answer.table(&Page::largest(by, ROWS))?;
        let member = |row: Row| {
            let subject = Subject::of(&row, "");
            (describe(&row, &subject, 1).0, self.frame.here.with("panel", subject), row)
        };
        let (rows, count) = (table.rows.into_iter().map(member).collect(), table.row_count);
        Ok(Members { title, rows, count })
    }

    async fn findings(&self) -> Result<Option<Shortlist>> {
        let (query, link) =
            (FindingQuery::open(&self.filter, 5), self.subject.narrow(&self.frame.link));
        Shortlist::load(self.app, self.viewer, &query, &link).await.map(Some)
    }

    /// All on the host, or those that cover `only` one GPU.
    async fn cordons(&self, host: Option<&HostStatus>, only: Option<&str>) -> Result<Vec<Cordon>> {
        let Some(status) = host else { return Ok(Vec::new()) };
        let mut cordons =
            Cordon::on_host(&self.app.store.pool, self.viewer.organisation, &status.host.id)
                .await?;
        cordons.retain(|own| own.device.as_deref().zip(only).is_none_or(|(own, only)| own == only));
        Ok(cordons)
    }

    async fn xids(&self) -> Result<Vec<LoggedXid>> {
        let of = (&self.filter.hosts[..], &self.filter.devices[..]);
        xids::list(&self.app.store, self.viewer.organisation, self.frame.window, of, ROWS).await
    }
}

fn fact(label: &'static str, text: Option<&String>) -> Fact {
    Fact { label, text: text.cloned(), link: None }
}

pub async fn save_graphs(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(form): Submitted<Vec<(String, String)>>,
) -> PageResult {
    let values = |wanted: &'static str| {
        form.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| &**value)
    };
    let names = values("graph")
        .take(GROUP_GRAPHS.len())
        .map(|name| Ok(Measure::parse("graph", name)?.name()));
    preferences::set(&app.store.pool, &viewer, PREFERENCE, &names.collect::<Result<Vec<_>>>()?)
        .await?;
    Ok(Redirect::to(local_path(values("back").next().unwrap_or(FLEET))).into_response())
}
