use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use chrono::{DateTime, Days, Utc};
use chrono_tz::Tz;
use serde::Serialize;

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::cost::calendar::first_hour_of;
use crate::cost::commitments::{self, Commitment, NewCommitment};
use crate::cost::estimates::{self, Estimate};
use crate::cost::prices::{self, NewPrice, Ownership, Price};
use crate::cost::settings::{self, CostSettings};
use crate::error::{Error, Result};
use crate::fleet::{Fleet, PriceGap};
use crate::money::Currency;
use crate::telemetry::{DAY, Level, Window, hosts};
use crate::web::fields::{Fields, optional_date};
use crate::web::format;
use crate::web::link::local_path;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/prices";

#[derive(Template)]
#[template(path = "settings/prices.html")]
struct PricesPage {
    viewer: Viewer,
    settings: CostSettings,
    prices: Vec<Price>,
    commitments: Vec<Commitment>,
    /// Of the last 30 days.
    gaps: Vec<PriceGap>,
    estimates: Vec<Estimate>,
    models: Vec<String>,
    /// Its `form` says which of the page's it was.
    form: Fields,
    refusal: Option<String>,
}

impl PricesPage {
    async fn load(app: &App, viewer: Viewer, form: Fields) -> Result<Self> {
        let (pool, to) = (&app.store.pool, Level::Minute.floor(app.store.clock.unix()));
        let window = Window { from: Level::SixHours.floor(to - 30 * DAY), to };
        Ok(Self {
            settings: settings::get(pool, viewer.organisation).await?,
            prices: prices::list(pool, viewer.organisation).await?,
            commitments: commitments::list(pool, viewer.organisation).await?,
            gaps: Fleet::open(&app.store, viewer.audience()).await?.price_gaps(window).await?,
            estimates: estimates::all(),
            models: hosts::models(&app.store, viewer.organisation).await?,
            viewer,
            form,
            refusal: None,
        })
    }

    /// What was typed, if it was typed into this form.
    fn typed(&self, form: &str, name: &str) -> &str {
        if self.form.get("form") == form { self.form.get(name) } else { "" }
    }
}

/// From the start of one day to the end of another.
fn term(form: &Fields, zone: Tz) -> Result<[Option<DateTime<Utc>>; 2]> {
    let (first, last) =
        (optional_date("from", form.get("from"))?, optional_date("to", form.get("to"))?);
    Ok([first, last.map(|date| date + Days::new(1))]
        .map(|date| date.map(|date| first_hour_of(date, zone))))
}

fn price(form: &Fields, zone: Tz) -> Result<NewPrice> {
    let owned = |_| {
        let (purchase_cost, life_years) =
            (form.number("purchase_cost")?, form.number("life_years")?);
        let running_cost_per_year = form.optional_number("running_cost_per_year")?.unwrap_or(0.0);
        Ok::<_, Error>(Ownership { purchase_cost, life_years, running_cost_per_year })
    };
    let ([from, to], mut tags) = (term(form, zone)?, form.tags("tags")?);
    tags.extend(form.optional("provider").map(|name| ("provider".to_owned(), name)));
    Ok(NewPrice {
        model: form.optional("model"),
        per_gpu_hour: form.optional_number("per_gpu_hour")?,
        owned: form.optional("purchase_cost").map(owned).transpose()?,
        currency: Currency::find(form.get("currency")),
        fallback: form.get("form") == "gap",
        tags,
        from,
        to,
    })
}

fn commitment(form: &Fields, zone: Tz) -> Result<NewCommitment> {
    let [Some(from), Some(to)] = term(form, zone)? else {
        return Err(Error::Invalid(
            "from and to: a commitment needs its first and its last day".into(),
        ));
    };
    Ok(NewCommitment {
        name: form.optional("name"),
        model: form.optional("model"),
        tags: form.tags("tags")?,
        gpus: form.whole("gpus")?,
        per_gpu_hour: form.number("per_gpu_hour")?,
        currency: Currency::find(form.get("currency")),
        from,
        to,
    })
}

async fn conclude(
    app: &App,
    viewer: Viewer,
    form: Fields,
    action: &str,
    outcome: Result<impl Serialize + Sync>,
) -> PageResult {
    let error = match outcome {
        Ok(made) => {
            app.audit(&viewer, action, &made).await;
            return Ok(Redirect::to(local_path(&form.or("back", PATH))).into_response());
        }
        Err(error) => error,
    };
    let page = PricesPage::load(app, viewer, form).await?;
    render_refusal(error, |why| PricesPage { refusal: Some(why), ..page })
}

pub async fn show(State(app): State<App>, Admin(viewer): Admin) -> PageResult {
    render(&PricesPage::load(&app, viewer, Fields::default()).await?)
}

pub async fn create(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let (pool, organisation) = (&app.store.pool, viewer.organisation);
    let zone = settings::get(pool, organisation).await?.time_zone;
    let now = app.store.clock.now();
    let made = async { prices::create(pool, organisation, price(&form, zone)?, now).await }.await;
    conclude(&app, viewer, form, "price.create", made).await
}

pub async fn commit(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let (pool, organisation) = (&app.store.pool, viewer.organisation);
    let zone = settings::get(pool, organisation).await?.time_zone;
    let made =
        async { commitments::create(pool, organisation, commitment(&form, zone)?).await }.await;
    conclude(&app, viewer, form, "commitment.create", made).await
}

pub async fn delete(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    prices::delete(&app.store.pool, viewer.organisation, row.id).await?;
    row.done(&app, &viewer, "price.delete", PATH).await
}

pub async fn delete_commitment(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    commitments::delete(&app.store.pool, viewer.organisation, row.id).await?;
    row.done(&app, &viewer, "commitment.delete", PATH).await
}
