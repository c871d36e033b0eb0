//! Runs questions: reads the window's rollups once, for however many are asked.

use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio::sync::{Mutex, MutexGuard, SemaphorePermit};

use super::answer::Answer;
use super::coverage::Coverage;
use super::filter::Filter;
use super::keys::{is_standard_key, tag_keys};
use super::known::{Cells, Known};
use super::measure::{Measure, metrics_for};
use super::query::{Grouping, Question};
use super::sieve::{Books, Sieve, needs_owners};
use super::tally::Tally;
use crate::accounts::{Audience, OrganisationId};
use crate::cost::PriceBook;
use crate::cost::carbon::{self, CarbonBook};
use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::ownership;
use crate::telemetry::rollups::{Bucket, Plan, Scan};
use crate::telemetry::{Level, Store, Wanted, Window, hosts, tags, workloads};

/// A query keeps a core busy and can hold two connections.
static QUERIES: Gate = Gate::new(4, "fleet queries");
/// More than this are in every block anyway.
const WORKLOADS_WORTH_LOCATING: usize = 200;

/// One organisation's fleet, for the length of a request.
pub struct Fleet<'a> {
    pub(super) store: &'a Store,
    pub(super) organisation: OrganisationId,
    pub(super) books: Books,
    /// Learnt by the first scan, and kept for those after it.
    pub(super) known: Mutex<Known>,
    last_coverage: Mutex<Option<(Window, Arc<Coverage>)>>,
    _slot: SemaphorePermit<'static>,
}

impl<'a> Fleet<'a> {
    /// Waits for its turn. A request must not open two.
    pub async fn open(store: &'a Store, audience: Audience) -> Result<Self> {
        let organisation = audience.organisation;
        let slot = QUERIES.enter().await?;
        let books = Books::new(
            PriceBook::load(&store.pool, audience).await?,
            ownership::book(&store.pool, organisation).await?,
            CarbonBook::new(carbon::list(&store.pool, organisation).await?),
        );
        let (known, last_coverage) = (Mutex::new(Known::new()), Mutex::default());
        Ok(Self { store, organisation, books, known, last_coverage, _slot: slot })
    }

    pub async fn answer(&self, window: Window, question: Question) -> Result<Answer> {
        Ok(self.answers(window, vec![question]).await?.swap_remove(0))
    }

    /// In order, and all from one snapshot, so that they add up.
    pub async fn answers(&self, window: Window, questions: Vec<Question>) -> Result<Vec<Answer>> {
        let mut plan = self.plan(window, &questions).await?;
        let coverage = self.coverage(window).await?;
        plan.cuts.extend(&coverage.changes);
        let mut tallies = Vec::from_iter(questions.iter().map(|question| {
            let sieve = Sieve::new(&question.filter, &question.grouping, &self.books);
            Tally::new(sieve, &coverage, metrics_for(&question.measures), true)
        }));
        let add = |known: &Known, cells: &Cells| {
            tallies.iter_mut().try_for_each(|tally| tally.add(known, cells))
        };
        let reported = self.reported_part(window, &questions);
        let (known, reported) = tokio::try_join!(self.scan(&plan, add), reported)?;
        let finish = |(tally, question): (Tally, &Question)| {
            Answer::new(window, question.clone(), tally, &known, reported.to - reported.from)
        };
        Ok(tallies.into_iter().zip(&questions).map(finish).collect())
    }

    /// What rates and averages are taken over, so that a young fleet's are not thinned out. It is
    /// looked up only if one of the measures is such.
    pub(super) async fn reported_part(
        &self,
        window: Window,
        questions: &[Question],
    ) -> Result<Window> {
        let is_such = |measure: &Measure| measure.counts_gpus() || measure.is_amount();
        match questions.iter().any(|question| question.measures.iter().any(is_such)) {
            true => hosts::reported_part(self.store, self.organisation, window).await,
            false => Ok(window),
        }
    }

