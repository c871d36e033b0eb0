//! What each team may spend in a month, and how that stood at the last review.

use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::calendar::Month;
use super::settings;
use crate::accounts::OrganisationId;
use crate::error::{Error, Result, check_text, require};
use crate::money::{Cents, Currency};

const MOST_BUDGETS: i64 = 1_000;
const HIGHEST: Cents = Cents(1_000_000_000_000_000);
const MOST_BORROWED: u32 = 1_000_000;

/// It replaces the budget that the team had.
#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetTerms {
    /// For each calendar month.
    pub monthly: Cents,
    /// Once it is spent, the most GPUs that the team may borrow in each pool until the month ends. 0 stops
    /// its borrowing. Work that runs, and the team's guarantee, are never touched. By default no limit.
    pub borrow_limit_when_spent: Option<u32>,
    /// It is refused unless this is the organisation's.
    pub currency: Option<Currency>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Budget {
    pub team: String,
    pub monthly: Cents,
    pub borrow_limit_when_spent: Option<u32>,
    /// Null until it has been worked out.
    pub outlook: Option<Outlook>,
    /// Unix seconds, or zero if it has changed since.
    #[serde(skip)]
    pub reviewed_at: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Outlook {
    pub month: Month,
    pub as_of: DateTime<Utc>,
    /// The team's line in the month's statement.
    pub spent: Cents,
    /// At the month's end, at the pace of the month's last seven days. Null with under a day to go by.
    pub forecast: Option<Cents>,
    /// The day on which the budget was passed, or at that pace will be.
    pub passed_on: Option<NaiveDate>,
}

impl Budget {
    pub fn is_spent(&self) -> bool {
        self.outlook.is_some_and(|outlook| outlook.spent >= self.monthly)
    }

    /// The limit that is in force now.
    pub fn borrow_limit(&self) -> Option<u32> {
        self.borrow_limit_when_spent.filter(|_| self.is_spent())
    }

    pub fn percent(&self, amount: Cents) -> f64 {
        100.0 * amount.amount() / self.monthly.amount()
    }
}

pub async fn set(
    pool: &PgPool,
    organisation: OrganisationId,
    team: String,
    BudgetTerms { monthly, borrow_limit_when_spent, currency }: BudgetTerms,
) -> Result<Budget> {
    check_text(format_args!("team"), &team)?;
    require!(
        (Cents(1)..=HIGHEST).contains(&monthly),
        "monthly: is {}; give an amount from 0.01 to {}",
        monthly.amount(),
        HIGHEST.amount()
    );
    require!(
        borrow_limit_when_spent <= Some(MOST_BORROWED),
        "borrow_limit_when_spent: is over {MOST_BORROWED}; leave it out for no limit"
    );
    let mut db = settings::begin_change(pool, organisation, currency).await?;
    let query = sqlx::query(
        "INSERT INTO budgets (organisation_id, team, monthly_cents, borrow_limit) SELECT $1, $2, $3, $4
         WHERE (SELECT count(*) FROM budgets WHERE organisation_id = $1 AND team <> $2) < $5
         ON CONFLICT (organisation_id, team) DO UPDATE SET monthly_cents = $3, borrow_limit = $4, reviewed_at = 0",
    );
    let query = query.bind(organisation).bind(&team).bind(monthly);
    let query = query.bind(borrow_limit_when_spent.map(u32::cast_signed)).bind(MOST_BUDGETS);
    let is_stored = query.execute(&mut *db).await?.rows_affected() == 1;
    require!(is_stored, "there are {MOST_BUDGETS} budgets already; delete some");
    db.commit().await?;
    Ok(Budget { team, monthly, borrow_limit_when_spent, outlook: None, reviewed_at: 0 })
}

/// By team.
pub async fn list(pool: &PgPool, organisation: OrganisationId) -> Result<Vec<Budget>> {
    type Row = (String, Cents, Option<i32>, Option<Json<Outlook>>, i64);
    let query = sqlx::query_as(
        "SELECT team, monthly_cents, borrow_limit, outlook, reviewed_at FROM budgets
         WHERE organisation_id = $1 ORDER BY team",
    );
    let budget = |(team, monthly, limit, outlook, reviewed_at): Row| Budget {
        borrow_limit_when_spent: limit.map(i32::cast_unsigned),
        outlook: outlook.map(|Json(outlook)| outlook),
        team,
        monthly,
        reviewed_at,
    };
    Ok(query.bind(organisation).fetch_all(pool).await?.into_iter().map(budget).collect())
}

/// One whose amount has changed meanwhile stays due.
pub async fn save_outlooks(
    pool: &PgPool,
    organisation: OrganisationId,
    budgets: &[Budget],
    now: i64,
) -> Result<()> {
    let query = sqlx::query(
        "UPDATE budgets SET outlook = new.outlook, reviewed_at = $3
         FROM jsonb_to_recordset($2) AS new (team text, monthly numeric, outlook jsonb)
         WHERE organisation_id = $1 AND budgets.team = new.team AND monthly_cents = round(new.monthly * 100)",
    );
    Ok(query.bind(organisation).bind(Json(budgets)).bind(now).execute(pool).await.map(drop)?)
}

pub async fn delete(pool: &PgPool, organisation: OrganisationId, team: &str) -> Result<()> {
    let query = sqlx::query("DELETE FROM budgets WHERE organisation_id = $1 AND team = $2");
    match query.bind(organisation).bind(team).execute(pool).await?.rows_affected() {
        0 => Err(Error::NotFound(format!("team: {team:?} has no budget; list them to find it"))),
        _ => Ok(()),
    }
}
