//! The prices that an organisation has set.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Tags;
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::MICROS;
use crate::accounts::OrganisationId;
use crate::error::{
    Error, Result, check_deleted, check_tags, check_text, check_whole_hour, require,
};
use crate::telemetry::tags;

/// Every query reads them all.
const MOST_PRICES: i64 = 1_000;
/// Far above any real price, to catch an instance's monthly bill entered by mistake.
const HIGHEST_PER_GPU_HOUR: f64 = 10_000.0;

/// The price with the most selectors wins, and then the one set last.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPrice {
    /// The device's model, exactly as reported. Left out, any model.
    pub model: Option<String>,
    /// Tags that the host must have, such as `provider` and `region`.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
    #[schema(minimum = 0, maximum = 10_000)]
    pub per_gpu_hour: f64,
    /// A whole hour. Left out, the price has always held.
    pub from: Option<DateTime<Utc>>,
    /// A whole hour. Left out, the price holds from now on too.
    pub to: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Price {
    pub id: i64,
    pub model: Option<String>,
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
    pub per_gpu_hour: f64,
    pub from: Option<DateTime<Utc>>,
    pub to: Option<DateTime<Utc>>,
    pub created_at: DateTime<Utc>,
}

#[derive(sqlx::FromRow)]
struct Row {
    id: i64,
    selectors: Json<Tags>,
    micros_per_gpu_hour: i64,
    starts_at: Option<DateTime<Utc>>,
    ends_at: Option<DateTime<Utc>>,
    created_at: DateTime<Utc>,
}

impl From<Row> for Price {
    fn from(mut row: Row) -> Self {
        Self {
            id: row.id,
            model: row.selectors.remove("model"),
            tags: row.selectors.0,
            per_gpu_hour: row.micros_per_gpu_hour as f64 / MICROS,
            from: row.starts_at,
            to: row.ends_at,
            created_at: row.created_at,
        }
    }
}

impl Price {
    pub(super) fn selector_count(&self) -> usize {
        self.tags.len() + usize::from(self.model.is_some())
    }
}

impl NewPrice {
    fn validate(&self) -> Result<()> {
        require!(
            (0.0..=HIGHEST_PER_GPU_HOUR).contains(&self.per_gpu_hour),
            "per_gpu_hour: is {}; give the price of one GPU for one hour, from 0 to \
             {HIGHEST_PER_GPU_HOUR}",
            self.per_gpu_hour
        );
        if let Some(model) = &self.model {
            check_text(format_args!("model"), model)?;
            require!(!self.tags.contains_key("model"), "tags.model: repeats model; give it once");
        }
        check_tags(format_args!("tags"), &self.tags)?;
        check_whole_hour("from", self.from)?;
        check_whole_hour("to", self.to)?;
        let ordered = self.from.zip(self.to).is_none_or(|(from, to)| from < to);
        require!(ordered, "to: is not after from; swap them");
        Ok(())
    }
}

pub async fn create(
    pool: &PgPool,
    organisation: OrganisationId,
    price: NewPrice,
    now: DateTime<Utc>,
) -> Result<Price> {
    price.validate()?;
    let mut selectors = price.tags;
    tags::make_filterable(&mut selectors);
    selectors.extend(price.model.map(|model| ("model".to_owned(), model)));
    let row: Option<Row> = sqlx::query_as(
        "INSERT INTO prices
             (organisation_id, selectors, micros_per_gpu_hour, starts_at, ends_at, created_at)
         SELECT $1, $2, $3, $4, $5, $6
         WHERE (SELECT count(*) FROM prices WHERE organisation_id = $1) < $7
         RETURNING *",
    )
    .bind(organisation)
    .bind(Json(selectors))
    .bind((price.per_gpu_hour * MICROS).round() as i64)
    .bind(price.from)
    .bind(price.to)
    .bind(now)
    .bind(MOST_PRICES)
    .fetch_optional(pool)
    .await?;
    let full = || Error::Invalid(format!("there are {MOST_PRICES} prices already; delete some"));
    row.map(Price::from).ok_or_else(full)
}

/// Newest first.
pub async fn list(pool: &PgPool, organisation: OrganisationId) -> Result<Vec<Price>> {
    let rows: Vec<Row> =
        sqlx::query_as("SELECT * FROM prices WHERE organisation_id = $1 ORDER BY id DESC")
            .bind(organisation)
            .fetch_all(pool)
            .await?;
    Ok(rows.into_iter().map(Price::from).collect())
}

pub async fn delete(pool: &PgPool, organisation: OrganisationId, id: i64) -> Result<()> {
    let deleted = sqlx::query("DELETE FROM prices WHERE organisation_id = $1 AND id = $2")
        .bind(organisation)
        .bind(id)
        .execute(pool)
        .await?;
    check_deleted(&deleted, "price", id)
}
