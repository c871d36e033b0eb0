//! API tokens. Each request looks its token up, so revoking one works at once on every replica.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use gpuherd_protocol::enrolment::ENROLMENT_PREFIX;
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use utoipa::ToSchema;

use super::access::Credential;
use super::organisations::Organisation;
use super::sign_ins::LAST_USE_STEP;
use super::{Access, OrganisationId, Permission, Role, Teams, audit, secret};
use crate::error::{Error, Result, check_text, require};

/// They are listed on one page. Hosts' own do not count.
const MOST_TOKENS: i64 = 1_000;
const MOST_PERSONAL_TOKENS: i64 = 20;
/// Its owner may have left, and with single sign-on nothing tells this server so.
pub const LONGEST_PERSONAL_DAYS: i64 = 90;

/// Short for the usual scopes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = TokenKind)]
pub enum Kind {
    /// `admin`.
    Admin,
    /// `ingest`.
    Agent,
    /// `schedule`, for `team`.
    Team,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    /// Give these or `kind`. `enrol` goes with no other.
    #[serde(default)]
    pub scopes: Vec<Permission>,
    pub kind: Option<Kind>,
    /// Limits `schedule` to one team.
    pub team: Option<String>,
    /// By default never.
    pub expires_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Token {
    pub id: i64,
    pub name: String,
    pub scopes: Vec<Permission>,
    pub team: Option<String>,
    /// The id of the only host that it may report as.
    #[sqlx(rename = "host_key")]
    pub host: Option<String>,
    /// For a personal token: the member whose rights bound it.
    #[sqlx(rename = "member_id")]
    pub member: Option<i64>,
    pub created_by: String,
    pub created_at: DateTime<Utc>,
    pub expires_at: Option<DateTime<Utc>>,
    /// To within five minutes.
    pub last_used_at: Option<DateTime<Utc>>,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub token: Token,
    /// Shown only this once.
    pub secret: String,
}

/// Whoever presented a valid token.
#[derive(Clone, Debug)]
pub struct Bearer {
    pub access: Access,
    pub home: Organisation,
    pub host: Option<HostToken>,
}

/// A token that may report as one host only.
#[derive(Clone, Debug)]
pub struct HostToken {
    pub(super) id: i64,
    pub(super) key: String,
    /// UUIDs that were found to be that host's.
    pub(super) devices: Vec<String>,
}

impl NewToken {
    fn checked_scopes(&self, now: DateTime<Utc>) -> Result<Vec<Permission>> {
        check_text(format_args!("name"), self.name.trim())?;
        self.team.iter().try_for_each(|team| check_text(format_args!("team"), team))?;
        require!(
            self.kind.is_some() == self.scopes.is_empty(),
            "scopes: give some, or a kind, but not both"
        );
        let of_kind = self.kind.map(|kind| match kind {
            Kind::Admin => Permission::Admin,
            Kind::Agent => Permission::Ingest,
            Kind::Team => Permission::Schedule,
        });
        let has = |scope| self.scopes.contains(&scope) || of_kind == Some(scope);
        let scopes = Vec::from_iter(Permission::ALL.into_iter().filter(|&scope| has(scope)));
        match self.team {
            None => {
                require!(self.kind != Some(Kind::Team), "team: is needed for the kind team");
            }
            Some(_) => {
                require!(
                    has(Permission::Schedule) && !has(Permission::Admin),
                    "team: limits only the scope schedule, and never an admin; leave it out"
                );
            }
        }
        require!(scopes.len() == 1 || !has(Permission::Enrol), "scopes: enrol goes with no other");
        require!(!has(Permission::Costs) || has(Permission::Read), "scopes: costs needs read too");
        require!(
            self.expires_at.is_none_or(|end| end > now),
            "expires_at: has passed; make it later"
        );
        Ok(scopes)
    }
}

/// With `member`, it is that member's own.
pub async fn create(
    pool: &PgPool,
    maker: &Access,
    member: Option<i64>,
    new: NewToken,
    now: DateTime<Utc>,
) -> Result<IssuedToken> {
    let scopes = new.checked_scopes(now)?;
    if let Some(scope) = scopes.iter().find(|&&scope| !maker.may(scope)) {
        return Err(Error::Forbidden(format!("scopes: your role does not have {}", scope.name())));
    }
    if member.is_some() {
        new.team.iter().try_for_each(|team| maker.teams.allows(team))?;
        require!(
            new.team.is_some() || !scopes.contains(&Permission::Schedule),
            "team: is needed for a personal token that schedules"
        );
        require!(
            new.expires_at.is_some_and(|end| end <= now + TimeDelta::days(LONGEST_PERSONAL_DAYS)),
            "expires_at: a personal token lasts at most {LONGEST_PERSONAL_DAYS} days"
        );
    }
    let secret = match scopes[..] {
        [Permission::Enrol] => secret::generate_with(ENROLMENT_PREFIX)?,
        _ => secret::generate()?,
    };
    let most = if member.is_some() { MOST_PERSONAL_TOKENS } else { MOST_TOKENS };
    let query = sqlx::query_as(
        "INSERT INTO tokens (organisation_id, name, scopes, team, member_id, secret_hash, created_by,
                             created_at, expires_at)
         SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9 WHERE $10 > (SELECT count(*) FROM tokens
             WHERE organisation_id = $1 AND host_key IS NULL AND member_id IS NOT DISTINCT FROM $5)
         RETURNING *",
    );
    let query = query.bind(maker.organisation).bind(new.name.trim()).bind(scopes).bind(new.team);
    let query = query.bind(member).bind(secret::hash(&secret)).bind(&maker.actor).bind(now);
    let token = query.bind(new.expires_at).bind(most).fetch_optional(pool).await;
    let token = token.map_err(|error| match error.as_database_error() {
        Some(cause) if cause.is_foreign_key_violation() => {
            Error::Invalid("team: there is none of that name; make it on the Scheduler page".into())
        }
        _ => error.into(),
    })?;
    let full = || Error::Invalid(format!("there are {most} tokens already; revoke some"));
    let token: Token = token.ok_or_else(full)?;
    audit::record(pool, maker, "token.create", &token).await;
    Ok(IssuedToken { token, secret })
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TokenQuery<'a> {
    /// Hosts' own tokens, in place of all others.
    pub of_hosts: bool,
    /// Only this member's.
    pub member: Option<i64>,
    /// Part of a name.
    pub search: &'a str,
    /// An id.
    pub before: Option<i64>,
    pub limit: usize,
}

