//! Adds rollups into the groups of a query. Pure: it is told what ids mean, and asks for nothing.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use gpuherd_protocol::{Metric, Tags};
use rustc_hash::FxHashMap;

use super::figures::{Devices, Figures};
use super::filter::{Filter, Verdict, holder_can_set};
use super::query::Grouping;
use super::totals::{GpuTime, Totals};
use crate::cost::{PriceBook, Rate};
use crate::error::{Error, Result};
use crate::telemetry::{DeviceEntry, Rollup};

/// Bounds a query's memory. Each device of the largest supported fleet can still be a row.
const MOST_GROUPS: usize = 150_000;

pub struct Tally<'a> {
    filter: &'a Filter,
    grouping: Option<&'a Grouping>,
    metric_count: usize,
    book: &'a PriceBook,
    devices: FxHashMap<i64, DeviceView>,
    /// `None` when no holder's tags could change the answer.
    owners: Option<FxHashMap<i64, OwnerView>>,
    /// By tag set and price period.
    rates: FxHashMap<(i64, usize), Option<Rate>>,
    gpu_numbers: HashMap<String, usize>,
    group_numbers: HashMap<GroupName, usize>,
    metric_places: [usize; Metric::COUNT],
    /// One entry for each distinct UUID.
    pub gpus: Vec<Arc<DeviceEntry>>,
    /// Includes groups to which nothing was added.
    pub groups: Vec<Group>,
    /// By group and GPU.
    pub gpu_times: FxHashMap<(usize, usize), GpuTime>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum GroupName {
    Host(i64),
    Text(Option<String>),
}

pub struct Group {
    pub name: GroupName,
    pub totals: Totals,
    /// In the order of the query's metrics. Empty until something is added.
    pub metrics: Vec<MetricTotal>,
    /// The bucket and the device entry of the newest cell.
    pub newest: Option<(i64, i64)>,
}

/// Floats, since a fleet's sums pass 64 bits and a mean needs no exactness.
#[derive(Clone, Copy, Default)]
pub struct MetricTotal {
    pub sum: f64,
    pub present: u64,
    pub estimated: bool,
}

struct DeviceView {
    entry: Arc<DeviceEntry>,
    verdict: Verdict,
    group: usize,
    gpu: usize,
}

#[derive(Clone, Copy, Default)]
struct OwnerView {
    verdict: Verdict,
    group: Option<usize>,
}

impl<'a> Tally<'a> {
    pub fn new(
        filter: &'a Filter,
        grouping: Option<&'a Grouping>,
        metrics: &[Metric],
        book: &'a PriceBook,
    ) -> Self {
        let by_holder = matches!(grouping, Some(Grouping::Tag(key)) if holder_can_set(key));
        let nobody = || FxHashMap::from_iter([(0, OwnerView::default())]);
        let mut metric_places = [0; Metric::COUNT];
        metrics.iter().enumerate().for_each(|(at, &metric)| metric_places[metric as usize] = at);
        Self {
            filter,
            grouping,
            metric_count: metrics.len(),
            book,
            devices: FxHashMap::default(),
            owners: (by_holder || filter.depends_on_holders()).then(nobody),
            rates: FxHashMap::default(),
            gpu_numbers: HashMap::new(),
            group_numbers: HashMap::new(),
            metric_places,
            gpus: Vec::new(),
            groups: Vec::new(),
            gpu_times: FxHashMap::default(),
        }
    }

    /// The devices and the owners that must be learnt before this rollup can be added.
    pub fn unknown_ids(&self, rollup: &Rollup) -> (Vec<i64>, Vec<i64>) {
        let distinct = |mut ids: Vec<i64>| {
            ids.sort_unstable();
            ids.dedup();
            ids
        };
        let devices = rollup.keys.chunk_by(|a, b| a.device == b.device).map(|run| run[0].device);
        let owners = self.owners.iter().flat_map(|known| {
            rollup.keys.iter().map(|key| key.owner).filter(|id| !known.contains_key(id))
        });
        (devices.filter(|id| !self.devices.contains_key(id)).collect(), distinct(owners.collect()))
    }

