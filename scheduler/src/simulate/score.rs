use std::ops::Range;

use serde::Serialize;

use super::replay::{Attempt, Replay};
use super::trace::Trace;
use crate::Millis;

const MINUTE: f64 = 60_000.0;

#[derive(Clone, Debug, Serialize)]
pub struct Score {
    /// Those submitted in the window.
    pub jobs: usize,
    /// The capacity. A team's is its own hosts', so its utilization can pass 100%.
    pub gpus: u32,
    /// GPU time spent on work that was kept. It is allocated time, not device activity.
    pub utilization_percent: Option<f64>,
    /// Completion less submission less duration, so restarts and lost work count.
    pub mean_wait_minutes: Option<f64>,
    pub p95_wait_minutes: Option<f64>,
    pub lost_work_percent: Option<f64>,
    pub guarantee_breaches: usize,
    pub preemptions: usize,
    pub most_preemptions_of_a_job: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct TeamScore {
    pub team: String,
    #[serde(flatten)]
    pub score: Score,
}

impl Replay {
    /// By default, from the first submission to the last completion.
    pub fn score(&self, trace: &Trace, window: Option<Range<Millis>>) -> (Score, Vec<TeamScore>) {
        let first = trace.jobs.first().map_or(0, |job| job.submitted);
        let last = self.attempts.last().map_or(first, |attempt| attempt.end);
        let (submitted, spent) = window.map_or((first..last + 1, first..last), |w| (w.clone(), w));
        let mut by_team = vec![Vec::new(); trace.teams.len()];
        self.attempts
            .iter()
            .for_each(|attempt| by_team[trace.jobs[attempt.job].team].push(attempt));
        let score = |attempts: &[&Attempt], gpus, team: Option<usize>| {
            let is_scored = |&job: &usize| {
                let job = &trace.jobs[job];
                submitted.contains(&job.submitted) && team.is_none_or(|team| team == job.team)
            };
            let breaches = self.breaches.iter().filter(|job| is_scored(job)).count();
            Score {
                guarantee_breaches: breaches,
                ..score(trace, attempts, gpus, is_scored, &spent)
            }
        };
        let teams = trace.teams.iter().enumerate().map(|(index, team)| TeamScore {
            team: team.name.clone(),
            score: score(&by_team[index], team.gpus, Some(index)),
        });
        (score(&Vec::from_iter(&self.attempts), trace.gpus(), None), teams.collect())
    }
}

fn score(
    trace: &Trace,
    attempts: &[&Attempt],
    gpus: u32,
    is_scored: impl Fn(&usize) -> bool,
    window: &Range<Millis>,
) -> Score {
    let (mut held, mut kept, mut waits, mut preempted) = (0.0, 0.0, Vec::new(), Vec::new());
    for attempt in attempts {
        let job = &trace.jobs[attempt.job];
        let gpu_time = |(from, to): (Millis, Millis)| {
            (to.min(window.end) - from.max(window.start)).max(0) as f64 * f64::from(job.gpus)
        };
        held += gpu_time((attempt.start, attempt.end));
        kept += gpu_time(attempt.kept);
        match (is_scored(&attempt.job), attempt.completed) {
            (true, true) => {
                waits.push((attempt.end - job.submitted - job.duration) as f64 / MINUTE)
            }
            (true, false) => preempted.push(attempt.job),
            (false, _) => {}
        }
    }
    waits.sort_unstable_by(f64::total_cmp);
    preempted.sort_unstable();
    let capacity = f64::from(gpus) * (window.end - window.start) as f64;
    let percent = |time: f64| (capacity > 0.0).then(|| 100.0 * time / capacity);
    let p95 = (waits.len() * 95).div_ceil(100).checked_sub(1).map(|rank| waits[rank]);
    Score {
        jobs: waits.len(),
        gpus,
        utilization_percent: percent(kept),
        mean_wait_minutes: p95.map(|_| waits.iter().sum::<f64>() / waits.len() as f64),
        p95_wait_minutes: p95,
        lost_work_percent: percent(held - kept),
        guarantee_breaches: 0,
        preemptions: preempted.len(),
        most_preemptions_of_a_job: preempted
            .chunk_by(PartialEq::eq)
            .map(<[_]>::len)
            .max()
            .unwrap_or(0),
    }
}
