//! What is kept of closed months.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgExecutor, PgPool};
use utoipa::ToSchema;

use super::basis::{Basis, kept_from};
use super::ledger::{Ledger, LineTotals};
use crate::accounts::OrganisationId;
use crate::cost::calendar::{Month, span};
use crate::cost::settings::CostSettings;
use crate::error::Result;
use crate::money::Cents;
use crate::telemetry::Store;

/// To one month, by each key that it was closed by. A key with none may be missing if all have none.
pub(super) type Changes = BTreeMap<String, LineTotals>;
pub(super) type Corrections = BTreeMap<Month, Changes>;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = ClosedMonth)]
pub struct Closed {
    pub at: DateTime<Utc>,
    pub by: String,
    /// Its statements by these tags are kept. Any other is worked out afresh, and brought to the same total by a
    /// line of corrections.
    pub keys: Vec<String>,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct ClosedMonth {
    pub month: Month,
    #[sqlx(json)]
    pub(super) closing: Closing,
    /// What it took in for earlier months.
    #[sqlx(json)]
    pub(super) booked: Corrections,
    /// How it would differ now.
    #[sqlx(json)]
    pub(super) revised: Changes,
    pub(super) revised_for: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Closing {
    pub basis: Basis,
    pub closed: Closed,
    /// Without adjustments.
    pub total: Cents,
}

/// Oldest first.
pub async fn list(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
) -> Result<Vec<ClosedMonth>> {
    let query =
        sqlx::query_as("SELECT * FROM closed_months WHERE organisation_id = $1 ORDER BY month");
    Ok(query.bind(organisation).fetch_all(db).await?)
}

pub(super) async fn ledger(
    pool: &PgPool,
    organisation: OrganisationId,
    month: Month,
    key: &str,
) -> Result<Option<Ledger>> {
    let query = sqlx::query_scalar(
        "SELECT entries FROM closed_statements WHERE organisation_id = $1 AND month = $2 AND key = $3",
    );
    Ok(query
        .bind(organisation)
        .bind(month)
        .bind(key)
        .fetch_optional(pool)
        .await?
        .map(|Json(ledger)| ledger))
}

/// The month that takes in corrections, and is the next to close. It passes over any whose figures are gone.
pub(super) fn next_to_close(store: &Store, all_closed: &[ClosedMonth]) -> Option<Month> {
    let last = all_closed.last()?;
    let first_kept = Month::at(kept_from(store) - 1, last.closing.basis.settings.time_zone).next();
    Some(last.month.next().max(first_kept))
}

/// A month meets its closed neighbours exactly, even if the time zone has changed since.
pub(super) fn edges(month: Month, settings: &CostSettings, all_closed: &[ClosedMonth]) -> Vec<i64> {
    let mut edges = month.edges(settings.time_zone);
    let closed = |month| {
        all_closed.iter().find(|own| own.month == month).map(|own| span(&own.closing.basis.edges))
    };
    let from = closed(month.previous()).map_or(span(&edges).from, |before| before.to);
    let to = closed(month.next()).map_or(span(&edges).to, |after| after.from);
    edges.iter_mut().for_each(|edge| *edge = (*edge).clamp(from, to));
    let last = edges.len() - 1;
    (edges[0], edges[last]) = (from, to);
    edges
}
