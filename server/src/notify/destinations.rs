//! Where an organisation wants to be told, and of what.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Tags;
use lettre::Address;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use sqlx::PgExecutor;
use sqlx::types::Json;
use utoipa::ToSchema;

use crate::accounts::{OrganisationId, secret};
use crate::error::{Error, Result, check_deleted, check_tags, check_text, require};
use crate::findings::{Owner, Severity};
use crate::fleet::Filter;
use crate::ownership::TEAM;
use crate::telemetry::{DAY, Store};

const MOST_DESTINATIONS: i64 = 100;
const MOST_ADDRESSES: usize = 20;
const MOST_TEAMS: usize = 100;
const MOST_URL_BYTES: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DestinationKind {
    /// An incoming webhook of Slack's, or one like it.
    Slack,
    /// JSON, signed with the destination's secret.
    Webhook,
    Alertmanager,
    Email,
    /// Mail to each workload's own user.
    Owner,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDestination {
    pub name: String,
    pub kind: DestinationKind,
    /// For `slack`, `webhook` and `alertmanager`. It is often a secret, so replies give only its origin.
    pub url: Option<String>,
    /// For `email`.
    #[serde(default)]
    pub addresses: Vec<String>,
    /// For `owner`: a user with no address of their own gets mail at this domain.
    pub domain: Option<String>,
    /// Any of them. Empty is every team, and none.
    #[serde(default)]
    pub teams: Vec<String>,
    /// `warning` by default.
    #[serde(default)]
    pub least_severity: Severity,
    /// A finding must have all of them.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
    /// Also send each team's waste on Mondays. For `slack`, `webhook` and `email`.
    #[serde(default)]
    pub digest: bool,
}

#[derive(Clone, Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Destination {
    pub id: i64,
    #[serde(flatten)]
    #[sqlx(json)]
    pub settings: NewDestination,
    /// A webhook's signing key. It is shown once, when the destination is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    pub created_at: DateTime<Utc>,
    #[serde(skip)]
    pub(super) digested_to: i64,
    #[serde(skip)]
    pub(super) refreshed_at: i64,
}

impl DestinationKind {
    pub const ALL: [Self; 5] =
        [Self::Slack, Self::Webhook, Self::Alertmanager, Self::Email, Self::Owner];

    pub fn name(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Webhook => "webhook",
            Self::Alertmanager => "alertmanager",
            Self::Email => "email",
            Self::Owner => "owner",
        }
    }

    pub fn is_mail(self) -> bool {
        matches!(self, Self::Email | Self::Owner)
    }
}

impl NewDestination {
    pub(super) fn check(&self) -> Result<()> {
        use DestinationKind::{Alertmanager, Email, Owner};
        let (kind, name) = (self.kind, self.kind.name());
        check_text(format_args!("name"), self.name.trim())?;
        for (field, is_given, is_allowed) in [
            ("url", self.url.is_some(), !kind.is_mail()),
            ("addresses", !self.addresses.is_empty(), kind == Email),
            ("domain", self.domain.is_some(), kind == Owner),
            ("digest", self.digest, !matches!(kind, Alertmanager | Owner)),
        ] {
            require!(is_allowed || !is_given, "{field}: is not for the kind {name}; leave it out");
        }
        if !kind.is_mail() {
            self.parsed_url()?;
        }
        require!(
            kind != Email || (1..=MOST_ADDRESSES).contains(&self.addresses.len()),
            "addresses: give 1 to {MOST_ADDRESSES}"
        );
        for address in &self.addresses {
            check_text(format_args!("addresses"), address)?;
            require!(
                is_address(address),
                "addresses: {address:?} is not an address such as gpu-team@example.com"
            );
        }
        if let Some(domain) = &self.domain {
            check_text(format_args!("domain"), domain)?;
            require!(
                is_address(&format!("user@{domain}")),
                "domain: {domain:?} is not a domain such as example.com"
            );
        }
        require!(
            self.teams.len() <= MOST_TEAMS,
            "teams: has too many; keep {MOST_TEAMS}, or none for all"
        );
        self.teams.iter().try_for_each(|team| check_text(format_args!("teams"), team))?;
        check_tags(format_args!("tags"), &self.tags)?;
        self.filter().map(drop).map_err(|why| Error::Invalid(why.to_string()))
    }

