//! One profile: its pressures, its curves, its pairs, and how to measure more.

use askama::Template;
use axum::extract::{RawQuery, Request, State};
use axum::response::{IntoResponse, Redirect};
use gpuherd_protocol::sharing::Mode;

use super::{links, times};
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::check_text;
use crate::parameters::Parameters;
use crate::sharing::pairings::{self, Observation};
use crate::sharing::pressure::ProfileView;
use crate::sharing::uploads::{self, EXPORT_LIMITS};
use crate::sharing::{self, profiles, runs};
use crate::upload::Upload;
use crate::web::format;
use crate::web::link::SHARING;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};

#[derive(Template)]
#[template(path = "sharing/profile.html")]
struct ProfilePage {
    viewer: Viewer,
    profile: ProfileView,
    pairs: Vec<Observation>,
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<p class="notice bad" role="alert">{{ why }} Nothing was changed.</p>"#
)]
struct Refusal {
    why: String,
}

/// From a workload's page it has that run's own counters too.
pub async fn show(State(app): State<App>, viewer: Viewer, RawQuery(query): RawQuery) -> PageResult {
    let (store, parameters) = (&app.store, Parameters::parse(query.as_deref()));
    let [name, model] = ["profile", "model"].map(|field| parameters.get(field).unwrap_or_default());
    check_text(format_args!("profile"), name).and(check_text(format_args!("model"), model))?;
    let entry = match parameters.number("workload")? {
        Some(number) => runs::profile(store, viewer.organisation, number, model).await?,
        None => profiles::get(&store.pool, viewer.organisation, name, model).await?,
    };
    let mut pairs =
        pairings::of(&store.pool, viewer.organisation, std::slice::from_ref(&entry.name)).await?;
    pairs.retain(|own| own.model == model);
    render(&ProfilePage { viewer, profile: entry.into(), pairs })
}

/// `import.js` posts the file as it is.
pub async fn add_export(State(app): State<App>, viewer: Viewer, request: Request) -> PageResult {
    let (parameters, upload) =
        (Parameters::parse(request.uri().query()), Upload::new(request.into_body()));
    let profile = (parameters.get("profile").unwrap_or_default(), parameters.get("model"));
    match uploads::add_export(&app.store, &viewer, profile, upload).await {
        Ok(entry) => {
            Ok(Redirect::to(&links::to_profile(&entry.name, &entry.model).to_string())
                .into_response())
        }
        Err(error) => render_refusal(error, |why| Refusal { why }),
    }
}

pub async fn delete(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    uploads::delete(&app.store, &viewer, row.id).await?;
    Ok(Redirect::to(SHARING).into_response())
}

impl ProfilePage {
    fn may_change(&self) -> bool {
        sharing::may_change(&self.viewer, &self.profile.name)
    }

    /// A terminal acts on control characters however they are quoted.
    fn probe_command(&self) -> String {
        let name = shlex::try_quote(&self.profile.name)
            .ok()
            .filter(|name| !name.contains(char::is_control));
        format!("gpuherd-probe run --upload={} -- COMMAND", name.unwrap_or("PROFILE_NAME".into()))
    }
}
