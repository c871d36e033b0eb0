//! Works out a month's ledgers from the telemetry and the prices.

use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::charge::charge;
use super::ledger::Ledger;
use crate::accounts::OrganisationId;
use crate::allocations::loans;
use crate::cost::calendar::span;
use crate::cost::settings::CostSettings;
use crate::error::{Error, Result};
use crate::fleet::{CommitmentUse, DevicesOfHosts, Fleet};
use crate::telemetry::{DAY, Store};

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
