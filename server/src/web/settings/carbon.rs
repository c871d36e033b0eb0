use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::cost::carbon::{self, Factor};
use crate::error::Result;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/carbon";

#[derive(Template)]
#[template(path = "settings/carbon.html")]
struct CarbonPage {
    viewer: Viewer,
    factors: Vec<Factor>,
    form: FactorForm,
    refusal: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FactorForm {
    provider: String,
    region: String,
    pue: String,
    grams_per_kwh: String,
}

impl FactorForm {
    fn factor(&self) -> Result<Factor> {
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        Ok(Factor {
            id: None,
            provider: given(&self.provider),
            region: given(&self.region),
            pue: super::number("PUE", &self.pue)?,
            grams_per_kwh: super::number("grid intensity", &self.grams_per_kwh)?,
        })
    }
}

async fn page(app: &App, viewer: Viewer, form: FactorForm) -> Result<CarbonPage> {
    let factors = carbon::list(&app.store.pool, viewer.organisation).await?;
    Ok(CarbonPage { viewer, factors, form, refusal: None })
}

pub async fn show(State(app): State<App>, Admin(viewer): Admin) -> PageResult {
    render(&page(&app, viewer, FactorForm::default()).await?)
}

pub async fn set(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<FactorForm>,
) -> PageResult {
    match async { carbon::set(&app.store.pool, viewer.organisation, form.factor()?).await }.await {
        Ok(made) => {
            app.audit(&viewer, "carbon_factor.set", &made).await;
            Ok(Redirect::to(PATH).into_response())
        }
        Err(error) => {
            let page = page(&app, viewer, form).await?;
            render_refusal(error, |why| CarbonPage { refusal: Some(why), ..page })
        }
    }
}

pub async fn delete(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    carbon::delete(&app.store.pool, viewer.organisation, row.id).await?;
    row.done(&app, &viewer, "carbon_factor.delete", PATH).await
}