#[derive(Serialize, ToSchema)]
pub struct TokenList {
    /// Newest first.
    pub tokens: Vec<Token>,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
}

pub async fn page(
    pool: &PgPool,
    organisation: OrganisationId,
    asked: TokenQuery<'_>,
) -> Result<TokenList> {
    let query = sqlx::query_as(
        "SELECT * FROM tokens WHERE organisation_id = $1 AND (host_key IS NOT NULL) = $2
           AND (member_id = $3 OR $3 IS NULL) AND strpos(lower(name), lower($4)) > 0 AND id < $5
         ORDER BY id DESC LIMIT $6",
    );
    let query = query.bind(organisation).bind(asked.of_hosts).bind(asked.member).bind(asked.search);
    let query = query.bind(asked.before.unwrap_or(i64::MAX)).bind(asked.limit as i64 + 1);
    let mut tokens: Vec<Token> = query.fetch_all(pool).await?;
    let next = (tokens.len() > asked.limit).then(|| tokens[asked.limit - 1].id.to_string());
    tokens.truncate(asked.limit);
    Ok(TokenList { tokens, next })
}

/// With `member`, only if it is that member's.
pub async fn revoke(pool: &PgPool, by: &Access, member: Option<i64>, id: i64) -> Result<()> {
    let query = sqlx::query_as(
        "DELETE FROM tokens WHERE organisation_id = $1 AND id = $2 AND (member_id = $3 OR $3 IS NULL)
         RETURNING *",
    );
    let missing = || Error::NotFound(format!("id: there is no token {id}; list them to find it"));
    let token: Option<Token> =
        query.bind(by.organisation).bind(id).bind(member).fetch_optional(pool).await?;
    audit::record(pool, by, "token.revoke", &token.ok_or_else(missing)?).await;
    Ok(())
}

