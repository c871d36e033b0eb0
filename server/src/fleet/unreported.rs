//! What costs money beside the funnel: the time in which hosts were silent, and the unused part of
//! commitments. Nobody knows who held silent GPUs, so they go by their host's tags.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::answer::Answer;
use super::coverage::{Cover, Coverage};
use super::figures::{CommitmentUse, Funnel, Unreported};
use super::filter::{Filter, Names, Verdict};
use super::known::{Known, KnownDevice};
use super::priced::{Priced, gpu_hours};
use super::scan::Fleet;
use crate::clock::from_unix;
use crate::cost::Rate;
use crate::cost::calendar::span;
use crate::cost::commitments::Commitment;
use crate::error::Result;
use crate::telemetry::hosts;
use crate::telemetry::{HOUR, Level, WHOLE, Window};

/// By their ids.
pub type DevicesOfHosts = BTreeMap<i64, Vec<i64>>;

/// Each list of [`Priced`] has one for every period between some edges.
pub struct Beside {
    pub silent_hosts: usize,
    /// What the silences were priced by.
    pub silent_devices: DevicesOfHosts,
    /// Its `committed` part costs nothing here.
    pub unreported: Vec<Priced>,
    pub commitments: Vec<(CommitmentUse, Vec<Priced>)>,
}

/// Silent weight that a commitment may have paid for, in one hour.
#[derive(Default)]
struct SilentHour {
    all: u64,
    /// What passed the filter, by period and ordinary price.
    wanted: Vec<((usize, Option<Rate>), u64)>,
}

impl Fleet<'_> {
    pub async fn funnel(&self, answer: &Answer) -> Result<Funnel> {
        let Window { from, to } = answer.window;
        let beside =
            self.beside(&[from, to], &answer.question.filter, DevicesOfHosts::new()).await?;
        let silent = beside.unreported.first().copied().unwrap_or_default();
        Ok(Funnel {
            from: from_unix(from),
            to: from_unix(to),
            figures: answer.figures(),
            unreported: Unreported {
                hosts: beside.silent_hosts,
                gpu_hours: gpu_hours(silent.weight),
                cost: silent.known_amount(),
                committed_gpu_hours: gpu_hours(silent.committed),
                estimated_gpu_hours: gpu_hours(silent.estimated),
                unpriced_gpu_hours: gpu_hours(silent.unpriced),
            },
            commitments: beside.commitments.into_iter().map(|(figures, _)| figures).collect(),
        })
    }

    pub(super) async fn beside(
        &self,
        edges: &[i64],
        filter: &Filter,
        mut silent_devices: DevicesOfHosts,
    ) -> Result<Beside> {
        let mut unreported = vec![Priced::default(); edges.len().saturating_sub(1)];
        if filter.workloads.is_some() {
            return Ok(Beside {
                silent_hosts: 0,
                silent_devices,
                unreported,
                commitments: Vec::new(),
            });
        }
        let (window, prices) = (span(edges), &self.books.prices);
        let silences = hosts::silences(self.store, self.organisation, window).await?;
        for own in &silences {
            silent_devices.entry(own.host_id).or_insert_with(|| own.device_ids.clone());
        }
        let ids: BTreeSet<i64> = silent_devices.values().flatten().copied().collect();
        let mut known = Known::new();
        known.learn_devices(self.store, self.organisation, &Vec::from_iter(ids)).await?;
        let cuts =
            Vec::from_iter(BTreeSet::from_iter(self.books.changes.iter().chain(edges).copied()));

        let (mut hosts, mut hours) = (HashSet::new(), BTreeMap::<(usize, i64), SilentHour>::new());
        for silence in &silences {
            let devices = Vec::from_iter(
                silent_devices[&silence.host_id].iter().filter_map(|&id| known.device(id)),
            );
            for like in devices.chunk_by(|a, b| a.entry.tag_set_id == b.entry.tag_set_id) {
                for piece in pieces(silence.window, &cuts) {
                    let tags = &like[0].entry.tags;
                    let verdict = filter.judge_host(&self.books.rules.apply(tags, piece.from));
                    let passes = |own: &&&KnownDevice| {
                        filter.judge_names(verdict, own.names()).passes_with(Verdict::default())
                    };
                    let wanted = like.iter().filter(passes).count();
                    hosts.extend((wanted > 0).then_some(silence.host_id));
                    let period = edges.partition_point(|&edge| edge <= piece.from) - 1;
                    let rate = prices.rate(tags, piece.from);
                    let Some(commitment) = prices.commitment(tags, piece.from) else {
                        unreported[period].add(Priced::new(weight(piece, wanted), rate, None));
                        continue;
                    };
                    for from in (Level::Hour.floor(piece.from)..piece.to).step_by(HOUR as usize) {
                        let part = piece.intersection(Window { from, to: from + HOUR });
                        let hour = hours.entry((commitment, from)).or_default();
                        hour.add((period, rate), weight(part, wanted), weight(part, like.len()));
                    }
                }
            }
        }

        let coverage = self.coverage(window).await?;
        let paid = Rate { micros_per_gpu_hour: 0, estimated: false };
        for ((commitment, start), SilentHour { all, wanted }) in hours {
            let cover = Cover::new(paid, coverage.room(commitment, start), all);
            for ((period, rate), weight) in wanted {
                unreported[period].add(Priced::new(weight, rate, Some(cover)));
            }
        }
        let is_shown = |own: &Commitment| {
            let verdict = filter.judge_host(&own.selector.as_tags());
            let nameless = Names { host_id: "", host: "", uuid: "" };
            window.intersection(own.term()).seconds() > 0
                && filter.judge_names(verdict, nameless).passes_with(Verdict::default())
        };
        let shown = prices.commitments.iter().enumerate().filter(|(_, own)| is_shown(own));
        let commitments = shown.map(|(at, own)| unused(own, (&coverage, at), edges)).collect();
        Ok(Beside { silent_hosts: hosts.len(), silent_devices, unreported, commitments })
    }
}