    /// The least that must be read to answer these.
    pub(super) async fn plan(&self, window: Window, questions: &[Question]) -> Result<Plan> {
        let mut blocks = Some(Vec::new());
        let mut wanted = Wanted { states: true, ..Wanted::default() };
        for Question { filter, grouping, .. } in questions {
            self.check_keys(filter, grouping).await?;
            wanted.owners |= needs_owners(filter, grouping);
            wanted.workloads |= filter.workloads.is_some() || *grouping == Grouping::Workload;
            if let Some(so_far) = blocks {
                blocks = self.blocks(filter, window).await?.map(|more| [so_far, more].concat());
            }
        }
        wanted.metrics = metrics_for(questions.iter().flat_map(|question| &question.measures));
        let cuts = self.books.changes.clone();
        let plan = Plan { window, coarsest: Level::SixHours, cuts, blocks, wanted };
        plan.check_size(self.store, self.organisation).await?;
        Ok(plan)
    }

    pub(super) async fn scan(
        &self,
        plan: &Plan,
        mut add: impl FnMut(&Known, &Cells) -> Result<()>,
    ) -> Result<MutexGuard<'_, Known>> {
        let mut known = self.known.lock().await;
        let mut scan = Scan::begin(self.store, self.organisation, plan).await?;
        let mut rows = scan.rows();
        while let Some(Bucket { window, rollup }) = rows.try_next().await? {
            let cells = known.place(self.store, self.organisation, (window.from, rollup)).await?;
            add(&known, &cells)?;
        }
        Ok(known)
    }

    /// It takes a reading of its own of the whole fleet, and so is kept for the next question.
    pub(super) async fn coverage(&self, window: Window) -> Result<Arc<Coverage>> {
        let commitments = &self.books.prices.commitments;
        if commitments.iter().all(|own| window.intersection(own.term()).seconds() == 0) {
            return Ok(Arc::default());
        }
        let mut kept = self.last_coverage.lock().await;
        if let Some((_, coverage)) = kept.as_ref().filter(|(known, _)| *known == window) {
            return Ok(Arc::clone(coverage));
        }
        let mut coverage = Coverage::new(commitments, window, self.store.clock.unix());
        let (everything, mut cells_kept) = (Filter::default(), Vec::new());
        let mut sieve = Sieve::new(&everything, &Grouping::Whole, &self.books);
        let add = |known: &Known, cells: &Cells| {
            sieve.sift(known, cells, &mut cells_kept)?;
            for own in &cells_kept {
                if let Some(commitment) = sieve.terms(own.device).commitment {
                    let weight = cells.rollup.time.total.at(own.cell as usize);
                    coverage.add_reported(commitment, cells.bucket, weight);
                }
            }
            Ok(())
        };
        let wanted = Wanted { merged: true, ..Wanted::default() };
        let plan = Plan { window, coarsest: Level::Hour, cuts: Vec::new(), blocks: None, wanted };
        drop(self.scan(&plan, add).await?);
        coverage.find_changes(window);
        Ok(Arc::clone(&kept.insert((window, Arc::new(coverage))).1))
    }

    /// `None` is all of them.
    async fn blocks(&self, filter: &Filter, window: Window) -> Result<Option<Vec<i32>>> {
        let Self { store, organisation, .. } = *self;
        if !filter.hosts.is_empty() || !filter.devices.is_empty() {
            let places =
                hosts::places(store, organisation, &filter.hosts, &filter.devices, window).await?;
            return Ok(Some(places.iter().map(|place| place.block).collect()));
        }
        let few = filter.workloads.as_ref().filter(|only| only.len() <= WORKLOADS_WORTH_LOCATING);
        let Some(numbers) = few else { return Ok(None) };
        let numbers = Vec::from_iter(numbers.iter().copied());
        let entries = workloads::entries(store, organisation, &numbers).await?;
        Ok(Some(entries.into_iter().flat_map(|entry| entry.blocks).collect()))
    }

    /// A misspelt key would otherwise look like an idle fleet, or like one large untagged group.
    pub async fn check_keys(&self, filter: &Filter, grouping: &Grouping) -> Result<()> {
        let mut keys = Vec::from_iter(filter.keys().map(|key| ("tag", key)));
        if let Grouping::Tag(key) = grouping {
            keys.push(("group", key));
        }
        for (field, key) in keys {
            if !is_standard_key(key)
                && !tags::exists(self.store, self.organisation, key, None).await?
            {
                let known = tag_keys(self.store, self.organisation).await?;
                return Err(Error::Malformed(format!(
                    "{field}: no host or workload has a tag named {key:?}; use one of {}",
                    known[..known.len().min(40)].join(", ")
                )));
            }
        }
        Ok(())
    }
}
