//! Runs a rule on one made-up host, through the real rollups and hold times.
//!
//! A host is written as its GPUs with `|` between, all held by one job. A GPU is words: `name=value` for
//! the first metric whose name begins so, with `~` in front for an estimate; `xid=79`; `x8` for eight
//! such; `free`, `unbooked`, `lost`, `personal`, `model=NAME` and `needs=ACTION`; or `-` for no reading.

use gpuherd_protocol::scheduling::{Pool, Reason};
use gpuherd_protocol::{Scope, Wiring};

use super::prelude::*;
use crate::clock::from_unix;
use crate::findings::case::Member;
use crate::findings::tuning::{Tuned, Tuning};
use crate::findings::watch::Watch;
use crate::telemetry::hosts::{HostStatus, Presence, Trace};
use crate::telemetry::xids::BriefXid;
use crate::telemetry::{Part, Reading, RollupBuilder, State, StoredDevice, StoredSample};
use crate::telemetry::{WHOLE, Window, inventory};

pub const START: i64 = 1_797_984_000;
pub const JOB: i64 = 1;
const STEP: u32 = 5 * MINUTE;
const UNBOOKED: i64 = 2;

pub struct Table {
    pub fires: &'static [&'static str],
    pub nearly: &'static [&'static str],
    pub recovers: &'static str,
    pub absent: &'static [&'static str],
}

impl Table {
    #[track_caller]
    pub fn check(&self, rule: &'static Rule) {
        let tuned = [Tuned::new(rule, &Tuning::default())];
        let (hold, clear) = (tuned[0].holds.open_seconds.max(STEP), rule.clear_seconds);
        for host in self.nearly.iter().chain(self.absent) {
            let roster = roster(host, i64::MAX);
            let mut trial = Trial::new(&roster, &tuned);
            assert!(!trial.play(2 * hold + HOUR, host), "{host:?} fires");
        }
        for &host in self.fires {
            let roster = roster(host, i64::MAX);
            let mut trial = Trial::new(&roster, &tuned);
            assert!(!trial.play(hold - STEP, host), "{host:?} fires before its hold time");
            assert!(trial.play(STEP, host), "{host:?} does not fire");
            for absent in self.absent.iter().filter(|absent| !absent.contains("model=")) {
                assert!(trial.play(2 * clear, absent), "{absent:?} closes {host:?}");
            }
            assert!(
                trial.play(clear - STEP, self.recovers),
                "{host:?} closes before its clear time"
            );
            assert!(!trial.play(STEP, self.recovers), "{host:?} does not close");
        }
    }
}

/// After so many hours of each.
pub fn fires_after(rule: &'static Rule, hours: &[(u32, &str)]) -> bool {
    let (tuned, roster) = ([Tuned::new(rule, &Tuning::default())], roster("", i64::MAX));
    let mut trial = Trial::new(&roster, &tuned);
    hours.iter().fold(false, |_, &(hours, host)| trial.play(hours * HOUR, host))
}

/// Their details, when the host has been silent for so long.
pub fn sightings(rule: &'static Rule, host: &str, silent: i64, pools: &[Pressure]) -> Vec<String> {
    let Source::Present(sight) = rule.source else { panic!("it reads history") };
    let present = Present { now: START + silent, roster: &roster(host, START), pools };
    let found = sight(&present, Tuned::new(rule, &Tuning::default()).limits());
    found.into_iter().map(|sighting| sighting.words.detail).collect()
}

/// With the team `owner`'s quota and use.
pub fn pool(
    free_gpus: u32,
    (quota_gpus, reserved_gpus): (u32, u32),
    waiting: Vec<Waiting>,
) -> Pressure {
    let owner = TeamUse { team: "owner".into(), quota_gpus, reserved_gpus, ..TeamUse::default() };
    Pressure {
        pool: Pool { free_gpus, teams: vec![owner], ..Pool::default() },
        free: (0..free_gpus).map(|index| format!("GPU-{index}").into()).collect(),
        waiting,
        reserved: Vec::new(),
    }
}

pub fn waits(code: &str, gpus: u32) -> Waiting {
    let (team, class, reason) = ("guest".into(), Class::Reserved, Reason::new(code, ""));
    Waiting { id: 7, team, class, gpus, reason, ..Waiting::default() }
}

fn each_gpu(host: &str) -> Vec<Vec<&str>> {
    let copies = |gpu| {
        let words = Vec::from_iter(str::split_whitespace(gpu));
        let count = words.iter().find_map(|word| word.strip_prefix('x')?.parse().ok());
        vec![words; count.unwrap_or(1)]
    };
    host.split('|').flat_map(copies).collect()
}

fn value<'a>(words: &[&'a str], prefix: &str) -> Option<&'a str> {
    words.iter().find_map(|word| word.strip_prefix(prefix))
}

