//! The one-time link that makes the first admin. There is no default password.

use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use sqlx::{PgExecutor, PgPool};

use super::{OrganisationId, passwords, secret, sign_ins};
use crate::database::Lock;
use crate::error::{Error, Result, check_text, require};

const LINK_LIFE: TimeDelta = TimeDelta::days(1);

#[derive(Deserialize)]
pub struct FirstAdmin {
    pub key: String,
    pub organisation: String,
    pub email: String,
    pub password: String,
}

pub async fn is_needed(pool: &PgPool) -> Result<bool> {
    Ok(sqlx::query_scalar("SELECT NOT EXISTS (SELECT FROM users)").fetch_one(pool).await?)
}

/// A new link's key, unless there is an admin already. Each replica offers its own.
pub async fn offer_link(pool: &PgPool, now: DateTime<Utc>) -> Result<Option<String>> {
    if !is_needed(pool).await? {
        return Ok(None);
    }
    let key = secret::generate()?;
    sqlx::query("INSERT INTO setup_links (secret_hash, expires_at) VALUES ($1, $2)")
        .bind(secret::hash(&key))
        .bind(now + LINK_LIFE)
        .execute(pool)
        .await?;
    Ok(Some(key))
}

pub async fn check_link(db: impl PgExecutor<'_>, key: &str, now: DateTime<Utc>) -> Result<()> {
    let valid = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM setup_links WHERE secret_hash = $1 AND expires_at > $2)
            AND NOT EXISTS (SELECT FROM users)",
    );
    match valid.bind(secret::hash(key)).bind(now).fetch_one(db).await? {
        true => Ok(()),
        false => Err(Error::Forbidden(
            "this setup link is used, expired or incomplete; sign in, or if there is no admin \
             yet, restart the server for a new link"
                .into(),
        )),
    }
}

/// Makes the admin, and returns the secret of their first sign-in.
pub async fn complete(pool: &PgPool, admin: FirstAdmin, now: DateTime<Utc>) -> Result<String> {
    check_link(pool, &admin.key, now).await?;
    let (name, email) = (admin.organisation.trim(), sign_ins::normal_email(&admin.email));
    check_text(format_args!("organisation"), name)?;
    check_text(format_args!("email"), &email)?;
    let parts = email.split_once('@');
    require!(
        parts.is_some_and(|(user, domain)| !user.is_empty() && !domain.is_empty()),
        "email: is not an address such as admin@example.com"
    );
    let password_hash = passwords::hash(admin.password).await?;

    let mut db = pool.begin().await?;
    Lock::FirstAccount.hold(&mut db).await?;
    check_link(&mut *db, &admin.key, now).await?;
    let (organisation, user): (OrganisationId, i32) = sqlx::query_as(
        "WITH links AS (DELETE FROM setup_links),
         organisation AS (
             UPDATE organisations SET name = $1, claimed = true
             WHERE id = (SELECT min(id) FROM organisations WHERE NOT simulated) RETURNING id),
         admin AS (
             INSERT INTO users (email, password_hash, created_at) VALUES ($2, $3, $4) RETURNING id)
         INSERT INTO members (organisation_id, user_id) SELECT organisation.id, admin.id
         FROM organisation, admin RETURNING organisation_id, user_id",
    )
    .bind(name)
    .bind(email)
    .bind(password_hash)
    .bind(now)
    .fetch_one(&mut *db)
    .await?;
    db.commit().await?;
    sign_ins::start(pool, organisation, Some(user), now).await
}
