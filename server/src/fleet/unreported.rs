//! Prices the time in which hosts were silent. Nobody knows who held those GPUs, so they go by
//! their host's tags.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::figures::{Devices, Unreported};
use super::filter::{Filter, Verdict};
use super::totals::Totals;
use crate::cost::PriceBook;
use crate::telemetry::hosts::Silence;
use crate::telemetry::{DeviceEntry, Time, WHOLE, Window};

pub fn price(
    silences: &[Silence],
    devices: &HashMap<i64, Arc<DeviceEntry>>,
    filter: &Filter,
    book: &PriceBook,
) -> Unreported {
    let (mut totals, mut hosts) = (Totals::default(), HashSet::new());
    for Silence { host_id, window: Window { from, to }, device_ids } in silences {
        let inside = book.changes().iter().filter(|&change| from < change && change < to);
        let edges: Vec<i64> = [from].into_iter().chain(inside).chain([to]).copied().collect();
        let entries = device_ids.iter().filter_map(|id| devices.get(id));
        for entry in entries.filter(|e| filter.judge_host(&e.tags).passes_with(Verdict::default()))
        {
            hosts.insert(host_id);
            for pair in edges.windows(2) {
                let unknown = pair[1].abs_diff(pair[0]) * u64::from(WHOLE);
                totals.add(&Time { unknown, ..Time::default() }, book.rate(&entry.tags, pair[0]));
            }
        }
    }
    let figures = totals.figures(Devices::default());
    Unreported {
        hosts: hosts.len(),
        gpu_hours: figures.gpu_hours.total,
        cost: figures.cost.total,
        estimated_gpu_hours: figures.cost.estimated_gpu_hours,
        unpriced_gpu_hours: figures.cost.unpriced_gpu_hours,
    }
}
