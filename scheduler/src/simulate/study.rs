//! One history of jobs, replayed on other fleets, under other quotas and with more or less demand.

use std::ops::{ControlFlow, Range};

use gpuherd_protocol::scheduling::Settings;

use super::replay::{Options, Policy, Progress, replay};
use super::score::{Score, TeamScore};
use super::shares::{Fleet, deal};
use super::trace::{Trace, TraceJob, TraceTeam};
use crate::Millis;

const DAY: Millis = 86_400_000;
const MOST_HOSTS: u32 = 100_000;

pub struct Study {
    /// As it is today.
    pub fleet: Fleet,
    /// With the GPUs that each has today. They may come to less than the fleet, or to nothing.
    pub teams: Vec<TraceTeam>,
    /// In order of submission, and not empty.
    pub jobs: Vec<TraceJob>,
    pub options: Options,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub policy: Policy,
    pub fleet: Fleet,
    /// For each team. By default today's, scaled to the fleet.
    pub quotas: Option<Vec<u32>>,
    pub demand_percent: u32,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub score: Score,
    pub teams: Vec<TeamScore>,
    /// Jobs that are larger than their silo or than the fleet, and so were left out.
    pub unfit_jobs: usize,
}

impl Study {
    pub fn new(
        fleet: Fleet,
        teams: Vec<TraceTeam>,
        mut jobs: Vec<TraceJob>,
        settings: Settings,
    ) -> Self {
        jobs.sort_by_key(|job| job.submitted);
        Self { fleet, teams, jobs, options: Options::usual(Policy::Shared, settings) }
    }

    pub fn today(&self, policy: Policy) -> Scenario {
        Scenario { policy, fleet: self.fleet, quotas: None, demand_percent: 100 }
    }

    /// The fleet in proportion to each team's GPU time, with room for its largest job.
    pub fn quotas_by_use(&self, fleet: Fleet) -> Vec<u32> {
        let mut largest = vec![0; self.teams.len()];
        self.jobs.iter().for_each(|job| largest[job.team] = job.gpus.max(largest[job.team]));
        fleet.divide(&self.uses(), &largest)
    }

    fn uses(&self) -> Vec<f64> {
        let mut uses = vec![0.0; self.teams.len()];
        self.jobs.iter().for_each(|job| uses[job.team] += job.gpu_time());
        uses
    }

    fn quotas(&self, &Scenario { policy, fleet, ref quotas, .. }: &Scenario) -> Vec<u32> {
        let today = Vec::from_iter(self.teams.iter().map(|team| team.gpus));
        let owned: u32 = today.iter().sum();
        let quotas = quotas.clone().unwrap_or_else(|| match owned {
            0 => self.quotas_by_use(fleet),
            _ if fleet == self.fleet && owned <= fleet.gpus() => today,
            _ => {
                // What is nobody's today stays so, in proportion.
                let share = f64::from(owned) / f64::from(self.fleet.gpus().max(owned));
                let scaled = (share * f64::from(fleet.gpus())).round() as u32;
                let weights = Vec::from_iter(today.iter().copied().map(f64::from));
                Fleet::of(scaled.max(1), fleet.gpus_per_host)
                    .divide(&weights, &vec![0; today.len()])
            }
        });
        // In silos, GPUs that are nobody's would do nothing, which would flatter sharing.
        if policy == Policy::Static {
            deal(quotas, &self.uses(), fleet.gpus(), fleet.gpus_per_host)
        } else {
            quotas
        }
    }

    /// The time that utilization is taken over. It leaves out the tail after the last submission, unless
    /// that is most of it.
    pub fn window(&self) -> Range<Millis> {
        let [first, last] =
            [self.jobs.first(), self.jobs.last()].map(|job| job.map_or(0, |job| job.submitted));
        let end = self.jobs.iter().map(|job| job.submitted + job.duration).max().unwrap_or(last);
        first..if 2 * (last - first) >= end - first { last + 1 } else { end.max(last + 1) }
    }

