//! The prices that an organisation has set.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Tags;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor, PgPool};
use utoipa::ToSchema;

use super::{HOURS_IN_A_YEAR, MICROS, Selector, settings};
use crate::accounts::OrganisationId;
use crate::error::{Error, Result, check_deleted, check_whole_hour, require};
use crate::money::Currency;
use crate::telemetry::HOUR;

/// Every query reads them all.
const MOST_PRICES: i64 = 1_000;
/// Far above any real price in most currencies, to catch a yearly bill entered by mistake.
const HIGHEST_PER_GPU_HOUR: f64 = 1_000_000.0;

/// The price with the most selectors wins, then the one that started last, and then the one set last.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPrice {
    /// The device's model, exactly as reported. Left out, any model.
    pub model: Option<String>,
    /// Tags that the host must have, such as `provider`, `region`, `instance_type` and `spot`.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
    /// Give this or `owned`.
    #[schema(minimum = 0, maximum = 1_000_000)]
    pub per_gpu_hour: Option<f64>,
    pub owned: Option<Ownership>,
    /// It is refused unless this is the organisation's.
    pub currency: Option<Currency>,
    /// It applies only to hours that have no other price of the organisation's. Without a `provider` tag, it is
    /// for hosts that have none.
    #[serde(default)]
    pub fallback: bool,
    /// A whole hour. Left out, the price has always held.
    pub from: Option<DateTime<Utc>>,
    /// A whole hour. Left out, the price holds from now on too.
    pub to: Option<DateTime<Utc>>,
}

/// For one GPU, with its share of the host. Its life begins at the price's `from`, and after that life
/// only the running cost remains. With no `from` it is never written off.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Ownership {
    pub purchase_cost: f64,
    /// Of 8,760 hours each.
    pub life_years: f64,
    /// Power, space, support and people.
    #[serde(default)]
    pub running_cost_per_year: f64,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Price {
    pub id: i64,
    #[serde(flatten)]
    pub selector: Selector,
    /// For owned hardware, during its life.
    pub per_gpu_hour: f64,
    pub owned: Option<Ownership>,
    pub fallback: bool,
    pub from: Option<DateTime<Utc>>,
    pub to: Option<DateTime<Utc>>,
    pub created_at: DateTime<Utc>,
}

#[derive(sqlx::FromRow)]
struct Row {
    id: i64,
    selectors: Json<Tags>,
    micros_per_gpu_hour: i64,
    owned: Option<Json<Ownership>>,
    fallback: bool,
    starts_at: Option<DateTime<Utc>>,
    ends_at: Option<DateTime<Utc>>,
    created_at: DateTime<Utc>,
}

impl From<Row> for Price {
    fn from(row: Row) -> Self {
        Self {
            id: row.id,
            selector: Selector::of_tags(row.selectors.0),
            per_gpu_hour: row.micros_per_gpu_hour as f64 / MICROS,
            owned: row.owned.map(|Json(owned)| owned),
            fallback: row.fallback,
            from: row.starts_at,
            to: row.ends_at,
            created_at: row.created_at,
        }
    }
}

impl Price {
    /// When owned hardware's life is over.
    pub fn written_off_at(&self) -> Option<i64> {
        let hours = (self.owned?.life_years * HOURS_IN_A_YEAR).round() as i64;
        Some(self.from?.timestamp() + hours * HOUR)
    }

    /// A fallback closes one gap, and those are by provider.
    pub(super) fn is_for(&self, device: &Tags) -> bool {
        self.selector.matches(device)
            && (!self.fallback || self.selector.tags.get("provider") == device.get("provider"))
    }

    /// For the stretch that starts at `time`, if it is in force then.
    pub(super) fn at(&self, time: i64) -> Option<f64> {
        let is_in_force = self.from.is_none_or(|from| from.timestamp() <= time)
            && self.to.is_none_or(|to| time < to.timestamp());
        let old = self.owned.filter(|_| self.written_off_at().is_some_and(|end| end <= time));
        let running = old.map(|owned| owned.running_cost_per_year / HOURS_IN_A_YEAR);
        is_in_force.then_some(running.unwrap_or(self.per_gpu_hour))
    }
}

