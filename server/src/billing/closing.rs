//! Closing a month keeps its statements as they are, for good.

use sqlx::types::Json;

use super::basis::{self, Basis};
use super::closed::{self, Closed, ClosedMonth, Closing, list, next_to_close};
use super::revision;
use crate::accounts::{Access, OrganisationId, audit};
use crate::cost::calendar::{Month, span};
use crate::cost::settings;
use crate::error::{Error, Result};
use crate::ownership::TEAM;
use crate::telemetry::{Store, rebuild, tags};

/// Time for the last samples to arrive.
const SETTLING_SECONDS: i64 = 900;
/// Each key is a statement to work out and to keep, so only those with few values join the usual ones.
const MOST_OTHER_KEYS: usize = 10;
const MOST_VALUES_OF_OTHERS: i64 = 500;
const USUAL_KEYS: [&str; 4] = [TEAM, "user", "namespace", "account"];

/// It is an error unless the month, with these edges, can be closed now.
pub fn check_closable(
    store: &Store,
    month: Month,
    edges: &[i64],
    all_closed: &[ClosedMonth],
) -> Result<()> {
    let previous = all_closed.first().map(|first| first.month.previous());
    let skipped = next_to_close(store, all_closed).filter(|&next| month > next);
    let why = match skipped.or(previous.filter(|&previous| month < previous)) {
        _ if all_closed.iter().any(|own| own.month == month) => "is closed already".to_owned(),
        _ if store.clock.unix() < span(edges).to + SETTLING_SECONDS => {
            "can be closed from a quarter of an hour after its end".to_owned()
        }
        Some(skipped) => format!("would skip {skipped}; close that first"),
        None => return Ok(()),
    };
    Err(Error::Conflict(format!("month: {month} {why}")))
}

/// `keys` are kept too, however many values they have.
pub async fn close(store: &Store, by: &Access, month: Month, keys: Vec<String>) -> Result<Closed> {
    let (pool, organisation) = (&store.pool, by.organisation);
    let (settings, mut all_closed) =
        (settings::get(pool, organisation).await?, list(pool, organisation).await?);
    let edges = closed::edges(month, &settings, &all_closed);
    check_closable(store, month, &edges, &all_closed)?;
    if rebuild::is_pending(pool, organisation, span(&edges)).await? {
        return Err(Error::Conflict(format!(
            "month: late samples for {month} are still being added up; try again shortly"
        )));
    }
    let keys = keys_to_keep(store, organisation, keys).await?;
    let booked = revision::pending(store, organisation, month, &mut all_closed).await?;
    let digest = revision::digest(pool, organisation, span(&edges)).await?;
    let names = Vec::from_iter(keys.iter().map(String::as_str));
    let (basis, ledgers) =
        basis::work_out(store, organisation, Basis::new(settings, edges), &names).await?;
    let total = ledgers.first().map(|ledger| ledger.totals().sum()).unwrap_or_default();
    let closed = Closed { at: store.clock.now(), by: by.actor.clone(), keys };

    let mut db = settings::begin_change(pool, organisation, Some(settings.currency)).await?;
    let when = |all: &[ClosedMonth]| {
        Vec::from_iter(all.iter().map(|own| (own.month, own.closing.closed.at)))
    };
    if when(&list(&mut *db, organisation).await?) != when(&all_closed) {
        return Err(Error::Conflict(
            "month: somebody closed or reopened one meanwhile; look again".into(),
        ));
    }
    let query = sqlx::query("INSERT INTO closed_months VALUES ($1, $2, $3, $4, '{}', $5)");
    let query = query.bind(organisation).bind(month).bind(Json(Closing {
        basis,
        closed: closed.clone(),
        total,
    }));
    query.bind(Json(booked)).bind(digest).execute(&mut *db).await?;
    for (key, ledger) in closed.keys.iter().zip(ledgers) {
        let query = sqlx::query("INSERT INTO closed_statements VALUES ($1, $2, $3, $4, $5)");
        let query = query.bind(organisation).bind(month).bind(key).bind(Json(ledger.totals()));
        query.bind(Json(ledger)).execute(&mut *db).await?;
    }
    db.commit().await?;
    audit::record(pool, by, "month.close", &serde_json::json!({"month": month, "total": total}))
        .await;
    Ok(closed)
}

async fn keys_to_keep(
    store: &Store,
    organisation: OrganisationId,
    asked: Vec<String>,
) -> Result<Vec<String>> {
    if asked.len() > MOST_OTHER_KEYS {
        return Err(Error::Invalid(format!(
            "keys: has {}; give at most {MOST_OTHER_KEYS}",
            asked.len()
        )));
    }
    let mut keys = Vec::from(USUAL_KEYS.map(String::from));
    for key in asked
        .into_iter()
        .chain(tags::coarse_keys(store, organisation, MOST_VALUES_OF_OTHERS).await?)
    {
        keys.extend((!keys.contains(&key)).then_some(key));
    }
    keys.truncate(USUAL_KEYS.len() + MOST_OTHER_KEYS);
    Ok(keys)
}

/// Only the last can be, since later months may have taken in the corrections of any other.
pub async fn reopen(store: &Store, by: &Access, month: Month) -> Result<()> {
    let mut db = settings::begin_change(&store.pool, by.organisation, None).await?;
    let all_closed = list(&mut *db, by.organisation).await?;
    let Some(closed) = all_closed.iter().find(|own| own.month == month) else {
        return Err(Error::NotFound(format!("month: {month} is not closed")));
    };
    if let Some(last) = all_closed.last().filter(|last| last.month != month) {
        return Err(Error::Conflict(format!(
            "month: only the last closed month can be reopened, which is {}",
            last.month
        )));
    }
    if !basis::is_kept(store, &closed.closing.basis.edges) {
        return Err(Error::Conflict(format!(
            "month: the figures for {month} are no longer kept, so it must stay closed"
        )));
    }
    let query = sqlx::query("DELETE FROM closed_months WHERE organisation_id = $1 AND month = $2");
    query.bind(by.organisation).bind(month).execute(&mut *db).await?;
    db.commit().await?;
    audit::record(
        &store.pool,
        by,
        "month.reopen",
        &serde_json::json!({"month": month, "total": closed.closing.total}),
    )
    .await;
    Ok(())
}