    /// More demand is copies of jobs, spread evenly over each team's, and moved by whole days where the
    /// history is long enough, which keeps its daily rhythm.
    fn demand(&self, percent: u32) -> Vec<TraceJob> {
        let first = self.window().start;
        let span = self.jobs.last().map_or(0, |last| last.submitted - first) + 1;
        let (step, steps) = if span >= 3 * DAY { (DAY, span / DAY) } else { (1, span) };
        let (mut owed, mut jobs) = (vec![50; self.teams.len()], Vec::new());
        for (at, &job) in (0_u64..).zip(&self.jobs) {
            owed[job.team] += percent;
            for copy in 0..u64::from(owed[job.team] / 100) {
                let scattered = (at * 16 + copy).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
                let shift = step * (1 + scattered.cast_signed() % (steps - 1).max(1));
                let moved = first + (job.submitted - first + shift) % (step * steps);
                jobs.push(if copy == 0 { job } else { TraceJob { submitted: moved, ..job } });
            }
            owed[job.team] %= 100;
        }
        jobs.sort_by_key(|job| job.submitted);
        jobs
    }

    /// `None` if `progress` stopped it.
    pub fn run(
        &self,
        scenario: &Scenario,
        progress: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Option<Outcome> {
        let (&Scenario { policy, fleet, .. }, quotas) = (scenario, self.quotas(scenario));
        let mut jobs = self.demand(scenario.demand_percent);
        let all = jobs.len();
        jobs.retain(|job| {
            job.gpus <= if policy == Policy::Static { quotas[job.team] } else { fleet.gpus() }
        });
        let teams = self
            .teams
            .iter()
            .zip(quotas)
            .map(|(team, gpus)| TraceTeam { name: team.name.clone(), gpus });
        let trace = Trace {
            hosts: fleet.hosts,
            gpus_per_host: fleet.gpus_per_host,
            teams: teams.collect(),
            jobs,
        };
        let replay = replay(&trace, Options { policy, ..self.options }, progress).ok()?;
        let (score, teams) = replay.score(&trace, Some(self.window()));
        Some(Outcome { score, teams, unfit_jobs: all - trace.jobs.len() })
    }

    /// The smallest shared fleet, to a host or to 1%, on which every job fits and the mean wait is at most
    /// the target. It halves the range, and so takes waits to fall as the fleet grows, which is nearly true.
    /// `progress` hears the share of the search that is done. `None` is that no fleet will do.
    pub fn smallest_fleet(
        &self,
        demand_percent: u32,
        target_minutes: f64,
        mut progress: impl FnMut(f64) -> ControlFlow<()>,
    ) -> ControlFlow<(), Option<(Scenario, Outcome)>> {
        let of = |hosts| Fleet { hosts, ..self.fleet };
        let largest = self.jobs.iter().map(|job| job.gpus).max().unwrap_or(1);
        let window = self.window();
        let mean_gpus = self.uses().iter().sum::<f64>() / (window.end - window.start) as f64;
        let full =
            mean_gpus * f64::from(demand_percent) / 100.0 / f64::from(self.fleet.gpus_per_host);
        let mut too_few = largest.div_ceil(self.fleet.gpus_per_host) - 1;
        let (mut hosts, mut best) = (
            ((1.25 * full) as u32).clamp(too_few + 1, MOST_HOSTS.max(too_few + 1)),
            None::<(Scenario, Outcome)>,
        );
        for tried in 0.. {
            let scenario =
                Scenario { fleet: of(hosts), demand_percent, ..self.today(Policy::Shared) };
            let mut flow = ControlFlow::Continue(());
            let outcome = self.run(&scenario, |Progress { ended, jobs, queued }| {
                // About seven tries are usual, and there is no telling.
                flow = progress(1.0 - 0.75_f64.powf(f64::from(tried) + ended as f64 / jobs as f64));
                let is_lost = queued > target_minutes * 60_000.0 * jobs as f64;
                if is_lost { ControlFlow::Break(()) } else { flow }
            });
            flow?;
            match outcome
                .filter(|own| own.score.mean_wait_minutes.is_none_or(|wait| wait <= target_minutes))
            {
                Some(outcome) => best = Some((scenario, outcome)),
                None => too_few = hosts,
            }
            hosts = match best.as_ref().map(|(scenario, _)| scenario.fleet.hosts) {
                Some(enough) if enough - too_few <= (enough / 100).max(1) => break,
                Some(enough) => too_few.midpoint(enough),
                None if hosts >= MOST_HOSTS => break,
                None => (hosts + hosts.div_ceil(2)).min(MOST_HOSTS),
            };
        }
        ControlFlow::Continue(best)
    }
}
