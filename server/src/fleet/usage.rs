//! The whole fleet's time and cost by period, pool, team and tag: what statements are made from.

use foldhash::HashMap;
use gpuherd_protocol::Metric;
use gpuherd_scheduler::PoolName;
use rustc_hash::FxHashMap;

use super::filter::Filter;
use super::known::{Cells, Known};
use super::priced::Priced;
use super::query::{Grouping, Question};
use super::scan::Fleet;
use super::sieve::{GroupKey, Sieve};
use super::totals::{Measured, energy};
use super::unreported::{Beside, DevicesOfHosts};
use crate::cost::calendar::span;
use crate::error::{Error, Result};
use crate::ownership::TEAM;
use crate::telemetry::{MetricColumns, Rollup};

/// About 300 MB: a month of 5,000 users who each work in a dozen pools every day.
const MOST_USES: usize = 2_000_000;

pub struct Usage {
    pub pools: Vec<PoolName>,
    pub teams: Vec<Option<String>>,
    /// One for each key that was asked for. Each has all of the time.
    pub breakdowns: Vec<Breakdown>,
    /// All of it, added up without regard to any key.
    pub reported: Priced,
    pub beside: Beside,
}

pub struct Breakdown {
    pub key: String,
    /// The tag's values.
    pub groups: Vec<Option<String>>,
    /// In order of place.
    pub uses: Vec<(Place, Use)>,
}

/// Each number is a place in its list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub period: u32,
    pub pool: u32,
    pub team: u32,
    pub group: u32,
    /// Otherwise it is unallocated, and has its host's tags.
    pub is_held: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Use {
    pub time: Priced,
    /// In the unit of its cost.
    pub idle_cost: u128,
    /// Each with the weight that it is known for.
    pub energy_kwh: (f64, u64),
    pub co2e_tonnes: (f64, u64),
}

impl Use {
    #[inline]
    fn add(&mut self, other: &Self) {
        self.time.add(other.time);
        self.idle_cost += other.idle_cost;
        for (own, more) in
            [(&mut self.energy_kwh, other.energy_kwh), (&mut self.co2e_tonnes, other.co2e_tonnes)]
        {
            *own = (own.0 + more.0, own.1 + more.1);
        }
    }
}

/// One key's sums.
struct Sums<'a> {
    /// `None` for teams, whose sieve all keys share.
    sieve: Option<Sieve<'a>>,
    /// For the period that is being read, which keeps it small enough to stay in cache.
    open: FxHashMap<Place, Use>,
    done: Vec<(Place, Use)>,
}

impl Sums<'_> {
    fn end_period(&mut self) {
        let first = self.done.len();
        self.done.extend(self.open.drain());
        self.done[first..].sort_unstable_by_key(|(place, _)| *place);
    }
}

#[derive(Default)]
struct Pools {
    names: Vec<PoolName>,
    numbers: HashMap<(String, String), u32>,
    /// By device slot.
    of_devices: Vec<u32>,
}

impl Pools {
    fn learn(&mut self, known: &Known) {
        for device in &known.devices[self.of_devices.len()..] {
            let tag = |key| device.entry.tags.get(key).cloned().unwrap_or_default();
            let number = self.numbers.entry((tag("cluster"), tag("model"))).or_insert_with(|| {
                self.names.push(PoolName { cluster: tag("cluster"), model: tag("model") });
                self.names.len() as u32 - 1
            });
            self.of_devices.push(*number);
        }
    }
}