/// Each GPU has 80 GB, 16 lanes and a price of $2.
pub fn roster(host: &str, last_reading: i64) -> Roster {
    let device = |(index, words): (u16, Vec<&str>)| inventory::Gpu {
        uuid: format!("GPU-{index}").into(),
        index,
        model: value(&words, "model=").unwrap_or("NVIDIA H100 80GB HBM3").into(),
        nvlink_group: None,
        wiring: Wiring { pcie_max_lanes: Some(16), ..Wiring::default() },
        recovery_action: value(&words, "needs=").map(Into::into),
        condition: if words.contains(&"lost") { Condition::Missing } else { Condition::Ready },
        memory_bytes: None,
        slices: Vec::new(),
    };
    let (last_reading, workload_ids) = (Some(last_reading), vec![JOB]);
    let mut roster = Roster::default();
    let status = HostStatus {
        host: gpuherd_protocol::Host {
            id: "1".into(),
            name: "gpu-01".into(),
            ..Default::default()
        },
        presence: Presence::Present,
        life: if host.contains("personal") { Life::Personal } else { Life::Permanent },
        last_sample_at: from_unix(START),
        device_count: 0,
        devices: (0..).zip(each_gpu(host)).map(device).collect(),
        number: 1,
        trace: Trace { interval_seconds: 300, last_reading, workload_ids, ..Trace::default() },
    };
    let rate = crate::cost::Rate { micros_per_gpu_hour: 2_000_000, estimated: false };
    roster.add(status, |_| Some(rate));
    roster.gpus.iter_mut().for_each(|gpu| gpu.memory_bytes = Some(8e10));
    roster
}

pub struct Trial<'a> {
    roster: &'a Roster,
    rules: &'a [Tuned],
    pub watch: Watch<'a>,
    pub now: i64,
}

impl<'a> Trial<'a> {
    pub fn new(roster: &'a Roster, rules: &'a [Tuned]) -> Self {
        let mut watch = Watch::new(roster, rules, false);
        watch.unbooked_owners.insert(UNBOOKED);
        Self { roster, rules, watch, now: START }
    }

    /// Whether the first rule has a finding afterwards.
    pub fn play(&mut self, seconds: u32, host: &str) -> bool {
        let mut gpus = each_gpu(host);
        gpus.truncate(self.roster.gpus.len());
        let devices = (1..).zip(&gpus).filter(|(_, words)| !words.contains(&"-"));
        let sample =
            StoredSample { host: readings(&gpus[0], true), devices: devices.map(device).collect() };
        let mut builder = RollupBuilder::default();
        builder.add_sample(&sample, STEP, STEP);
        let rollup = builder.finish();
        let place = |cell| (cell, rollup.devices.id_at(cell) as usize - 1);
        let cells = Vec::from_iter((0..rollup.cells).map(place));
        for _ in 0..seconds / STEP {
            let step = Window { from: self.now, to: self.now + i64::from(STEP) };
            self.watch.add(&rollup, step.to, &cells);
            for (gpu, words) in gpus.iter().enumerate() {
                for code in words.iter().filter_map(|word| word.strip_prefix("xid=")?.parse().ok())
                {
                    let (class, uuid) = (xid_codes::explain(code, "").class, String::new());
                    self.watch.add_xid(gpu, BriefXid { host: 1, uuid, time: step.to, code, class });
                }
            }
            self.watch.end_step(step, true);
            self.now = step.to;
        }
        let members: Vec<Member> = self.watch.firing(0).collect();
        let (roster, held_gpus) = (self.roster, self.roster.gpus.len());
        let case = Case { roster, members: &members, workload: None, held_gpus };
        let history = self.rules[0].rule.history();
        history.is_some_and(|own| !members.is_empty() && (own.words)(&case).is_some())
    }
}

fn readings(words: &[&str], of_host: bool) -> Vec<Reading> {
    let reading = |word: &&str| {
        let (name, number) =
            word.split_once('=').filter(|own| !["xid", "model", "needs"].contains(&own.0))?;
        let metric =
            Metric::ALL.iter().find(|own| own.name().starts_with(name.trim_start_matches('~')));
        let metric = *metric.expect("a metric");
        let steps = metric.to_steps(number.parse().expect("a number")).expect("in range");
        let is_wanted = (metric.spec().scope == Scope::Host) == of_host;
        is_wanted.then(|| Reading::new(metric, steps, name.starts_with('~')))
    };
    words.iter().filter_map(reading).collect()
}

fn device((device, words): (i64, &Vec<&str>)) -> StoredDevice {
    let readings = readings(words, false);
    let steps =
        |metric| readings.iter().find(|own| own.metric() == Some(metric)).map(|own| own.steps);
    let is_free = words.contains(&"free");
    let state = match (steps(GraphicsActivity), steps(EncoderActivity)) {
        (Some(10..), _) | (_, Some(10..)) => State::Active,
        _ if is_free => State::Unallocated,
        (Some(_), _) => State::Idle,
        (None, _) => State::Unknown,
    };
    let holder =
        Vec::from_iter(steps(MemoryUsed).map(|own| Reading::new(WorkloadPeakMemory, own, false)));
    let owner = if words.contains(&"unbooked") { UNBOOKED } else { 1 };
    let workload = if is_free { 0 } else { JOB };
    let parts = vec![Part { size: WHOLE, state, owner, workload, slice: None, holder }];
    StoredDevice { device, readings, parts }
}
