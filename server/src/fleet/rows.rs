//! Orders a tally's groups and turns one page of them into rows.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use gpuherd_protocol::{Aggregation, Metric, Readings};
use serde::{Deserialize, Serialize};

use super::figures::{Devices, Row, RowHost};
use super::query::{Grouping, Order, TableQuery};
use super::tally::{Group, GroupName, Tally};
use crate::error::{Error, Result};
use crate::telemetry::WHOLE;

/// Each host's own id and its name, by number.
pub type HostNames = HashMap<i64, (String, String)>;

/// Where a row sorts. A cursor is the last row's position, so a page stays right when rows before
/// it come or go.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Position {
    waste: Reverse<(u128, u64)>,
    unnamed: bool,
    name: String,
    host: i64,
}

pub struct Rows {
    pub rows: Vec<Row>,
    pub count: usize,
    pub next: Option<String>,
}

pub fn page(tally: &Tally, query: &TableQuery, hosts: &HostNames) -> Result<Rows> {
    let after = query.page.cursor.as_deref().map(Position::parse).transpose()?;
    let used = tally.groups.iter().enumerate().filter(|(_, group)| group.newest.is_some());
    let mut order: Vec<(Position, usize)> = used
        .map(|(number, group)| (Position::of(group, query.page.order, hosts), number))
        .collect();
    let count = order.len();
    order.retain(|(position, _)| after.as_ref().is_none_or(|after| position > after));
    order.sort_unstable();
    let more = order.len() > query.page.limit;
    order.truncate(query.page.limit);
    let next = order.last().filter(|_| more).map(|(position, _)| position.cursor()).transpose()?;

    let mut gpus: HashMap<usize, (Devices, BTreeSet<&String>)> =
        order.iter().map(|&(_, number)| (number, Default::default())).collect();
    for (&(number, gpu), time) in &tally.gpu_times {
        if let Some((devices, models)) = gpus.get_mut(&number) {
            time.count_in(devices);
            models.extend(tally.gpus[gpu].tags.get("model"));
        }
    }
    let row = |(position, number): (Position, usize)| {
        let group = &tally.groups[number];
        let (devices, models) = gpus.remove(&number).unwrap_or_default();
        let entry =
            tally.newest_entry(group).filter(|_| !matches!(query.grouping, Grouping::Tag(_)));
        let host = entry.and_then(|entry| {
            let (id, name) = hosts.get(&entry.host_id)?.clone();
            let mut tags = entry.tags.as_ref().clone();
            tags.remove("model");
            Some(RowHost { id, name, tags })
        });
        let (metrics, totals, estimated_metrics) = readings(group, &query.metrics);
        Row {
            name: (!position.unnamed).then_some(position.name),
            host,
            index: entry.filter(|_| query.grouping == Grouping::Device).map(|entry| entry.index),
            models: models.into_iter().cloned().collect(),
            figures: group.totals.figures(devices),
            metrics,
            totals,
            estimated_metrics,
        }
    };
    Ok(Rows { rows: order.into_iter().map(row).collect(), count, next })
}

fn readings(group: &Group, metrics: &[Metric]) -> (Readings, Readings, Vec<&'static str>) {
    let (mut means, mut sums, mut estimated) =
        (Readings::default(), Readings::default(), Vec::new());
    for (&metric, total) in metrics.iter().zip(&group.metrics).filter(|(_, t)| t.present > 0) {
        let (readings, divisor) = match metric.spec().aggregation {
            Aggregation::Mean => (&mut means, total.present as f64),
            Aggregation::Sum => (&mut sums, f64::from(WHOLE)),
        };
        readings.set(metric, metric.from_steps(total.sum / divisor));
        estimated.extend(total.estimated.then_some(metric.name()));
    }
    (means, sums, estimated)
}

impl Position {
    fn of(group: &Group, order: Order, hosts: &HostNames) -> Self {
        let (name, host) = match &group.name {
            GroupName::Host(host) => (hosts.get(host).map(|(_, name)| name.clone()), *host),
            GroupName::Text(text) => (text.clone(), 0),
        };
        let waste = Reverse(if order == Order::Waste { group.totals.waste() } else { (0, 0) });
        Self { waste, unnamed: name.is_none(), name: name.unwrap_or_default(), host }
    }

    fn cursor(&self) -> Result<String> {
        Ok(hex::encode(postcard::to_stdvec(self).map_err(anyhow::Error::from)?))
    }

    fn parse(cursor: &str) -> Result<Self> {
        let position = hex::decode(cursor).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
        position.ok_or_else(|| {
            Error::Malformed("cursor: is not one of ours; pass a reply's next unchanged".into())
        })
    }
}