#[derive(sqlx::FromRow)]
struct Found {
    secret_hash: Vec<u8>,
    #[sqlx(flatten)]
    home: Organisation,
    token_id: i64,
    token_name: String,
    scopes: Vec<Permission>,
    team: Option<String>,
    host_key: Option<String>,
    host_devices: Vec<String>,
    expires_at: Option<DateTime<Utc>>,
    last_used_at: Option<DateTime<Utc>>,
    /// Of a personal token's member.
    role: Option<Role>,
    teams: Option<Vec<String>>,
}

pub async fn bearer(pool: &PgPool, secret: &str, now: DateTime<Utc>) -> Result<Bearer> {
    let refuse = |why: &str| {
        Error::Unauthenticated(format!(
            "Authorization: the token {why}; make one in Settings, Tokens"
        ))
    };
    let found = find(pool, &[secret::hash(secret)], now).await?.pop();
    let found = found.ok_or_else(|| refuse("is unknown or revoked"))?;
    if let Some(end) = found.ended(now) {
        return Err(refuse(&format!("expired at {}", crate::clock::rfc3339(end.timestamp()))));
    }
    Ok(found.into_bearer())
}

/// One for each hash, if its token is good.
pub async fn bearers(
    pool: PgPool,
    hashes: Vec<Vec<u8>>,
    now: DateTime<Utc>,
) -> Result<Vec<Option<Bearer>>> {
    let good = find(&pool, &hashes, now).await?.into_iter().filter(|own| own.ended(now).is_none());
    let by_hash = BTreeMap::from_iter(good.map(|own| (own.secret_hash.clone(), own.into_bearer())));
    Ok(hashes.iter().map(|hash| by_hash.get(hash).cloned()).collect())
}

/// What it allows now, if it is still good.
pub(super) async fn access(pool: &PgPool, id: i64, now: DateTime<Utc>) -> Result<Option<Access>> {
    let query = sqlx::query_scalar("SELECT secret_hash FROM tokens WHERE id = $1");
    let hashes: Vec<Vec<u8>> = query.bind(id).fetch_all(pool).await?;
    let bearer = bearers(pool.clone(), hashes, now).await?.pop().flatten();
    Ok(bearer.map(|bearer| bearer.access))
}

async fn find(pool: &PgPool, hashes: &[Vec<u8>], now: DateTime<Utc>) -> Result<Vec<Found>> {
    let query = sqlx::query_as(
        "SELECT secret_hash, tokens.id AS token_id, tokens.name AS token_name, scopes, team, host_key,
                host_devices, expires_at, last_used_at, role, teams, organisations.*
         FROM tokens JOIN organisations ON organisations.id = tokens.organisation_id
         LEFT JOIN members ON members.id = member_id WHERE secret_hash = ANY($1) AND deleted_at IS NULL",
    );
    let found: Vec<Found> = query.bind(hashes).fetch_all(pool).await?;
    let is_due = |own: &&Found| {
        own.ended(now).is_none() && own.last_used_at.is_none_or(|last| now - last > LAST_USE_STEP)
    };
    let due = Vec::from_iter(found.iter().filter(is_due).map(|own| own.token_id));
    if !due.is_empty() {
        let query = sqlx::query(
            "UPDATE tokens SET last_used_at = $2
             WHERE id IN (SELECT id FROM tokens WHERE id = ANY($1) FOR NO KEY UPDATE SKIP LOCKED)",
        );
        // Queries still work on a database that takes no writes.
        _ = query.bind(due).bind(now).execute(pool).await;
    }
    Ok(found)
}

impl Found {
    fn ended(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.expires_at.filter(|&end| end <= now)
    }

    fn into_bearer(self) -> Bearer {
        let (mut permissions, mut team) = (self.scopes, Vec::from_iter(self.team.clone()));
        if let Some(role) = self.role {
            let (allowed, own) = role.rights(self.teams.unwrap_or_default());
            permissions.retain(|scope| scope.is_among(&allowed));
            team.retain(|team| own.has(team));
        }
        let access = Access {
            organisation: self.home.id,
            actor: format!("token {} ({})", self.token_id, self.token_name),
            permissions,
            teams: if self.team.is_some() { Teams::Only(team) } else { Teams::All },
            costs_are_hidden: self.home.hides_costs,
            credential: Credential::Token(self.token_id),
        };
        let host = self.host_key.map(|key| HostToken {
            id: self.token_id,
            key,
            devices: self.host_devices,
        });
        Bearer { access, home: self.home, host }
    }
}
