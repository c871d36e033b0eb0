//! Messages that wait, and the log of those that were tried. One destination's go out in order, so a
//! resolution never overtakes its finding.

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool};
use utoipa::ToSchema;

use super::destinations::{Destination, DestinationKind, NewDestination};
use super::notice::Notice;
use super::wording;
use crate::accounts::OrganisationId;
use crate::database::cut_to_page;
use crate::error::{Error, Result};
use crate::findings::Severity;

/// News waits this long for more, unless it is critical.
const GROUPING: TimeDelta = TimeDelta::seconds(30);
const MOST_NOTICES: usize = 50;
/// More might not fit a chat message.
const MOST_CHAT_NOTICES: usize = 15;
/// Another replica takes over a message whose sender has said nothing for this long.
const LEASE: TimeDelta = TimeDelta::seconds(60);
/// With the pauses below, about a day.
const MOST_ATTEMPTS: i32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
#[schema(as = MessagePurpose)]
pub enum Purpose {
    News,
    Digest,
    Test,
    /// Keeps Alertmanager's alerts alive. It is in the log only if it fails, and until another is sent.
    Refresh,
}

#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Message {
    pub id: i64,
    #[sqlx(rename = "destination_id")]
    pub destination: i64,
    /// The user's address, for a destination of the kind `owner`.
    pub recipient: Option<String>,
    pub purpose: Purpose,
    #[sqlx(rename = "notices", try_from = "Json<Vec<Notice>>")]
    #[schema(value_type = String)]
    pub subject: Subject,
    /// `waiting`, `sent` or `failed`.
    pub state: String,
    pub attempts: i32,
    /// Why the last attempt failed.
    pub error: Option<String>,
    pub created_at: DateTime<Utc>,
    /// Of the next attempt, while it waits.
    pub due_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Serialize)]
pub struct Subject(pub String);

#[derive(Debug, Serialize, ToSchema)]
pub struct MessageList {
    /// Latest first.
    pub messages: Vec<Message>,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
}

/// A message that is being sent, with all that this takes.
#[derive(Debug, sqlx::FromRow)]
pub(super) struct Parcel {
    pub id: i64,
    pub recipient: String,
    pub purpose: Purpose,
    #[sqlx(json)]
    pub notices: Vec<Notice>,
    pub attempts: i32,
    #[sqlx(json)]
    pub settings: NewDestination,
    pub secret: Option<String>,
    pub simulated: bool,
}

#[derive(Debug)]
pub(super) struct Failure {
    pub why: String,
    /// The same message would be refused again.
    pub is_final: bool,
}

impl From<Json<Vec<Notice>>> for Subject {
    fn from(Json(notices): Json<Vec<Notice>>) -> Self {
        Self(wording::subject(&notices))
    }
}

/// News joins the last message that waits, if that has room and has not been tried.
pub(super) async fn post(
    db: &mut PgConnection,
    (destination, recipient): (&Destination, &str),
    purpose: Purpose,
    notices: &[Notice],
    now: DateTime<Utc>,
) -> Result<()> {
    let is_chat = destination.settings.kind == DestinationKind::Slack;
    let most = if is_chat { MOST_CHAT_NOTICES } else { MOST_NOTICES };
    for notices in notices.chunks(most) {
        let is_urgent = notices
            .iter()
            .filter_map(Notice::finding)
            .any(|own| own.severity == Severity::Critical);
        let query = sqlx::query(
            "WITH joined AS (
                 UPDATE messages SET notices = notices || $4, due_at = least(due_at, $6)
                 WHERE id = (SELECT max(id) FROM messages WHERE destination_id = $1 AND recipient = $2 AND state = 'waiting')
                   AND purpose = 'news' AND $3 = 'news' AND attempts = 0
                   AND jsonb_array_length(notices) + jsonb_array_length($4) <= $7
                 RETURNING id)
             INSERT INTO messages (organisation_id, destination_id, recipient, purpose, notices, created_at, due_at)
             SELECT organisation_id, id, $2, $3, $4, $5, $6 FROM destinations
             WHERE id = $1 AND NOT EXISTS (SELECT FROM joined)",
        );
        let due = if purpose == Purpose::News && !is_urgent { now + GROUPING } else { now };
        let query =
            query.bind(destination.id).bind(recipient).bind(purpose).bind(Json(notices)).bind(now);
        query.bind(due).bind(most as i32).execute(&mut *db).await?;
    }
    Ok(())
}

/// Up to `most` of those that are due, from any organisation.
pub(super) async fn claim(pool: &PgPool, now: DateTime<Utc>, most: usize) -> Result<Vec<Parcel>> {
    let query = sqlx::query_as(
        "WITH first AS (
             SELECT min(id) AS id FROM messages WHERE state = 'waiting' AND purpose <> 'test'
             GROUP BY destination_id, recipient
         ), due AS (
             SELECT id FROM messages WHERE id IN (SELECT id FROM first) AND state = 'waiting' AND due_at <= $1
             ORDER BY attempts, due_at LIMIT $3 FOR UPDATE SKIP LOCKED)
         UPDATE messages SET attempts = attempts + 1, due_at = $2
         FROM destinations JOIN organisations ON organisations.id = destinations.organisation_id
         WHERE messages.id IN (SELECT id FROM due) AND destinations.id = destination_id
         RETURNING messages.id, recipient, purpose, notices, attempts, settings, secret, simulated",
    );
    Ok(query.bind(now).bind(now + LEASE).bind(most as i64).fetch_all(pool).await?)
}

