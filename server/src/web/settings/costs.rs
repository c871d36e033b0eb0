use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::cost::settings::{self, CostSettings, CostSettingsChange, Spread};
use crate::error::{Error, Result};
use crate::money::Currency;
use crate::web::fields::Fields;
use crate::web::format;
use crate::web::page::{PageResult, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/costs";

#[derive(Template)]
#[template(path = "settings/costs.html")]
struct CostsPage {
    viewer: Viewer,
    settings: CostSettings,
    form: Fields,
    refusal: Option<String>,
}

pub async fn show(State(app): State<App>, Admin(viewer): Admin) -> PageResult {
    let settings = settings::get(&app.store.pool, viewer.organisation).await?;
    render(&CostsPage { viewer, settings, form: Fields::default(), refusal: None })
}

fn change(form: &Fields) -> Result<CostSettingsChange> {
    let unknown = |_| {
        Error::Invalid(
            "time_zone: is not a name such as Europe/Berlin; choose one from the list".into(),
        )
    };
    Ok(CostSettingsChange {
        currency: Currency::find(form.get("currency")),
        keep_amounts: form.optional("keep_amounts").is_some(),
        per_us_dollar: form.optional_number("per_us_dollar")?.or(Some(0.0)),
        time_zone: form
            .optional("time_zone")
            .map(|name| name.parse().map_err(unknown))
            .transpose()?,
        unallocated: Spread::ALL.into_iter().find(|own| own.name() == form.get("unallocated")),
        borrow_discount_percent: form.optional_number("borrow_discount_percent")?,
    })
}

pub async fn save(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let (pool, organisation) = (&app.store.pool, viewer.organisation);
    match async { settings::change(pool, organisation, change(&form)?).await }.await {
        Ok(settings) => {
            app.audit(&viewer, "cost_settings.change", &settings).await;
            Ok(Redirect::to(PATH).into_response())
        }
        Err(error) => {
            let settings = settings::get(pool, organisation).await?;
            render_refusal(error, |why| CostsPage { viewer, settings, form, refusal: Some(why) })
        }
    }
}
