//! Accounts and memberships that follow from what the identity provider says of somebody.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::{PgConnection, PgPool};
use utoipa::ToSchema;

use super::members::Standing;
use super::{Access, OrganisationId, Role, audit, organisations, users};
use crate::error::{Error, Result, check_text, require};

/// Matches everybody whom the provider lets in.
const EVERYBODY: &str = "*";
const MOST_RULES: i64 = 1_000;

/// What the provider vouches for.
#[derive(Debug)]
pub struct Identity {
    pub issuer: String,
    pub subject: String,
    pub email: String,
    pub groups: Vec<String>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewGroupRule {
    /// As the provider names it, or `*` for everybody.
    pub group: String,
    /// Somebody in several groups gets the highest role, and all of the teams.
    pub role: Role,
    #[serde(default)]
    pub teams: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct GroupRule {
    pub id: i64,
    pub group: String,
    pub role: Role,
    pub teams: Vec<String>,
}

/// It replaces any other for the same group.
pub async fn set_rule(pool: &PgPool, by: &Access, rule: NewGroupRule) -> Result<GroupRule> {
    let organisation = organisations::get(pool, by.organisation).await?;
    if !organisation.single_sign_on {
        let why = "the operator has not opened single sign-on to this organisation; ask them";
        return Err(Error::Forbidden(why.into()));
    }
    check_text(format_args!("group"), &rule.group)?;
    let Standing { role, teams } = Standing { role: rule.role, teams: rule.teams }.checked()?;
    let others = sqlx::query_scalar(
        r#"SELECT count(*) < $3 FROM group_rules WHERE organisation_id = $1 AND "group" <> $2"#,
    );
    require!(
        others.bind(organisation.id).bind(&rule.group).bind(MOST_RULES).fetch_one(pool).await?,
        "there are {MOST_RULES} rules already; delete some"
    );
    let query = sqlx::query_as(
        r#"INSERT INTO group_rules (organisation_id, "group", role, teams) VALUES ($1, $2, $3, $4)
           ON CONFLICT (organisation_id, "group") DO UPDATE SET role = $3, teams = $4 RETURNING *"#,
    );
    let rule: GroupRule =
        query.bind(organisation.id).bind(rule.group).bind(role).bind(teams).fetch_one(pool).await?;
    audit::record(pool, by, "group_rule.set", &rule).await;
    Ok(rule)
}

/// By group.
pub async fn rules(pool: &PgPool, organisation: OrganisationId) -> Result<Vec<GroupRule>> {
    let query =
        sqlx::query_as(r#"SELECT * FROM group_rules WHERE organisation_id = $1 ORDER BY "group""#);
    Ok(query.bind(organisation).fetch_all(pool).await?)
}

pub async fn delete_rule(pool: &PgPool, by: &Access, id: i64) -> Result<()> {
    let query = sqlx::query_as(
        "DELETE FROM group_rules WHERE organisation_id = $1 AND id = $2 RETURNING *",
    );
    let missing =
        || Error::NotFound(format!("id: there is no group rule {id}; list them to find it"));
    let found: Option<GroupRule> =
        query.bind(by.organisation).bind(id).fetch_optional(pool).await?;
    audit::record(pool, by, "group_rule.delete", &found.ok_or_else(missing)?).await;
    Ok(())
}

/// Finds or makes their account, brings their memberships up to date, and returns their id.
pub async fn admit(
    pool: &PgPool,
    identity: &Identity,
    signed_in: Option<i32>,
    now: DateTime<Utc>,
) -> Result<i32> {
    check_text(format_args!("sub"), &identity.subject)?;
    let (email, mut db) = (users::checked_email(&identity.email)?, pool.begin().await?);
    let before = sqlx::query_scalar("SELECT email FROM users WHERE (issuer, subject) = ($1, $2)");
    let before: Option<String> =
        before.bind(&identity.issuer).bind(&identity.subject).fetch_optional(&mut *db).await?;
    // An account is tied to the provider only by somebody who is signed in to it. Anybody may have made it.
    let query = sqlx::query_as(
        "WITH known AS (
             UPDATE users SET email = CASE WHEN EXISTS (SELECT FROM users WHERE email = $1) THEN email ELSE $1 END
             WHERE (issuer, subject) = ($2, $3) RETURNING id, email
         ), new AS (
             INSERT INTO users (email, issuer, subject, created_at) SELECT $1, $2, $3, $4
             WHERE NOT EXISTS (SELECT FROM known)
             ON CONFLICT (email) DO UPDATE SET issuer = $2, subject = $3 WHERE users.id = $5 RETURNING id, email)
         SELECT * FROM known UNION ALL SELECT * FROM new",
    );
    let query = query.bind(&email).bind(&identity.issuer).bind(&identity.subject).bind(now);
    let (user, email): (i32, String) = query.bind(signed_in).fetch_optional(&mut *db).await?.ok_or_else(|| {
        Error::Conflict(format!(
            "{email} has an account already; sign in with its password, and connect single sign-on \
             on the Account page. If it is not yours, tell the operator"
        ))
    })?;
    match before {
        None => {
            audit::insert_of_user(&mut db, user, &email, "single_sign_on.connect", &email).await?
        }
        Some(old) if old != email => {
            audit::insert_of_user(&mut db, user, &old, "email.change", &email).await?
        }
        Some(_) => {}
    }
    follow_groups(&mut db, (user, &email), &identity.groups).await?;
    db.commit().await?;
    Ok(user)
}

/// Members who were invited are left as they are.
async fn follow_groups(
    db: &mut PgConnection,
    (user, email): (i32, &str),
    groups: &[String],
) -> Result<()> {
    let storable = groups.iter().map(String::as_str).filter(|group| !group.contains('\0'));
    let query = sqlx::query_as(
        r#"SELECT organisation_id, role, teams FROM group_rules
           JOIN organisations ON organisations.id = organisation_id
           WHERE single_sign_on AND deleted_at IS NULL AND "group" = ANY($1)"#,
    );
    let matched =
        query.bind(Vec::from_iter(storable.chain([EVERYBODY]))).fetch_all(&mut *db).await?;
    let standings = combine(matched);

    let query = sqlx::query_scalar(
        "DELETE FROM members WHERE user_id = $1 AND from_groups AND organisation_id <> ALL($2)
         RETURNING organisation_id",
    );
    let kept = Vec::from_iter(standings.keys().map(|organisation| organisation.number()));
    for organisation in query.bind(user).bind(kept).fetch_all(&mut *db).await? {
        audit::insert(
            &mut *db,
            (organisation, "single sign-on"),
            "member.remove",
            &json!({"email": email}),
        )
        .await?;
    }
    for (organisation, Standing { role, teams }) in standings {
        let query = sqlx::query(
            "INSERT INTO members (organisation_id, user_id, role, teams, from_groups) VALUES ($1, $2, $3, $4, true)
             ON CONFLICT (user_id, organisation_id) DO UPDATE SET role = $3, teams = $4
             WHERE members.from_groups AND (members.role, members.teams) <> ($3, $4)",
        );
        let outcome =
            query.bind(organisation).bind(user).bind(role).bind(&teams).execute(&mut *db).await?;
        if outcome.rows_affected() > 0 {
            let detail = json!({"email": email, "role": role, "teams": teams});
            audit::insert(&mut *db, (organisation, "single sign-on"), "member.change", &detail)
                .await?;
        }
    }
    Ok(())
}

/// A group that only views adds no team to act for.
fn combine(
    matched: Vec<(OrganisationId, Role, Vec<String>)>,
) -> BTreeMap<OrganisationId, Standing> {
    let mut standings = BTreeMap::new();
    for (organisation, role, teams) in matched {
        let own = standings.entry(organisation).or_insert(Standing { role, teams: Vec::new() });
        own.role = own.role.max(role);
        own.teams.extend(teams.into_iter().filter(|_| role > Role::Viewer));
        own.teams.sort();
        own.teams.dedup();
    }
    standings
}
