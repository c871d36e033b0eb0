//! API tokens. Each request looks its token up, so revoking one works at once on every replica.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use utoipa::ToSchema;

use super::{OrganisationId, secret};
use crate::error::{Error, Result, check_deleted, check_text, require};

/// They are listed on one page, and any number of hosts can share one.
const MOST_TOKENS: i64 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
#[schema(as = TokenKind)]
pub enum Kind {
    /// May call every route.
    Admin,
    /// May only ingest.
    Agent,
    /// May ask for GPUs for one team, manage its allocations, and see the pools.
    Team,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    pub kind: Kind,
    /// For a team's token, and no other.
    pub team: Option<String>,
}

#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Token {
    pub id: i64,
    pub name: String,
    pub kind: Kind,
    pub team: Option<String>,
    pub created_at: DateTime<Utc>,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub token: Token,
    /// Shown only this once.
    pub secret: String,
}

/// Whoever presented a valid token.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Bearer {
    pub organisation: OrganisationId,
    pub simulated: bool,
    pub kind: Kind,
    pub team: Option<String>,
}

pub async fn create(
    pool: &PgPool,
    organisation: OrganisationId,
    new: NewToken,
    now: DateTime<Utc>,
) -> Result<IssuedToken> {
    check_text(format_args!("name"), new.name.trim())?;
    new.team.iter().try_for_each(|team| check_text(format_args!("team"), team))?;
    require!(
        new.team.is_some() == (new.kind == Kind::Team),
        "team: goes with the kind team, and with no other; give both or neither"
    );
    let secret = secret::generate()?;
    let token: Option<Token> = sqlx::query_as(
        "INSERT INTO tokens (organisation_id, name, kind, secret_hash, created_at, team)
         SELECT $1, $2, $3, $4, $5, $7
         WHERE (SELECT count(*) FROM tokens WHERE organisation_id = $1) < $6
         RETURNING id, name, kind, team, created_at",
    )
    .bind(organisation)
    .bind(new.name.trim())
    .bind(new.kind)
    .bind(secret::hash(&secret))
    .bind(now)
    .bind(MOST_TOKENS)
    .bind(new.team)
    .fetch_optional(pool)
    .await
    .map_err(|error| match error.as_database_error() {
        Some(cause) if cause.is_foreign_key_violation() => {
            Error::Invalid("team: there is none of that name; make it on the Scheduler page".into())
        }
        _ => error.into(),
    })?;
    let full = || Error::Invalid(format!("there are {MOST_TOKENS} tokens already; revoke some"));
    Ok(IssuedToken { token: token.ok_or_else(full)?, secret })
}

/// Newest first.
pub async fn list(pool: &PgPool, organisation: OrganisationId) -> Result<Vec<Token>> {
    let query = sqlx::query_as(
        "SELECT id, name, kind, team, created_at FROM tokens
         WHERE organisation_id = $1 ORDER BY id DESC",
    );
    Ok(query.bind(organisation).fetch_all(pool).await?)
}

pub async fn revoke(pool: &PgPool, organisation: OrganisationId, id: i64) -> Result<()> {
    let query = sqlx::query("DELETE FROM tokens WHERE organisation_id = $1 AND id = $2");
    check_deleted(&query.bind(organisation).bind(id).execute(pool).await?, "token", id)
}

pub async fn bearer(pool: &PgPool, secret: &str) -> Result<Option<Bearer>> {
    let query = sqlx::query_as(
        "SELECT organisation_id AS organisation, simulated, kind, team
         FROM tokens JOIN organisations ON organisations.id = organisation_id
         WHERE secret_hash = $1",
    );
    Ok(query.bind(secret::hash(secret)).fetch_optional(pool).await?)
}
