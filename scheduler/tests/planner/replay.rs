//! The simulator, on traces small enough to work by hand.

use std::ops::ControlFlow;

use gpuherd_protocol::scheduling::Settings;
use gpuherd_scheduler::simulate::{
    Halt, Options, Policy, Replay, Trace, TraceJob, TraceTeam, replay,
};

/// Each job is a team, its submission and duration in seconds, and its GPUs. Each of the two teams has a host.
fn run(policy: Policy, jobs: &[(usize, i64, i64, u32)]) -> Result<(Trace, Replay), Halt> {
    let job = |&(team, at, seconds, gpus): &(_, i64, i64, _)| TraceJob {
        team,
        submitted: at * 1_000,
        duration: seconds * 1_000,
        gpus,
    };
    let teams = ["a", "b"].map(|name| TraceTeam { name: name.into(), gpus: 8 });
    let trace = Trace {
        hosts: 2,
        gpus_per_host: 8,
        teams: teams.into(),
        jobs: jobs.iter().map(job).collect(),
    };
    let options = Options::usual(policy, Settings::default());
    replay(&trace, options, |_| ControlFlow::Continue(())).map(|replay| (trace, replay))
}

const BORROW_AND_RECLAIM: &[(usize, i64, i64, u32)] =
    &[(0, 0, 20_000, 8), (0, 0, 5_000, 8), (1, 2_000, 1_000, 8)];

#[test]
fn a_preempted_job_keeps_its_checkpoints_and_pays_for_its_restart() {
    let (trace, replay) = run(Policy::Shared, BORROW_AND_RECLAIM).unwrap();
    let spans = replay.attempts.iter().map(|run| (run.job, run.start / 1_000, run.end / 1_000));
    // Notice at 2,000 and out at 2,120, with 1,800 kept. The other 3,200 follow a restart of 300.
    assert_eq!(
        Vec::from_iter(spans),
        [(1, 0, 2_120), (2, 2_120, 3_120), (1, 3_120, 6_620), (0, 0, 20_000)]
    );
    let (score, teams) = replay.score(&trace, None);
    assert_eq!(score.utilization_percent, Some(100.0 * 26_000.0 / 40_000.0));
    assert_eq!(score.lost_work_percent, Some(100.0 * 620.0 / 40_000.0));
    assert_eq!((score.p95_wait_minutes, teams[1].score.mean_wait_minutes), (Some(27.0), Some(2.0)));
    assert_eq!((score.preemptions, score.guarantee_breaches), (1, 0));
}

#[test]
fn a_window_scores_its_own_jobs_and_its_own_time() {
    let (trace, replay) = run(Policy::Static, BORROW_AND_RECLAIM).unwrap();
    let (score, _) = replay.score(&trace, Some(2_000_000..4_000_000));
    assert_eq!(
        (score.jobs, score.mean_wait_minutes, score.utilization_percent),
        (1, Some(0.0), Some(75.0))
    );
    assert_eq!(replay.score(&trace, Some(1..2_000_000)).0.mean_wait_minutes, None);
}

#[test]
fn a_large_job_fills_whole_hosts_first_and_cannot_run_on_too_few() {
    let (_, replay) = run(Policy::Shared, &[(0, 0, 10, 12)]).unwrap();
    assert_eq!(replay.attempts[0].parts, [(0, 8), (1, 4)]);
    assert_eq!(run(Policy::Static, &[(0, 0, 10, 12)]).err(), Some(Halt::Unfit(0)));
}
