//! A finished tally, which can be read as a whole or as pages of rows.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::figures::{Figures, Row, RowHost, Table};
use super::known::{Known, KnownDevice};
use super::query::{Grouping, Order, Page, Question};
use super::sieve::GroupKey;
use super::tally::Tally;
use super::totals::Totals;
use crate::clock::from_unix;
use crate::error::{Error, Result};
use crate::telemetry::Window;

pub struct Answer {
    pub(super) window: Window,
    pub(super) question: Question,
    /// Only those with some time.
    pub(super) groups: Vec<NamedGroup>,
    whole: Totals,
}

pub(super) struct NamedGroup {
    pub key: GroupKey,
    pub totals: Totals,
    /// The one that it had last.
    pub device: KnownDevice,
    pub models: Vec<String>,
}

/// Where a row sorts. A cursor is the last row's position, so a page stays right when rows before
/// it come or go.
#[derive(Serialize, Deserialize)]
struct Position<'a> {
    value: Option<f64>,
    /// Breaks ties, and is all that unpriced GPUs have.
    wasted_weight: u64,
    name: Option<&'a str>,
    /// Tells apart hosts with one name, and a host's devices.
    hardware: (i64, i32, &'a str),
}

impl Answer {
    pub(super) fn new(
        window: Window,
        question: Question,
        mut tally: Tally,
        known: &Known,
        seconds: i64,
    ) -> Self {
        let (groups, whole) = tally.take(known, Some(seconds));
        let model = |&gpu: &u32| known.devices[gpu as usize].entry.tags.get("model").cloned();
        let named = tally.sieve.keys.into_iter().zip(groups).filter_map(|(key, group)| {
            let group = group?;
            let mut models = Vec::from_iter(group.models.iter().filter_map(model));
            models.sort_unstable();
            let device = known.devices[group.newest.1 as usize].clone();
            Some(NamedGroup { key, totals: group.totals, device, models })
        });
        Self { window, question, groups: named.collect(), whole }
    }

    /// All groups together, with each GPU counted once.
    pub fn figures(&self) -> Figures {
        self.whole.figures(&self.question.measures)
    }

    pub fn table(&self, page: &Page) -> Result<Table> {
        let bytes = page.cursor.as_deref().map(|cursor| hex::decode(cursor).unwrap_or_default());
        let after = bytes.as_deref().map(Position::parse).transpose()?;
        let mut groups = self.sorted(page.order);
        if let Some(after) = &after {
            groups.retain(|group| {
                self.position(group, page.order).compare(after, page.order).is_gt()
            });
        }
        let last = groups.get(page.limit - 1).filter(|_| groups.len() > page.limit);
        Ok(Table {
            from: from_unix(self.window.from),
            to: from_unix(self.window.to),
            rows: groups.iter().take(page.limit).map(|group| self.row(group)).collect(),
            row_count: self.groups.len(),
            next: last.map(|group| self.position(group, page.order).cursor()).transpose()?,
        })
    }

    pub(super) fn sorted(&self, order: Order) -> Vec<&NamedGroup> {
        let mut groups = Vec::from_iter(self.groups.iter().map(|g| (self.position(g, order), g)));
        groups.sort_unstable_by(|(a, _), (b, _)| a.compare(b, order));
        groups.into_iter().map(|(_, group)| group).collect()
    }

    pub(super) fn row(&self, group: &NamedGroup) -> Row {
        let KnownDevice { entry, host, .. } = &group.device;
        let grouping = &self.question.grouping;
        let host = matches!(grouping, Grouping::Host | Grouping::Device).then(|| RowHost {
            id: host.id.clone(),
            name: host.name.clone(),
            tags: Arc::clone(&entry.tags),
        });
        Row {
            name: group.name().map(str::to_owned),
            host,
            index: (*grouping == Grouping::Device).then_some(entry.index),
            models: group.models.clone(),
            figures: group.totals.figures(&self.question.measures),
        }
    }

    fn position<'a>(&self, group: &'a NamedGroup, order: Order) -> Position<'a> {
        let KnownDevice { entry, host, .. } = &group.device;
        // People know a device by its host and its place there, not by its UUID.
        let (name, hardware) = match self.question.grouping {
            Grouping::Host => (group.name(), (host.number, 0, "")),
            Grouping::Device => (Some(&*host.name), (host.number, entry.index, &*entry.uuid)),
            _ => (group.name(), (0, 0, "")),
        };
        Position {
            value: order.by.and_then(|measure| measure.of(&group.totals)).map(|value| value.number),
            wasted_weight: order.by.map_or(0, |_| group.totals.wasted_weight()),
            name,
            hardware,
        }
    }
}

impl NamedGroup {
    pub fn name(&self) -> Option<&str> {
        match &self.key {
            GroupKey::Host(_) => Some(&self.device.host.name),
            GroupKey::Gpu(_) => Some(&self.device.entry.uuid),
            GroupKey::Text(text) => text.as_deref(),
            GroupKey::Workload(_) | GroupKey::Rest => None,
        }
    }
}

impl<'a> Position<'a> {
    /// What is unknown or unnamed comes last in either direction.
    fn compare(&self, other: &Self, order: Order) -> Ordering {
        let directed =
            |ordering: Ordering| if order.descending { ordering.reverse() } else { ordering };
        let by_name = || (self.name, self.hardware).cmp(&(other.name, other.hardware));
        let unnamed_last = || self.name.is_none().cmp(&other.name.is_none());
        if order.by.is_none() {
            return unnamed_last().then_with(|| directed(by_name()));
        }
        let by_value = match (self.value, other.value) {
            (Some(own), Some(other)) => directed(own.total_cmp(&other)),
            (own, other) => own.is_none().cmp(&other.is_none()),
        };
        let by_waste = Reverse(self.wasted_weight).cmp(&Reverse(other.wasted_weight));
        by_value.then(by_waste).then_with(unnamed_last).then_with(by_name)
    }

    fn cursor(&self) -> Result<String> {
        Ok(hex::encode(postcard::to_stdvec(self).map_err(anyhow::Error::from)?))
    }

    fn parse(bytes: &'a [u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(|_| {
            Error::Malformed("cursor: is not one of ours; pass a reply's next unchanged".into())
        })
    }
}
