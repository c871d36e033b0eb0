//! Who is in an organisation, and as what.

use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgExecutor, PgPool};
use utoipa::ToSchema;

use super::{Access, OrganisationId, Role, audit};
use crate::error::{Error, Result, check_text, require};

const MOST_TEAMS: usize = 100;

/// A role, and the teams that go with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::FromRow)]
#[serde(deny_unknown_fields)]
#[schema(as = MemberStanding)]
pub struct Standing {
    pub role: Role,
    /// Those that a `member` acts for.
    #[serde(default)]
    pub teams: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Member {
    pub id: i64,
    pub email: String,
    pub role: Role,
    pub teams: Vec<String>,
    /// Their groups decide, at each single sign-on.
    pub from_groups: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct MemberList {
    pub members: Vec<Member>,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
}

impl Standing {
    pub const ADMIN: Self = Self { role: Role::Admin, teams: Vec::new() };

    pub(super) fn checked(mut self) -> Result<Self> {
        require!(self.teams.len() <= MOST_TEAMS, "teams: has over {MOST_TEAMS}; name fewer");
        self.teams.iter().try_for_each(|team| check_text(format_args!("teams"), team))?;
        self.teams.sort();
        self.teams.dedup();
        Ok(self)
    }
}

/// Somebody whom groups made a member gets the new standing, unless it would take an admin away.
pub(super) async fn add(
    db: &mut PgConnection,
    organisation: OrganisationId,
    user: i32,
    standing: &Standing,
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO members (organisation_id, user_id, role, teams) VALUES ($1, $2, $3, $4)
         ON CONFLICT (user_id, organisation_id) DO UPDATE SET role = $3, teams = $4, from_groups = false
         WHERE members.role <> 'admin' OR $3 = 'admin'",
    );
    query
        .bind(organisation)
        .bind(user)
        .bind(standing.role)
        .bind(&standing.teams)
        .execute(db)
        .await?;
    Ok(())
}

/// By address, from after `cursor`.
pub async fn page(
    pool: &PgPool,
    organisation: OrganisationId,
    search: &str,
    cursor: &str,
    limit: usize,
) -> Result<MemberList> {
    let query = sqlx::query_as(
        "SELECT members.id, email, role, teams, from_groups FROM members JOIN users ON users.id = user_id
         WHERE organisation_id = $1 AND email > $2 AND strpos(email, lower($3)) > 0 ORDER BY email LIMIT $4",
    );
    let query = query.bind(organisation).bind(cursor).bind(search).bind(limit as i64 + 1);
    let mut members: Vec<Member> = query.fetch_all(pool).await?;
    let next = (members.len() > limit).then(|| members[limit - 1].email.clone());
    members.truncate(limit);
    Ok(MemberList { members, next })
}

async fn get(db: impl PgExecutor<'_>, organisation: OrganisationId, id: i64) -> Result<Member> {
    let query = sqlx::query_as(
        "SELECT members.id, email, role, teams, from_groups FROM members JOIN users ON users.id = user_id
         WHERE organisation_id = $1 AND members.id = $2",
    );
    let missing = || Error::NotFound(format!("id: there is no member {id}; list them to find it"));
    query.bind(organisation).bind(id).fetch_optional(db).await?.ok_or_else(missing)
}

pub async fn change(pool: &PgPool, by: &Access, id: i64, standing: Standing) -> Result<Member> {
    let (Standing { role, teams }, mut db) = (standing.checked()?, pool.begin().await?);
    let member = to_change(&mut db, by.organisation, id, role == Role::Admin).await?;
    if member.from_groups {
        let why =
            "id: this member's groups decide their role and teams; change the rule or the group";
        return Err(Error::Conflict(why.into()));
    }
    let query = sqlx::query("UPDATE members SET role = $2, teams = $3 WHERE id = $1");
    query.bind(id).bind(role).bind(&teams).execute(&mut *db).await?;
    let member = Member { role, teams, ..member };
    audit::insert(&mut *db, (by.organisation, &by.actor), "member.change", &member).await?;
    db.commit().await?;
    Ok(member)
}

/// Their personal tokens go too.
pub async fn remove(pool: &PgPool, by: &Access, id: i64) -> Result<()> {
    let mut db = pool.begin().await?;
    let member = to_change(&mut db, by.organisation, id, false).await?;
    sqlx::query("DELETE FROM members WHERE id = $1").bind(id).execute(&mut *db).await?;
    audit::insert(&mut *db, (by.organisation, &by.actor), "member.remove", &member).await?;
    Ok(db.commit().await?)
}

/// The admins stay locked, so that two cannot each demote the other. One who goes cannot come back by a link that
/// they made.
async fn to_change(
    db: &mut PgConnection,
    organisation: OrganisationId,
    id: i64,
    stays_admin: bool,
) -> Result<Member> {
    let query = sqlx::query_scalar(
        "SELECT id FROM members WHERE organisation_id = $1 AND role = 'admin' ORDER BY id FOR UPDATE",
    );
    let admins: Vec<i64> = query.bind(organisation).fetch_all(&mut *db).await?;
    if admins == [id] && !stays_admin {
        return Err(Error::Conflict("id: this is the last admin; make another first".into()));
    }
    let member = get(&mut *db, organisation, id).await?;
    if !stays_admin {
        let query =
            sqlx::query("DELETE FROM invitations WHERE organisation_id = $1 AND invited_by = $2");
        query.bind(organisation).bind(&member.email).execute(db).await?;
    }
    Ok(member)
}

/// The organisations that a user is in, oldest first. A password is no word on their groups, which they may
/// have left.
pub async fn organisations_of(
    pool: &PgPool,
    user: i32,
    by_provider: bool,
) -> Result<Vec<Membership>> {
    let query = sqlx::query_as(
        "SELECT members.id, organisation_id AS organisation, name, role, teams, first AS is_first
         FROM members JOIN organisations ON organisations.id = organisation_id
         WHERE user_id = $1 AND deleted_at IS NULL AND ($2 OR NOT from_groups) ORDER BY organisation_id",
    );
    Ok(query.bind(user).bind(by_provider).fetch_all(pool).await?)
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Membership {
    pub id: i64,
    pub organisation: OrganisationId,
    pub name: String,
    #[sqlx(flatten)]
    pub standing: Standing,
    pub is_first: bool,
}
