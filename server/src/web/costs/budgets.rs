use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use serde_json::json;

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::billing::outlook;
use crate::cost::budgets::{self, Budget, BudgetTerms};
use crate::error::Result;
use crate::money::{Cents, Currency};
use crate::web::fields::Fields;
use crate::web::format;
use crate::web::link::Link;
use crate::web::page::{PageResult, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/costs/budgets";

#[derive(Template)]
#[template(path = "costs/budgets.html")]
struct BudgetsPage {
    viewer: Viewer,
    budgets: Vec<Budget>,
    /// This month's, for the form to suggest.
    teams: Vec<String>,
    form: Fields,
    refusal: Option<String>,
}

async fn page(app: &App, viewer: Viewer, form: Fields) -> Result<BudgetsPage> {
    let (budgets, teams) = outlook::review_with_teams(&app.store, viewer.organisation).await?;
    Ok(BudgetsPage { viewer, budgets, teams, form, refusal: None })
}

pub async fn show(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    viewer.check_sees_costs()?;
    render(&page(&app, viewer, form).await?)
}

pub async fn save(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let saved = async {
        let terms = BudgetTerms {
            monthly: Cents::nearest(form.number("monthly")?),
            borrow_limit_when_spent: form.optional_whole("borrow_limit_when_spent")?,
            currency: Currency::find(form.get("currency")),
        };
        budgets::set(&app.store.pool, viewer.organisation, form.get("team").to_owned(), terms).await
    };
    match saved.await {
        Ok(budget) => {
            app.audit(&viewer, "budget.set", &budget).await;
            Ok(Redirect::to(PATH).into_response())
        }
        Err(error) => {
            let page = page(&app, viewer, form).await?;
            render_refusal(error, |why| BudgetsPage { refusal: Some(why), ..page })
        }
    }
}

pub async fn delete(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    budgets::delete(&app.store.pool, viewer.organisation, form.get("id")).await?;
    app.audit(&viewer, "budget.delete", &json!({"team": form.get("id")})).await;
    Ok(Redirect::to(PATH).into_response())
}

fn editing(budget: &Budget) -> Link {
    let limit = budget.borrow_limit_when_spent.map(|gpus| gpus.to_string()).unwrap_or_default();
    let fields = [
        ("team", budget.team.clone()),
        ("monthly", budget.monthly.amount().to_string()),
        ("borrow_limit_when_spent", limit),
    ];
    fields.into_iter().fold(Link::to(PATH), |link, (name, value)| link.and(name, value))
}
