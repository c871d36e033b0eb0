//! So many GPUs, for a term, at a price. They cost that whether or not they are used.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Tags;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor, PgPool};
use utoipa::ToSchema;

use super::prices::{check_term, checked_rate};
use super::{MICROS, Selector, settings};
use crate::accounts::OrganisationId;
use crate::error::{Error, Result, check_deleted, check_text, require};
use crate::money::Currency;
use crate::telemetry::Window;

/// A query keeps a figure for each, for every hour of its window.
const MOST_COMMITMENTS: usize = 200;
const MOST_GPUS: u32 = 1_000_000;

/// No GPU may match two commitments at one time.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCommitment {
    /// For statements. By default it says what is committed.
    pub name: Option<String>,
    /// Left out, any model.
    pub model: Option<String>,
    /// Tags that the host must have.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
    pub gpus: u32,
    pub per_gpu_hour: f64,
    /// It is refused unless this is the organisation's.
    pub currency: Option<Currency>,
    /// A whole hour.
    pub from: DateTime<Utc>,
    /// A whole hour.
    pub to: DateTime<Utc>,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Commitment {
    pub id: i64,
    pub name: String,
    #[serde(flatten)]
    pub selector: Selector,
    pub gpus: u32,
    pub per_gpu_hour: f64,
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
}

impl NewCommitment {
    /// As it would be stored, with no id yet.
    pub fn checked(self) -> Result<Commitment> {
        let Self { name, model, tags, gpus, per_gpu_hour, from, to, .. } = self;
        require!((1..=MOST_GPUS).contains(&gpus), "gpus: is {gpus}; give 1 to {MOST_GPUS}");
        check_term(Some(from), Some(to))?;
        name.iter().try_for_each(|name| check_text(format_args!("name"), name))?;
        let selector = Selector::checked(model, tags)?;
        let name = name.unwrap_or_else(|| format!("{gpus} × {:.120}", selector.to_string()));
        Ok(Commitment {
            id: 0,
            name,
            selector,
            gpus,
            per_gpu_hour: checked_rate(per_gpu_hour)?,
            from,
            to,
        })
    }
}

impl Commitment {
    pub fn term(&self) -> Window {
        Window { from: self.from.timestamp(), to: self.to.timestamp() }
    }

    pub fn micros_per_gpu_hour(&self) -> u64 {
        (self.per_gpu_hour * MICROS).round() as u64
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.from < other.to && other.from < self.to && self.selector.meets(&other.selector)
    }
}

pub async fn create(
    pool: &PgPool,
    organisation: OrganisationId,
    new: NewCommitment,
) -> Result<Commitment> {
    let mut db = settings::begin_change(pool, organisation, new.currency).await?;
    let commitment = insert(&mut db, organisation, new.checked()?).await?;
    db.commit().await?;
    Ok(commitment)
}

/// Within [`settings::begin_change`].
pub async fn insert(
    db: &mut PgConnection,
    organisation: OrganisationId,
    new: Commitment,
) -> Result<Commitment> {
    let others = list(&mut *db, organisation).await?;
    require!(
        others.len() < MOST_COMMITMENTS,
        "there are {MOST_COMMITMENTS} commitments already; delete some"
    );
    if let Some(other) = others.iter().find(|other| other.overlaps(&new)) {
        let [from, to] = [new.from.max(other.from), new.to.min(other.to)];
        return Err(Error::Conflict(format!(
            "from: this overlaps the commitment {:?} from {} to {} UTC, and one GPU could match both; \
             tell their hosts apart by a tag, or give that time one commitment with all of the GPUs",
            other.name,
            from.format("%F %R"),
            to.format("%F %R"),
        )));
    }
    let query = sqlx::query_scalar(
        "INSERT INTO commitments
             (organisation_id, name, selectors, gpus, micros_per_gpu_hour, starts_at, ends_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING id",
    );
    let query = query.bind(organisation).bind(&new.name).bind(Json(new.selector.as_tags()));
    let query = query.bind(new.gpus.cast_signed()).bind(new.micros_per_gpu_hour().cast_signed());
    Ok(Commitment { id: query.bind(new.from).bind(new.to).fetch_one(db).await?, ..new })
}

/// Those that end last come first.
pub async fn list(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
) -> Result<Vec<Commitment>> {
    type Row = (i64, String, Json<Tags>, i32, i64, DateTime<Utc>, DateTime<Utc>);
    let query = sqlx::query_as(
        "SELECT id, name, selectors, gpus, micros_per_gpu_hour, starts_at, ends_at FROM commitments
         WHERE organisation_id = $1 ORDER BY ends_at DESC, id",
    );
    let commitment = |(id, name, Json(tags), gpus, micros, from, to): Row| Commitment {
        selector: Selector::of_tags(tags),
        gpus: gpus.cast_unsigned(),
        per_gpu_hour: micros as f64 / MICROS,
        id,
        name,
        from,
        to,
    };
    Ok(query.bind(organisation).fetch_all(db).await?.into_iter().map(commitment).collect())
}

pub async fn delete(db: impl PgExecutor<'_>, organisation: OrganisationId, id: i64) -> Result<()> {
    let query = sqlx::query("DELETE FROM commitments WHERE organisation_id = $1 AND id = $2");
    check_deleted(&query.bind(organisation).bind(id).execute(db).await?, "commitment", id)
}
