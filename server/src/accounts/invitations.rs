//! Links that make somebody a member. Each is for one address, and works once.

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, PgTransaction};
use utoipa::ToSchema;

use super::members::{self, Standing};
use super::users::{self, Credentials, Entrant, User, Verified};
use super::{Access, OrganisationId, Role, audit, organisations, secret};
use crate::error::{Error, Result, require};

const LIFE: TimeDelta = TimeDelta::days(7);
/// They are listed on one page.
const MOST_OPEN: i64 = 500;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInvitation {
    pub email: String,
    pub role: Role,
    /// Those that a `member` acts for.
    #[serde(default)]
    pub teams: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Invitation {
    pub id: i64,
    pub email: String,
    pub role: Role,
    pub teams: Vec<String>,
    pub expires_at: DateTime<Utc>,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedInvitation {
    #[serde(flatten)]
    pub invitation: Invitation,
    /// Send it to them. It is shown only this once.
    pub url: String,
}

/// As its link shows it.
#[derive(sqlx::FromRow)]
pub struct Offer {
    #[sqlx(flatten)]
    pub invitation: Invitation,
    pub organisation: OrganisationId,
    pub organisation_name: String,
    pub has_account: bool,
}

/// It replaces any other for the same address.
pub async fn create(
    pool: &PgPool,
    by: &Access,
    NewInvitation { email, role, teams }: NewInvitation,
    site_url: &str,
    now: DateTime<Utc>,
) -> Result<IssuedInvitation> {
    let organisation = organisations::get(pool, by.organisation).await?;
    organisation.check_real()?;
    let (email, Standing { role, teams }) =
        (users::checked_email(&email)?, Standing { role, teams }.checked()?);
    let query = sqlx::query_as(
        "SELECT EXISTS (SELECT FROM members JOIN users ON users.id = user_id
                        WHERE organisation_id = $1 AND email = $2 AND NOT from_groups),
                count(*) FROM invitations WHERE organisation_id = $1 AND expires_at > $3",
    );
    let (is_member, open): (bool, i64) =
        query.bind(organisation.id).bind(&email).bind(now).fetch_one(pool).await?;
    require!(!is_member, "email: is a member already; change their role instead");
    require!(open < MOST_OPEN, "there are {MOST_OPEN} open invitations already; withdraw some");
    let key = secret::generate()?;
    let query = sqlx::query_as(
        "INSERT INTO invitations (organisation_id, email, role, teams, secret_hash, expires_at, invited_by)
         VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (organisation_id, email) DO UPDATE
         SET role = $3, teams = $4, secret_hash = $5, expires_at = $6, invited_by = $7 RETURNING *",
    );
    let query = query.bind(organisation.id).bind(email).bind(role).bind(teams);
    let invitation: Invitation =
        query.bind(secret::hash(&key)).bind(now + LIFE).bind(&by.actor).fetch_one(pool).await?;
    audit::record(pool, by, "invitation.create", &invitation).await;
    Ok(IssuedInvitation { invitation, url: format!("{site_url}/invitation?key={key}") })
}

/// The open ones, newest first.
pub async fn list(
    pool: &PgPool,
    organisation: OrganisationId,
    now: DateTime<Utc>,
) -> Result<Vec<Invitation>> {
    let query = sqlx::query_as(
        "SELECT * FROM invitations WHERE organisation_id = $1 AND expires_at > $2 ORDER BY expires_at DESC",
    );
    Ok(query.bind(organisation).bind(now).fetch_all(pool).await?)
}

pub async fn withdraw(pool: &PgPool, by: &Access, id: i64) -> Result<()> {
    let query = sqlx::query_as(
        "DELETE FROM invitations WHERE organisation_id = $1 AND id = $2 RETURNING *",
    );
    let missing =
        || Error::NotFound(format!("id: there is no invitation {id}; list them to find it"));
    let found: Option<Invitation> =
        query.bind(by.organisation).bind(id).fetch_optional(pool).await?;
    audit::record(pool, by, "invitation.withdraw", &found.ok_or_else(missing)?).await;
    Ok(())
}

fn spent() -> Error {
    Error::Forbidden("this invitation is used, expired or incomplete; ask for another".into())
}

pub async fn offer(pool: &PgPool, key: &str, now: DateTime<Utc>) -> Result<Offer> {
    let query = sqlx::query_as(
        "SELECT invitations.*, organisation_id AS organisation, name AS organisation_name,
                EXISTS (SELECT FROM users WHERE users.email = invitations.email) AS has_account
         FROM invitations JOIN organisations ON organisations.id = organisation_id
         WHERE secret_hash = $1 AND expires_at > $2 AND deleted_at IS NULL",
    );
    query.bind(secret::hash(key)).bind(now).fetch_optional(pool).await?.ok_or_else(spent)
}

impl Offer {
    pub fn is_for(&self, user: &User) -> bool {
        user.email == self.invitation.email
    }

    /// The password is that of the address's account, or becomes it.
    pub async fn accept_with_password(
        &self,
        pool: &PgPool,
        given: Credentials,
        now: DateTime<Utc>,
    ) -> Result<Verified> {
        let entrant = Entrant::check(
            pool,
            Credentials { email: self.invitation.email.clone(), ..given },
            now,
        )
        .await?;
        let mut db = pool.begin().await?;
        let verified = entrant.enter(&mut db, now).await?;
        self.take(db, verified.user).await.map(|()| verified)
    }

    pub async fn accept_as(&self, pool: &PgPool, user: &User) -> Result<()> {
        require!(self.is_for(user), "this invitation is for another address");
        self.take(pool.begin().await?, user.id).await
    }

    async fn take(&self, mut db: PgTransaction<'_>, user: i32) -> Result<()> {
        let Invitation { id, email, role, teams, expires_at } = &self.invitation;
        let taken = sqlx::query("DELETE FROM invitations WHERE id = $1 AND expires_at = $2");
        if taken.bind(id).bind(expires_at).execute(&mut *db).await?.rows_affected() == 0 {
            return Err(spent());
        }
        members::add(
            &mut db,
            self.organisation,
            user,
            &Standing { role: *role, teams: teams.clone() },
        )
        .await?;
        audit::insert(&mut *db, (self.organisation, email), "invitation.accept", &self.invitation)
            .await?;
        Ok(db.commit().await?)
    }
}
