use axum::Json;
use axum::extract::State;

use super::Id;
use super::problem::Problem;
use super::selection::{self, Asked, Paging, Selection};
use crate::accounts::Access;
use crate::app::App;
use crate::fleet::{Fleet, WorkloadRow, WorkloadTable};

/// Workloads that held a GPU in a window, with their figures in it.
///
/// Here `q` looks in a workload's name, id and own tags, and keeps the newest 10,000 that match.
/// With `q` and no window, the window reaches back to the oldest of them.
#[utoipa::path(get, path = "/api/v1/workloads", tag = "workloads",
    params(Selection, Paging,
        ("sort" = Option<String>, Query, description = "`recent` (the default), `gpu_hours`, `total_cost`, `idle_cost` or `idle_percent`")),
    responses((status = 200, description = "One page, largest or latest first", body = WorkloadTable)))]
pub async fn list_workloads(
    State(app): State<App>,
    asked: Asked,
) -> Result<Json<WorkloadTable>, Problem> {
    let Selection { window, parameters, .. } =
        asked.selection(&app.store, &["sort", "limit", "cursor"])?;
    let window = parameters.get("from").or(parameters.get("to")).map(|_| window);
    let query = parameters.workload_query(selection::limit(&parameters)?)?;
    Ok(Json(Fleet::open(&app.store, asked.audience()).await?.workloads(window, &query).await?))
}

/// One workload, running or ended, with its figures over its whole life.
#[utoipa::path(get, path = "/api/v1/workloads/{id}", tag = "workloads",
    params(("id" = i64, Path, description = "Its `number`")),
    responses((status = 200, description = "The workload", body = WorkloadRow)))]
pub async fn get_workload(
    State(app): State<App>,
    access: Access,
    Id(number): Id,
) -> Result<Json<WorkloadRow>, Problem> {
    Ok(Json(Fleet::open(&app.store, access.audience()).await?.workload(number).await?.0))
}
