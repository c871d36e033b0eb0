//! The Recommendations pages: findings, what was done about them, the rules and the mutes.

mod actions;
mod extend;
mod finding;
mod mutes;
mod rules;

use askama::Template;
use axum::Router;
use axum::extract::{RawQuery, State};
use axum::routing::{get, post};

use super::cell::Cell;
use super::format;
use super::frame::Frame;
use super::link::{Choice, Link, RECOMMENDATIONS};
use super::page::{PageResult, render};
use crate::accounts::sign_ins::Viewer;
use crate::advisor;
use crate::app::App;
use crate::error::Result;
use crate::findings::list::{self, FindingList, FindingQuery, Totals};
use crate::findings::{Finding, Kind, Severity, Standing};
use crate::fleet::{Derived, Value};
use crate::money::Currency;
use crate::notify::outbox;
use crate::policies::recoveries::{self, Recovered, Recovery};

const ROWS: usize = 50;

/// Each one's label and address.
pub const TABS: [(&str, &str); 4] = [
    ("Findings", RECOMMENDATIONS),
    ("Actions", actions::PATH),
    ("Rules", rules::PATH),
    ("Mutes", mutes::PATH),
];

pub fn router() -> Router<App> {
    Router::new()
        .route(RECOMMENDATIONS, get(show))
        .route("/recommendations/{id}", get(finding::show).post(finding::change))
        .route(actions::PATH, get(actions::show).post(actions::save_policy))
        .route("/recommendations/undo", post(actions::undo))
        .route(rules::PATH, get(rules::list))
        .route("/recommendations/rules/{name}", get(rules::show).post(rules::submit))
        .route(mutes::PATH, get(mutes::show).post(mutes::create))
        .route("/recommendations/mutes/delete", post(mutes::delete))
        .route("/extend", get(extend::show).post(extend::submit))
}

#[derive(Template)]
#[template(path = "recommendations/list.html")]
struct ListPage {
    viewer: Viewer,
    frame: Frame,
    query: FindingQuery,
    list: FindingList,
    recovered: Recovered,
    has_run: bool,
    /// What is wrong with the rules or the destinations, and where to look.
    troubles: Vec<(String, String)>,
}

/// A few findings on another page, and the way to all of them.
pub struct Shortlist {
    pub list: FindingList,
    pub all: Link,
}

impl Shortlist {
    /// `link` has the same filters as the query.
    pub async fn load(
        app: &App,
        viewer: &Viewer,
        query: &FindingQuery,
        link: &Link,
    ) -> Result<Self> {
        let all = link.at(RECOMMENDATIONS).without(&super::link::TIME);
        let states = query.states.iter().filter(|_| query.states != [Standing::Open]);
        let all = states.fold(all, |link, state| link.and("state", state.name()));
        Ok(Self {
            list: list::page(&app.store, viewer.audience(), query).await?,
            all: query.kinds.iter().fold(all, |link, kind| link.and("kind", kind.name())),
        })
    }
}

async fn show(State(app): State<App>, viewer: Viewer, RawQuery(query): RawQuery) -> PageResult {
    let (store, organisation) = (&app.store, viewer.organisation);
    let frame = Frame::read(store, RECOMMENDATIONS, query.as_deref())?;
    let query = frame.parameters.finding_query(ROWS)?;
    let (list, recovered, status, failing) = tokio::try_join!(
        list::page(store, viewer.audience(), &query),
        recoveries::summary(store, viewer.audience()),
        advisor::status(store, organisation),
        outbox::failing(&store.pool, organisation)
    )?;
    let mut troubles =
        Vec::from_iter(rules::troubles(&status).map(|text| (text, rules::PATH.to_owned())));
    troubles.extend(failing.into_iter().filter(|_| viewer.is_admin()).map(|(_, name, why)| {
        (format!("Messages to {name} are failing: {why}."), "/settings/notifications".into())
    }));
    let has_run = status.last_pass.finished_at.is_some();
    render(&ListPage { viewer, frame, query, list, recovered, has_run, troubles })
}

impl ListPage {
    fn states(&self) -> [Choice; 4] {
        Standing::ALL.map(|own| {
            Choice::new(
                format::capitalised(own.name()),
                self.frame.link.with("state", own.name()),
                self.query.states == [own],
            )
        })
    }

    fn kinds(&self) -> Vec<Choice> {
        let (link, chosen) = (&self.frame.link, &self.query.kinds);
        let kinds = Kind::ALL.map(|own| {
            Choice::new(
                format::capitalised(own.name()),
                link.with("kind", own.name()),
                chosen.contains(&own),
            )
        });
        [Choice::new("All", link.without(&["kind"]), chosen.is_empty())]
            .into_iter()
            .chain(kinds)
            .collect()
    }

    fn is_narrowed(&self) -> bool {
        self.frame.link.pairs().iter().any(|(name, _)| name != "state")
    }
}

pub fn path(id: impl std::borrow::Borrow<i64>) -> String {
    format!("{RECOMMENDATIONS}/{}", id.borrow())
}

pub fn badge(severity: impl std::borrow::Borrow<Severity>) -> &'static str {
    match severity.borrow() {
        Severity::Critical => "bad",
        Severity::Warning => "warn",
        Severity::Info => "",
    }
}

fn money(
    (amount, currency): (Option<f64>, Currency),
    estimated: bool,
    partial: bool,
    absent: &'static str,
) -> Cell {
    let value =
        amount.map(|number| Value { number, estimated: estimated && number > 0.0, partial });
    let cell = Cell::new(Derived::TotalCost.into(), value, currency);
    if amount.is_some() { cell } else { Cell { note: Some(absent), ..cell } }
}

const NO_SAVING: &str = "Nothing here has a saving that can be priced.";

pub fn saving(finding: &Finding) -> Cell {
    let own = &finding.description;
    money(
        (finding.monthly_saving, finding.currency),
        own.saving_estimated,
        own.saving_partial,
        NO_SAVING,
    )
}

pub fn total_saving(totals: &Totals) -> Cell {
    money((totals.monthly_saving, totals.currency), totals.saving_estimated, false, NO_SAVING)
}

pub fn worth(recovery: &Recovery) -> Cell {
    money(
        (recovery.cost, recovery.currency),
        recovery.estimated,
        false,
        "Those GPUs have no price.",
    )
}

/// Such as "gpu-01, gpu-02 and 3 more".
pub fn hosts(finding: &Finding) -> String {
    const SHOWN: usize = 2;
    match finding.description.hosts.split_at_checked(SHOWN) {
        Some((first, rest)) if rest.len() > 1 => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => finding.description.hosts.join(", "),
    }
}
