//! The funnel, with the time in which hosts were silent beside it. Nobody knows who held those
//! GPUs, so they go by their host's tags.

use std::collections::{BTreeSet, HashSet};

use super::answer::Answer;
use super::figures::{Funnel, Unreported};
use super::filter::{Filter, Verdict};
use super::known::Known;
use super::scan::Fleet;
use super::sieve::Books;
use super::totals::{Terms, Totals};
use crate::clock::from_unix;
use crate::error::Result;
use crate::telemetry::hosts::{self, Silence};
use crate::telemetry::{Time, WHOLE, Window};

impl Fleet<'_> {
    pub async fn funnel(&self, answer: &Answer) -> Result<Funnel> {
        let (window, filter) = (answer.window, &answer.question.filter);
        let mut silences = hosts::silences(self.store, self.organisation, window).await?;
        silences.retain(|_| filter.workloads.is_none());
        let ids: BTreeSet<i64> = silences.iter().flat_map(|s| &s.device_ids).copied().collect();
        let mut known = Known::new();
        known.learn_devices(self.store, self.organisation, &Vec::from_iter(ids)).await?;
        Ok(Funnel {
            from: from_unix(window.from),
            to: from_unix(window.to),
            figures: answer.figures(),
            unreported: price(&silences, &known, filter, &self.books),
        })
    }
}

fn price(silences: &[Silence], known: &Known, filter: &Filter, books: &Books) -> Unreported {
    let (mut totals, mut hosts) = (Totals::default(), HashSet::new());
    for Silence { host_id, window: Window { from, to }, device_ids } in silences {
        let inside = books.changes.iter().filter(|&change| from < change && change < to);
        let edges: Vec<i64> = [from].into_iter().chain(inside).chain([to]).copied().collect();
        for device in device_ids.iter().filter_map(|&id| known.device(id)) {
            for pair in edges.windows(2) {
                let (tags, start) = (&device.entry.tags, pair[0]);
                let verdict = filter.judge_host(&books.rules.apply(tags, start));
                if filter.judge_names(verdict, device.names()).passes_with(Verdict::default()) {
                    hosts.insert(host_id);
                    let unknown = pair[1].abs_diff(start) * u64::from(WHOLE);
                    let terms = Terms { rate: books.prices.rate(tags, start), ..Terms::default() };
                    totals.add_time(&Time { total: unknown, unknown, ..Time::default() }, &terms);
                }
            }
        }
    }
    let figures = totals.bare_figures();
    Unreported {
        hosts: hosts.len(),
        gpu_hours: figures.gpu_hours.total,
        cost: figures.cost.total,
        estimated_gpu_hours: figures.cost.estimated_gpu_hours,
        unpriced_gpu_hours: figures.cost.unpriced_gpu_hours,
    }
}
