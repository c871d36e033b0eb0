//! The first page: what the fleet costs and wastes, the funnel, and the hosts.

use askama::Template;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use chrono::TimeDelta;
use gpuherd_protocol::Metric;

use super::page::{PageResult, render};
use super::{add_host, format, views};
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::demo;
use crate::error::{Error, Result};
use crate::fleet::{self, Derived, Fleet, Funnel, Grouping, Measure, Page, Question, Row, Table};
use crate::parameters::Parameters;
use crate::telemetry::hosts::{self, HostStatus, Presence, Which};
use crate::telemetry::{DAY, HOUR, Window};

const WINDOWS: [(&str, i64); 6] = [
    ("15m", HOUR / 4),
    ("1h", HOUR),
    ("6h", 6 * HOUR),
    ("24h", DAY),
    ("7d", 7 * DAY),
    ("30d", 30 * DAY),
];
const DEFAULT_WINDOW: &str = "24h";

const COLUMNS: [Metric; 6] = [
    Metric::GraphicsActivity,
    Metric::SmActivity,
    Metric::MemoryUsed,
    Metric::Power,
    Metric::Temperature,
    Metric::CpuTotal,
];
const ROWS: usize = 100;
const TROUBLED_HOSTS_SHOWN: usize = 5;

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    viewer: Viewer,
    parameters: Parameters,
    funnel: Funnel,
    table: Table,
    troubled: Vec<HostStatus>,
    more_troubled: bool,
}

struct Link {
    label: String,
    href: String,
    current: bool,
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
    let parameters = Parameters::parse(query.as_deref());
    let cursor = parameters.get("cursor").map(str::to_owned);
    let question =
        Question::new(&parameters.filter()?, Grouping::Host, &COLUMNS.map(Measure::from));
    let fleet = Fleet::open(store, organisation).await?;
    let answer = fleet.answer(window(&app, &parameters)?, question).await?;
    let funnel = fleet.funnel(&answer).await?;
    let table = answer.table(&Page { cursor, ..Page::largest(Derived::Waste, ROWS) })?;
    let mut troubled =
        hosts::list(store, organisation, Which::Troubled, 0, TROUBLED_HOSTS_SHOWN + 1).await?;
    let more_troubled = troubled.len() > TROUBLED_HOSTS_SHOWN;
    troubled.truncate(TROUBLED_HOSTS_SHOWN);
    render(&OverviewPage { viewer, parameters, funnel, table, troubled, more_troubled })
}

fn window(app: &App, parameters: &Parameters) -> Result<Window> {
    let name = parameters.get("window").unwrap_or(DEFAULT_WINDOW);
    let Some(&(_, seconds)) = WINDOWS.iter().find(|&&(own, _)| own == name) else {
        let names = WINDOWS.map(|(name, _)| name).join(", ");
        return Err(Error::Malformed(format!("window: {name:?} is not known; use {names}")));
    };
    let to = parameters.time("to")?.unwrap_or_else(|| app.store.clock.now());
    let from = parameters.time("from")?.unwrap_or(to - TimeDelta::seconds(seconds));
    fleet::window(&app.store, Some(from), Some(to))
}

impl OverviewPage {
    /// Every change but paging starts again at the first page.
    fn href(&self, drop: impl Fn(&str, &str) -> bool, add: Option<(&str, &str)>) -> String {
        let kept = self
            .parameters
            .pairs()
            .filter(|&(n, v)| n != "cursor" && !drop(n, v) && Some((n, v)) != add);
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(kept.chain(add)).finish();
        if query.is_empty() { "/".to_owned() } else { format!("/?{query}") }
    }

    fn page_href(&self, cursor: Option<&str>) -> String {
        self.href(|_, _| false, cursor.map(|cursor| ("cursor", cursor)))
    }

    fn own_href(&self) -> String {
        self.page_href(self.parameters.get("cursor"))
    }

    fn unfiltered_href(&self) -> String {
        self.href(|name, _| name == "tag", None)
    }

    fn windows(&self) -> [Link; 6] {
        let custom = self.parameters.get("from").or(self.parameters.get("to")).is_some();
        let chosen = self.parameters.get("window").unwrap_or(DEFAULT_WINDOW);
        WINDOWS.map(|(name, _)| Link {
            label: name.to_owned(),
            href: self
                .href(|name, _| ["window", "from", "to"].contains(&name), Some(("window", name))),
            current: !custom && name == chosen,
        })
    }

    /// Each filter in force, leading to the page without it.
    fn filters(&self) -> Vec<Link> {
        let without = |tag: &str| Link {
            label: tag.to_owned(),
            href: self.href(|name, value| name == "tag" && value == tag, None),
            current: true,
        };
        self.parameters.all("tag").map(without).collect()
    }

    /// A host's cluster and team, each leading to the page filtered by it.
    fn tag_links(&self, row: &Row) -> Vec<Link> {
        let link = |key: &str| {
            let value = row.host.as_ref()?.tags.get(key)?;
            let href = self.href(|_, _| false, Some(("tag", &format!("{key}:{value}"))));
            Some(Link { label: value.clone(), href, current: false })
        };
        ["cluster", "team"].into_iter().filter_map(link).collect()
    }

    /// Quick while there is nothing to show, since a new host's figures are seconds away.
    fn refresh_seconds(&self) -> i64 {
        match (self.funnel.to - self.funnel.from).num_days() {
            2.. => 60,
            _ if self.table.row_count == 0 => 2,
            _ => 10,
        }
    }
}
