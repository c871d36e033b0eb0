//! People's accounts, which belong to the server and to no organisation. Nobody checks that an address
//! is its holder's, so an address alone never gives a right.

use std::net::IpAddr;

use chrono::{DateTime, Utc};
use sqlx::{PgConnection, PgPool};

use super::attempts::Attempt;
use super::{passwords, secret};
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

/// Somebody who has shown that an account is theirs, or who may have a new one.
pub(super) enum Entrant {
    Known(i32),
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

/// The user's id.
pub async fn authenticate(pool: &PgPool, given: Credentials, now: DateTime<Utc>) -> Result<i32> {
    let email = checked_email(&given.email)?;
    let attempt = Attempt::begin(pool, given.address, &email, now).await?;
    let (id, hash) = find(pool, &email).await?.unzip();
    match (passwords::verify(given.password, hash.flatten()).await?, id) {
        (true, Some(id)) => attempt.succeed(pool).await.map(|()| id),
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
                        "that address has an account, with another password or with single sign-on"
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

    pub(super) async fn enter(self, db: &mut PgConnection, now: DateTime<Utc>) -> Result<i32> {
        let (email, password_hash) = match self {
            Self::Known(id) => return Ok(id),
            Self::New { email, password_hash } => (email, password_hash),
        };
        let query = sqlx::query_scalar(
            "INSERT INTO users (email, password_hash, created_at) VALUES ($1, $2, $3)
             ON CONFLICT DO NOTHING RETURNING id",
        );
        let made = query.bind(email).bind(password_hash).bind(now).fetch_optional(db).await?;
        made.ok_or_else(|| Error::Conflict("email: has just been given an account; sign in".into()))
    }
}

/// Ends every sign-in but `kept`. Returns the user's id.
pub async fn change_password(
    pool: &PgPool,
    current: Credentials,
    new: String,
    kept: i64,
    now: DateTime<Utc>,
) -> Result<i32> {
    passwords::check(&new)?;
    let id = authenticate(pool, current, now).await?;
    let query = sqlx::query(
        "WITH ended AS (DELETE FROM sign_ins WHERE user_id = $1 AND id <> $3)
         UPDATE users SET password_hash = $2 WHERE id = $1",
    );
    query.bind(id).bind(passwords::hash(new).await?).bind(kept).execute(pool).await?;
    Ok(id)
}

/// For the operator. It shuts out whoever had the account: its sign-ins, its personal tokens and its
/// tie to single sign-on all end. Returns the user's id and the new password.
pub async fn reset_password(
    pool: &PgPool,
    email: &str,
    password: Option<String>,
) -> Result<(i32, String)> {
    let (email, password) = (checked_email(email)?, password.map_or_else(secret::generate, Ok)?);
    let query = sqlx::query_scalar(
        "WITH account AS (UPDATE users SET password_hash = $2, issuer = NULL, subject = NULL
                          WHERE email = $1 RETURNING id),
         ended AS (DELETE FROM sign_ins USING account WHERE user_id = account.id),
         left_groups AS (DELETE FROM members USING account WHERE user_id = account.id AND from_groups),
         revoked AS (DELETE FROM tokens USING members, account
                     WHERE member_id = members.id AND user_id = account.id)
         SELECT id FROM account",
    );
    let id = query.bind(&email).bind(passwords::hash(password.clone()).await?).fetch_optional(pool);
    let unknown = || Error::NotFound(format!("{email} has no account; an admin can invite it"));
    Ok((id.await?.ok_or_else(unknown)?, password))
}
