//! A seeded simulation with host failures, lost clients and quota changes. After every pass it checks
//! the invariants from the jobs alone.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use gpuherd_protocol::scheduling::Class;
use gpuherd_scheduler::{
    Action, Cause, Fraction, GpuSet, Job, JobId, Millis, Mix, Phase, Resources, Right, Shape, WHOLE,
};

use crate::interference::counted;
use crate::lab::*;

const SEEDS: u64 = 90;
const STEPS: usize = 500;
const HOSTS: usize = 6;
const TEAMS: usize = 4;

struct Chaos {
    lab: Lab,
    rng: Rng,
    has_fractions: bool,
    /// When each guaranteed claim must have started.
    due: HashMap<JobId, Millis>,
    was_reserved: HashMap<JobId, bool>,
    checked: usize,
    /// After the last change of the site, nothing was short and no team was beyond its quota.
    was_whole: bool,
    kinds: BTreeMap<&'static str, usize>,
}

#[test]
fn the_invariants_hold_at_every_step() {
    let seeds = std::env::var("GPUHERD_TEST_SEEDS").map_or(SEEDS, |text| text.parse().unwrap());
    let mut kinds = BTreeMap::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let (lab, rng) = (Lab::new(HOSTS, &[12, 8, 19, 5]), Rng::with_seed(seed));
        let (due, was_reserved) = Default::default();
        let has_fractions = seed % 3 == 2;
        let mut chaos = Chaos {
            lab,
            rng,
            has_fractions,
            due,
            was_reserved,
            checked: 0,
            was_whole: true,
            kinds,
        };
        for _ in 0..STEPS {
            chaos.step();
        }
        chaos.come_to_rest();
        kinds = chaos.kinds;
    }
    assert_eq!(kinds.len(), 9, "the simulation must reach every kind of decision: {kinds:?}");
}

impl Chaos {
    fn step(&mut self) {
        let mut ids = Vec::from_iter(self.lab.planner.jobs().map(|job| job.id));
        ids.sort_unstable();
        match (self.rng.u8(..100), self.rng.choice(&ids)) {
            (..35, _) if ids.len() < 40 => self.submit(),
            (..55, Some(&id)) => self.lab.planner.release(id),
            (..65, Some(&id)) => self.lab.planner.confirm(id),
            (65..68, _) => self.change_site(),
            // A restart, or another replica's turn.
            (68..76, _) => self.lab.change(|_| ()),
            (76..79, Some(&id)) if self.has_fractions => _ = self.lab.planner.separate(id),
            (79..82, _) if self.has_fractions => self.learn(),
            _ => {
                let seconds = self.rng.i64(0..400);
                self.pass_time(seconds);
            }
        }
        self.lab.plan();
        self.check();
    }

    fn submit(&mut self) {
        let rng = &mut self.rng;
        let class = rng.choice(Class::ALL).unwrap();
        let (hosts, gpus) =
            (rng.choice([1, 1, 1, 1, 2, 3]).unwrap(), rng.choice([1, 1, 2, 3, 4, 8]).unwrap());
        let mut shape = Shape::new(class, hosts, gpus);
        shape.max_hosts += if class == Class::Elastic && rng.u8(..4) == 0 { 2 } else { 0 };
        if rng.u8(..3) == 0 {
            shape.resources = Resources { milli_cpus: rng.u64(1..48) * 1_000, memory_bytes: 0 };
        }
        if hosts == 1 && rng.u8(..10) == 0 {
            shape.on_hosts = vec![format!("h{}", rng.usize(..HOSTS))];
        }
        if self.has_fractions && rng.u8(..3) > 0 {
            let fraction = Fraction {
                thousandths: rng.choice([100, 250, 500, 700]).unwrap(),
                memory_bytes: (rng.u8(..5) == 0).then_some(50 << 30),
                budget_percent: (rng.u8(..3) == 0).then_some(20),
                is_latency_critical: false,
                profile: rng.u8(..4).to_string(),
            };
            shape = Shape {
                fraction: Some(fraction),
                min_hosts: 1,
                max_hosts: 1,
                gpus_per_host: 1,
                ..shape
            };
            shape.resources.milli_cpus /= 8;
        }
        let mut job = self.lab.new_job(rng.usize(..TEAMS), shape);
        (job.priority, job.grace) = (rng.i32(0..8) / 6, rng.choice([0, 30_000, 900_000]).unwrap());
        // This client will never be heard from again.
        job.lease_until = (rng.u8(..6) == 0).then_some(self.lab.now + 600_000);
        self.lab.planner.submit(job);
    }

