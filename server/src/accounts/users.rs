//! People's accounts, which belong to the server and to no organisation. Nobody checks that an address
//! is its holder's, so an address alone never gives a right.

use std::net::IpAddr;

use chrono::{DateTime, Utc};
use sqlx::{PgConnection, PgPool};

use super::attempts::{self, Attempt};
use super::{audit, passwords, secret};
use crate::error::{Error, Result, check_text, require};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct User {
    pub id: i32,
    pub email: String,
    pub has_password: bool,
    pub has_single_sign_on: bool,
}

pub struct Credentials {
    pub email: String,
    pub password: String,
    /// Where they were sent from.
    pub address: IpAddr,
}

/// Somebody who gave the password that has this hash.
pub struct Verified {
    pub(super) user: i32,
    pub(super) password_hash: String,
}

/// Somebody who has shown that an account is theirs, or who may have a new one.
pub(super) enum Entrant {
    Known(Verified),
    New { email: String, password_hash: String },
}

pub fn checked_email(email: &str) -> Result<String> {
    let email = email.trim().to_lowercase();
    check_text(format_args!("email"), &email)?;
    require!(
        email.split_once('@').is_some_and(|(user, domain)| !user.is_empty() && !domain.is_empty())
            && !email.contains(|letter: char| letter.is_whitespace() || letter.is_control()),
        "email: is not an address such as admin@example.com"
    );
    Ok(email)
}

pub(super) async fn get(pool: &PgPool, id: i32) -> Result<Option<User>> {
    let query = sqlx::query_as(
        "SELECT id, email, password_hash IS NOT NULL AS has_password,
                subject IS NOT NULL AS has_single_sign_on FROM users WHERE id = $1",
    );
    Ok(query.bind(id).fetch_optional(pool).await?)
}

pub(super) async fn find(pool: &PgPool, email: &str) -> Result<Option<(i32, Option<String>)>> {
    let query = sqlx::query_as("SELECT id, password_hash FROM users WHERE email = $1");
    Ok(query.bind(email).fetch_optional(pool).await?)
}

pub async fn authenticate(
    pool: &PgPool,
    given: Credentials,
    now: DateTime<Utc>,
) -> Result<Verified> {
    let email = checked_email(&given.email)?;
    let attempt = Attempt::begin(pool, given.address, &email, now).await?;
    let (user, hash) =
        find(pool, &email).await?.and_then(|(user, hash)| Some((user, hash?))).unzip();
    match (passwords::verify(given.password, hash.clone()).await?, user.zip(hash)) {
        (true, Some((user, password_hash))) => {
            attempt.succeed(pool).await.map(|()| Verified { user, password_hash })
        }
        _ => Err(Error::Unauthenticated("that email and password do not match".into())),
    }
}

impl Entrant {
    /// An address that has an account needs that account's password.
    pub(super) async fn check(
        pool: &PgPool,
        given: Credentials,
        now: DateTime<Utc>,
    ) -> Result<Self> {
        let email = checked_email(&given.email)?;
        if find(pool, &email).await?.is_some() {
            return authenticate(pool, given, now).await.map(Self::Known).map_err(
                |error| match error {
                    Error::Unauthenticated(_) => Error::Unauthenticated(
                        "that address has an account, with another password or with single sign-on; if it is not yours, tell the operator"
                            .into(),
                    ),
                    other => other,
                },
            );
        }
        passwords::check(&given.password)?;
        // It stays counted, which bounds new accounts too.
        let _attempt = Attempt::begin(pool, given.address, &email, now).await?;
        Ok(Self::New { email, password_hash: passwords::hash(given.password).await? })
    }

    pub(super) async fn enter(self, db: &mut PgConnection, now: DateTime<Utc>) -> Result<Verified> {
        let (email, password_hash) = match self {
            Self::Known(verified) => return Ok(verified),
            Self::New { email, password_hash } => (email, password_hash),
        };
        let query = sqlx::query_scalar(
            "INSERT INTO users (email, password_hash, created_at) VALUES ($1, $2, $3)
             ON CONFLICT DO NOTHING RETURNING id",
        );
        let made = query.bind(email).bind(&password_hash).bind(now).fetch_optional(db).await?;
        let user = made.ok_or_else(|| {
            Error::Conflict("email: has just been given an account; sign in".into())
        })?;
        Ok(Verified { user, password_hash })
    }
}