impl Ownership {
    fn per_gpu_hour(self) -> Result<f64> {
        let Self { purchase_cost, life_years, running_cost_per_year } = self;
        check_not_negative("purchase_cost", purchase_cost)?;
        check_not_negative("running_cost_per_year", running_cost_per_year)?;
        require!((0.1..=50.0).contains(&life_years), "life_years: is {life_years}; give 0.1 to 50");
        Ok((purchase_cost / life_years + running_cost_per_year) / HOURS_IN_A_YEAR)
    }
}

impl NewPrice {
    /// As it would be stored, with no id yet.
    pub fn checked(self, now: DateTime<Utc>) -> Result<Price> {
        let Self { model, tags, per_gpu_hour, owned, fallback, from, to, .. } = self;
        let per_gpu_hour = match (per_gpu_hour, owned) {
            (Some(price), None) => price,
            (None, Some(owned)) => owned.per_gpu_hour()?,
            (None, None) => {
                return Err(Error::Invalid("per_gpu_hour: is missing; give it, or owned".into()));
            }
            (Some(_), Some(_)) => {
                return Err(Error::Invalid("per_gpu_hour: is beside owned; give only one".into()));
            }
        };
        let per_gpu_hour = checked_rate(per_gpu_hour)?;
        check_term(from, to)?;
        let selector = Selector::checked(model, tags)?;
        Ok(Price { id: 0, selector, per_gpu_hour, owned, fallback, from, to, created_at: now })
    }
}

fn check_not_negative(field: &str, amount: f64) -> Result<()> {
    require!(amount >= 0.0, "{field}: is {amount}, and cannot be negative; give 0 or more");
    Ok(())
}

/// To the millionth, as it is stored.
pub fn checked_rate(per_gpu_hour: f64) -> Result<f64> {
    check_not_negative("per_gpu_hour", per_gpu_hour)?;
    require!(
        per_gpu_hour <= HIGHEST_PER_GPU_HOUR,
        "per_gpu_hour: comes to over {HIGHEST_PER_GPU_HOUR}; give the price of one GPU for one hour"
    );
    Ok((per_gpu_hour * MICROS).round() / MICROS)
}

pub(super) fn check_term(from: Option<DateTime<Utc>>, to: Option<DateTime<Utc>>) -> Result<()> {
    check_whole_hour("from", from)?;
    check_whole_hour("to", to)?;
    require!(from.zip(to).is_none_or(|(from, to)| from < to), "to: is not after from; swap them");
    Ok(())
}

pub async fn create(
    pool: &PgPool,
    organisation: OrganisationId,
    price: NewPrice,
    now: DateTime<Utc>,
) -> Result<Price> {
    let mut db = settings::begin_change(pool, organisation, price.currency).await?;
    let price = insert(&mut db, organisation, &price.checked(now)?).await?;
    db.commit().await?;
    Ok(price)
}

pub async fn insert(
    db: &mut PgConnection,
    organisation: OrganisationId,
    price: &Price,
) -> Result<Price> {
    let row: Option<Row> = sqlx::query_as(
        "INSERT INTO prices (organisation_id, selectors, micros_per_gpu_hour, owned, fallback,
                             starts_at, ends_at, created_at)
         SELECT $1, $2, $3, $4, $5, $6, $7, $8
         WHERE (SELECT count(*) FROM prices WHERE organisation_id = $1) < $9
         RETURNING *",
    )
    .bind(organisation)
    .bind(Json(price.selector.as_tags()))
    .bind((price.per_gpu_hour * MICROS).round() as i64)
    .bind(price.owned.map(Json))
    .bind(price.fallback)
    .bind(price.from)
    .bind(price.to)
    .bind(price.created_at)
    .bind(MOST_PRICES)
    .fetch_optional(db)
    .await?;
    let full = || Error::Invalid(format!("there are {MOST_PRICES} prices already; delete some"));
    row.map(Price::from).ok_or_else(full)
}

/// Newest first.
pub async fn list(db: impl PgExecutor<'_>, organisation: OrganisationId) -> Result<Vec<Price>> {
    let query = sqlx::query_as("SELECT * FROM prices WHERE organisation_id = $1 ORDER BY id DESC");
    let rows: Vec<Row> = query.bind(organisation).fetch_all(db).await?;
    Ok(rows.into_iter().map(Price::from).collect())
}

pub async fn delete(db: impl PgExecutor<'_>, organisation: OrganisationId, id: i64) -> Result<()> {
    let query = sqlx::query("DELETE FROM prices WHERE organisation_id = $1 AND id = $2");
    check_deleted(&query.bind(organisation).bind(id).execute(db).await?, "price", id)
}
