//! Lists of workloads. A large fleet runs a million in a month, so a first, light pass only ranks
//! them, and a second adds up the page's own.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Metric;
use rustc_hash::FxHashMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::figures::Figures;
use super::filter::{self, Filter};
use super::known::{Cells, Known};
use super::measure::{Derived, Measure};
use super::priced::Priced;
use super::query::{Grouping, Question};
use super::scan::Fleet;
use super::sieve::{GroupKey, Sieve};
use crate::clock::from_unix;
use crate::error::{Error, Result};
use crate::ownership::TEAM;
use crate::telemetry::workloads::{self, WorkloadEntry};
use crate::telemetry::{HOUR, Level, Window};

/// About 50 MB.
const MOST_RANKED: usize = 1_800_000;
/// The newest, of those that a search finds.
const MOST_FOUND: usize = 10_000;

const MEASURES: [Measure; 9] = [
    Measure::Derived(Derived::TotalDevices),
    Measure::Derived(Derived::GpuHours),
    Measure::Metric(Metric::WorkloadSmActivity),
    Measure::Metric(Metric::WorkloadMemory),
    Measure::Metric(Metric::WorkloadPeakMemory),
    Measure::Derived(Derived::WorkloadCoreUtilization),
    Measure::Derived(Derived::IdleShare),
    Measure::Derived(Derived::IdleCost),
    Measure::Derived(Derived::TotalCost),
];

/// Largest or latest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadOrder {
    Recent,
    GpuHours,
    Cost,
    IdleCost,
    IdleShare,
}

impl WorkloadOrder {
    pub const NAMES: [(&str, Self); 5] = [
        ("recent", Self::Recent),
        ("gpu_hours", Self::GpuHours),
        ("total_cost", Self::Cost),
        ("idle_cost", Self::IdleCost),
        ("idle_percent", Self::IdleShare),
    ];
}

