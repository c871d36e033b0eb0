//! Finds or works out one month by one tag.

use std::collections::BTreeMap;

use super::basis::{Basis, work_out};
use super::closed::{self, Closed, ClosedMonth};
use super::ledger::{DIRECT, Ledger, LineId, LineKind, LineTotals, Sums};
use super::revision;
use crate::accounts::OrganisationId;
use crate::cost::calendar::Month;
use crate::cost::settings::{self, Spread};
use crate::error::{Error, Result};
use crate::money::Cents;
use crate::ownership::TEAM;
use crate::telemetry::Store;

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

impl StatementQuery {
    pub fn by_team(month: Option<Month>) -> Self {
        Self { month, by: TEAM.into(), unallocated: None }
    }
}

impl Statement {
    /// The caller has checked that amounts of money may be seen, and holds no [`Fleet`](crate::fleet::Fleet).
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
        let mut all_closed = closed::list(&store.pool, organisation).await?;
        if let Some(closed) = all_closed.iter().find(|own| own.month == month) {
            return Self::of_closed(store, organisation, closed.clone(), (by, unallocated)).await;
        }
        settings.unallocated = unallocated.unwrap_or(settings.unallocated);
        let edges = closed::edges(month, &settings, &all_closed);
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
        let ledger = match closed::ledger(&store.pool, organisation, month, &by).await? {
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
