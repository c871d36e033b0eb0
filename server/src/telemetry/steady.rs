//! Appends for many hosts at once, where each has one new sample and has changed in nothing else. Nearly
//! all pushes are such. The rest go through [`log`](super::log), one by one.

use sqlx::PgPool;

use super::{Digest, HostPlace, SILENT_AFTER_SECONDS};
use crate::accounts::OrganisationId;
use crate::error::Result;

pub struct Steady {
    pub(super) place: HostPlace,
    /// Of all that it says of its host.
    pub(super) digest: Digest,
    pub(super) time: i64,
    /// At most a minute.
    pub(super) interval_seconds: u32,
    pub(super) payload: Vec<u8>,
}

/// Says for each whether it is committed. It is not if its host has changed, was silent, has a sample as new,
/// or is locked, so nobody here waits for another.
pub async fn append(
    pool: PgPool,
    organisation: OrganisationId,
    all: Vec<Steady>,
    now: i64,
) -> Result<Vec<bool>> {
    let query = sqlx::query_scalar::<_, i64>(
        "WITH sent AS (
             SELECT sent.*, block
             FROM unnest($4::bigint[], $5::bytea[], $6::bigint[], $7::integer[], $8::bytea[])
                      WITH ORDINALITY AS sent (host_id, digest, time, seconds, payload, place),
                  LATERAL (SELECT block FROM hosts
                           WHERE id = host_id AND organisation_id = $1 AND hosts.digest = sent.digest
                             AND last_sample_time < time AND upper(reported) > time
                           FOR NO KEY UPDATE SKIP LOCKED) AS own
         ), host AS (
             UPDATE hosts SET last_sample_time = time, received_at = $2, interval_seconds = seconds,
                              reported = reported + int8multirange(int8range(time - seconds, time + $3))
             FROM sent WHERE hosts.id = ANY($4) AND hosts.id = host_id
             RETURNING sent.*
         ), added AS (
             INSERT INTO samples (organisation_id, block, time, host_id, interval_seconds, payload)
             SELECT $1, block, time, host_id, seconds, payload FROM host
         ), marks AS (
             INSERT INTO dirty (organisation_id, block, level, bucket, minutes)
             SELECT $1, block, 900, minute / 15 * 900, bit_or(1 << (minute % 15)::integer)
             FROM (SELECT block, (time - 1) / 60 AS minute FROM host) AS marked GROUP BY block, minute / 15
         )
         SELECT place FROM host",
    )
    .bind(organisation)
    .bind(now)
    .bind(SILENT_AFTER_SECONDS)
    .bind(Vec::from_iter(all.iter().map(|own| own.place.id)))
    .bind(Vec::from_iter(all.iter().map(|own| own.digest)))
    .bind(Vec::from_iter(all.iter().map(|own| own.time)))
    .bind(Vec::from_iter(all.iter().map(|own| own.interval_seconds.cast_signed())))
    .bind(Vec::from_iter(all.iter().map(|own| &own.payload[..])));
    let done = query.fetch_all(&pool).await?;
    Ok((1..=all.len() as i64).map(|place| done.contains(&place)).collect())
}
