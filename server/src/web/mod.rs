//! The HTML edge. A page is a struct with a template, filled by the same functions as the API.

mod add_host;
mod api_docs;
mod assets;
mod cell;
mod chart;
mod costs;
mod demand;
mod entry;
mod fields;
mod fleet;
mod frame;
mod funnel;
mod link;
mod overview;
mod page;
mod queues;
mod recommendations;
mod scheduler;
mod session;
mod settings;
mod sharing;
mod turn;
mod workloads;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::csrf::{CsrfLayer, ProtectionError};

use self::page::PageError;
use crate::app::App;
use crate::error::Error;
use crate::{aside, format, gate};

pub fn router() -> Router<App> {
    Router::new()
        .route("/", get(overview::show))
        .route(add_host::PATH, get(add_host::show).post(add_host::create_token))
        .route("/hosts/first", get(add_host::await_first))
        .route(link::FLEET, get(fleet::show))
        .route("/fleet/export.csv", get(fleet::export))
        .route("/fleet/columns", post(fleet::save_columns))
        .route("/fleet/graphs", post(fleet::save_graphs))
        .route(fleet::regions::FACETS_PATH, get(fleet::regions::facets))
        .route(fleet::regions::INSTALLATION_PATH, get(fleet::regions::installation))
        .route(fleet::regions::MAP_PATH, get(fleet::regions::map))
        .route(fleet::regions::SUGGESTIONS_PATH, get(fleet::regions::suggestions))
        .route(link::WORKLOADS, get(workloads::list))
        .route(queues::PATH, get(queues::show))
        .route("/workloads/queues/delete", post(queues::delete))
        .route("/workloads/{number}", get(workloads::show))
        .merge(sharing::router())
        .merge(recommendations::router())
        .merge(scheduler::router())
        .merge(costs::router())
        .merge(settings::router())
        .merge(entry::router())
        .route("/api/docs", get(api_docs::show))
        .route("/static/{name}", get(assets::serve))
        .fallback(|| async { page::not_found() })
        .layer(CsrfLayer::new().with_rejection_response(refuse_cross_site))
        .layer(from_fn(bound))
        .layer(CatchPanicLayer::custom(|_| {
            PageError(anyhow::anyhow!("a page panicked").into()).into_response()
        }))
}

fn refuse_cross_site(_: ProtectionError) -> Response {
    let why = "this form came from another site; open gpuherd itself and send it from there";
    PageError(Error::Forbidden(why.into())).into_response()
}

async fn bound(mut request: Request, next: Next) -> Result<Response, PageError> {
    let turn = turn::Kept::default();
    request.extensions_mut().insert(std::sync::Arc::clone(&turn));
    // A form could hold a thread for as long as its body takes to arrive.
    Ok(match request.method().is_safe() {
        true => gate::with_deadline(aside::run(next.run(request))).await?,
        false => gate::with_deadline(next.run(request)).await?,
    })
}
