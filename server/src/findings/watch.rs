//! Runs the rules that read history. It is fed rollups in order, a step of time at a time, and keeps
//! only each rule's [`Run`] for each GPU and for each holder's part of one.

use std::panic::{AssertUnwindSafe, catch_unwind};

use gpuherd_protocol::Metric;
use rustc_hash::{FxHashMap, FxHashSet};

use super::case::Member;
use super::hold::{Run, SEVERAL, Span};
use super::roster::Roster;
use super::rule::{Failures, Grouping, History, Judge, Kind};
use super::seen::{Seen, Sums};
use super::tuning::Tuned;
use crate::telemetry::hosts::Life;
use crate::telemetry::inventory::Condition;
use crate::telemetry::xids::BriefXid;
use crate::telemetry::{Rollup, WHOLE, Window};

pub struct Watch<'a> {
    roster: &'a Roster,
    rules: &'a [Tuned],
    /// Otherwise work that has ended is skipped, which is most of a week's.
    follows_ended_work: bool,
    /// Tag sets that say `unbooked:true`.
    pub unbooked_owners: FxHashSet<i64>,
    /// By workload: when the first of its hosts counts as silent.
    unseen_from: FxHashMap<i64, i64>,
    gpus: Vec<GpuState>,
    tenures: Vec<Tenure>,
    spare_tenures: Vec<usize>,
    of_gpus: Sums,
    of_tenures: Sums,
    /// For each rule, by GPU or by tenure.
    runs: Vec<Vec<Run>>,
    pub failures: Failures,
}

#[derive(Clone, Default)]
struct GpuState {
    /// The end of its newest readings, or 0.
    read_to: i64,
    /// In this step, as in a [`Span`].
    holder: i64,
    xids: Vec<BriefXid>,
    tenures: Vec<usize>,
}

/// One workload's part of one GPU.
#[derive(Clone, Copy)]
struct Tenure {
    gpu: usize,
    workload: i64,
    /// Zero until it has been through a step.
    share: f32,
}

/// The rules among these that read history and are on, each with its place.
fn watching(rules: &[Tuned]) -> impl Iterator<Item = (usize, &Tuned, &'static History)> {
    let enabled = rules.iter().enumerate().filter(|(_, tuned)| tuned.enabled);
    enabled.filter_map(|(at, tuned)| Some((at, tuned, tuned.rule.history()?)))
}

/// Runs one rule's own code. If it panics, that is noted and nothing else is harmed.
pub fn guarded<T>(failures: &mut Failures, rule: &str, work: impl FnOnce() -> T) -> Option<T> {
    if failures.contains_key(rule) {
        return None;
    }
    let note = |panic: Box<dyn std::any::Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked");
        failures.insert(rule.to_owned(), text.to_owned());
    };
    catch_unwind(AssertUnwindSafe(work)).map_err(note).ok()
}

impl<'a> Watch<'a> {
    pub fn new(roster: &'a Roster, rules: &'a [Tuned], follows_ended_work: bool) -> Self {
        let sums = |of_workloads: bool| {
            let own = watching(rules).map(|(.., history)| history);
            let own = own.filter(|own| (own.subject == Grouping::Workload) == of_workloads);
            Sums::new(own.flat_map(|history| history.reads).copied())
        };
        let mut unseen_from = FxHashMap::default();
        for host in &roster.hosts {
            let time =
                host.trace.last_reading.unwrap_or(i64::MAX).saturating_add(host.patience_seconds());
            for &workload in &host.trace.workload_ids {
                unseen_from.entry(workload).and_modify(|own| *own = time.min(*own)).or_insert(time);
            }
        }
        Self {
            roster,
            rules,
            follows_ended_work,
            unseen_from,
            unbooked_owners: FxHashSet::default(),
            gpus: vec![GpuState::default(); roster.gpus.len()],
            tenures: Vec::new(),
            spare_tenures: Vec::new(),
            of_gpus: sums(false),
            of_tenures: sums(true),
            runs: vec![Vec::new(); rules.len()],
            failures: Failures::new(),
        }
    }

    /// Each once.
    pub fn metrics(&self) -> Vec<Metric> {
        let is_read =
            |metric: &Metric| watching(self.rules).any(|own| own.2.reads.contains(metric));
        Metric::ALL.iter().copied().filter(is_read).collect()
    }

