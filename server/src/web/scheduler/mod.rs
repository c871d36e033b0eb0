//! The Scheduler page: pools, teams, the queue, a timeline of hosts, and the history.

pub mod allocation;
mod ask;
mod cordons;
mod lanes;
mod teams;

use askama::Template;
use axum::Router;
use axum::extract::{RawQuery, State};
use axum::routing::{get, post};
use gpuherd_protocol::scheduling::{Allocation, Pool, Settings, State as Stage};
use gpuherd_scheduler::PoolName;

use super::format;
use super::frame::Frame;
use super::link::{Link, SCHEDULER};
use super::page::{PageResult, render};
use crate::accounts::sign_ins::Viewer;
use crate::allocations::events::{self, Event, EventQuery};
use crate::allocations::timeline::Timeline;
use crate::allocations::{self, Cordon};
use crate::app::App;
use crate::error::{Error, Result};

const ROWS: usize = 50;
const EVENTS: usize = 15;

/// Each one's label and address.
pub const TABS: [(&str, &str); 4] = [
    ("Now", SCHEDULER),
    ("Ask for GPUs", ask::PATH),
    ("Quotas", teams::PATH),
    ("Cordons", cordons::PATH),
];

pub fn router() -> Router<App> {
    Router::new()
        .route(SCHEDULER, get(show))
        .route(ask::PATH, get(ask::show).post(ask::submit))
        .route("/scheduler/allocations/{id}", get(allocation::show))
        .route("/scheduler/release", post(allocation::release))
        .route("/scheduler/extend", post(allocation::extend))
        .route(teams::PATH, get(teams::show).post(teams::save))
        .route("/scheduler/quotas/delete", post(teams::delete))
        .route("/scheduler/settings", post(teams::save_settings))
        .route(cordons::PATH, get(cordons::show).post(cordons::create))
        .route("/scheduler/cordons/lift", post(cordons::lift))
}

#[derive(Template)]
#[template(path = "scheduler/now.html")]
struct SchedulerPage {
    viewer: Viewer,
    frame: Frame,
    now: Now,
    /// The one whose teams and hosts are shown.
    chosen: Option<(Pool, Timeline)>,
    events: Vec<Event>,
}

struct Now {
    settings: Settings,
    pools: Vec<Pool>,
    has_teams: bool,
    cordons: Vec<Cordon>,
    queued: Listed,
    running: Listed,
}

/// The first few, and how many there are.
struct Listed {
    rows: Vec<Allocation>,
    count: usize,
}

impl Listed {
    fn describe(&self, first: &str) -> String {
        let all = format::counted(self.count as f64, "allocation");
        if self.count > self.rows.len() {
            format!("The {first} {} of {all}", self.rows.len())
        } else {
            all
        }
    }
}

impl Now {
    fn read(state: &mut allocations::State, team: Option<&str>) -> Self {
        let mut list = |states: &[Stage], newest_first: bool| {
            let mut ids = state.live(states, team);
            if newest_first {
                ids.reverse();
            }
            let rows = ids.iter().take(ROWS).filter_map(|&id| state.allocation(id)).collect();
            Listed { rows, count: ids.len() }
        };
        Self {
            queued: list(&[Stage::Queued], false),
            running: list(&[Stage::Running, Stage::Releasing], true),
            settings: state.settings(),
            pools: state.pools(),
            has_teams: !state.teams().is_empty(),
            cordons: state.cordons(),
        }
    }
}

async fn show(State(app): State<App>, viewer: Viewer, RawQuery(query): RawQuery) -> PageResult {
    let (frame, organisation) =
        (Frame::read(&app.store, SCHEDULER, query.as_deref())?, viewer.organisation);
    let team = frame.parameters.get("team").map(str::to_owned);
    let latest = EventQuery { team: team.clone(), limit: EVENTS, ..EventQuery::default() };
    let now = app
        .scheduler
        .read(organisation, move |state| Ok(Now::read(state, team.as_deref())))
        .await?;
    let chosen = match choose(&now.pools, &frame)? {
        None => None,
        Some(pool) => {
            let skip = frame.parameters.numbered_cursor()?;
            Some((
                pool.clone(),
                app.scheduler.timeline(organisation, name(pool), frame.window, skip).await?,
            ))
        }
    };
    let events = events::list(&app.store.pool, organisation, &latest).await?;
    render(&SchedulerPage { viewer, frame, now, chosen, events })
}

/// The one in the address, or else the one that is most in use.
fn choose<'a>(pools: &'a [Pool], frame: &Frame) -> Result<Option<&'a Pool>> {
    let Some(model) = frame.parameters.get("model") else {
        return Ok(pools.iter().rev().max_by_key(|pool| (pool.allocated_gpus, pool.quota_gpus)));
    };
    let cluster = frame.parameters.get("cluster").unwrap_or_default();
    let found = pools.iter().find(|pool| pool.cluster == cluster && pool.model == model);
    let missing =
        || Error::NotFound("there is no such pool now; open Scheduler to see them all".into());
    found.map(Some).ok_or_else(missing)
}

fn name(pool: &Pool) -> PoolName {
    PoolName { cluster: pool.cluster.clone(), model: pool.model.clone() }
}

fn label(pool: &Pool) -> String {
    name(pool).to_string().trim_start_matches("NVIDIA ").to_owned()
}

/// A pool as one form field.
fn key(pool: &Pool) -> String {
    hex::encode(serde_json::json!(name(pool)).to_string())
}

fn from_key(key: &str) -> Option<PoolName> {
    serde_json::from_slice(&hex::decode(key).ok()?).ok()
}

pub fn hosts(allocation: &Allocation) -> String {
    match &allocation.placement[..] {
        [first, _, _, ..] => format!("{} and {} more", first.host, allocation.placement.len() - 1),
        few => Vec::from_iter(few.iter().map(|place| place.host.as_str())).join(", "),
    }
}

/// A badge's class and words.
pub fn standing(allocation: &Allocation) -> (&'static str, &'static str) {
    match allocation.state {
        Stage::Queued => ("", "Queued"),
        Stage::Running if allocation.preemptible => ("", "Borrowing"),
        Stage::Running => ("good", "Reserved"),
        Stage::Releasing => ("warn", "Releasing"),
        Stage::Ended => ("", "Ended"),
    }
}

/// From a form's field that may be empty.
fn whole(field: &str, text: &str) -> Result<Option<u32>> {
    let number = Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose();
    number.map_err(|_| Error::Invalid(format!("{field}: is not a whole number, 0 or more")))
}

impl SchedulerPage {
    fn pool_link(&self, pool: &Pool) -> Link {
        self.frame.link.with("cluster", &pool.cluster).with("model", &pool.model)
    }

    fn is_chosen(&self, pool: &Pool) -> bool {
        self.chosen.as_ref().is_some_and(|(chosen, _)| name(chosen) == name(pool))
    }

    fn refresh_seconds(&self) -> i64 {
        self.frame.refresh_seconds().min(5)
    }
}
