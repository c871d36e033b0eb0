//! The organisation's currency, its time zone, and how its statements share costs out.

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgExecutor, PgPool, Postgres, Transaction};
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::database::Lock;
use crate::error::{Error, Result, require};
use crate::money::Currency;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct CostSettings {
    pub currency: Currency,
    /// The currency's units for one US dollar. Built-in prices are in dollars, and with another currency
    /// they are used only if this is set.
    pub per_us_dollar: Option<f64>,
    /// An IANA name. Statements' days and months are in it.
    #[schema(value_type = String)]
    pub time_zone: Tz,
    pub unallocated: Spread,
    /// Off the price of borrowed hours.
    pub borrow_discount_percent: f64,
}

/// Who bears the cost of GPUs that nobody held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Spread {
    /// It is a line of its own.
    #[default]
    Apart,
    /// Those who held GPUs of the same pool in that month, by their hours.
    Use,
    /// The teams with a quota in the same pool in that month, by their quotas.
    Quota,
    /// Whoever the host is tagged with, as in the fleet's tables.
    Host,
}

/// What is left out stays as it is. `CostSettings` says what each means.
#[derive(Clone, Copy, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CostSettingsChange {
    pub currency: Option<Currency>,
    /// With a new currency: the prices, commitments and budgets that are stored are already in it.
    #[serde(default)]
    pub keep_amounts: bool,
    /// 0 removes it.
    pub per_us_dollar: Option<f64>,
    #[schema(value_type = Option<String>)]
    pub time_zone: Option<Tz>,
    pub unallocated: Option<Spread>,
    pub borrow_discount_percent: Option<f64>,
}

impl Default for CostSettings {
    fn default() -> Self {
        Self {
            currency: Currency::USD,
            per_us_dollar: None,
            time_zone: Tz::UTC,
            unallocated: Spread::Apart,
            borrow_discount_percent: 0.0,
        }
    }
}

impl CostSettings {
    /// What a built-in price is multiplied by, if they are used.
    pub fn estimate_factor(&self) -> Option<f64> {
        if self.currency == Currency::USD { Some(1.0) } else { self.per_us_dollar }
    }
}

impl Spread {
    pub const ALL: [Self; 4] = [Self::Apart, Self::Use, Self::Quota, Self::Host];

    pub fn name(self) -> &'static str {
        match self {
            Self::Apart => "apart",
            Self::Use => "use",
            Self::Quota => "quota",
            Self::Host => "host",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Apart => "kept apart",
            Self::Use => "spread by use",
            Self::Quota => "spread by quota",
            Self::Host => "left with the host's tag",
        }
    }
}

pub async fn get(db: impl PgExecutor<'_>, organisation: OrganisationId) -> Result<CostSettings> {
    let query = sqlx::query_scalar(
        "SELECT cost_settings || jsonb_build_object('currency', currency) FROM organisations WHERE id = $1",
    );
    let Json(settings) = query.bind(organisation).fetch_one(db).await?;
    Ok(settings)
}

/// A transaction in which the currency, the commitments and the closed months stay as they are found.
/// `currency` is what the caller takes the organisation's to be.
pub async fn begin_change(
    pool: &PgPool,
    organisation: OrganisationId,
    currency: Option<Currency>,
) -> Result<Transaction<'static, Postgres>> {
    let mut db = pool.begin().await?;
    Lock::Costs.hold_for(&mut db, organisation.number()).await?;
    let own = get(&mut *db, organisation).await?.currency;
    let given = currency.unwrap_or(own);
    require!(
        given == own,
        "currency: is {given}, and the organisation's is {own}; convert the amount, or change that in Settings"
    );
    Ok(db)
}

pub async fn change(
    pool: &PgPool,
    organisation: OrganisationId,
    change: CostSettingsChange,
) -> Result<CostSettings> {
    let mut db = begin_change(pool, organisation, None).await?;
    let old = get(&mut *db, organisation).await?;
    let currency = change.currency.unwrap_or(old.currency);
    let kept_rate = old.per_us_dollar.filter(|_| currency == old.currency);
    let new = CostSettings {
        currency,
        per_us_dollar: change.per_us_dollar.or(kept_rate).filter(|&rate| rate != 0.0),
        time_zone: change.time_zone.unwrap_or(old.time_zone),
        unallocated: change.unallocated.unwrap_or(old.unallocated),
        borrow_discount_percent: change
            .borrow_discount_percent
            .unwrap_or(old.borrow_discount_percent),
    };
    let (rate, discount) = (new.per_us_dollar.unwrap_or(1.0), new.borrow_discount_percent);
    require!(
        (0.01..=50_000.0).contains(&rate),
        "per_us_dollar: is {rate}; give 0.01 to 50000, or 0 for none"
    );
    require!(
        (0.0..=100.0).contains(&discount),
        "borrow_discount_percent: is {discount}; give 0 to 100"
    );
    if currency != old.currency {
        check_relabelling(&mut *db, organisation, [old.currency, currency], change.keep_amounts)
            .await?;
    }
    let query = sqlx::query(
        "WITH reviews AS (UPDATE budgets SET reviewed_at = 0 WHERE organisation_id = $1)
         UPDATE organisations SET currency = $2 ->> 'currency', cost_settings = $2 - 'currency' WHERE id = $1",
    );
    query.bind(organisation).bind(Json(new)).execute(&mut *db).await?;
    db.commit().await?;
    Ok(new)
}

/// Nothing is ever converted, so stored amounts would take the new currency as they stand.
async fn check_relabelling(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
    [old, new]: [Currency; 2],
    keep_amounts: bool,
) -> Result<()> {
    let query = sqlx::query_as(
        "SELECT (SELECT count(*) FROM prices WHERE organisation_id = $1)
                + (SELECT count(*) FROM commitments WHERE organisation_id = $1)
                + (SELECT count(*) FROM budgets WHERE organisation_id = $1),
                EXISTS (SELECT FROM closed_months WHERE organisation_id = $1)",
    );
    match query.bind(organisation).fetch_one(db).await? {
        (_, true) => Err(Error::Conflict(format!(
            "currency: months have been closed in {old}, and cannot be mixed with {new}; reopen them first"
        ))),
        (count @ 1_i64.., _) if !keep_amounts => Err(Error::Conflict(format!(
            "currency: {count} of the prices, commitments and budgets are in {old}, and would not be \
             converted; delete them, or set keep_amounts if they are really in {new}"
        ))),
        _ => Ok(()),
    }
}
