//! A token for each host, so that one that is stolen cannot report as another.

use chrono::{DateTime, Utc};
use gpuherd_protocol::enrolment::Enrolment;
use gpuherd_protocol::limits::{DEVICES, TEXT_BYTES};
use gpuherd_protocol::{Batch, Device};
use sqlx::PgPool;

use super::tokens::{HostToken, IssuedToken};
use super::{Access, OrganisationId, audit, limits, secret};
use crate::error::{Error, Result, check_text, require};
use crate::gate::Slot;

/// Autoscaled hosts leave theirs behind.
const TOKENS_FOR_A_HOST: i64 = 50;
const MOST_HOST_TOKENS: i64 = 500_000;
/// A host's id, or its GPU, can pass to another once it has been silent for so long.
const CLAIM_SECONDS: i64 = 600;

/// A host that has a token, or is reporting, keeps its id: the enrolment token may be on the stolen host too.
pub async fn enrol(
    pool: &PgPool,
    enroller: &Access,
    Enrolment { host_id, host_name, secret }: Enrolment,
    now: DateTime<Utc>,
) -> Result<IssuedToken> {
    check_text(format_args!("host_id"), &host_id)?;
    check_text(format_args!("host_name"), &host_name)?;
    let secret = secret.map_or_else(secret::generate, Ok)?;
    require!(secret::is_strong(&secret), "secret: needs 32 to 512 ASCII characters, and no spaces");
    let (organisation, hash) = (enroller.organisation, secret::hash(&secret));
    let query = sqlx::query_as(
        "SELECT * FROM tokens WHERE organisation_id = $1 AND host_key = $2 AND secret_hash = $3",
    );
    if let Some(token) =
        query.bind(organisation).bind(&host_id).bind(&hash).fetch_optional(pool).await?
    {
        return Ok(IssuedToken { token, secret });
    }
    limits::admit_host(pool, organisation, &host_id, now.timestamp()).await?;
    let query = sqlx::query_as(
        "SELECT least(hosts::bigint * $2, $3), (SELECT count(*) FROM tokens WHERE organisation_id = $1),
                EXISTS (SELECT FROM hosts WHERE organisation_id = $1 AND key = $4 AND received_at > $5)
         FROM organisations WHERE id = $1",
    );
    let query =
        query.bind(organisation).bind(TOKENS_FOR_A_HOST).bind(MOST_HOST_TOKENS).bind(&host_id);
    let (most, count, is_reporting): (i64, i64, bool) =
        query.bind(now.timestamp() - CLAIM_SECONDS).fetch_one(pool).await?;
    require!(count < most, "there are {most} tokens already; revoke those of hosts that are gone");
    if is_reporting {
        let why = "host_id: reports under another token; if that was this host, it can enrol after 10 silent minutes";
        return Err(Error::Conflict(why.into()));
    }
    let query = sqlx::query_as(
        "INSERT INTO tokens (organisation_id, name, scopes, host_key, secret_hash, created_by, created_at)
         VALUES ($1, $2, '{ingest}', $3, $4, $5, $6) ON CONFLICT DO NOTHING RETURNING *",
    );
    let query = query.bind(organisation).bind(host_name).bind(&host_id).bind(&hash);
    if let Some(token) = query.bind(&enroller.actor).bind(now).fetch_optional(pool).await? {
        audit::record(pool, enroller, "host.enrol", &token).await;
        return Ok(IssuedToken { token, secret });
    }
    let taken = "host_id: is enrolled already, or the secret is in use; if the host lost its token, an \
                 admin can revoke that in Settings, Tokens";
    Err(Error::Conflict(taken.into()))
}

impl HostToken {
    /// The batch must be its host's, with no GPU that another host has now. `now` is in Unix seconds.
    pub async fn check(
        &self,
        pool: &PgPool,
        organisation: OrganisationId,
        batch: &Batch,
        now: i64,
        slot: &mut Slot,
    ) -> Result<()> {
        if batch.host.id != self.key {
            let why = format!(
                "host.id: this token is for the host {:?} alone; enrol each host",
                self.key
            );
            return Err(Error::Forbidden(why));
        }
        // Ingest refuses such a batch, and says why.
        let is_unfit =
            |device: &Device| device.uuid.len() > TEXT_BYTES || device.uuid.contains('\0');
        if batch.devices.len() > DEVICES || batch.devices.iter().any(is_unfit) {
            return Ok(());
        }
        if batch.devices.iter().all(|device| self.devices.contains(&device.uuid)) {
            return Ok(());
        }
        slot.take().await?;
        let uuids = Vec::from_iter(batch.devices.iter().map(|device| &*device.uuid));
        // A host that has had the GPU before may go on, so that a false claim shuts nobody out.
        let query = sqlx::query_scalar::<_, String>(
            "SELECT uuid FROM devices JOIN hosts ON hosts.id = host_id
             WHERE devices.organisation_id = $1 AND uuid = ANY($3) GROUP BY uuid
             HAVING NOT bool_or(key = $2) AND bool_or(received_at > $4 AND devices.id = ANY(device_ids)) LIMIT 1",
        );
        let query = query.bind(organisation).bind(&self.key).bind(&uuids).bind(now - CLAIM_SECONDS);
        if let Some(uuid) = query.fetch_optional(pool).await? {
            return Err(Error::Conflict(format!(
                "devices: another host reports {uuid}; if it has moved, this passes within 10 minutes"
            )));
        }
        let query = sqlx::query("UPDATE tokens SET host_devices = $2 WHERE id = $1");
        Ok(query.bind(self.id).bind(uuids).execute(pool).await.map(drop)?)
    }
}
