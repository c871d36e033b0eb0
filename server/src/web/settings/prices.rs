use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;
use serde_json::json;

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::cost::estimates::{self, Estimate};
use crate::cost::prices::{self, NewPrice, Price};
use crate::error::{Error, Result};
use crate::telemetry::hosts;
use crate::web::format;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/prices";

#[derive(Template)]
#[template(path = "settings/prices.html")]
struct PricesPage {
    viewer: Viewer,
    prices: Vec<Price>,
    estimates: Vec<Estimate>,
    models: Vec<String>,
    form: PriceForm,
    refusal: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PriceForm {
    model: String,
    tags: String,
    per_gpu_hour: String,
    from: String,
}

impl PriceForm {
    fn price(&self) -> Result<NewPrice> {
        let invalid = |why: &str| Error::Invalid(why.to_owned());
        let tag = |tag: &str| {
            let (key, value) = tag.split_once(':').or_else(|| tag.split_once('='))?;
            Some((key.trim().to_owned(), value.trim().to_owned()))
        };
        let tags = self.tags.split(',').filter(|tag| !tag.trim().is_empty()).map(tag);
        Ok(NewPrice {
            model: Some(self.model.clone()).filter(|model| !model.is_empty()),
            tags: (tags.collect::<Option<_>>()).ok_or_else(|| {
                invalid("host tags: write them as provider:aws, region:us-east-1")
            })?,
            per_gpu_hour: super::number("price", &self.per_gpu_hour)?,
            from: super::optional_date(&self.from)?,
            to: None,
        })
    }
}

async fn page(app: &App, viewer: Viewer, form: PriceForm) -> Result<PricesPage> {
    Ok(PricesPage {
        prices: prices::list(&app.store.pool, viewer.organisation).await?,
        estimates: estimates::all(),
        models: hosts::models(&app.store, viewer.organisation).await?,
        viewer,
        form,
        refusal: None,
    })
}

pub async fn show(State(app): State<App>, Admin(viewer): Admin) -> PageResult {
    render(&page(&app, viewer, PriceForm::default()).await?)
}

pub async fn create(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<PriceForm>,
) -> PageResult {
    let (pool, now) = (&app.store.pool, app.store.clock.now());
    match async { prices::create(pool, viewer.organisation, form.price()?, now).await }.await {
        Ok(made) => {
            app.audit(&viewer, "price.create", &made).await;
            Ok(Redirect::to(PATH).into_response())
        }
        Err(error) => {
            let page = page(&app, viewer, form).await?;
            render_refusal(error, |why| PricesPage { refusal: Some(why), ..page })
        }
    }
}

pub async fn delete(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    prices::delete(&app.store.pool, viewer.organisation, row.id).await?;
    app.audit(&viewer, "price.delete", &json!({"id": row.id})).await;
    Ok(Redirect::to(PATH).into_response())
}
