//! Browsers that are signed in. Each holds a secret in a cookie, and each request looks its rights up,
//! so that a change works at once on every replica.

use std::net::IpAddr;

use chrono::{DateTime, TimeDelta, Utc};
use gpuherd_protocol::limits::fitted;
use sqlx::PgPool;

use super::access::Credential;
use super::members::{self, Membership, Standing};
use super::organisations::{self, Organisation};
use super::users::{self, User, Verified};
use super::{Access, OrganisationId, Role, secret};
use crate::error::{Error, Result};

/// Spares most requests a write.
pub(super) const LAST_USE_STEP: TimeDelta = TimeDelta::minutes(5);
/// For each user. A new one ends the oldest.
const MOST_SIGN_INS: i64 = 50;

/// Why a browser may be signed in.
pub enum Proof {
    Password(Verified),
    Provider { user: i32 },
    DemoLink,
}

impl Proof {
    pub fn life(&self) -> TimeDelta {
        match self {
            // Short, so that the provider's word on who is in which group soon counts.
            Self::Provider { .. } => TimeDelta::hours(12),
            _ => TimeDelta::days(14),
        }
    }
}

/// Where a request comes from.
#[derive(Clone, Debug)]
pub struct Origin {
    pub address: IpAddr,
    /// Its `User-Agent`.
    pub browser: String,
}

#[derive(Debug, sqlx::FromRow)]
pub struct SignIn {
    pub id: i64,
    user_id: Option<i32>,
    chosen: Option<OrganisationId>,
    by_provider: bool,
    pub address: String,
    pub browser: String,
    pub created_at: DateTime<Utc>,
    pub last_seen_at: DateTime<Utc>,
}

/// Somebody who is signed in, and may be in no organisation.
#[derive(Clone, Debug)]
pub struct Person {
    pub sign_in: i64,
    /// A visitor to the demo has no account.
    pub user: Option<User>,
    pub memberships: Vec<Membership>,
    chosen: Option<OrganisationId>,
}

/// A person in the organisation that they are looking at.
#[derive(Clone, Debug)]
pub struct Viewer {
    pub person: Person,
    pub access: Access,
    pub role: Role,
    /// Their id as a member.
    pub member: Option<i64>,
    pub home: Organisation,
}

impl std::ops::Deref for Viewer {
    type Target = Access;

    fn deref(&self) -> &Access {
        &self.access
    }
}

/// Returns the new sign-in's secret.
pub async fn start(
    pool: &PgPool,
    proof: &Proof,
    chosen: Option<OrganisationId>,
    origin: &Origin,
    now: DateTime<Utc>,
) -> Result<String> {
    let (user, password_hash) = match proof {
        Proof::Password(Verified { user, password_hash }) => (Some(user), Some(password_hash)),
        Proof::Provider { user } => (Some(user), None),
        Proof::DemoLink => (None, None),
    };
    let secret = secret::generate()?;
    // The password may have been changed while it was being checked.
    let query = sqlx::query(
        "WITH oldest AS (DELETE FROM sign_ins WHERE id IN (
             SELECT id FROM sign_ins WHERE user_id = $2 ORDER BY id DESC OFFSET $8 - 1))
         INSERT INTO sign_ins (secret_hash, user_id, chosen, address, browser, created_at, last_seen_at, expires_at, by_provider)
         SELECT $1, $2, $3, $4, $5, $6, $6, $7, $9
         WHERE $10::text IS NULL OR EXISTS (SELECT FROM users WHERE id = $2 AND password_hash = $10 FOR SHARE)",
    );
    let query =
        query.bind(secret::hash(&secret)).bind(user).bind(chosen).bind(origin.address.to_string());
    let query =
        query.bind(fitted(&origin.browser)).bind(now).bind(now + proof.life()).bind(MOST_SIGN_INS);
    let query = query.bind(matches!(proof, Proof::Provider { .. })).bind(password_hash);
    match query.execute(pool).await?.rows_affected() {
        0 => Err(Error::Forbidden("the password has just been changed; sign in again".into())),
        _ => Ok(secret),
    }
}

pub async fn person(pool: &PgPool, secret: &str, now: DateTime<Utc>) -> Result<Option<Person>> {
    let query = sqlx::query_as("SELECT * FROM sign_ins WHERE secret_hash = $1 AND expires_at > $2");
    let found: Option<SignIn> =
        query.bind(secret::hash(secret)).bind(now).fetch_optional(pool).await?;
    person_of(pool, found, now).await
}

