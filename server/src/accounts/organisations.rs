use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgExecutor, PgPool};
use utoipa::ToSchema;

use super::limits::Limits;
use super::{Access, OrganisationId, audit, secret};
use crate::database::Lock;
use crate::error::{Error, Result, check_text, require};
use crate::money::Currency;

/// Each costs a pass of the rules every few seconds.
const MOST_ORGANISATIONS: i64 = 1_000;

#[derive(Clone, Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Organisation {
    #[serde(skip)]
    pub id: OrganisationId,
    pub name: String,
    /// Only admins see amounts of money.
    pub hides_costs: bool,
    /// Of all its amounts.
    #[sqlx(try_from = "String")]
    pub currency: Currency,
    /// The operator lets it take members from the identity provider's groups.
    pub single_sign_on: bool,
    /// It holds the demo's fleet.
    pub simulated: bool,
    /// It is the operator's own, and its admins see how the server fares.
    #[sqlx(rename = "first")]
    pub is_first: bool,
    #[sqlx(flatten)]
    pub limits: Limits,
}

/// What is left out stays as it is.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OrganisationChange {
    pub name: Option<String>,
    pub hides_costs: Option<bool>,
}

impl Organisation {
    pub fn is_operators(&self) -> bool {
        self.is_first && !self.simulated
    }

    /// The demo's link is handed around, so it must open nothing beyond the simulated fleet.
    pub fn check_real(&self) -> Result<()> {
        match self.simulated {
            false => Ok(()),
            true => Err(Error::Forbidden(
                "this is the demo, whose simulated fleet takes no real hosts or people; run \
                 `gpuherd serve` for your own"
                    .into(),
            )),
        }
    }
}

/// The first real or the first simulated organisation, made if there is none. Only an unclaimed one gets
/// the admin token, so a token that was revoked does not come back at the next start.
pub async fn ensure_first(
    pool: &PgPool,
    simulated: bool,
    admin_token: Option<&str>,
    now: DateTime<Utc>,
) -> Result<OrganisationId> {
    let mut db = pool.begin().await?;
    Lock::FirstAccount.hold(&mut db).await?;
    let query =
        sqlx::query_as("SELECT id, claimed FROM organisations WHERE first AND simulated = $1");
    let (id, claimed) = match query.bind(simulated).fetch_optional(&mut *db).await? {
        Some(existing) => existing,
        None => {
            let name = if simulated { "Simulated fleet" } else { "My organisation" };
            let id = insert(&mut db, name, Limits::OF_THE_FIRST, now).await?;
            let query = sqlx::query_as(
                "UPDATE organisations SET first = true, simulated = $2, single_sign_on = NOT $2,
                     claimed = EXISTS (SELECT FROM organisations WHERE simulated = $2 AND id <> $1)
                 WHERE id = $1 RETURNING id, claimed",
            );
            query.bind(id).bind(simulated).fetch_one(&mut *db).await?
        }
    };
    let claimed: bool = claimed;
    if let Some(token) = admin_token.filter(|_| !claimed) {
        let added = sqlx::query(
            "WITH claim AS (UPDATE organisations SET claimed = true WHERE id = $1)
             INSERT INTO tokens (organisation_id, name, scopes, secret_hash, created_by, created_at)
             VALUES ($1, 'Bootstrap', '{admin}', $2, 'the operator', $3) ON CONFLICT DO NOTHING",
        );
        let added = added.bind(id).bind(secret::hash(token)).bind(now).execute(&mut *db).await?;
        require!(
            added.rows_affected() == 1,
            "GPUHERD_BOOTSTRAP_TOKEN belongs to another organisation in this database; choose another"
        );
    }
    db.commit().await?;
    Ok(id)
}

/// It has the usual limits, and no member yet.
pub async fn create(
    db: &mut PgConnection,
    name: &str,
    now: DateTime<Utc>,
) -> Result<OrganisationId> {
    check_text(format_args!("organisation"), name.trim())?;
    let count = sqlx::query_scalar("SELECT count(*) FROM organisations").fetch_one(&mut *db);
    let count: i64 = count.await?;
    require!(
        count < MOST_ORGANISATIONS,
        "organisation: this server has {MOST_ORGANISATIONS} already; ask its operator"
    );
    insert(db, name.trim(), Limits::USUAL, now).await
}

async fn insert(
    db: &mut PgConnection,
    name: &str,
    limits: Limits,
    now: DateTime<Utc>,
) -> Result<OrganisationId> {
    let query = sqlx::query_scalar(
        "INSERT INTO organisations (name, created_at, concurrent_queries) VALUES ($1, $2, 1) RETURNING id",
    );
    let id = query.bind(name).bind(now).fetch_one(&mut *db).await?;
    limits.store(db, id).await.map(|()| id)
}

pub async fn get(db: impl PgExecutor<'_>, id: OrganisationId) -> Result<Organisation> {
    let query = sqlx::query_as("SELECT * FROM organisations WHERE id = $1 AND deleted_at IS NULL");
    let deleted = || Error::NotFound("the organisation has been deleted".into());
    query.bind(id).fetch_optional(db).await?.ok_or_else(deleted)
}

/// For the operator. Oldest first.
pub async fn all(pool: &PgPool) -> Result<Vec<Organisation>> {
    let query = sqlx::query_as("SELECT * FROM organisations WHERE deleted_at IS NULL ORDER BY id");
    Ok(query.fetch_all(pool).await?)
}

pub async fn operators(pool: &PgPool) -> Result<Option<Organisation>> {
    let query = sqlx::query_as("SELECT * FROM organisations WHERE first AND NOT simulated");
    Ok(query.fetch_optional(pool).await?)
}

pub async fn change(
    pool: &PgPool,
    by: &Access,
    change: OrganisationChange,
) -> Result<Organisation> {
    let name = change.name.as_deref().map(str::trim);
    name.iter().try_for_each(|name| check_text(format_args!("name"), name))?;
    let query = sqlx::query(
        "UPDATE organisations SET name = coalesce($2, name), hides_costs = coalesce($3, hides_costs)
         WHERE id = $1",
    );
    query.bind(by.organisation).bind(name).bind(change.hides_costs).execute(pool).await?;
    audit::record(pool, by, "organisation.change", &change).await;
    get(pool, by.organisation).await
}

/// Only the operator may, since a rule shows its organisation who is in the group.
pub async fn allow_single_sign_on(pool: &PgPool, id: OrganisationId, allowed: bool) -> Result<()> {
    let query = sqlx::query(
        "WITH removed AS (DELETE FROM members WHERE organisation_id = $1 AND from_groups AND NOT $2)
         UPDATE organisations SET single_sign_on = $2 WHERE id = $1",
    );
    Ok(query.bind(id).bind(allowed).execute(pool).await.map(drop)?)
}