    pub fn learn_device(&mut self, id: i64, entry: Arc<DeviceEntry>) -> Result<()> {
        let group = self.group(match self.grouping {
            None => GroupName::Text(None),
            Some(Grouping::Host) => GroupName::Host(entry.host_id),
            Some(Grouping::Device) => GroupName::Text(Some(entry.uuid.clone())),
            Some(Grouping::Tag(key)) => GroupName::Text(entry.tags.get(key).cloned()),
        })?;
        let gpu = *self.gpu_numbers.entry(entry.uuid.clone()).or_insert_with(|| {
            self.gpus.push(Arc::clone(&entry));
            self.gpus.len() - 1
        });
        let verdict = self.filter.judge_host(&entry.tags);
        self.devices.insert(id, DeviceView { entry, verdict, group, gpu });
        Ok(())
    }

    pub fn learn_owner(&mut self, id: i64, tags: &Tags) -> Result<()> {
        let value = match self.grouping {
            Some(Grouping::Tag(key)) if holder_can_set(key) => tags.get(key),
            _ => None,
        };
        let group =
            value.map(|value| self.group(GroupName::Text(Some(value.clone())))).transpose()?;
        let view = OwnerView { verdict: self.filter.judge_holder(tags), group };
        self.owners.get_or_insert_default().insert(id, view);
        Ok(())
    }

    pub fn add(&mut self, bucket: i64, rollup: &Rollup) -> Result<()> {
        let period = self.book.period(bucket);
        let mut included = Vec::new();
        let mut cells = rollup.times.iter().enumerate();
        for run in rollup.keys.chunk_by(|a, b| a.device == b.device) {
            let id = run[0].device;
            let device = self.devices.get(&id).context("a rollup names an unknown device")?;
            let rate = *(self.rates.entry((device.entry.tag_set_id, period)))
                .or_insert_with(|| self.book.rate(&device.entry.tags, bucket));
            for (key, (at, time)) in run.iter().zip(&mut cells) {
                let owner = match &self.owners {
                    None => OwnerView::default(),
                    Some(all) => *all.get(&key.owner).context("a rollup names an unknown owner")?,
                };
                if !device.verdict.passes_with(owner.verdict) {
                    continue;
                }
                let number = owner.group.unwrap_or(device.group);
                let group = &mut self.groups[number];
                group.totals.add(time, rate);
                group.newest = group.newest.max(Some((bucket, id)));
                self.gpu_times.entry((number, device.gpu)).or_default().add(time);
                if self.metric_count > 0 {
                    group.metrics.resize(self.metric_count, MetricTotal::default());
                    included.push((at, number));
                }
            }
        }
        for (metric, column) in &rollup.metrics {
            let place = self.metric_places[*metric as usize];
            for &(at, number) in &included {
                let (total, sums) = (&mut self.groups[number].metrics[place], column[at]);
                total.sum += sums.sum as f64;
                total.present += sums.present;
                total.estimated |= sums.estimated > 0;
            }
        }
        Ok(())
    }

    /// All groups together, with each GPU counted once.
    pub fn whole(&self) -> Figures {
        let mut totals = Totals::default();
        self.groups.iter().for_each(|group| totals.merge(&group.totals));
        let mut gpus = vec![GpuTime::default(); self.gpus.len()];
        self.gpu_times.iter().for_each(|(&(_, gpu), time)| gpus[gpu].merge(time));
        let mut devices = Devices::default();
        gpus.iter().for_each(|gpu| gpu.count_in(&mut devices));
        totals.figures(devices)
    }

    /// The device entry that a group saw last.
    pub fn newest_entry(&self, group: &Group) -> Option<&DeviceEntry> {
        Some(&self.devices.get(&group.newest?.1)?.entry)
    }

    fn group(&mut self, name: GroupName) -> Result<usize> {
        if let Some(&number) = self.group_numbers.get(&name) {
            return Ok(number);
        }
        if self.groups.len() >= MOST_GROUPS {
            return Err(Error::Malformed(format!(
                "group: gives more than {MOST_GROUPS} rows; choose another tag or a shorter window"
            )));
        }
        self.group_numbers.insert(name.clone(), self.groups.len());
        self.groups.push(Group {
            name,
            totals: Totals::default(),
            metrics: Vec::new(),
            newest: None,
        });
        Ok(self.groups.len() - 1)
    }
}