    /// A row that ends at `to`. `cells` are those that count, each with its GPU's place.
    pub fn add(&mut self, rollup: &Rollup, to: i64, cells: &[(usize, usize)]) {
        self.of_gpus.add(rollup, cells, self.gpus.len());
        let mut held = Vec::with_capacity(cells.len());
        for &(cell, place) in cells {
            let (gpu, host) = (&self.roster.gpus[place], self.roster.host_of(place));
            let (workload, state) = (rollup.workloads.id_at(cell), &mut self.gpus[place]);
            state.read_to = to.min(host.trace.last_reading.unwrap_or(to));
            if workload != 0 && state.holder != workload {
                state.holder = if state.holder == 0 { workload } else { SEVERAL };
            }
            let runs_now = host.trace.workload_ids.contains(&workload);
            let is_outsider = gpu.is_shared_out && gpu.condition == Condition::Taken && runs_now;
            if workload == 0
                || is_outsider
                || self.unbooked_owners.contains(&rollup.owners.id_at(cell))
            {
                let active = rollup.time.at(cell).active() as f32 / WHOLE as f32;
                self.of_gpus.times[place].unbooked += active;
            }
            // Without a reading of the GPU, nobody knows that its holder has left.
            let may_run = runs_now || !host.shows_holders || gpu.condition == Condition::Missing;
            if workload != 0 && (may_run || self.follows_ended_work) {
                held.push((cell, self.tenure(place, workload)));
            }
        }
        self.of_tenures.add(rollup, &held, self.tenures.len());
    }

    /// Oldest first.
    pub fn add_xid(&mut self, gpu: usize, xid: BriefXid) {
        self.gpus[gpu].xids.push(xid);
    }

    fn tenure(&mut self, gpu: usize, workload: i64) -> usize {
        self.find_tenure(gpu, workload).unwrap_or_else(|| {
            let (slot, new) = (self.spare_tenures.pop(), Tenure { gpu, workload, share: 0.0 });
            let slot = slot.unwrap_or(self.tenures.len());
            match self.tenures.get_mut(slot) {
                Some(spare) => *spare = new,
                None => self.tenures.push(new),
            }
            self.gpus[gpu].tenures.push(slot);
            slot
        })
    }

    fn find_tenure(&self, gpu: usize, workload: i64) -> Option<usize> {
        let own = &self.gpus[gpu].tenures;
        own.iter().copied().find(|&slot| self.tenures[slot].workload == workload)
    }

    /// Judges what was added since the last one. Without `has_metrics`, only states were read.
    pub fn end_step(&mut self, step: Window, has_metrics: bool) {
        self.of_gpus.times.resize(self.gpus.len(), Default::default());
        let (mut gpus, mut tenures) = (Group::default(), Group::default());
        for (place, state) in self.gpus.iter().enumerate() {
            let seconds = self.of_gpus.times[place].total;
            if seconds == 0.0 && state.xids.is_empty() {
                continue;
            }
            let (gpu, host) = (&self.roster.gpus[place], self.roster.host_of(place));
            let (from, xids, sums) = (step.from, &state.xids[..], &self.of_gpus);
            let seen = Seen {
                gpu,
                host,
                from,
                is_whole: true,
                has_unseen_part: false,
                xids,
                sums,
                slot: place,
            };
            let span =
                Span { to: state.read_to, seconds: seconds.round() as u32, holder: state.holder };
            gpus.0.push((gpu.host as i64, seen, span));
            for &slot in &state.tenures {
                let (own, tenure) = (self.of_tenures.times[slot].total, &mut self.tenures[slot]);
                if own > 0.0 {
                    // In its first step, a holder may have had the GPU for only part of the time.
                    let seconds =
                        if tenure.share == 0.0 { own.round() as u32 } else { span.seconds };
                    tenure.share = (own / self.of_gpus.times[place].total).min(1.0);
                    let (is_whole, sums) = (tenure.share > 0.999, &self.of_tenures);
                    let unseen_from = self.unseen_from.get(&tenure.workload);
                    let has_unseen_part = unseen_from.is_some_and(|&time| time < span.to);
                    let seen = Seen { is_whole, has_unseen_part, sums, slot, ..seen };
                    tenures.0.push((tenure.workload, seen, Span { seconds, ..span }));
                }
            }
        }
        let [gpus, tenures] = [gpus, tenures].map(Group::sorted);
        for (at, tuned, history) in watching(self.rules) {
            let (group, slots) = match history.subject {
                Grouping::Workload => (&tenures, self.tenures.len()),
                _ => (&gpus, self.gpus.len()),
            };
            let runs = &mut self.runs[at];
            runs.resize(slots, Run::default());
            if has_metrics || history.reads.is_empty() {
                guarded(&mut self.failures, tuned.rule.name, || group.judge(tuned, history, runs));
            }
        }
        self.forget_step();
    }

