//! `import.js` posts the file as it is, for a preview and then again to apply it.

use askama::Template;
use axum::extract::{RawQuery, Request, State};
use axum::response::IntoResponse;

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::Error;
use crate::imports::{self, FileOf, Preview};
use crate::parameters::Parameters;
use crate::upload::Upload;
use crate::web::format;
use crate::web::page::{PageResult, RowForm, Submitted, render, sentence};
use crate::web::session::Admin;
use crate::what_if::traces::{self, TraceEntry};

pub const PATH: &str = "/settings/import";

/// Each with its label, what it does, and a file that it takes.
#[rustfmt::skip]
const KINDS: [(FileOf, &str, &str, &str); 5] = [
    (FileOf::Prices, "Prices and commitments", "A row replaces the price for the same GPUs and dates.",
     "model,provider,per_gpu_hour,from,to,committed_gpus\nH100,aws,6.88,,,\nH100,aws,4.10,2026-01-01,2026-12-31,64"),
    (FileOf::Quotas, "Quotas", "A row sets one team's quota in one pool. With one pool, the cluster and the model can be left out.",
     "team,cluster,model,gpus\nvision,east,H100,16"),
    (FileOf::TeamRules, "Team rules", "They give a team to a user, a namespace or an account, in history too.",
     "namespace,team\nml-vision,vision\nasr-*,speech"),
    (FileOf::HostTags, "Host tags", "Each column is a tag, in history too. An empty cell removes it, and a tag that the agent sends wins.",
     "host,cost_center,rack\ngpu-01,4711,r1"),
    (FileOf::Trace, "Jobs, for what-ifs", "The output of this command, or the columns job_id, team, submit_s, duration_s and gpus.",
     gpuherd_sheet::SACCT_COMMAND),
];

#[derive(Template)]
#[template(path = "settings/import.html")]
struct ImportPage {
    viewer: Viewer,
    chosen: String,
    traces: Vec<TraceEntry>,
}

#[derive(Template)]
#[template(path = "settings/import_outcome.html")]
struct Outcome {
    /// A refusal in words.
    outcome: Result<Preview, String>,
}

pub async fn show(
    State(app): State<App>,
    Admin(viewer): Admin,
    RawQuery(query): RawQuery,
) -> PageResult {
    let chosen = Parameters::parse(query.as_deref()).get("kind").unwrap_or_default().to_owned();
    render(&ImportPage {
        traces: traces::list(&app.store.pool, viewer.organisation).await?,
        viewer,
        chosen,
    })
}

pub async fn submit(State(app): State<App>, Admin(viewer): Admin, request: Request) -> PageResult {
    let (parameters, upload) =
        (Parameters::parse(request.uri().query()), Upload::new(request.into_body()));
    let outcome = async {
        let request = parameters.import_request(parameters.get("kind").unwrap_or_default())?;
        let file = upload.receive(Some(viewer.organisation), request.kind.limits().bytes).await?;
        imports::run(app.services(), &viewer, request, file).await
    };
    let outcome = outcome.await.inspect_err(Error::log);
    let status = outcome.as_ref().err().map(Error::status).unwrap_or_default();
    Ok((status, render(&Outcome { outcome: outcome.map_err(|error| sentence(&error)) })?)
        .into_response())
}

pub async fn delete_trace(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    traces::delete(&app.store.pool, viewer.organisation, row.id).await?;
    row.done(&app, &viewer, "trace.delete", PATH).await
}
