//! A month on one sheet of paper, which is why each list here is cut short.

use askama::Template;
use axum::extract::{RawQuery, State};
use chrono::{DateTime, Utc};

use super::figures::{self, DayBar};
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::billing::outlook::Forecaster;
use crate::billing::{Per, Statement, StatementPage};
use crate::cost::budgets::{self, Budget};
use crate::findings::Finding;
use crate::findings::list::{self, FindingQuery};
use crate::fleet::Filter;
use crate::money::Cents;
use crate::ownership::TEAM;
use crate::parameters::Parameters;
use crate::web::format;
use crate::web::page::{PageResult, render};

pub const PATH: &str = "/costs/report";
const LINES: usize = 14;
const SAVINGS: usize = 3;

#[derive(Template)]
#[template(path = "costs/report.html")]
struct Report {
    viewer: Viewer,
    statement: StatementPage,
    forecast: Option<Cents>,
    bars: (Vec<DayBar>, String),
    budgets: Vec<Budget>,
    savings: Vec<Finding>,
    made_at: DateTime<Utc>,
}

pub async fn show(State(app): State<App>, viewer: Viewer, RawQuery(query): RawQuery) -> PageResult {
    viewer.check_sees_costs()?;
    let (store, organisation) = (&app.store, viewer.organisation);
    let statement = Statement::of(
        store,
        organisation,
        Parameters::parse(query.as_deref()).statement_query()?.0,
    )
    .await?;
    let page =
        StatementPage { lines: statement.largest_lines(LINES), ..statement.page(Per::Month, 0, 0) };
    let mut savings =
        list::page(store, viewer.audience(), &FindingQuery::open(&Filter::default(), SAVINGS))
            .await?
            .findings;
    savings.retain(|own| own.monthly_saving.is_some());
    let budgets =
        if page.by == TEAM { budgets::list(&store.pool, organisation).await? } else { Vec::new() };
    render(&Report {
        forecast: Forecaster::new(store, organisation, &statement)
            .await?
            .forecast(None, page.total.total),
        bars: figures::bars(statement.days(None), page.settings.currency),
        made_at: store.clock.now(),
        statement: page,
        viewer,
        budgets,
        savings,
    })
}

impl Report {
    fn share_of_budget(&self, team: &Option<String>, total: &Cents) -> String {
        let budget = self.budgets.iter().find(|own| Some(&own.team) == team.as_ref());
        budget.map(|own| format::percent(own.percent(*total).max(0.0))).unwrap_or_default()
    }
}
