use askama::Template;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect};
use gpuherd_protocol::scheduling::{Allocation, State as Stage};
use serde::Deserialize;

use crate::accounts::sign_ins::Viewer;
use crate::allocations;
use crate::allocations::events::{self, Event, EventQuery};
use crate::app::App;
use crate::policies::actions::{self, Action, ActionKind, ActionQuery};
use crate::web::format;
use crate::web::link::{Link, WORKLOADS, local_path};
use crate::web::page::{self, PageResult, Submitted, render};

#[derive(Template)]
#[template(path = "scheduler/allocation.html")]
struct AllocationPage {
    viewer: Viewer,
    allocation: Allocation,
    events: Vec<Event>,
    /// That it is idle.
    warning: Option<Action>,
}

#[derive(Deserialize)]
pub struct AllocationForm {
    id: u64,
    back: Option<String>,
}

pub fn path(id: impl std::fmt::Display) -> String {
    format!("/scheduler/allocations/{id}")
}

pub async fn show(State(app): State<App>, viewer: Viewer, Path(id): Path<String>) -> PageResult {
    let id: u64 = id.parse().map_err(|_| page::not_found())?;
    let allocation =
        app.scheduler.act(viewer.organisation, viewer.visible_teams(), id, |_, _| Ok(())).await?;
    let own =
        EventQuery { allocation: Some(id.cast_signed()), limit: 100, ..EventQuery::default() };
    let events = events::list(&app.store.pool, viewer.organisation, &own).await?;
    let own = ActionQuery { allocation: Some(id), limit: 1, ..ActionQuery::default() };
    let latest = actions::page(&app.store.pool, viewer.organisation, own).await?.actions.pop();
    let warning = latest.filter(|own| own.kind == ActionKind::Warn && own.can_be_undone());
    render(&AllocationPage { viewer, allocation, events, warning })
}

pub async fn release(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(AllocationForm { id, back }): Submitted<AllocationForm>,
) -> PageResult {
    app.release(&viewer, id).await?;
    Ok(Redirect::to(local_path(&back.unwrap_or_else(|| path(id)))).into_response())
}

pub async fn extend(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(AllocationForm { id, .. }): Submitted<AllocationForm>,
) -> PageResult {
    app.extend(&viewer, id).await?;
    Ok(Redirect::to(&path(id)).into_response())
}

impl AllocationPage {
    fn workload(&self) -> Link {
        let own = self.allocation.workloads.first().cloned();
        Link::to(WORKLOADS)
            .and("q", own.unwrap_or_else(|| allocations::workload_id(&self.allocation.id)))
    }
}
