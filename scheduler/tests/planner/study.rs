//! What-ifs, on histories small enough to work by hand.

use std::ops::ControlFlow;

use gpuherd_protocol::scheduling::Settings;
use gpuherd_scheduler::simulate::{Fleet, Outcome, Policy, Scenario, Study, TraceJob, TraceTeam};

const HOUR: i64 = 3_600_000;

/// Each job is a team, the hour of its submission, its hours and its GPUs.
fn study(
    gpus: u32,
    owned: &[u32],
    jobs: impl IntoIterator<Item = (usize, i64, i64, u32)>,
) -> Study {
    let teams = (0..).zip(owned).map(|(at, &gpus)| TraceTeam { name: format!("team-{at}"), gpus });
    let job = |(team, at, hours, gpus)| TraceJob {
        team,
        submitted: at * HOUR,
        duration: hours * HOUR,
        gpus,
    };
    Study::new(
        Fleet::of(gpus, 8),
        teams.collect(),
        jobs.into_iter().map(job).collect(),
        Settings::default(),
    )
}

fn run(study: &Study, scenario: &Scenario) -> Outcome {
    study.run(scenario, |_| ControlFlow::Continue(())).unwrap()
}

/// On each of ten days, one team sends two jobs at midnight and the other two at noon.
fn day_and_night(gpus: u32, owned: &[u32]) -> Study {
    study(gpus, owned, (0..40).map(|at| (at as usize / 2 % 2, at / 2 * 12, 4, 8)))
}

#[test]
fn teams_that_take_turns_wait_in_silos_and_not_when_they_share() {
    let study = day_and_night(16, &[8, 8]);
    let waits = [Policy::Static, Policy::Shared]
        .map(|policy| run(&study, &study.today(policy)).score.mean_wait_minutes);
    assert_eq!(waits, [Some(120.0), Some(0.0)]);
}

#[test]
fn the_smallest_fleet_follows_the_target_and_the_demand() {
    let study = day_and_night(64, &[32, 32]);
    let smallest = |percent, minutes| {
        let found = study.smallest_fleet(percent, minutes, |_| ControlFlow::Continue(()));
        found.continue_value().unwrap().unwrap().0.fleet.gpus()
    };
    assert_eq!([smallest(100, 119.0), smallest(100, 120.0)], [16, 8]);
    assert!(smallest(300, 1.0) >= 48);
    assert!(study.smallest_fleet(100, 1.0, |_| ControlFlow::Break(())).is_break());
}

#[test]
fn another_fleet_does_not_all_go_to_the_only_team_that_owns_any() {
    let study = day_and_night(64, &[16, 0]);
    let gpus = |policy| {
        let outcome = run(&study, &Scenario { fleet: Fleet::of(128, 8), ..study.today(policy) });
        Vec::from_iter(outcome.teams.iter().map(|team| team.score.gpus))
    };
    assert_eq!([Policy::Shared, Policy::Static].map(gpus), [[32, 0], [64, 64]]);
}

#[test]
fn demand_grows_and_shrinks_for_each_team_alike() {
    let study = day_and_night(64, &[0, 0]);
    for (demand_percent, jobs) in [(50, 10), (100, 20), (150, 30), (300, 60)] {
        let outcome = run(&study, &Scenario { demand_percent, ..study.today(Policy::Shared) });
        assert_eq!(Vec::from_iter(outcome.teams.iter().map(|team| team.score.jobs)), [jobs; 2]);
    }
}

#[test]
fn a_silo_can_be_part_of_a_host_and_leaves_out_what_cannot_fit() {
    let study = study(16, &[12, 4], [(0, 0, 1, 12), (1, 0, 1, 4), (1, 0, 1, 8)]);
    let outcome = run(&study, &study.today(Policy::Static));
    assert_eq!(
        (outcome.unfit_jobs, outcome.score.jobs, outcome.score.mean_wait_minutes),
        (1, 2, Some(0.0))
    );
}

#[test]
fn suggested_quotas_fill_the_fleet_and_pack_and_every_job_ends() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (teams, fleet) =
            (rng.usize(1..9), Fleet { hosts: rng.u32(1..12), gpus_per_host: rng.u32(1..=8) });
        let jobs = Vec::from_iter(
            (0..20).map(|_| (rng.usize(..teams), rng.i64(0..99), rng.i64(1..9), rng.u32(1..20))),
        );
        let owned = Vec::from_iter((0..teams).map(|_| rng.u32(..9) * rng.u32(..2)));
        let study = Study { fleet, ..study(8, &owned, jobs) };
        let quotas = study.quotas_by_use(fleet);
        assert_eq!((quotas.iter().sum::<u32>(), fleet.overbooking(&quotas)), (fleet.gpus(), None));
        for policy in [Policy::Static, Policy::Shared] {
            let outcome = run(&study, &study.today(policy));
            assert_eq!(
                outcome.score.jobs + outcome.unfit_jobs,
                20,
                "{policy:?} on {fleet:?} with {owned:?}"
            );
        }
    }
    assert_eq!(
        study(32, &[0, 0], [(0, 0, 99, 8), (1, 0, 1, 16)]).quotas_by_use(Fleet::of(32, 8)),
        [16, 16]
    );
}