    fn learn(&mut self) {
        let (name, profile) = (self.rng.u8(..4).to_string(), counted(self.rng.f64(), 1));
        let mix = Mix::of(self.lab.planner.jobs().map(|job| &*job.shape));
        self.lab.teach(|known| {
            known.profiles.insert(name, [("H100".into(), profile)].into());
            known.mix = mix;
        });
    }

    fn change_site(&mut self) {
        let (rng, site) = (&mut self.rng, self.lab.planner.site().clone());
        self.lab.change(|parts| {
            let (all, none) = (GpuSet::first(8), GpuSet::default());
            let (team, host) = (rng.usize(..TEAMS), &mut parts.hosts[rng.usize(..HOSTS)]);
            match rng.u8(..10) {
                0 => (host.usable, host.lost) = (none, all),
                1 => (host.usable, host.lost) = (host.usable - GpuSet::first(1), GpuSet::first(1)),
                2 => (host.usable, host.draining) = (none, if rng.bool() { all } else { none }),
                3 => parts.quota(team).lend_limit = rng.bool().then(|| rng.u32(..8)),
                4 => parts.quota(team).borrow_limit = rng.bool().then(|| rng.u32(..16)),
                5 | 6 => {
                    let mut quotas = Vec::from_iter((0..TEAMS).map(|team| parts.quota(team).gpus));
                    quotas[team] = rng.u32(..24);
                    if site.overbooking(0, &quotas).is_none() {
                        parts.quota(team).gpus = quotas[team];
                    }
                }
                _ => {
                    for host in &mut parts.hosts {
                        (host.usable, host.lost, host.draining) = (all, none, none);
                    }
                }
            }
        });
        self.was_whole =
            self.is_whole() && (0..TEAMS).all(|team| self.layouts(team).1.next().is_some());
    }

    fn pass_time(&mut self, seconds: i64) {
        let until = self.lab.now + seconds * 1_000;
        while let Some(time) = self.lab.planner.wake_at().filter(|&time| time <= until) {
            self.lab.now = self.lab.now.max(time);
            self.lab.plan();
            self.check();
        }
        self.lab.wait((until - self.lab.now) / 1_000);
    }

    fn come_to_rest(&mut self) {
        // Recent use is an input too, and this fixes it.
        self.lab.change(|site| site.settings.usage_half_life_seconds = 1);
        self.check();
        self.pass_time(6 * 3_600);
        let decided = self.lab.log.len();
        self.pass_time(3 * 3_600);
        assert_eq!(self.lab.log[decided..], [], "it loops");
    }

    fn is_whole(&self) -> bool {
        let is_usable = self.lab.planner.site().hosts.iter().all(|host| host.usable.len() == 8);
        is_usable && self.lab.planner.pools()[0].shortfall_gpus == 0
    }

    fn reserved_work(&self) -> String {
        let quotas = self.lab.planner.site().teams.iter().map(|team| team.quotas[0].gpus);
        let mut parts = Vec::new();
        for job in self.lab.planner.jobs().filter(|job| job.status.reserved) {
            let cpus = job.shape.resources.milli_cpus / 1_000;
            parts.extend(
                job.status.parts.iter().map(|own| (own.host, job.team, own.gpus.len(), cpus)),
            );
        }
        parts.sort_unstable();
        format!("quotas {:?}; host, team, GPUs and CPUs {parts:?}", Vec::from_iter(quotas))
    }

    fn check(&mut self) {
        self.check_decisions();
        self.check_bookings();
        if self.was_whole {
            assert!(self.is_whole(), "a quota lost its room: {}", self.reserved_work());
            self.lab.planner.jobs().for_each(|job| self.check_guarantee(job));
        }
        assert_eq!(self.lab.planner.clone().plan(self.lab.now), [], "it is not at a fixed point");
    }

    fn check_decisions(&mut self) {
        let Self { lab, due, .. } = self;
        for decision in &lab.log[std::mem::replace(&mut self.checked, lab.log.len())..] {
            *self.kinds.entry(decision.action.kind()).or_default() += 1;
            match decision.action {
                Action::Claimed { right: Right::Guarantee, .. } => {
                    due.insert(decision.job, lab.now + RECLAIM * 1_000);
                }
                Action::Started { reserved, .. } => {
                    self.was_reserved.insert(decision.job, reserved);
                    assert!(due.remove(&decision.job).is_none_or(|due| lab.now <= due));
                }
                Action::Promoted => _ = self.was_reserved.insert(decision.job, true),
                Action::ClaimDropped | Action::Ended(_) => _ = due.remove(&decision.job),
                Action::Notice { cause: Cause::Preempted { .. } | Cause::LendLimit, .. } => {
                    assert!(!self.was_reserved[&decision.job], "reserved work was preempted");
                    let job =
                        lab.planner.job(decision.job).filter(|job| !job.status.phase.is_queued());
                    let ran = job.map(|job| lab.now - job.status.since);
                    assert!(
                        ran.is_none_or(|ran| ran == 0 || ran >= 300_000),
                        "too soon for {job:?}"
                    );
                }
                _ => {}
            }
        }
        assert!(due.values().all(|&due| lab.now < due), "a guaranteed claim is late: {due:?}");
    }