    /// The part of the fleet that it hears of.
    pub(super) fn filter(&self) -> Result<Filter> {
        let mut filter = Filter::default();
        self.tags.iter().try_for_each(|(key, value)| filter.allow(key, Some(value)))?;
        self.teams.iter().try_for_each(|team| filter.allow(TEAM, Some(team)))?;
        Ok(filter)
    }

    pub(super) fn parsed_url(&self) -> Result<Url> {
        let text = self.url.as_deref().unwrap_or_default();
        require!(
            text.len() <= MOST_URL_BYTES,
            "url: is too long; shorten it to {MOST_URL_BYTES} bytes"
        );
        let url = Url::parse(text).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https") && !text.contains(char::is_control)
        });
        url.ok_or_else(|| {
            Error::Invalid("url: is not an address that begins with https:// or http://".into())
        })
    }

    /// Who hears of a finding here, if it is routed here at all. It is empty unless this is `owner`.
    pub(super) fn recipient(
        &self,
        severity: Severity,
        tags: &Tags,
        owner: &Owner,
    ) -> Option<String> {
        let is_routed = severity >= self.least_severity
            && self.has_team(tags.get(TEAM))
            && self.tags.iter().all(|(key, value)| tags.get(key) == Some(value));
        if !is_routed || self.kind != DestinationKind::Owner {
            return is_routed.then(String::new);
        }
        // Root and a bare uid are nobody in particular.
        let user =
            owner.user.as_ref().filter(|user| *user != "root" && user.parse::<u32>().is_err());
        let at_domain =
            user.zip(self.domain.as_ref()).map(|(user, domain)| format!("{user}@{domain}"));
        owner.email.clone().or(at_domain).filter(|address| is_address(address))
    }

    pub(super) fn has_team(&self, team: Option<&String>) -> bool {
        self.teams.is_empty() || team.is_some_and(|team| self.teams.contains(team))
    }
}

fn is_address(text: &str) -> bool {
    !text.contains(|own: char| own.is_control() || own.is_whitespace() || own == '"')
        && text.parse::<Address>().is_ok()
}

impl Destination {
    fn without_url(mut self) -> Self {
        self.settings.url =
            self.settings.parsed_url().ok().map(|url| url.origin().ascii_serialization());
        self
    }
}

/// The Monday before, at midnight UTC.
pub(super) fn week_start(time: i64) -> i64 {
    const FIRST_MONDAY: i64 = 4 * DAY;
    time - (time - FIRST_MONDAY).rem_euclid(7 * DAY)
}

/// Oldest first, with their secrets.
pub(super) async fn all(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
) -> Result<Vec<Destination>> {
    let query = sqlx::query_as("SELECT * FROM destinations WHERE organisation_id = $1 ORDER BY id");
    Ok(query.bind(organisation).fetch_all(db).await?)
}

pub async fn list(store: &Store, organisation: OrganisationId) -> Result<Vec<Destination>> {
    let shown = |own: Destination| Destination { secret: None, ..own.without_url() };
    Ok(all(&store.pool, organisation).await?.into_iter().map(shown).collect())
}

/// Of one that the courier has checked.
pub(super) async fn insert(
    store: &Store,
    organisation: OrganisationId,
    new: NewDestination,
) -> Result<Destination> {
    let secret = (new.kind == DestinationKind::Webhook).then(secret::generate).transpose()?;
    let query = sqlx::query_as(
        "INSERT INTO destinations (organisation_id, settings, secret, created_at, digested_to)
         SELECT $1, $2, $3, $4, $5 WHERE (SELECT count(*) FROM destinations WHERE organisation_id = $1) < $6
         RETURNING *",
    );
    let query = query.bind(organisation).bind(Json(new)).bind(secret).bind(store.clock.now());
    let made = query
        .bind(week_start(store.clock.unix()))
        .bind(MOST_DESTINATIONS)
        .fetch_optional(&store.pool)
        .await?;
    made.map(Destination::without_url).ok_or_else(|| {
        Error::Invalid(format!("there are {MOST_DESTINATIONS} destinations; delete one"))
    })
}

/// Its messages go with it.
pub async fn delete(store: &Store, organisation: OrganisationId, id: i64) -> Result<()> {
    let query = sqlx::query("DELETE FROM destinations WHERE organisation_id = $1 AND id = $2");
    check_deleted(&query.bind(organisation).bind(id).execute(&store.pool).await?, "destination", id)
}
