//! The simulator, on traces small enough to work by hand.

use gpuherd_protocol::scheduling::Settings;
use gpuherd_scheduler::simulate::{Options, Policy, Replay, Trace, TraceError, replay};

fn run(policy: Policy, jobs: &str) -> Result<(Trace, Replay), TraceError> {
    let jobs = format!("job_id,team,submit_s,duration_s,gpus\n{jobs}");
    let trace =
        Trace::of_teams(b"team,nodes,gpus\na,1,8\nb,1,8\n", 8)?.with_jobs(jobs.as_bytes())?;
    let settings = Settings::default();
    let options = Options { policy, checkpoint_every: 1_800_000, restart: 300_000, settings };
    replay(&trace, options, |_| ()).map(|replay| (trace, replay))
}

const BORROW_AND_RECLAIM: &str = "own,a,0,20000,8\nborrower,a,0,5000,8\nowner,b,2000,1000,8\n";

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
    let (_, replay) = run(Policy::Shared, "large,a,0,10,12\n").unwrap();
    assert_eq!(replay.attempts[0].parts, [(0, 8), (1, 4)]);
    let error = run(Policy::Static, "large,a,0,10,12\n").err().unwrap().to_string();
    assert!(error.starts_with("line 2, column gpus: 12 can never run"), "{error}");
}