    fn check_bookings(&self) {
        // The thousandths of each GPU.
        let (mut held, mut claimed, mut cpus) = ([[0; 8]; HOSTS], [[0; 8]; HOSTS], [0; HOSTS]);
        for job @ Job { status, shape, .. } in self.lab.planner.jobs() {
            let is_queued = status.phase.is_queued();
            for part in &status.parts {
                let taken = if is_queued { &mut claimed[part.host] } else { &mut held[part.host] };
                part.gpus.places().for_each(|gpu| taken[gpu] += shape.thousandths());
                assert!(taken.iter().all(|&booked| booked <= WHOLE), "booked twice: {job:?}");
                cpus[part.host] += if is_queued { 0 } else { shape.resources.milli_cpus };
                let host = &self.lab.planner.site().hosts[part.host];
                assert!(part.release_by.is_some() || !part.gpus.meets(host.lost | host.draining));
                assert_eq!(part.gpus.len(), shape.gpus_per_host);
            }
            let mut hosts = Vec::from_iter(
                status.parts.iter().filter(|p| p.release_by.is_none()).map(|p| p.host),
            );
            hosts.sort_unstable();
            hosts.dedup();
            let allowed = match status.phase {
                Phase::Running | Phase::Claiming(_) => shape.min_hosts..=shape.max_hosts,
                _ => 0..=0,
            };
            assert!(allowed.contains(&(hosts.len() as u32)), "a broken gang: {job:?}");
            assert!(status.parts.is_empty() || shape.class != Class::Reserved || status.reserved);
        }
        assert!(cpus.iter().all(|&milli| milli <= 64_000), "{cpus:?}");
    }

    /// The GPUs and CPUs that the team uses on each of its quota's hosts, and each way to say which of
    /// them is the remainder, as the sizes of the cells.
    fn layouts(&self, team: usize) -> (Vec<Use>, impl Iterator<Item = Vec<u32>>) {
        let mut used = BTreeMap::<usize, (GpuSet, u64)>::new();
        for own in self.lab.planner.jobs().filter(|own| own.team == team && own.status.reserved) {
            for part in &own.status.parts {
                let (gpus, cpus) = used.entry(part.host).or_default();
                (*gpus, *cpus) = (*gpus | part.gpus, *cpus + own.shape.resources.milli_cpus);
            }
        }
        let quota = self.lab.planner.site().teams[team].quotas[0].gpus;
        let used = used.into_values().map(|(gpus, cpus)| (gpus.len(), cpus));
        let (cells, mut used) = (quota as usize / 8 + 1, Vec::from_iter(used));
        used.resize(cells.max(used.len()), (0, 0));
        let could_be = |&at: &usize| used.len() == cells && is_within(used[at], quota % 8);
        let sizes = move |remainder| {
            (0..cells).map(|at| if at == remainder { quota % 8 } else { 8 }).collect()
        };
        let remainders = Vec::from_iter((0..cells).filter(could_be));
        (used, remainders.into_iter().map(sizes))
    }

    /// No job may wait that fits its quota's free room wherever the remainder is taken to be.
    fn check_guarantee(&self, job @ Job { shape, status, .. }: &Job) {
        if status.phase != Phase::Waiting
            || shape.class == Class::Elastic
            || !shape.on_hosts.is_empty()
        {
            return;
        }
        let (used, mut layouts) = self.layouts(job.team);
        let takes = |&((gpus, cpus), cell): &(Use, u32)| {
            is_within((gpus + shape.gpus_per_host, cpus + shape.resources.milli_cpus), cell)
        };
        let fits = |cells| {
            used.iter().copied().zip(cells).filter(takes).count() >= shape.min_hosts as usize
        };
        assert!(!layouts.all(fits), "{job:?} fits {}", self.reserved_work());
    }
}

/// GPUs, and thousandths of CPUs.
type Use = (u32, u64);

fn is_within((gpus, cpus): Use, cell: u32) -> bool {
    gpus <= cell && cpus <= u64::from(cell) * 8_000
}
