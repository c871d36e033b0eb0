//! Keeps the cells that pass a filter, and says which group each belongs to. Tags are judged once
//! for each device and each owner, and again only when a price or a team rule starts.

use foldhash::HashMap;
use gpuherd_protocol::Tags;
use rustc_hash::FxHashMap;

use super::filter::{Filter, Verdict, holder_can_set};
use super::known::{Cells, Known, KnownDevice};
use super::query::Grouping;
use super::totals::Terms;
use crate::cost::PriceBook;
use crate::cost::carbon::CarbonBook;
use crate::error::{Error, Result};
use crate::money::Currency;
use crate::ownership::{RuleBook, RuleKey, TEAM};

/// Bounds a query's memory. Each device of the largest supported fleet can still be a row.
pub const MOST_GROUPS: usize = 150_000;

/// The organisation's settings that apply when a query runs.
pub struct Books {
    pub prices: PriceBook,
    pub rules: RuleBook,
    pub carbon: CarbonBook,
    /// Every time at which one of them changes, in order.
    pub changes: Vec<i64>,
}

impl Books {
    pub fn new(prices: PriceBook, rules: RuleBook, carbon: CarbonBook) -> Self {
        let mut changes = Vec::from_iter(prices.changes().chain(rules.changes()));
        changes.sort_unstable();
        changes.dedup();
        Self { prices, rules, carbon, changes }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GroupKey {
    Host(i64),
    /// Zero is nobody.
    Workload(i64),
    /// As [`KnownDevice::gpu`].
    Gpu(u32),
    /// A tag's value.
    Text(Option<String>),
    /// Everything that is not one of a graph's own lines.
    Rest,
}

#[derive(Clone, Copy)]
pub struct Kept {
    pub cell: u32,
    pub device: u32,
    pub group: u32,
}

pub struct Sieve<'a> {
    filter: &'a Filter,
    grouping: &'a Grouping,
    books: &'a Books,
    /// The start and the end of the time for which the views below hold.
    period: (i64, i64),
    pub devices: Vec<DeviceView>,
    /// By [`DeviceView::team_source`] first, since most fleets use only one and it stays in cache.
    owners: [Vec<OwnerView>; 5],
    by_tag_set: FxHashMap<i64, (DeviceView, Terms)>,
    pub classes: Vec<Terms>,
    class_numbers: HashMap<Terms, u32>,
    pub keys: Vec<GroupKey>,
    numbers: HashMap<GroupKey, u32>,
    /// Set when no new group may be made.
    rest: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct DeviceView {
    verdict: Verdict,
    group: u32,
    /// Where the host's team comes from: a rule, by its [`RuleKey`], or one of the two below.
    team_source: u8,
    pub class: u32,
}

const NO_TEAM: u8 = 3;
const OWN_TAG: u8 = 4;

#[derive(Clone, Copy, Default)]
struct OwnerView {
    verdict: Verdict,
    group: Option<u32>,
}

pub fn needs_owners(filter: &Filter, grouping: &Grouping) -> bool {
    filter.depends_on_holders() || matches!(grouping, Grouping::Tag(key) if holder_can_set(key))
}

impl<'a> Sieve<'a> {
    pub fn new(filter: &'a Filter, grouping: &'a Grouping, books: &'a Books) -> Self {
        Self {
            filter,
            grouping,
            books,
            period: (i64::MIN, i64::MIN),
            devices: Vec::new(),
            owners: Default::default(),
            by_tag_set: FxHashMap::default(),
            classes: Vec::new(),
            class_numbers: HashMap::default(),
            keys: Vec::new(),
            numbers: HashMap::default(),
            rest: None,
        }
    }

    /// Makes these the only groups, in this order, and puts all else in one after them.
    pub fn limit_to(&mut self, keys: &[GroupKey]) -> Result<()> {
        keys.iter().try_for_each(|key| self.group(key.clone()).map(drop))?;
        self.rest = Some(self.group(GroupKey::Rest)?);
        Ok(())
    }

    /// Of a device that the last sifting kept.
    #[inline]
    pub fn terms(&self, device: u32) -> &Terms {
        &self.classes[self.devices[device as usize].class as usize]
    }

    pub fn currency(&self) -> Currency {
        self.books.prices.currency
    }

    /// Whether the devices' terms will change at this bucket.
    pub fn expires_at(&self, bucket: i64) -> bool {
        bucket >= self.period.1
    }

    /// Buckets must come oldest first.
    pub fn sift(&mut self, known: &Known, cells: &Cells, kept: &mut Vec<Kept>) -> Result<()> {
        self.catch_up(known, cells.bucket)?;
        kept.clear();
        let passes = |view: &DeviceView| view.verdict.passes_with(Verdict::default());
        let by_workload = *self.grouping == Grouping::Workload;
        let cells_devices = (0..).zip(cells.devices.iter().copied());
        if self.owners[0].is_empty() && !by_workload && self.filter.workloads.is_none() {
            let views =
                cells_devices.map(|(cell, device)| (cell, device, &self.devices[device as usize]));
            let passing = views.filter(|(.., view)| passes(view));
            kept.extend(passing.map(|(cell, device, view)| Kept {
                cell,
                device,
                group: view.group,
            }));
            return Ok(());
        }
        for (cell, device) in cells_devices {
            let view = &self.devices[device as usize];
            let owners = &self.owners[usize::from(view.team_source)];
            let owner = cells.owners.get(cell as usize).and_then(|&slot| owners.get(slot as usize));
            let owner = owner.copied().unwrap_or_default();
            let workload = cells.rollup.workloads.id_at(cell as usize);
            if !view.verdict.passes_with(owner.verdict)
                || self.filter.workloads.as_ref().is_some_and(|only| !only.contains(&workload))
            {
                continue;
            }
            let group = match by_workload {
                true => self.group(GroupKey::Workload(workload))?,
                false => owner.group.unwrap_or(view.group),
            };
            kept.push(Kept { cell, device, group });
        }
        Ok(())
    }

    fn catch_up(&mut self, known: &Known, bucket: i64) -> Result<()> {
        if self.expires_at(bucket) {
            let next = self.books.changes.iter().find(|&&change| change > bucket);
            self.period = (bucket, next.copied().unwrap_or(i64::MAX));
            self.devices.clear();
            self.owners.iter_mut().for_each(Vec::clear);
            self.by_tag_set.clear();
        }
        let tells_devices_apart =
            self.filter.depends_on_devices() || *self.grouping == Grouping::Device;
        for device in &known.devices[self.devices.len()..] {
            let view = match self.devices.last() {
                Some(&last) if device.is_like_the_last && !tells_devices_apart => last,
                _ => self.view_device(device)?,
            };
            self.devices.push(view);
        }
        if needs_owners(self.filter, self.grouping) {
            for tags in &known.owners[self.owners[0].len()..] {
                let views = self.view_owner(tags)?;
                self.owners.iter_mut().zip(views).for_each(|(all, view)| all.push(view));
            }
        }
        Ok(())
    }

    fn view_device(&mut self, device: &KnownDevice) -> Result<DeviceView> {
        let KnownDevice { entry, host, .. } = device;
        let (mut view, terms) = match self.by_tag_set.get(&entry.tag_set_id) {
            Some(&seen) => seen,
            None => {
                let seen = self.view_host_tags(&entry.tags)?;
                *self.by_tag_set.entry(entry.tag_set_id).or_insert(seen)
            }
        };
        view.verdict = self.filter.judge_names(view.verdict, device.names());
        let (core_count, memory_total_bytes) = (entry.core_count, entry.memory_total_bytes);
        let terms = Terms { core_count, memory_total_bytes, personal: host.personal, ..terms };
        view.class = *self.class_numbers.entry(terms).or_insert_with(|| {
            self.classes.push(terms);
            self.classes.len() as u32 - 1
        });
        view.group = match self.grouping {
            Grouping::Host => self.group(GroupKey::Host(host.number))?,
            Grouping::Device => self.group(GroupKey::Gpu(device.gpu))?,
            _ => view.group,
        };
        Ok(view)
    }

    fn view_host_tags(&mut self, own: &Tags) -> Result<(DeviceView, Terms)> {
        let (Books { prices, rules, carbon, .. }, (time, _)) = (self.books, self.period);
        let tags = rules.apply(own, time);
        let value = if let Grouping::Tag(key) = self.grouping { tags.get(key) } else { None };
        let by_rule = rules.matching(own, time).map_or(NO_TEAM, |rule| rule.key as u8);
        let view = DeviceView {
            verdict: self.filter.judge_host(&tags),
            group: self.group(GroupKey::Text(value.cloned()))?,
            team_source: if own.contains_key(TEAM) { OWN_TAG } else { by_rule },
            class: 0,
        };
        let (rate, micrograms_per_kwh) = (prices.rate(own, time), carbon.micrograms_per_kwh(own));
        Ok((
            view,
            Terms {
                rate,
                commitment: prices.commitment(own, time),
                micrograms_per_kwh,
                ..Terms::default()
            },
        ))
    }

    /// A host's own `team` tag beats a rule about its holder. A rule about the host's `user`, say,
    /// does not reach a holder with another user.
    fn view_owner(&mut self, own: &Tags) -> Result<[OwnerView; 5]> {
        let tags = self.books.rules.apply(own, self.period.0);
        let mut views = [self.judge_owner(&tags, None)?; 5];
        if !own.contains_key(TEAM) && tags.contains_key(TEAM) {
            views[usize::from(OWN_TAG)] = self.judge_owner(own, None)?;
        } else if !tags.contains_key(TEAM) {
            for key in RuleKey::ALL.into_iter().filter(|key| own.contains_key(key.tag())) {
                views[key as usize] = self.judge_owner(own, Some(TEAM))?;
            }
        }
        Ok(views)
    }

    /// The holder is taken to have removed the `cleared` tag.
    fn judge_owner(&mut self, tags: &Tags, cleared: Option<&str>) -> Result<OwnerView> {
        let decides =
            |key: &str| holder_can_set(key) && (tags.contains_key(key) || cleared == Some(key));
        let group = match self.grouping {
            Grouping::Tag(key) if decides(key) => {
                Some(self.group(GroupKey::Text(tags.get(key).cloned()))?)
            }
            _ => None,
        };
        Ok(OwnerView { verdict: self.filter.judge_holder(tags, decides), group })
    }

    fn group(&mut self, key: GroupKey) -> Result<u32> {
        if let Some(number) = self.numbers.get(&key).copied().or(self.rest) {
            return Ok(number);
        }
        if self.keys.len() >= MOST_GROUPS {
            return Err(Error::Malformed(format!(
                "group: gives more than {MOST_GROUPS} rows; choose another tag or a shorter window"
            )));
        }
        self.keys.push(key.clone());
        Ok(*self.numbers.entry(key).or_insert(self.keys.len() as u32 - 1))
    }
}
