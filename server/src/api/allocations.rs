use axum::Json;
use axum::extract::{FromRequest, Request as HttpRequest, State};
use axum::http::{HeaderMap, StatusCode};
use gpuherd_protocol::scheduling::{
    Allocation, AllocationList, Request, State as Stage, Throughput,
};

use super::Id;
use super::body::{self, JsonBody};
use super::problem::Problem;
use super::selection::{self, Asked, Paging};
use crate::allocations::{self, DryRun, Listing};
use crate::app::App;
use crate::error::{Error, Result};
use crate::parameters::not_one_of;
use crate::parameters::storable;

const KEY_BYTES: usize = 255;

pub struct RequestBody(Request);

impl FromRequest<App> for RequestBody {
    type Rejection = Problem;

    async fn from_request(request: HttpRequest, _: &App) -> Result<Self, Problem> {
        Ok(Self(allocations::parse_request(body::small(request).await?.as_ref())?))
    }
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    let key = value.to_str().ok().filter(|key| (1..=KEY_BYTES).contains(&key.len()));
    Ok(Some(
        key.ok_or_else(|| not_one_of("Idempotency-Key", "1 to 255 ASCII characters"))?.to_owned(),
    ))
}

/// Ask for GPUs.
///
/// The reply comes after the first plan, so with free GPUs it is running already. 422 means that no
/// pool's hardware could ever fit the request; any other fault in it is a 400.
#[utoipa::path(post, path = "/api/v1/allocations", tag = "allocations", request_body = Request,
    params(("Idempotency-Key" = Option<String>, Header,
            description = "The same team, key and request give the same allocation")),
    responses((status = 201, description = "Committed, now or under this key before", body = Allocation)))]
pub async fn create_allocation(
    State(app): State<App>,
    asked: Asked,
    headers: HeaderMap,
    RequestBody(request): RequestBody,
) -> Result<(StatusCode, Json<Allocation>), Problem> {
    asked.teams.allows(&request.team)?;
    asked.only(&[])?;
    let made = app.scheduler.submit(asked.organisation, request, idempotency_key(&headers)?);
    Ok((StatusCode::CREATED, Json(made.await?)))
}

/// Where a request would land now, and what it would evict. Nothing changes.
#[utoipa::path(post, path = "/api/v1/allocations/dry-run", tag = "allocations", request_body = Request,
    responses((status = 200, description = "What would happen", body = DryRun)))]
pub async fn preview_allocation(
    State(app): State<App>,
    asked: Asked,
    RequestBody(request): RequestBody,
) -> Result<Json<DryRun>, Problem> {
    asked.teams.allows(&request.team)?;
    Ok(Json(app.scheduler.dry_run(asked.organisation, request).await?))
}

/// Allocations, newest first.
#[utoipa::path(get, path = "/api/v1/allocations", tag = "allocations",
    params(Paging, ("team" = Option<String>, Query),
           ("q" = Option<String>, Query, description = "A whole id, team or tag value, such as a user, or a part of a name"),
           ("state" = Option<Vec<Stage>>, Query, description = "By default all but `ended`")),
    responses((status = 200, description = "One page", body = AllocationList)))]
pub async fn list_allocations(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<AllocationList>, Problem> {
    let parameters = asked.only(&["team", "q", "state", "limit", "cursor"])?;
    let states = parameters.choices("state", &Stage::ALL, Stage::name)?;
    let listing = Listing {
        states: if states.is_empty() { Stage::LIVE.into() } else { states },
        team: asked.team_to_list(parameters.get("team"))?,
        search: parameters.get("q").map(str::trim).filter(|text| !text.is_empty()).map(storable),
        before: parameters.number("cursor")?.map(i64::cast_unsigned),
        limit: selection::limit(&parameters)?,
    };
    Ok(Json(app.scheduler.list(asked.organisation, listing).await?))
}

/// One allocation, now or when it changes.
#[utoipa::path(get, path = "/api/v1/allocations/{id}", tag = "allocations",
    params(("id" = String, Path),
           ("wait_seconds" = Option<u32>, Query, description = "Wait this long for news, at most 30 s"),
           ("after" = Option<u64>, Query,
            description = "News is a `version` past this. Without it, news is that it is not queued")),
    responses((status = 200, description = "With news, or as it is when the wait is over", body = Allocation)))]
