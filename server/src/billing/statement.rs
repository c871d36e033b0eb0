//! Finds or works out one month by one tag.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::charge::charge;
use super::closing::{self, ClosedMonth};
use super::ledger::{DIRECT, Ledger, LineId, LineKind, LineTotals, Sums};
use super::revision;
use super::view::Closed;
use crate::accounts::OrganisationId;
use crate::allocations::loans;
use crate::cost::calendar::{Month, span};
use crate::cost::settings::{self, CostSettings, Spread};
use crate::error::{Error, Result};
use crate::fleet::{CommitmentUse, DevicesOfHosts, Fleet};
use crate::money::Cents;
use crate::ownership::TEAM;
use crate::telemetry::{DAY, Store};

#[derive(Clone, Debug)]
pub struct StatementQuery {
    /// By default the present one.
    pub month: Option<Month>,
    /// A tag's key.
    pub by: String,
    /// By default as the settings have it.
    pub unallocated: Option<Spread>,
}

pub struct Statement {
    pub month: Month,
    pub by: String,
    pub basis: Basis,
    pub closed: Option<Closed>,
    pub(super) ledger: Ledger,
    /// By the month that each corrects.
    pub(super) adjustments: BTreeMap<Month, LineTotals>,
}

/// What all of a month's ledgers share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Basis {
    pub settings: CostSettings,
    /// The start of each day, and the month's end.
    pub edges: Vec<i64>,
    pub commitments: Vec<CommitmentUse>,
    /// Kept, so that a GPU which a host loses later is no correction.
    pub silent_devices: DevicesOfHosts,
}

impl Basis {
    /// Before anything has been worked out.
    pub(super) fn new(settings: CostSettings, edges: Vec<i64>) -> Self {
        Self { settings, edges, commitments: Vec::new(), silent_devices: DevicesOfHosts::new() }
    }
}

impl StatementQuery {
    pub fn by_team(month: Option<Month>) -> Self {
        Self { month, by: TEAM.into(), unallocated: None }
    }
}

impl Statement {
    /// The caller has checked that amounts of money may be seen, and holds no [`Fleet`].
    pub async fn of(
        store: &Store,
        organisation: OrganisationId,
        query: StatementQuery,
    ) -> Result<Self> {
        let StatementQuery { month, by, unallocated } = query;
        let mut settings = settings::get(&store.pool, organisation).await?;
        let present = Month::at(store.clock.unix(), settings.time_zone);
        let month = month.unwrap_or(present);
        if month > present {
            return Err(Error::Malformed(format!(
                "month: {month} has not begun; ask for {present} or earlier"
            )));
        }
        let mut all_closed = closing::list(&store.pool, organisation).await?;
        if let Some(closed) = all_closed.iter().find(|own| own.month == month) {
            return Self::of_closed(store, organisation, closed.clone(), (by, unallocated)).await;
        }
        settings.unallocated = unallocated.unwrap_or(settings.unallocated);
        let edges = edges(month, &settings, &all_closed);
        let (basis, mut ledgers) =
            work_out(store, organisation, Basis::new(settings, edges), &[&by]).await?;
        let pending = revision::pending(store, organisation, month, &mut all_closed).await?;
        let adjustments = revision::by_key(&pending, &by);
        Ok(Self {
            month,
            by,
            basis,
            closed: None,
            ledger: ledgers.pop().unwrap_or_default(),
            adjustments,
        })
    }

    async fn of_closed(
        store: &Store,
        organisation: OrganisationId,
        ClosedMonth { month, closing, booked, .. }: ClosedMonth,
        (by, unallocated): (String, Option<Spread>),
    ) -> Result<Self> {
        let (basis, closed) = (closing.basis, closing.closed);
        if unallocated.is_some_and(|asked| asked != basis.settings.unallocated) {
            return Err(Error::Conflict(format!(
                "unallocated: {month} was closed with it {}; leave this out",
                basis.settings.unallocated.label()
            )));
        }
        let ledger = match closing::ledger(&store.pool, organisation, month, &by).await? {
            Some(ledger) => ledger,
            None => {
                let mut ledger = work_out(store, organisation, basis.clone(), &[&by])
                    .await?
                    .1
                    .pop()
                    .unwrap_or_default();
                let mut correction = Sums::default();
                correction.0[DIRECT] = closing.total - ledger.totals().sum();
                let line =
                    (LineId::of(LineKind::Correction), vec![(basis.edges.len() - 2, correction)]);
                ledger.0.extend((correction.total() != Cents(0)).then_some(line));
                ledger
            }
        };
        Ok(Self {
            adjustments: revision::by_key(&booked, &by),
            month,
            by,
            basis,
            closed: Some(closed),
            ledger,
        })
    }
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

pub(super) fn kept_from(store: &Store) -> i64 {
    store.clock.unix() - store.retention.rollup_seconds() + DAY
}

/// Whether all of its rollups are still there.
pub(super) fn is_kept(store: &Store, edges: &[i64]) -> bool {
    span(edges).from >= kept_from(store)
}

/// From the telemetry and the prices as they are now, with a ledger for each key.
pub(super) async fn work_out(
    store: &Store,
    organisation: OrganisationId,
    Basis { settings, edges, silent_devices, .. }: Basis,
    keys: &[&str],
) -> Result<(Basis, Vec<Ledger>)> {
    if !is_kept(store, &edges) {
        let days = store.retention.rollup_days;
        return Err(Error::NotFound(format!(
            "month: began over {days} days ago, and only what was closed is kept for longer; choose a later one"
        )));
    }
    let fleet = Fleet::open(store, organisation.admins()).await?;
    for key in keys {
        fleet.check_key(key).await?;
    }
    let usage = fleet.usage(&edges, keys, silent_devices).await?;
    let loans = loans::between(&store.pool, organisation, &edges, span(&edges)).await?;
    let share_out = move || {
        let ledgers = usage.breakdowns.iter().map(|own| charge(&usage, own, &loans, &settings));
        let ledgers = ledgers.collect::<Result<_>>()?;
        let commitments =
            usage.beside.commitments.into_iter().map(|(figures, _)| figures).collect();
        let silent_devices = usage.beside.silent_devices;
        Ok((Basis { settings, edges, commitments, silent_devices }, ledgers))
    };
    spawn_blocking(share_out).await?
}