#[derive(Clone, Debug)]
pub struct WorkloadQuery {
    pub filter: Filter,
    /// Words that must all be in a workload's name, id or own tags.
    pub search: String,
    pub order: WorkloadOrder,
    pub limit: usize,
    pub skip: usize,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct WorkloadTable {
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    pub rows: Vec<WorkloadRow>,
    /// Rows on all pages together.
    pub row_count: usize,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct WorkloadRow {
    #[serde(flatten)]
    pub workload: WorkloadEntry,
    /// Its own tag, else its host's, else by the team rules.
    pub team: Option<String>,
    pub models: Vec<String>,
    #[serde(flatten)]
    pub figures: Figures,
}

impl WorkloadQuery {
    pub fn top(filter: &Filter, order: WorkloadOrder, limit: usize) -> Self {
        Self { filter: filter.clone(), search: String::new(), order, limit, skip: 0 }
    }
}

impl Fleet<'_> {
    /// With no window, a search looks as far back as its matches go.
    pub async fn workloads(
        &self,
        window: Option<Window>,
        query: &WorkloadQuery,
    ) -> Result<WorkloadTable> {
        let Self { store, organisation, .. } = *self;
        let (mut filter, words) = (query.filter.clone(), filter::words(&query.search)?);
        let mut within = window.map_or_else(|| super::window(store, None, None), Ok)?;
        if !words.is_empty() {
            let kept = Window { from: within.to - store.retention.rollup_seconds(), ..within };
            let found =
                workloads::search(store, organisation, &words, window.unwrap_or(kept), MOST_FOUND)
                    .await?;
            if let Some(&(_, first_time)) = found.last().filter(|_| window.is_none()) {
                within.from = Level::Quarter.floor(first_time.clamp(kept.from, within.from));
            }
            filter = filter.of_workloads(found.into_iter().map(|(number, _)| number));
        }
        let (ranked, row_count) = self.rank(within, &filter, query).await?;
        let end = query.skip + ranked.len();
        Ok(WorkloadTable {
            from: from_unix(within.from),
            to: from_unix(within.to),
            rows: self.workload_rows(within, &filter, &ranked).await?,
            row_count,
            next: (end < row_count).then(|| end.to_string()),
        })
    }

    /// One workload over its whole life, or over as much of it as is kept, and that window.
    pub async fn workload(&self, number: i64) -> Result<(WorkloadRow, Window)> {
        let missing =
            |why| Error::NotFound(format!("workload {number} {why}; search for it by name or id"));
        let entry = workloads::entries(self.store, self.organisation, &[number]).await?.pop();
        let entry = entry.ok_or_else(|| missing("does not exist"))?;
        let now = self.store.clock.unix();
        let from =
            entry.started_at.timestamp().max(now - self.store.retention.rollup_seconds() + HOUR);
        let to = entry.ended_at.map_or(now, |time| time.timestamp()).max(from + 1);
        let life = Window { from, to }.snapped(self.store.retention.minutes_kept_from(now));
        // A late sample can lie up to a quarter of an hour outside its dates.
        let slack = Level::Quarter.seconds();
        let widened = Window {
            from: Level::Quarter.floor(from - slack),
            to: Level::Quarter.ceil(to + slack),
        };
        let row = self.workload_rows(widened, &Filter::default(), &[number]).await?.pop();
        Ok((row.ok_or_else(|| missing("is too new or too old to have figures"))?, life))
    }

    /// The page's numbers in order, and how many there are in all.
    async fn rank(
        &self,
        window: Window,
        filter: &Filter,
        query: &WorkloadQuery,
    ) -> Result<(Vec<i64>, usize)> {
        let mut plan = self.plan(window, &[Question::new(filter, Grouping::Workload, &[])]).await?;
        let coverage = self.coverage(window).await?;
        plan.cuts.extend(&coverage.changes);
        let (mut sieve, mut kept) = (Sieve::new(filter, &Grouping::Whole, &self.books), Vec::new());
        // Hosts report at different moments, which must not shuffle the workloads that are running.
        let current_from = self.store.clock.unix() - 3 * Level::Minute.seconds();
        // What to sort by, and then what breaks ties.
        let mut scores: FxHashMap<i64, [f64; 2]> = FxHashMap::default();
        let add = |known: &Known, cells: &Cells| {
            sieve.sift(known, cells, &mut kept)?;
            for kept in &kept {
                let (number, time) = (
                    cells.rollup.workloads.id_at(kept.cell as usize),
                    cells.rollup.time.at(kept.cell as usize),
                );
                let terms = sieve.terms(kept.device);
                let cost = |weight| {
                    Priced::new(weight, terms.rate, coverage.cover(terms.commitment, cells.bucket))
                        .cost as f64
                };
                let (total, idle) = (time.total as f64, time.idle as f64);
                let [first, second] = scores.entry(number).or_default();
                (*first, *second) = match query.order {
                    WorkloadOrder::Recent => (cells.bucket.min(current_from) as f64, 0.0),
                    WorkloadOrder::GpuHours => (*first + total, 0.0),
                    WorkloadOrder::Cost => (*first + cost(time.total), *second + total),
                    WorkloadOrder::IdleCost => (*first + cost(time.idle), *second + idle),
                    WorkloadOrder::IdleShare => (*first + idle, *second + total),
                };
            }
            match scores.len() {
                ..MOST_RANKED => Ok(()),
                _ => Err(Error::Malformed(format!(
                    "from: gives over {MOST_RANKED} workloads; shorten the window, or filter"
                ))),
            }
        };
        drop(self.scan(&plan, add).await?);
        scores.remove(&0);
        let is_share = query.order == WorkloadOrder::IdleShare;
        // Scores are never negative, so their bits sort as they do.
        let key = |(number, [first, second]): (i64, [f64; 2])| {
            let first = if is_share { first / second } else { first };
            std::cmp::Reverse((first.to_bits(), second.to_bits(), number))
        };
        let mut order = Vec::from_iter(scores.into_iter().map(key));
        let (count, end) = (order.len(), query.skip.saturating_add(query.limit));
        if end < count {
            order.select_nth_unstable(end);
            order.truncate(end);
        }
        order.sort_unstable();
        Ok((order.into_iter().skip(query.skip).map(|key| key.0.2).collect(), count))
    }

    async fn workload_rows(
        &self,
        window: Window,
        filter: &Filter,
        numbers: &[i64],
    ) -> Result<Vec<WorkloadRow>> {
        let filter = filter.of_workloads(numbers.iter().copied());
        let answer =
            self.answer(window, Question::new(&filter, Grouping::Workload, &MEASURES)).await?;
        let entries = workloads::entries(self.store, self.organisation, numbers).await?;
        let row = |&number: &i64| {
            let group =
                answer.groups.iter().find(|group| group.key == GroupKey::Workload(number))?;
            let workload = entries.iter().find(|entry| entry.number == number)?.clone();
            let last =
                workload.ended_at.map_or(window.to, |time| time.timestamp().min(window.to)) - 1;
            let mut tags = group.device.entry.tags.as_ref().clone();
            tags.extend(workload.tags.clone());
            // As for its cost: a tag, then a rule about the holder, then one about the host.
            let ruled = |tags| self.books.rules.apply(tags, last).get(TEAM).cloned();
            let team =
                tags.get(TEAM).cloned().or_else(|| ruled(&workload.tags)).or_else(|| ruled(&tags));
            let (models, figures) = (group.models.clone(), group.totals.figures(&MEASURES));
            Some(WorkloadRow { workload, team, models, figures })
        };
        Ok(numbers.iter().filter_map(row).collect())
    }
}