impl Fleet<'_> {
    /// A misspelt key would otherwise look like one large untagged group.
    pub async fn check_key(&self, key: &str) -> Result<()> {
        self.check_keys(&Filter::default(), &Grouping::tag(key)).await
    }

    /// For the periods between `edges`. Those inside the window are on quarter-hours. A silent host has
    /// the GPUs that `silent_devices` gives it, or else those that it had last.
    pub async fn usage(
        &self,
        edges: &[i64],
        keys: &[&str],
        silent_devices: DevicesOfHosts,
    ) -> Result<Usage> {
        let (everything, by_team) = (Filter::default(), Grouping::tag(TEAM));
        let question = Question::new(&everything, by_team.clone(), &[]);
        let (mut plan, coverage) =
            (self.plan(span(edges), &[question]).await?, self.coverage(span(edges)).await?);
        (plan.wanted.merged, plan.wanted.metrics) = (true, vec![Metric::Power, Metric::Energy]);
        plan.cuts.extend(coverage.changes.iter().chain(edges));

        let groupings = Vec::from_iter(keys.iter().map(|key| Grouping::tag(key)));
        let mut teams = Sieve::new(&everything, &by_team, &self.books);
        let mut all = Vec::from_iter(groupings.iter().map(|grouping| Sums {
            sieve: (*grouping != by_team).then(|| Sieve::new(&everything, grouping, &self.books)),
            open: FxHashMap::default(),
            done: Vec::new(),
        }));
        let (mut pools, mut reported, mut period) = (Pools::default(), Priced::default(), 0);
        let (mut of_teams, mut of_groups, mut uses) = (Vec::new(), Vec::new(), Vec::new());
        let add = |known: &Known, cells: &Cells| {
            while cells.bucket >= edges[period as usize + 1] {
                all.iter_mut().for_each(Sums::end_period);
                period += 1;
            }
            pools.learn(known);
            teams.sift(known, cells, &mut of_teams)?;
            let readings =
                [Metric::Energy, Metric::Power].map(|metric| Readings::of(&cells.rollup, metric));
            uses.clear();
            for kept in &of_teams {
                let (cell, terms) = (kept.cell as usize, teams.terms(kept.device));
                let (time, cover) =
                    (cells.rollup.time.at(cell), coverage.cover(terms.commitment, cells.bucket));
                let (kwh, known_weight) = energy(readings[0].at(cell), readings[1].at(cell));
                for (is_held, weight) in
                    [(true, time.total - time.unallocated), (false, time.unallocated)]
                {
                    if weight == 0 {
                        continue;
                    }
                    let share = weight as f64 / time.total as f64;
                    let energy_kwh = (kwh * share, (known_weight as f64 * share).round() as u64);
                    let co2e = terms
                        .micrograms_per_kwh
                        .map(|rate| (energy_kwh.0 * rate as f64 / 1e12, energy_kwh.1));
                    let own = Use {
                        time: Priced::new(weight, terms.rate, cover),
                        idle_cost: Priced::new(
                            if is_held { time.idle } else { 0 },
                            terms.rate,
                            cover,
                        )
                        .cost,
                        co2e_tonnes: co2e.unwrap_or_default(),
                        energy_kwh,
                    };
                    reported.add(own.time);
                    let (pool, team) = (pools.of_devices[kept.device as usize], kept.group);
                    uses.push((cell, Place { period, pool, team, group: team, is_held }, own));
                }
            }
            for (Sums { sieve, open, done }, key) in all.iter_mut().zip(keys) {
                // With no filter, a sieve keeps every cell in its place.
                sieve.iter_mut().try_for_each(|sieve| sieve.sift(known, cells, &mut of_groups))?;
                let groups = if sieve.is_some() { &of_groups } else { &of_teams };
                for (cell, place, own) in &uses {
                    open.entry(Place { group: groups[*cell].group, ..*place })
                        .or_default()
                        .add(own);
                }
                if open.len() + done.len() > MOST_USES {
                    return Err(Error::Malformed(format!(
                        "by: {key} gives over {MOST_USES} daily lines; choose a tag with fewer values"
                    )));
                }
            }
            Ok(())
        };
        drop(self.scan(&plan, add).await?);

        let teams = names(teams);
        let breakdown = |(mut sums, key): (Sums, &&str)| {
            sums.end_period();
            Breakdown {
                key: (*key).to_owned(),
                groups: sums.sieve.map_or_else(|| teams.clone(), names),
                uses: sums.done,
            }
        };
        let breakdowns = all.into_iter().zip(keys).map(breakdown).collect();
        let beside = self.beside(edges, &everything, silent_devices).await?;
        Ok(Usage { pools: pools.names, teams, breakdowns, reported, beside })
    }
}

pub(super) fn names(sieve: Sieve) -> Vec<Option<String>> {
    sieve
        .keys
        .into_iter()
        .map(|key| if let GroupKey::Text(text) = key { text } else { None })
        .collect()
}

struct Readings<'a>(&'a Rollup, Option<&'a MetricColumns>);

impl<'a> Readings<'a> {
    fn of(rollup: &'a Rollup, metric: Metric) -> Self {
        Self(rollup, rollup.metrics.iter().find(|own| own.metric == metric))
    }

    #[inline]
    fn at(&self, cell: usize) -> Measured {
        let Self(rollup, Some(columns)) = self else { return Measured::default() };
        let present = rollup.time.total.at(cell).saturating_sub(columns.missing.at(cell));
        Measured { value: columns.value.at(cell) as f64, present, estimated: false }
    }
}