/// Ends every sign-in but `kept`.
pub async fn change_password(
    pool: &PgPool,
    current: Credentials,
    new: String,
    kept: i64,
    now: DateTime<Utc>,
) -> Result<()> {
    passwords::check(&new)?;
    let email = current.email.clone();
    let Verified { user, password_hash } = authenticate(pool, current, now).await?;
    let (new_hash, mut db) = (passwords::hash(new).await?, pool.begin().await?);
    let query =
        sqlx::query("UPDATE users SET password_hash = $3 WHERE id = $1 AND password_hash = $2");
    if query.bind(user).bind(password_hash).bind(new_hash).execute(&mut *db).await?.rows_affected()
        == 0
    {
        return Err(Error::Conflict("the password has just been changed by somebody else".into()));
    }
    // In a later statement, which sees any sign-in that the first had to wait for.
    sqlx::query("DELETE FROM sign_ins WHERE user_id = $1 AND id <> $2")
        .bind(user)
        .bind(kept)
        .execute(&mut *db)
        .await?;
    audit::insert_of_user(&mut db, user, &email, "password.change", &email).await?;
    Ok(db.commit().await?)
}

/// Locks the account for one of the operator's changes, and notes that in its organisations.
async fn take(db: &mut PgConnection, email: &str, action: &str) -> Result<i32> {
    let email = checked_email(email)?;
    let query = sqlx::query_scalar("SELECT id FROM users WHERE email = $1 FOR UPDATE");
    let unknown = || Error::NotFound(format!("{email} has no account; check its spelling"));
    let user = query.bind(&email).fetch_optional(&mut *db).await?.ok_or_else(unknown)?;
    attempts::forget(db, &email).await?;
    audit::insert_of_user(db, user, audit::OPERATOR, action, &email).await.map(|()| user)
}

/// For the operator. It shuts out whoever had the account: its sign-ins, its personal tokens and its tie to
/// single sign-on all end. Returns the new password.
pub async fn reset_password(
    pool: &PgPool,
    email: &str,
    password: Option<String>,
) -> Result<String> {
    let password = password.map_or_else(secret::generate, Ok)?;
    let (hash, mut db) = (passwords::hash(password.clone()).await?, pool.begin().await?);
    let user = take(&mut db, email, "password.reset").await?;
    let query = sqlx::query(
        "WITH ended AS (DELETE FROM sign_ins WHERE user_id = $1),
              left_groups AS (DELETE FROM members WHERE user_id = $1 AND from_groups),
              revoked AS (DELETE FROM tokens USING members WHERE member_id = members.id AND user_id = $1)
         UPDATE users SET password_hash = $2, issuer = NULL, subject = NULL WHERE id = $1",
    );
    query.bind(user).bind(hash).execute(&mut *db).await?;
    db.commit().await?;
    Ok(password)
}

/// For the operator. It frees an address that somebody else has taken, so it removes a last admin too.
/// Returns the numbers of the organisations that then have none.
pub async fn delete(pool: &PgPool, email: &str) -> Result<Vec<i32>> {
    let mut db = pool.begin().await?;
    let user = take(&mut db, email, "account.delete").await?;
    let query = sqlx::query_scalar(
        "WITH deleted AS (DELETE FROM users WHERE id = $1)
         SELECT organisation_id FROM members
         WHERE role = 'admin' AND organisation_id IN (SELECT organisation_id FROM members WHERE user_id = $1)
         GROUP BY organisation_id HAVING bool_and(user_id = $1) ORDER BY organisation_id",
    );
    let orphaned = query.bind(user).fetch_all(&mut *db).await?;
    db.commit().await?;
    Ok(orphaned)
}