impl SilentHour {
    fn add(&mut self, key: (usize, Option<Rate>), wanted: u64, all: u64) {
        self.all += all;
        match self.wanted.iter_mut().find(|(own, _)| *own == key) {
            Some((_, weight)) => *weight += wanted,
            None => self.wanted.push((key, wanted)),
        }
    }
}

fn weight(window: Window, gpus: usize) -> u64 {
    window.seconds() as u64 * gpus as u64 * u64::from(WHOLE)
}

/// `cuts` are in order.
fn pieces(Window { from, to }: Window, cuts: &[i64]) -> impl Iterator<Item = Window> {
    let later = &cuts[cuts.partition_point(|&cut| cut <= from)..];
    let ends = later.iter().copied().take_while(move |&cut| cut < to).chain([to]);
    ends.scan(from, |start, to| Some(Window { from: std::mem::replace(start, to), to }))
}

fn unused(
    commitment: &Commitment,
    (coverage, at): (&Coverage, usize),
    edges: &[i64],
) -> (CommitmentUse, Vec<Priced>) {
    let (mut periods, mut all) = (vec![Priced::default(); edges.len() - 1], Priced::default());
    let priced = |weight| Priced::new(weight, Some(Rate::of(commitment)), None);
    for (from, mut left) in coverage.unused(at).filter(|&(_, weight)| weight > 0) {
        all.add(priced(left));
        // In some time zones a day ends within an hour.
        let hour = span(edges).intersection(Window { from, to: from + HOUR });
        for piece in pieces(hour, edges) {
            let part = (u128::from(left) * piece.seconds() as u128 / (hour.to - piece.from) as u128)
                as u64;
            periods[edges.partition_point(|&edge| edge <= piece.from) - 1].add(priced(part));
            left -= part;
        }
    }
    let figures = CommitmentUse {
        id: commitment.id,
        name: commitment.name.clone(),
        gpus: commitment.gpus,
        ends_at: commitment.to,
        covered_gpu_hours: gpu_hours(coverage.used(at)),
        unused_gpu_hours: gpu_hours(all.weight),
        unused_cost: all.amount(),
    };
    (figures, periods)
}
