//! Corrections to closed months. Each is worked out again when something that it rests on has changed, and
//! what no later month has taken in yet is an adjustment in the month after the last closed one.

use std::collections::BTreeMap;

use sqlx::PgPool;
use sqlx::types::Json;

use super::basis::{is_kept, work_out};
use super::closed::{Changes, ClosedMonth, Corrections, next_to_close};
use super::ledger::{LineId, LineKind, LineTotals};
use crate::accounts::OrganisationId;
use crate::cost::calendar::{Month, span};
use crate::error::Result;
use crate::ownership::TEAM;
use crate::telemetry::{Store, Window};

/// The corrections that this open month would take in.
pub async fn pending(
    store: &Store,
    organisation: OrganisationId,
    month: Month,
    all_closed: &mut [ClosedMonth],
) -> Result<Corrections> {
    let mut pending = Corrections::new();
    if next_to_close(store, all_closed) != Some(month) {
        return Ok(pending);
    }
    for closed in all_closed.iter_mut() {
        revise(store, organisation, closed).await?;
    }
    for closed in all_closed.iter() {
        let mut changes = closed.revised.clone();
        for (key, taken) in
            all_closed.iter().filter_map(|later| later.booked.get(&closed.month)).flatten()
        {
            let own = changes.entry(key.clone()).or_default();
            *own = own.less(taken);
        }
        if changes.values().any(|lines| !lines.0.is_empty()) {
            pending.insert(closed.month, changes);
        }
    }
    Ok(pending)
}

/// For a month that was not closed by this key, only the sum is known.
pub fn by_key(corrections: &Corrections, key: &str) -> BTreeMap<Month, LineTotals> {
    let lines = |changes: &Changes| {
        let sum = changes.get(TEAM).map(LineTotals::sum).unwrap_or_default();
        changes
            .get(key)
            .cloned()
            .unwrap_or_else(|| LineTotals::summed([(&LineId::of(LineKind::Correction), sum)]))
    };
    corrections.iter().map(|(&month, changes)| (month, lines(changes))).collect()
}

/// By the settings of its closing, since a new way of sharing costs out is no correction.
async fn revise(
    store: &Store,
    organisation: OrganisationId,
    closed: &mut ClosedMonth,
) -> Result<()> {
    let basis = &closed.closing.basis;
    if !is_kept(store, &basis.edges) {
        return Ok(());
    }
    // First, so that a change during the work makes it due again.
    let digest = digest(&store.pool, organisation, span(&basis.edges)).await?;
    if digest == closed.revised_for {
        return Ok(());
    }
    let query = sqlx::query_as(
        "SELECT key, totals FROM closed_statements WHERE organisation_id = $1 AND month = $2",
    );
    let kept: Vec<(String, Json<LineTotals>)> =
        query.bind(organisation).bind(closed.month).fetch_all(&store.pool).await?;
    let keys = Vec::from_iter(kept.iter().map(|(key, _)| key.as_str()));
    let (_, ledgers) = work_out(store, organisation, basis.clone(), &keys).await?;
    let changes = kept
        .iter()
        .zip(ledgers)
        .map(|((key, before), now)| (key.clone(), now.totals().less(before)));
    closed.revised = changes.collect();
    let query = sqlx::query(
        "UPDATE closed_months SET revised = $3, revised_for = $4
         WHERE organisation_id = $1 AND month = $2 AND closing #> '{closed,at}' = $5",
    );
    let query =
        query.bind(organisation).bind(closed.month).bind(Json(&closed.revised)).bind(digest);
    Ok(query.bind(Json(closed.closing.closed.at)).execute(&store.pool).await.map(drop)?)
}

/// Of all that the window's costs rest on. It may also change when they have not, as after a restore.
pub async fn digest(pool: &PgPool, organisation: OrganisationId, window: Window) -> Result<String> {
    let query = sqlx::query_scalar(
        "SELECT md5(concat(
             ARRAY(SELECT id FROM prices WHERE organisation_id = $1
                   AND tstzrange(starts_at, ends_at) && tstzrange(to_timestamp($2), to_timestamp($3)) ORDER BY id),
             ARRAY(SELECT id FROM commitments WHERE organisation_id = $1
                   AND tstzrange(starts_at, ends_at) && tstzrange(to_timestamp($2), to_timestamp($3)) ORDER BY id),
             ARRAY(SELECT id FROM team_rules WHERE organisation_id = $1
                   AND coalesce(starts_at < to_timestamp($3), true) ORDER BY id),
             ARRAY(SELECT (host, tags) FROM assigned_tags WHERE organisation_id = $1 ORDER BY host),
             ARRAY(SELECT (id, same_as, description -> 'name',
                           -- These bear only on silences.
                           CASE WHEN NOT reported @> int8range($2, $3) THEN
                               (life, description ? 'ephemeral', interval_seconds,
                                ARRAY(SELECT time FROM unnest(gone_after) AS time WHERE time < $3)) END)
                   FROM hosts WHERE organisation_id = $1 AND lower(coalesce(imported, reported)) < $3 ORDER BY id),
             (SELECT cost_settings -> 'per_us_dollar' FROM organisations WHERE id = $1),
             -- A rebuild writes a row anew, under a later transaction.
             (SELECT sum(xmin::text::bigint) FROM rollups
              WHERE organisation_id = $1 AND level = 900 AND merged AND bucket >= $2 AND bucket < $3)))",
    );
    Ok(query.bind(organisation).bind(window.from).bind(window.to).fetch_one(pool).await?)
}
