use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::problem::Problem;
use super::selection::{self, Asked};
use crate::accounts::Access;
use crate::allocations::events::{Event, EventQuery};
use crate::app::App;
use crate::parameters::not_one_of;

/// The client then reconnects with `Last-Event-ID`.
const STREAM_LIFE: Duration = Duration::from_secs(300);

#[derive(Serialize, ToSchema)]
pub struct EventList {
    events: Vec<Event>,
    /// Pass it back as `after`.
    next: i64,
}

/// The history of every decision and change, and a stream of new ones.
///
/// With `Accept: text/event-stream` it sends server-sent events for five minutes, and resumes from
/// `Last-Event-ID`. Otherwise it answers with one page, which it can wait for.
#[utoipa::path(get, path = "/api/v1/scheduler/events", tag = "scheduler",
    params(("after" = Option<i64>, Query, description = "An event's id, or 0. Without it, the latest events"),
           ("wait_seconds" = Option<u32>, Query, description = "If there are none, wait this long, at most 30 s"),
           ("team" = Option<String>, Query), ("allocation" = Option<String>, Query),
           ("limit" = Option<u32>, Query, description = "100 by default, and never over 1,000")),
    responses((status = 200, description = "Oldest first",
               content((EventList = "application/json"), (Event = "text/event-stream")))))]
pub async fn list_events(
    State(app): State<App>,
    asked: Asked,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let parameters = asked.only(&["after", "wait_seconds", "team", "allocation", "limit"])?;
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let resumed = header("last-event-id").map(str::parse).transpose();
    let resumed = resumed.map_err(|_| not_one_of("Last-Event-ID", "an event's id"))?;
    let query = EventQuery {
        after: resumed.or(parameters.number("after")?),
        team: asked.team_to_list(parameters.get("team"))?,
        allocation: parameters.number("allocation")?,
        limit: selection::limit(&parameters)?,
    };
    if header(ACCEPT.as_str()).is_some_and(|accepted| accepted.contains("text/event-stream")) {
        return Ok(server_sent(app, Access::clone(&asked), query));
    }
    let events =
        app.scheduler.events(asked.organisation, &query, selection::patience(&parameters)?).await?;
    let next = events.last().map(|event| event.id).or(query.after).unwrap_or(0);
    Ok(Json(EventList { events, next }).into_response())
}

/// A caller who has lost a right gets no more, and learns why on reconnecting.
fn server_sent(app: App, access: Access, query: EventQuery) -> Response {
    let end = Instant::now() + STREAM_LIFE;
    let pages = stream::unfold((app, access, query), move |(app, access, query)| async move {
        let left = end.checked_duration_since(Instant::now())?;
        let events = app.scheduler.events(access.organisation, &query, left).await.ok()?;
        let after = Some(events.last()?.id);
        access.recheck(&app.store.pool, app.store.clock.now()).await.ok()?;
        Some((stream::iter(events), (app, access, EventQuery { after, ..query })))
    });
    let framed = |event: Event| sse::Event::default().id(event.id.to_string()).json_data(event);
    Sse::new(pages.flatten().map(framed)).keep_alive(KeepAlive::default()).into_response()
}