    /// A holder that is missing from its GPU's readings has left it.
    fn forget_step(&mut self) {
        for (state, times) in self.gpus.iter_mut().zip(&self.of_gpus.times) {
            state.xids.clear();
            state.holder = 0;
            let has_left =
                |slot: &mut usize| times.total > 0.0 && self.of_tenures.times[*slot].total == 0.0;
            for slot in state.tenures.extract_if(.., has_left) {
                self.spare_tenures.push(slot);
                for (at, _, history) in watching(self.rules) {
                    if history.subject == Grouping::Workload {
                        self.runs[at][slot] = Run::default();
                    }
                }
            }
        }
        self.of_gpus.clear();
        self.of_tenures.clear();
    }

    fn is_of_workloads(&self, rule: usize) -> bool {
        self.rules[rule].rule.history().is_some_and(|own| own.subject == Grouping::Workload)
    }

    /// The end of the GPU's newest readings, if any were read.
    pub fn read_to(&self, gpu: usize) -> Option<i64> {
        Some(self.gpus[gpu].read_to).filter(|&time| time > 0)
    }

    /// `None` where the rule is about workloads, and this one is not on the GPU.
    pub fn run(&self, rule: usize, gpu: usize, workload: i64) -> Option<Run> {
        let slot = if self.is_of_workloads(rule) { self.find_tenure(gpu, workload)? } else { gpu };
        Some(self.runs[rule].get(slot).copied().unwrap_or_default())
    }

    /// Each GPU's place, with each of its holders.
    pub fn holders(&self) -> impl Iterator<Item = (usize, i64)> {
        let slots = self.gpus.iter().flat_map(|state| &state.tenures);
        slots.map(|&slot| (self.tenures[slot].gpu, self.tenures[slot].workload))
    }

    pub fn firing(&self, rule: usize) -> impl Iterator<Item = Member> + use<'_> {
        self.members(rule, |run| run.firing)
    }

    /// Those that have had evidence, and do not fire.
    pub fn past(&self, rule: usize) -> impl Iterator<Item = Member> + use<'_> {
        self.members(rule, |run| !run.firing && run.last > 0)
    }

    fn members(&self, rule: usize, is: fn(&Run) -> bool) -> impl Iterator<Item = Member> + use<'_> {
        let subject = self.rules[rule].rule.history().map(|history| history.subject);
        let runs = self.runs[rule].iter().enumerate().filter(move |(_, run)| is(run));
        runs.map(move |(slot, &Run { mean, peak, since, last, holder, latest, sure_since, .. })| {
            let Tenure { gpu, workload, share } = match subject {
                Some(Grouping::Workload) => self.tenures[slot],
                Some(Grouping::Culprit) => {
                    Tenure { gpu: slot, workload: holder.max(0), share: 1.0 }
                }
                _ => Tenure { gpu: slot, workload: 0, share: 1.0 },
            };
            // Rounding error must not make a finding differ from one pass to the next.
            let share = if share > 0.999 { 1.0 } else { share };
            let uuid = self.roster.gpus[gpu].uuid.clone();
            Member { uuid, workload, share, mean, peak, since, last, gpu, latest, sure_since }
        })
    }
}

/// What was seen in one step, each with the number of its host or its workload.
#[derive(Default)]
struct Group<'a>(Vec<(i64, Seen<'a>, Span)>);

struct Sorted<'a> {
    seen: Vec<Seen<'a>>,
    spans: Vec<Span>,
    /// Where each host or workload ends.
    ends: Vec<usize>,
}

impl<'a> Group<'a> {
    fn sorted(mut self) -> Sorted<'a> {
        self.0.sort_by_cached_key(|own| own.0);
        let lengths = self.0.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len);
        let ends = lengths.scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        let ends = ends.collect();
        let (seen, spans) = self.0.into_iter().map(|(_, seen, span)| (seen, span)).unzip();
        Sorted { seen, spans, ends }
    }
}

impl Sorted<'_> {
    fn judge(&self, tuned: &Tuned, history: &History, runs: &mut [Run]) {
        let (limits, mut start) = (tuned.limits(), 0);
        for &end in &self.ends {
            let (seen, spans) = (&self.seen[start..end], &self.spans[start..end]);
            start = end;
            // A workstation's idle time is nobody's waste.
            if tuned.rule.kind == Kind::Provisioning && seen[0].host.life == Life::Personal {
                continue;
            }
            let together = match history.judge {
                Judge::Together(judge) => judge(seen, limits),
                Judge::Each(_) => Vec::new(),
            };
            for (at, (seen, &span)) in seen.iter().zip(spans).enumerate() {
                let verdict = match history.judge {
                    Judge::Each(judge) => judge(seen, limits),
                    Judge::Together(_) => together.get(at).copied().flatten(),
                };
                runs[seen.slot].observe(verdict, span, &tuned.holds);
            }
        }
    }
}
