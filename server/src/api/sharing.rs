use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use gpuherd_protocol::sharing::ProbeUpload;
use serde::Serialize;
use utoipa::ToSchema;

use super::Id;
use super::body::JsonBody;
use super::problem::Problem;
use super::selection::{self, Asked, Paging};
use crate::accounts::Access;
use crate::app::App;
use crate::fleet::Fleet;
use crate::sharing::advice::Advice;
use crate::sharing::pressure::ProfileView;
use crate::sharing::profiles::{self, Listing};
use crate::sharing::proposals::{self, Proposal};
use crate::sharing::question::{self, Question};
use crate::sharing::{runs, uploads};
use crate::upload::Upload;

#[derive(Serialize, ToSchema)]
pub struct ProfileList {
    profiles: Vec<ProfileView>,
    /// Pass it back as `cursor` for the next page.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ProposalList {
    proposals: Vec<Proposal>,
}

/// How much workloads would slow each other on one GPU, and whether to let them.
///
/// An observed pair counts before probes, and probes before counters. Nothing changes.
#[utoipa::path(post, path = "/api/v1/sharing/predict", tag = "sharing", request_body = Question,
    responses((status = 200, description = "The verdict", body = Advice)))]
pub async fn predict_slowdown(
    State(app): State<App>,
    access: Access,
    JsonBody(asked): JsonBody<Question>,
) -> Result<Json<Advice>, Problem> {
    Ok(Json(question::answer(&app.store, access.organisation, &asked).await?))
}

/// Running workloads that could do with fewer GPUs.
#[utoipa::path(get, path = "/api/v1/sharing/proposals", tag = "sharing",
    responses((status = 200, description = "Up to 2,000, those that free most first", body = ProposalList)))]
pub async fn list_proposals(
    State(app): State<App>,
    access: Access,
) -> Result<Json<ProposalList>, Problem> {
    Ok(Json(ProposalList {
        proposals: proposals::load(&app.store.pool, access.organisation).await?,
    }))
}

/// Profiles, newest first.
#[utoipa::path(get, path = "/api/v1/sharing/profiles", tag = "sharing",
    params(Paging, ("q" = Option<String>, Query, description = "Text in its name or its model")),
    responses((status = 200, description = "One page", body = ProfileList)))]
pub async fn list_profiles(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<ProfileList>, Problem> {
    let parameters = asked.only(&["q", "limit", "cursor"])?;
    let listing = Listing {
        search: parameters.get("q").unwrap_or_default(),
        before: parameters.number("cursor")?,
        limit: selection::limit(&parameters)?,
    };
    let (entries, next) = profiles::list(&app.store.pool, asked.organisation, listing).await?;
    Ok(Json(ProfileList {
        profiles: entries.into_iter().map(Into::into).collect(),
        next: next.map(|id| id.to_string()),
    }))
}

/// A workload's pressure on each shared resource.
#[utoipa::path(get, path = "/api/v1/workloads/{id}/profiles", tag = "sharing",
    params(("id" = i64, Path, description = "Its `number`")),
    responses((status = 200, description = "One for each model that it ran on", body = ProfileList)))]
pub async fn list_workload_profiles(
    State(app): State<App>,
    access: Access,
    Id(number): Id,
) -> Result<Json<ProfileList>, Problem> {
    let (row, _) = Fleet::open(&app.store, access.audience()).await?.workload(number).await?;
    let entries =
        runs::profiles(&app.store, access.organisation, &row.workload, &row.models).await?;
    Ok(Json(ProfileList { profiles: entries.into_iter().map(Into::into).collect(), next: None }))
}

/// Add what `gpuherd-probe run` measured. It replaces an earlier probe of the same mode.
#[utoipa::path(put, path = "/api/v1/sharing/profiles/probe", tag = "sharing", request_body = ProbeUpload,
    responses((status = 200, description = "The profile as it is now", body = ProfileView)))]
pub async fn set_probe_profile(
    State(app): State<App>,
    access: Access,
    JsonBody(upload): JsonBody<ProbeUpload>,
) -> Result<Json<ProfileView>, Problem> {
    Ok(Json(uploads::add_probe(&app.store, &access, upload).await?.into()))
}

/// Add the output of `ncu --csv`, raw or details, of up to 32 MiB. It replaces an earlier one.
#[utoipa::path(put, path = "/api/v1/sharing/profiles/ncu", tag = "sharing",
    params(("profile" = String, Query, description = "Its name, such as `vision/train`"),
           ("model" = Option<String>, Query, description = "The GPU's. By default, the one that the export names")),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "The profile as it is now", body = ProfileView)))]
pub async fn set_ncu_profile(
    State(app): State<App>,
    asked: Asked,
    body: Body,
) -> Result<Json<ProfileView>, Problem> {
    let (upload, parameters) = (Upload::new(body), asked.only(&["profile", "model"])?);
    let profile = (parameters.get("profile").unwrap_or_default(), parameters.get("model"));
    Ok(Json(uploads::add_export(&app.store, &asked, profile, upload).await?.into()))
}

/// Forget a profile, and how it fared beside others. Its live counters come back when it runs alone.
#[utoipa::path(delete, path = "/api/v1/sharing/profiles/{id}", tag = "sharing", params(("id" = i64, Path)),
    responses((status = 204, description = "Deleted")))]
pub async fn delete_profile(
    State(app): State<App>,
    access: Access,
    Id(id): Id,
) -> Result<StatusCode, Problem> {
    uploads::delete(&app.store, &access, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
