//! Browsers that are signed in. Each holds a secret in a cookie.

use chrono::{DateTime, TimeDelta, Utc};
use sqlx::PgPool;

use super::{OrganisationId, passwords, secret};
use crate::error::{Error, Result};

pub const LIFE: TimeDelta = TimeDelta::days(14);

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Viewer {
    pub organisation: OrganisationId,
    pub organisation_name: String,
    pub simulated: bool,
    /// A visitor to the demo has no user, and no address.
    pub user_id: Option<i32>,
    pub email: Option<String>,
}

pub(super) fn normal_email(email: &str) -> String {
    email.trim().to_lowercase()
}

/// Returns the new sign-in's secret.
pub async fn with_password(
    pool: &PgPool,
    email: &str,
    password: String,
    now: DateTime<Utc>,
) -> Result<String> {
    let account: Option<(OrganisationId, i32, String)> = sqlx::query_as(
        "SELECT organisation_id, user_id, password_hash FROM users JOIN members ON user_id = id
         WHERE email = $1 ORDER BY organisation_id LIMIT 1",
    )
    // Postgres refuses a NUL, and no stored address has one.
    .bind(Some(normal_email(email)).filter(|email| !email.contains('\0')))
    .fetch_optional(pool)
    .await?;
    let (ids, hash) =
        account.map(|(organisation, user, hash)| ((organisation, user), hash)).unzip();
    match (passwords::verify(password, hash).await?, ids) {
        (true, Some((organisation, user))) => start(pool, organisation, Some(user), now).await,
        _ => Err(Error::Unauthenticated("that email and password do not match".into())),
    }
}

/// Returns the new sign-in's secret.
pub async fn start(
    pool: &PgPool,
    organisation: OrganisationId,
    user: Option<i32>,
    now: DateTime<Utc>,
) -> Result<String> {
    let secret = secret::generate()?;
    sqlx::query(
        "WITH expired AS (DELETE FROM sign_ins WHERE expires_at <= $4)
         INSERT INTO sign_ins (secret_hash, organisation_id, user_id, expires_at)
         VALUES ($1, $2, $3, $5)",
    )
    .bind(secret::hash(&secret))
    .bind(organisation)
    .bind(user)
    .bind(now)
    .bind(now + LIFE)
    .execute(pool)
    .await?;
    Ok(secret)
}

pub async fn viewer(pool: &PgPool, secret: &str, now: DateTime<Utc>) -> Result<Option<Viewer>> {
    let viewer = sqlx::query_as(
        "SELECT organisation_id AS organisation, name AS organisation_name, simulated, user_id,
                email
         FROM sign_ins
         JOIN organisations ON organisations.id = organisation_id
         LEFT JOIN users ON users.id = user_id
         WHERE secret_hash = $1 AND expires_at > $2",
    );
    Ok(viewer.bind(secret::hash(secret)).bind(now).fetch_optional(pool).await?)
}

pub async fn end(pool: &PgPool, secret: &str) -> Result<()> {
    let query = sqlx::query("DELETE FROM sign_ins WHERE secret_hash = $1");
    query.bind(secret::hash(secret)).execute(pool).await?;
    Ok(())
}