pub async fn get_allocation(
    State(app): State<App>,
    asked: Asked,
    Id(id): Id,
) -> Result<Json<Allocation>, Problem> {
    let parameters = asked.only(&["wait_seconds", "after"])?;
    let after = parameters.number("after")?.map(i64::cast_unsigned);
    let wait = (after, selection::patience(&parameters)?);
    Ok(Json(
        app.scheduler
            .get(asked.organisation, asked.visible_teams(), id.cast_unsigned(), wait)
            .await?,
    ))
}

async fn act(
    app: &App,
    asked: &Asked,
    id: i64,
    action: impl FnOnce(&mut allocations::State, u64) -> Result<()> + Send + 'static,
) -> Result<Allocation> {
    app.scheduler.act(asked.organisation, &asked.teams, id.cast_unsigned(), action).await
}

/// Start its lease afresh. 409 if it has ended.
#[utoipa::path(post, path = "/api/v1/allocations/{id}/renew", tag = "allocations",
    params(("id" = String, Path)), responses((status = 200, description = "As it is now", body = Allocation)))]
pub async fn renew_allocation(
    State(app): State<App>,
    asked: Asked,
    Id(id): Id,
) -> Result<Json<Allocation>, Problem> {
    let allocation = act(&app, &asked, id, allocations::State::renew).await?;
    if allocation.state == Stage::Ended {
        let why = allocation.reason.message;
        return Err(Error::Conflict(format!(
            "id: allocation {id} has ended; ask for another. {why}"
        ))
        .into());
    }
    Ok(Json(allocation))
}

/// Say that the work has left the GPUs that are under notice. Without a notice, nothing changes.
#[utoipa::path(post, path = "/api/v1/allocations/{id}/confirm", tag = "allocations",
    params(("id" = String, Path), ("version" = Option<u64>, Query,
           description = "409 unless it is still at this version. A gang that shrinks should give it")),
    responses((status = 200, description = "As it is now", body = Allocation)))]
pub async fn confirm_allocation(
    State(app): State<App>,
    asked: Asked,
    Id(id): Id,
) -> Result<Json<Allocation>, Problem> {
    let seen = asked.only(&["version"])?.number("version")?.map(i64::cast_unsigned);
    Ok(Json(act(&app, &asked, id, move |state, id| state.confirm(id, seen)).await?))
}

/// Say how fast its work is going.
///
/// If two reports in a row break its slowdown budget, the borrower that came last to its GPU gets notice, and
/// the pair is remembered. Without a GPU, nothing changes.
#[utoipa::path(post, path = "/api/v1/allocations/{id}/throughput", tag = "allocations", request_body = Throughput,
    params(("id" = String, Path)), responses((status = 200, description = "As it is now", body = Allocation)))]
pub async fn report_throughput(
    State(app): State<App>,
    asked: Asked,
    Id(id): Id,
    JsonBody(report): JsonBody<Throughput>,
) -> Result<Json<Allocation>, Problem> {
    Ok(Json(act(&app, &asked, id, move |state, id| state.report_throughput(id, report)).await?))
}

/// End it, in any state. Its GPUs are free at once, so stop the work first.
#[utoipa::path(delete, path = "/api/v1/allocations/{id}", tag = "allocations",
    params(("id" = String, Path)), responses((status = 200, description = "Ended", body = Allocation)))]
pub async fn release_allocation(
    State(app): State<App>,
    asked: Asked,
    Id(id): Id,
) -> Result<Json<Allocation>, Problem> {
    Ok(Json(app.release(&asked, id.cast_unsigned()).await?))
}
