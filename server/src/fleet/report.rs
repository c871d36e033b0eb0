//! Runs a query: streams the window's rollups through a tally, fetching what it needs on the way.

use std::collections::{BTreeSet, HashMap};

use futures_util::TryStreamExt;

use super::figures::{Funnel, Table};
use super::query::{Grouping, Selection, TableQuery};
use super::tally::Tally;
use super::{rows, unreported};
use crate::accounts::OrganisationId;
use crate::clock::from_unix;
use crate::cost::{PriceBook, prices};
use crate::error::Result;
use crate::gate::Gate;
use crate::telemetry::rollups::Scan;
use crate::telemetry::{Store, hosts};

/// A query keeps a core busy and can hold two connections.
static QUERIES: Gate = Gate::new(4, "fleet queries");

pub async fn funnel(
    store: &Store,
    organisation: OrganisationId,
    selection: &Selection,
) -> Result<Funnel> {
    let _slot = QUERIES.enter().await?;
    let run = Run::new(store, organisation, selection).await?;
    run.funnel(&run.tally(None).await?).await
}

pub async fn table(
    store: &Store,
    organisation: OrganisationId,
    selection: &Selection,
    query: &TableQuery,
) -> Result<Table> {
    let _slot = QUERIES.enter().await?;
    let run = Run::new(store, organisation, selection).await?;
    run.table(&run.tally(Some(query)).await?, query).await
}

/// Both from one reading of the rollups, so that the rows add up to the funnel.
pub async fn funnel_and_table(
    store: &Store,
    organisation: OrganisationId,
    selection: &Selection,
    query: &TableQuery,
) -> Result<(Funnel, Table)> {
    let _slot = QUERIES.enter().await?;
    let run = Run::new(store, organisation, selection).await?;
    let tally = run.tally(Some(query)).await?;
    Ok((run.funnel(&tally).await?, run.table(&tally, query).await?))
}

struct Run<'a> {
    store: &'a Store,
    organisation: OrganisationId,
    selection: &'a Selection,
    book: PriceBook,
}

impl<'a> Run<'a> {
    async fn new(
        store: &'a Store,
        organisation: OrganisationId,
        selection: &'a Selection,
    ) -> Result<Self> {
        let book = PriceBook::new(prices::list(&store.pool, organisation).await?);
        Ok(Self { store, organisation, selection, book })
    }

    async fn tally<'q>(&'q self, query: Option<&'q TableQuery>) -> Result<Tally<'q>> {
        let Self { store, organisation, selection, ref book } = *self;
        let metrics = query.map_or(&[][..], |query| &query.metrics);
        let mut tally = Tally::new(&selection.filter, query.map(|q| &q.grouping), metrics, book);
        let mut scan = Scan::begin(store, organisation, selection.window, book.changes()).await?;
        while let Some(mut rows) = scan.next_rows(metrics) {
            while let Some((bucket, rollup)) = rows.try_next().await? {
                let (devices, owners) = tally.unknown_ids(&rollup);
                for (id, entry) in store.dictionary.devices(organisation, &devices).await? {
                    tally.learn_device(id, entry)?;
                }
                for (id, tags) in store.dictionary.tag_sets(organisation, &owners).await? {
                    tally.learn_owner(id, &tags)?;
                }
                tally.add(bucket, &rollup)?;
                // A row takes milliseconds at most. Yielding between rows keeps ingest moving, and
                // ends the query when its client leaves.
                tokio::task::yield_now().await;
            }
        }
        Ok(tally)
    }

    async fn funnel(&self, tally: &Tally<'_>) -> Result<Funnel> {
        let Selection { window, filter } = self.selection;
        let silences = hosts::silences(self.store, self.organisation, *window).await?;
        let ids: BTreeSet<i64> = silences.iter().flat_map(|s| &s.device_ids).copied().collect();
        let devices =
            self.store.dictionary.devices(self.organisation, &Vec::from_iter(ids)).await?;
        Ok(Funnel {
            from: from_unix(window.from),
            to: from_unix(window.to),
            figures: tally.whole(),
            unreported: unreported::price(
                &silences,
                &HashMap::from_iter(devices),
                filter,
                &self.book,
            ),
        })
    }

    async fn table(&self, tally: &Tally<'_>, query: &TableQuery) -> Result<Table> {
        let mut numbers = BTreeSet::new();
        if !matches!(query.grouping, Grouping::Tag(_)) {
            let entries = tally.groups.iter().filter_map(|group| tally.newest_entry(group));
            numbers.extend(entries.map(|entry| entry.host_id));
        }
        let hosts = hosts::names(self.store, self.organisation, &Vec::from_iter(numbers)).await?;
        let page = rows::page(tally, query, &hosts)?;
        Ok(Table {
            from: from_unix(self.selection.window.from),
            to: from_unix(self.selection.window.to),
            rows: page.rows,
            row_count: page.count,
            next: page.next,
        })
    }
}
