//! The planner alone, on 100,000 GPUs with 10,000 jobs waiting.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gpuherd_protocol::scheduling::{Class, Quota, Settings, Strength, Team};
use gpuherd_scheduler::{
    GpuSet, Host, Job, Millis, Planner, PoolName, Resources, Shape, Site, Snapshot,
};

use crate::Report;

const HOSTS: usize = 12_500;
const TEAMS: usize = 100;
const WAITING: u64 = 10_000;
const RUNS: usize = 20;
const MOST_MILLISECONDS: f64 = 100.0;
const HOUR: Millis = 3_600_000;

pub fn measure(report: &mut Report) {
    println!("Planner: {} GPUs in one pool, {TEAMS} teams, {WAITING} waiting", HOSTS * 8);
    let rng = &mut Rng::with_seed(1);
    let empty =
        Snapshot { site: Arc::new(site()), jobs: Vec::new(), recent_use: Vec::new(), time: 0 };
    let mut full = Planner::new(empty.clone());
    // Half of the teams take the whole pool, so the other half's quotas are all lent.
    let running = (0..60_000).map(|id| job(rng, id, 0..TEAMS / 2, 0));
    running.for_each(|job| full.submit(job));
    full.plan(0);
    let queued = full.jobs().filter(|job| job.status.phase.is_queued());
    Vec::from_iter(queued.map(|job| job.id)).into_iter().for_each(|id| full.release(id));
    full.plan(0);
    report.line("Running jobs", full.jobs().count() as f64, "", None);
    let mut with_queue = |planner: &Planner, teams: std::ops::Range<usize>| {
        let mut planner = planner.clone();
        (0..WAITING).for_each(|id| planner.submit(job(rng, 100_000 + id, teams.clone(), HOUR)));
        planner
    };

    let mut blocked = with_queue(&full, 0..TEAMS / 2);
    blocked.plan(HOUR);
    time(report, "Empty pool, all start", &with_queue(&Planner::new(empty), 0..TEAMS), HOUR);
    time(report, "Full pool, all reclaim or wait", &with_queue(&full, TEAMS / 2..TEAMS), HOUR);
    time(report, "Full pool, all have waited long", &blocked, 2 * HOUR);

    let jobs = Vec::from_iter(blocked.jobs().cloned());
    let snapshot = Snapshot {
        site: Arc::clone(blocked.site()),
        jobs,
        recent_use: blocked.recent_use(),
        time: HOUR,
    };
    let afresh = |_| {
        let (snapshot, started) = (snapshot.clone(), Instant::now());
        let mut planner = Planner::new(snapshot);
        planner.plan(HOUR);
        started.elapsed()
    };
    report.latency(
        "Full pool, from a snapshot",
        (0..RUNS).map(afresh).collect(),
        Some(MOST_MILLISECONDS),
    );
}

fn time(report: &mut Report, what: &str, planner: &Planner, now: Millis) {
    let once = |_| {
        let (mut planner, started) = (planner.clone(), Instant::now());
        let decided = planner.plan(now).len();
        (started.elapsed(), decided)
    };
    let (times, decided): (Vec<Duration>, Vec<usize>) = (0..RUNS).map(once).unzip();
    report.line(&format!("{what}: decisions"), decided[0] as f64, "", None);
    report.latency(what, times, Some(MOST_MILLISECONDS));
}

fn site() -> Site {
    let host = |index: usize| Host {
        name: format!("host-{index}").into(),
        tags: Arc::new([("rack".into(), (index / 16).to_string())].into()),
        installed: 8,
        usable: GpuSet::first(8),
        milli_cpus: Some(192_000),
        ..Host::default()
    };
    let team = |index| {
        let quota = Quota { gpus: (HOSTS * 8 / TEAMS) as u32, ..Quota::default() };
        Team { name: format!("team-{index}"), weight: 1, quotas: vec![quota], ..Team::default() }
    };
    let (hosts, teams) = ((0..HOSTS).map(host).collect(), (0..TEAMS).map(team).collect());
    Site::new(Settings::default(), vec![PoolName::default()], hosts, teams)
}

/// Most take one GPU and a few are gangs, some of which prefer one rack. Half ask for CPUs.
fn job(rng: &mut Rng, id: u64, teams: std::ops::Range<usize>, now: Millis) -> Job {
    let (hosts, gpus) = match rng.u8(..100) {
        ..60 => (1, 1),
        60..72 => (1, 2),
        72..84 => (1, 4),
        84..97 => (1, 8),
        _ => (rng.u32(2..=4), 8),
    };
    let class = [Class::Auto, Class::Auto, Class::Reserved, Class::Elastic][rng.usize(..4)];
    let milli_cpus = if rng.bool() { u64::from(gpus) * rng.u64(1..=6) * 4_000 } else { 0 };
    let mut shape = Shape {
        resources: Resources { milli_cpus, memory_bytes: 0 },
        ..Shape::new(class, hosts, gpus)
    };
    shape.topology.rack = (hosts > 1 && rng.bool()).then_some(Strength::Preferred);
    Job::new(id, rng.usize(teams), Arc::new(shape), now)
}
