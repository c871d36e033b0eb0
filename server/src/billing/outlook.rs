//! Where a month's spending is heading, and what that means for each budget.

use chrono::NaiveDate;

use super::ledger::{LineId, LineKind};
use super::statement::{Statement, StatementQuery};
use super::view::Per;
use crate::accounts::OrganisationId;
use crate::clock::from_unix;
use crate::cost::budgets::{self, Budget, Outlook};
use crate::cost::calendar::{Month, date_at, span};
use crate::cost::settings;
use crate::error::Result;
use crate::money::Cents;
use crate::telemetry::{DAY, Store, Window, hosts};

/// A review reads the whole month.
const REVIEW_EVERY_SECONDS: i64 = 300;
/// A whole week, so that weekends weigh as they should.
const PACE_SECONDS: i64 = 7 * DAY;

/// Takes the rest of a month to go as its last seven days did.
pub struct Forecaster<'a> {
    statement: &'a Statement,
    now: i64,
    /// The first day that counts towards the pace, and the seconds since then that the fleet has reported for.
    pace: Option<(usize, i64)>,
}

impl<'a> Forecaster<'a> {
    pub async fn new(
        store: &Store,
        organisation: OrganisationId,
        statement: &'a Statement,
    ) -> Result<Self> {
        let (edges, now) = (&statement.basis.edges, store.clock.unix());
        let began = hosts::reported_part(store, organisation, span(edges)).await?.from;
        // A fleet's first day counts only if it is whole, since commitments cost money before any sample.
        let first = edges
            .partition_point(|&edge| edge < began)
            .max(edges.partition_point(|&edge| edge <= now - PACE_SECONDS).saturating_sub(1));
        let seconds = edges.get(first).map(|&from| now - from).filter(|&seconds| seconds >= DAY);
        Ok(Self {
            statement,
            now,
            pace: seconds.filter(|_| now < span(edges).to).map(|seconds| (first, seconds)),
        })
    }

    /// In the currency for each second, of one line or of all.
    fn pace(&self, line: Option<&LineId>) -> Option<f64> {
        let (first, seconds) = self.pace?;
        let spent: Cents = self.statement.days(line)[first..].iter().map(|day| day.total).sum();
        Some(spent.amount() / seconds as f64)
    }

    fn rest(&self) -> Window {
        Window { from: self.now, to: span(&self.statement.basis.edges).to }
    }

    /// `None` for a month that is over, or with under a day to go by.
    pub fn forecast(&self, line: Option<&LineId>, spent: Cents) -> Option<Cents> {
        Some(spent + Cents::nearest(self.pace(line)? * self.rest().seconds() as f64))
    }

    fn passed_on(&self, line: &LineId, spent: Cents, budget: Cents) -> Option<NaiveDate> {
        if spent < budget {
            let seconds =
                (budget - spent).amount() / self.pace(Some(line)).filter(|&pace| pace > 0.0)?;
            let zone = self.statement.basis.settings.time_zone;
            return (seconds < self.rest().seconds() as f64)
                .then(|| date_at(self.now + seconds as i64, zone));
        }
        let days = self.statement.days(Some(line));
        // Adjustments have no day, and count from the first.
        let mut so_far = spent - days.iter().map(|day| day.total).sum();
        let passing = days.into_iter().find(|day| {
            so_far += day.total;
            so_far >= budget
        });
        passing.map(|day| day.date)
    }
}

/// The budgets, each with its outlook as of now.
pub async fn review(store: &Store, organisation: OrganisationId) -> Result<Vec<Budget>> {
    match budgets::list(&store.pool, organisation).await?.is_empty() {
        true => Ok(Vec::new()),
        false => Ok(review_with_teams(store, organisation).await?.0),
    }
}

/// The same, and the teams in this month's statement.
pub async fn review_with_teams(
    store: &Store,
    organisation: OrganisationId,
) -> Result<(Vec<Budget>, Vec<String>)> {
    let mut budgets = budgets::list(&store.pool, organisation).await?;
    let statement = Statement::of(store, organisation, StatementQuery::by_team(None)).await?;
    let (forecaster, (lines, _)) =
        (Forecaster::new(store, organisation, &statement).await?, statement.lines(Per::Month));
    for budget in &mut budgets {
        let id = LineId::group(Some(budget.team.clone()));
        let spent =
            lines.iter().find(|line| line.id == id).map_or(Cents(0), |line| line.charges.total);
        budget.outlook = Some(Outlook {
            month: statement.month,
            as_of: from_unix(forecaster.now),
            forecast: forecaster.forecast(Some(&id), spent),
            passed_on: forecaster.passed_on(&id, spent, budget.monthly),
            spent,
        });
    }
    budgets::save_outlooks(&store.pool, organisation, &budgets, forecaster.now).await?;
    let teams = lines
        .into_iter()
        .filter(|line| line.id.kind == LineKind::Group)
        .filter_map(|line| line.id.name);
    Ok((budgets, teams.collect()))
}

/// As they were last reviewed. One from another month says nothing about this one.
pub async fn standing(store: &Store, organisation: OrganisationId) -> Result<Vec<Budget>> {
    let mut budgets = budgets::list(&store.pool, organisation).await?;
    if !budgets.is_empty() {
        let zone = settings::get(&store.pool, organisation).await?.time_zone;
        let month = Month::at(store.clock.unix(), zone);
        budgets.iter_mut().for_each(|own| _ = own.outlook.take_if(|last| last.month != month));
    }
    Ok(budgets)
}

pub async fn review_if_due(store: &Store, organisation: OrganisationId) -> Result<()> {
    let now = store.clock.unix();
    let is_due = |own: &Budget| {
        own.outlook.is_none() || (now - own.reviewed_at).abs() >= REVIEW_EVERY_SECONDS
    };
    if standing(store, organisation).await?.iter().any(is_due) {
        review(store, organisation).await?;
    }
    Ok(())
}
