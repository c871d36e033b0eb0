//! The ways in which an organisation gets its first admin. There is no default password.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::json;
use sqlx::{PgConnection, PgExecutor, PgPool, PgTransaction};

use super::members::{self, Standing};
use super::users::{Credentials, Entrant, Verified};
use super::{OrganisationId, audit, organisations, secret};
use crate::database::Lock;
use crate::error::{Error, Result, check_text, require};

const LINK_LIFE: TimeDelta = TimeDelta::days(1);
/// Each comes with limits of its own, which would otherwise mean nothing.
const MOST_FOUNDED: i64 = 5;

/// The organisation, and its admin.
pub type Founded = (OrganisationId, Verified);

/// The operator's organisation, while it has no admin.
pub async fn waiting(db: impl PgExecutor<'_>) -> Result<Option<OrganisationId>> {
    let query = sqlx::query_scalar(
        "SELECT id FROM organisations WHERE first AND NOT simulated AND NOT EXISTS (
             SELECT FROM members WHERE organisation_id = organisations.id AND role = 'admin')",
    );
    Ok(query.fetch_optional(db).await?)
}

/// A new link's key, unless there is an admin already. Each replica offers its own.
pub async fn offer_link(pool: &PgPool, now: DateTime<Utc>) -> Result<Option<String>> {
    if waiting(pool).await?.is_none() {
        sqlx::query("DELETE FROM setup_links").execute(pool).await?;
        return Ok(None);
    }
    let key = secret::generate()?;
    let query = sqlx::query("INSERT INTO setup_links (secret_hash, expires_at) VALUES ($1, $2)");
    query.bind(secret::hash(&key)).bind(now + LINK_LIFE).execute(pool).await?;
    Ok(Some(key))
}

pub async fn check_link(
    db: &mut PgConnection,
    key: &str,
    now: DateTime<Utc>,
) -> Result<OrganisationId> {
    let query = sqlx::query("SELECT FROM setup_links WHERE secret_hash = $1 AND expires_at > $2");
    let link = query.bind(secret::hash(key)).bind(now).fetch_optional(&mut *db).await?;
    link.and(waiting(db).await?).ok_or_else(|| {
        Error::Forbidden(
            "this setup link is used, expired or incomplete; sign in, or if there is no admin \
             yet, restart the server for a new link"
                .into(),
        )
    })
}

/// Names the operator's organisation, and makes its admin.
pub async fn complete(
    pool: &PgPool,
    key: &str,
    name: &str,
    admin: Credentials,
    now: DateTime<Utc>,
) -> Result<Founded> {
    check_link(&mut *pool.acquire().await?, key, now).await?;
    check_text(format_args!("organisation"), name.trim())?;
    let admin = Entrant::check(pool, admin, now).await?;

    let mut db = pool.begin().await?;
    Lock::FirstAccount.hold(&mut db).await?;
    let organisation = check_link(&mut db, key, now).await?;
    let query = sqlx::query(
        "WITH links AS (DELETE FROM setup_links)
         UPDATE organisations SET name = $2, claimed = true WHERE id = $1",
    );
    query.bind(organisation).bind(name.trim()).execute(&mut *db).await?;
    let admin = admin.enter(&mut db, now).await?;
    appoint(&mut db, organisation, admin.user, name).await?;
    db.commit().await?;
    Ok((organisation, admin))
}

/// Where sign-up is open.
pub async fn sign_up(
    pool: &PgPool,
    name: &str,
    admin: Credentials,
    now: DateTime<Utc>,
) -> Result<Founded> {
    check_text(format_args!("organisation"), name.trim())?;
    let (admin, mut db) = (Entrant::check(pool, admin, now).await?, pool.begin().await?);
    let admin = admin.enter(&mut db, now).await?;
    Ok((found(db, name, admin.user, now).await?, admin))
}

/// For an account that is known to be the caller's.
pub async fn found(
    mut db: PgTransaction<'_>,
    name: &str,
    user: i32,
    now: DateTime<Utc>,
) -> Result<OrganisationId> {
    Lock::FirstAccount.hold(&mut db).await?;
    let query = sqlx::query_scalar(
        "SELECT count(*) < $2 OR EXISTS (SELECT FROM members JOIN organisations ON organisations.id = organisation_id
                                         WHERE user_id = $1 AND role = 'admin' AND first)
         FROM organisations WHERE founded_by = $1",
    );
    require!(
        query.bind(user).bind(MOST_FOUNDED).fetch_one(&mut *db).await?,
        "organisation: you have made {MOST_FOUNDED} already; ask the operator for another"
    );
    let organisation = organisations::create(&mut db, name, now).await?;
    appoint(&mut db, organisation, user, name).await?;
    db.commit().await?;
    Ok(organisation)
}

async fn appoint(
    db: &mut PgConnection,
    organisation: OrganisationId,
    user: i32,
    name: &str,
) -> Result<()> {
    members::add(db, organisation, user, &Standing::ADMIN).await?;
    let email = sqlx::query_scalar(
        "WITH noted AS (UPDATE organisations SET founded_by = $1 WHERE id = $2) SELECT email FROM users WHERE id = $1",
    ).bind(user).bind(organisation);
    let email: String = email.fetch_one(&mut *db).await?;
    audit::insert(db, (organisation, &email), "organisation.create", &json!({"name": name.trim()}))
        .await
}