/// It is in the log as failed until its sender says otherwise, so one that is cut off never waits.
pub(super) async fn claim_test(
    pool: &PgPool,
    organisation: OrganisationId,
    destination: i64,
    now: DateTime<Utc>,
) -> Result<Parcel> {
    let query = sqlx::query_as(
        "WITH new AS (
             INSERT INTO messages (organisation_id, destination_id, recipient, purpose, notices, state, attempts, error, created_at, due_at, ended_at)
             SELECT $1, id, '', 'test', $3, 'failed', 1, 'no answer yet', $4, $4, $4 FROM destinations WHERE organisation_id = $1 AND id = $2
             RETURNING *)
         SELECT new.id, recipient, purpose, notices, attempts, settings, secret, simulated
         FROM new, destinations, organisations WHERE destinations.id = $2 AND organisations.id = $1",
    );
    let query = query.bind(organisation).bind(destination).bind(Json([Notice::Test])).bind(now);
    let missing = || {
        Error::NotFound(format!("id: there is no destination {destination}; list them to find it"))
    };
    query.fetch_optional(pool).await?.ok_or_else(missing)
}

pub(super) async fn settle(
    pool: &PgPool,
    parcel: &Parcel,
    failure: Option<Failure>,
    now: DateTime<Utc>,
) -> Result<()> {
    let may_retry = matches!(parcel.purpose, Purpose::News | Purpose::Digest)
        && parcel.attempts < MOST_ATTEMPTS;
    let state = match &failure {
        None => "sent",
        Some(failure) if may_retry && !failure.is_final => "waiting",
        Some(_) => "failed",
    };
    let query = sqlx::query(
        "WITH refreshed AS (
             DELETE FROM messages WHERE purpose = 'refresh' AND $2 = 'sent' AND (id = $1 OR state = 'failed')
               AND destination_id = (SELECT destination_id FROM messages WHERE id = $1 AND purpose = 'refresh'))
         UPDATE messages SET state = $2, error = $3, due_at = $5, ended_at = CASE WHEN $2 <> 'waiting' THEN $4 END
         WHERE id = $1 AND NOT (purpose = 'refresh' AND $2 = 'sent')",
    );
    let pause = TimeDelta::seconds((5 << parcel.attempts.min(10)).min(3_600));
    query
        .bind(parcel.id)
        .bind(state)
        .bind(failure.map(|own| own.why))
        .bind(now)
        .bind(now + pause)
        .execute(pool)
        .await?;
    Ok(())
}

/// Those before the id `before`.
pub async fn log(
    pool: &PgPool,
    organisation: OrganisationId,
    destination: Option<i64>,
    before: Option<i64>,
    limit: usize,
) -> Result<MessageList> {
    // The subject needs the first notice, and of the others only how many there are.
    let query = sqlx::query_as(
        "SELECT id, destination_id, nullif(recipient, '') AS recipient, purpose, state, attempts, error,
                created_at, ended_at, CASE WHEN state = 'waiting' THEN due_at END AS due_at,
                (SELECT jsonb_agg(CASE WHEN place = 1 THEN notice ELSE '{\"event\": \"test\"}' END ORDER BY place)
                 FROM jsonb_array_elements(notices) WITH ORDINALITY AS own (notice, place)) AS notices
         FROM messages
         WHERE organisation_id = $1 AND id < $2 AND coalesce(destination_id = $3, true)
           AND (purpose <> 'refresh' OR state = 'failed')
         ORDER BY id DESC LIMIT $4",
    );
    let query = query.bind(organisation).bind(before.unwrap_or(i64::MAX)).bind(destination);
    let mut messages: Vec<Message> = query.bind(limit as i64 + 1).fetch_all(pool).await?;
    let next = cut_to_page(&mut messages, limit).map(|last| last.id.to_string());
    Ok(MessageList { messages, next })
}

/// The destinations whose latest attempt failed, with why.
pub async fn failing(
    pool: &PgPool,
    organisation: OrganisationId,
) -> Result<Vec<(i64, String, String)>> {
    let query = sqlx::query_as(
        "SELECT id, settings ->> 'name', error FROM destinations, LATERAL (
             SELECT error FROM messages
             WHERE destination_id = destinations.id AND (state <> 'waiting' OR error IS NOT NULL)
             ORDER BY state = 'waiting' DESC, id DESC LIMIT 1) AS latest
         WHERE organisation_id = $1 AND error IS NOT NULL ORDER BY id",
    );
    Ok(query.bind(organisation).fetch_all(pool).await?)
}