/// What it allows now: in `organisation` if they are still there, even if they have since switched.
pub(super) async fn access(
    pool: &PgPool,
    id: i64,
    organisation: OrganisationId,
    now: DateTime<Utc>,
) -> Result<Option<Access>> {
    let query = sqlx::query_as("SELECT * FROM sign_ins WHERE id = $1 AND expires_at > $2");
    let found: Option<SignIn> = query.bind(id).bind(now).fetch_optional(pool).await?;
    let Some(mut person) = person_of(pool, found, now).await? else { return Ok(None) };
    person.chosen = Some(organisation);
    let viewer = person.viewer(pool).await?;
    Ok(viewer.map(|viewer| viewer.access))
}

async fn person_of(
    pool: &PgPool,
    found: Option<SignIn>,
    now: DateTime<Utc>,
) -> Result<Option<Person>> {
    let Some(SignIn { id, user_id, chosen, by_provider, last_seen_at, .. }) = found else {
        return Ok(None);
    };
    if now - last_seen_at > LAST_USE_STEP {
        // Pages still open on a database that takes no writes.
        let query = sqlx::query("UPDATE sign_ins SET last_seen_at = $2 WHERE id = $1");
        _ = query.bind(id).bind(now).execute(pool).await;
    }
    let mut person = Person { sign_in: id, user: None, memberships: Vec::new(), chosen };
    if let Some(user) = user_id {
        person.memberships = members::organisations_of(pool, user, by_provider).await?;
        let Some(user) = users::get(pool, user).await? else { return Ok(None) };
        person.user = Some(user);
    }
    Ok(Some(person))
}

impl Person {
    /// In the organisation that they chose, or else in their oldest.
    pub async fn viewer(&self, pool: &PgPool) -> Result<Option<Viewer>> {
        let chosen = self.memberships.iter().find(|own| Some(own.organisation) == self.chosen);
        let (organisation, member, standing) =
            match (chosen.or(self.memberships.first()), self.chosen) {
                (Some(own), _) => (own.organisation, Some(own.id), own.standing.clone()),
                (None, Some(demo)) if self.user.is_none() => (demo, None, Standing::ADMIN),
                (None, _) => return Ok(None),
            };
        let home = organisations::get(pool, organisation).await?;
        let (permissions, teams) = standing.role.rights(standing.teams);
        let actor = self.user.as_ref().map_or("a visitor", |user| &user.email).to_owned();
        let access = Access {
            organisation,
            actor,
            permissions,
            teams,
            costs_are_hidden: home.hides_costs,
            credential: Credential::SignIn(self.sign_in),
        };
        Ok(Some(Viewer { person: self.clone(), access, role: standing.role, member, home }))
    }

    pub fn is_operator(&self) -> bool {
        self.memberships.iter().any(|own| own.is_first && own.standing.role == Role::Admin)
    }

    pub fn user_id(&self) -> Option<i32> {
        self.user.as_ref().map(|user| user.id)
    }

    /// `organisation` is its number.
    pub async fn switch(&self, pool: &PgPool, organisation: i64) -> Result<()> {
        let query = sqlx::query(
            "UPDATE sign_ins SET chosen = organisation_id FROM members
             WHERE sign_ins.id = $1 AND members.user_id = sign_ins.user_id AND organisation_id = $2",
        );
        match query.bind(self.sign_in).bind(organisation).execute(pool).await?.rows_affected() {
            0 => Err(Error::NotFound("you are not a member of that organisation".into())),
            _ => Ok(()),
        }
    }

    /// The latest first.
    pub async fn sign_ins(&self, pool: &PgPool, now: DateTime<Utc>) -> Result<Vec<SignIn>> {
        let query = sqlx::query_as(
            "SELECT * FROM sign_ins WHERE (user_id = $1 OR id = $2) AND expires_at > $3 ORDER BY id DESC",
        );
        Ok(query.bind(self.user_id()).bind(self.sign_in).bind(now).fetch_all(pool).await?)
    }

    /// One of their other sign-ins, or all of them.
    pub async fn end_others(&self, pool: &PgPool, only: Option<i64>) -> Result<()> {
        let query = sqlx::query(
            "DELETE FROM sign_ins WHERE user_id = $1 AND id <> $2 AND id = coalesce($3, id)",
        );
        query.bind(self.user_id()).bind(self.sign_in).bind(only).execute(pool).await?;
        Ok(())
    }
}

pub async fn end(pool: &PgPool, secret: &str) -> Result<()> {
    let query = sqlx::query("DELETE FROM sign_ins WHERE secret_hash = $1");
    query.bind(secret::hash(secret)).execute(pool).await?;
    Ok(())
}
