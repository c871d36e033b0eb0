//! Faults that users have reported in other schedulers, one test for each.

use gpuherd_scheduler::{GpuSet, JobId, Phase, Shape};

use crate::lab::*;

#[test]
fn kueue_3779_a_victim_is_not_readmitted_ahead_of_its_preemptor() {
    let mut lab = Lab::new(1, &[8, 0]);
    let victims = lab.ask_many(2, B, elastic(1, 4));
    lab.wait(600);
    let owner = lab.ask(A, reserved(1, 8));
    lab.planner.confirm(victims[0]);
    lab.wait(119);
    lab.plan();
    assert_eq!(lab.phase(victims[0]), Phase::Waiting, "its four GPUs are held");
    lab.wait(1);
    assert!(lab.runs(owner));
}

fn contest(weights: [u32; 3]) -> Lab {
    let mut lab = Lab::new(3, &[0; 3]).with(|site| {
        site.teams.iter_mut().zip(weights).for_each(|(team, weight)| team.weight = weight);
        site.settings.max_evictions = u32::MAX;
    });
    for (team, gpus) in [(A, 3), (B, 5), (C, 2), (A, 1), (B, 8)] {
        lab.ask_many(9, team, elastic(1, gpus));
    }
    lab.wait(86_400);
    lab
}

fn assert_at_rest(mut lab: Lab) {
    let decided = lab.log.len();
    lab.wait(7 * 86_400);
    assert_eq!(lab.log[decided..], []);
}

#[test]
fn kueue_14543_fair_sharing_comes_to_rest_even_without_the_cap() {
    let lab = contest([1, 2, 3]);
    assert!(!lab.noticed().is_empty());
    assert_at_rest(lab);
}

#[test]
fn kueue_6774_zero_and_huge_weights_do_not_loop() {
    [[0, 0, 0], [0, 1, u32::MAX], [u32::MAX; 3]].map(contest).into_iter().for_each(assert_at_rest);
}

#[test]
fn kueue_7101_evictions_are_capped_and_only_the_guarantee_passes_the_cap() {
    let mut lab = Lab::new(1, &[8, 0]);
    let victim = lab.ask(B, elastic(1, 8));
    for _ in 0..10 {
        lab.wait(600);
        let urgent = lab.ask_with(B, elastic(1, 8), |job| job.priority = 1);
        lab.wait(600);
        lab.release(urgent);
    }
    assert_eq!(lab.job(victim).status.evictions, 3);
    let owner = lab.ask(A, reserved(1, 8));
    lab.wait(RECLAIM);
    assert!(lab.runs(owner));
}

#[test]
fn volcano_377_equals_never_evict_each_other() {
    let mut lab = Lab::new(1, &[0, 0]);
    for team in [A, A, B] {
        lab.ask(team, elastic(1, 8));
    }
    lab.wait(7 * 86_400);
    assert!(lab.noticed().is_empty());
}

#[test]
fn volcano_5520_gpus_that_are_being_released_are_counted_first() {
    let mut lab = Lab::new(2, &[16, 0]);
    lab.ask(B, elastic(1, 8));
    let leaving = lab.ask_with(B, elastic(1, 8), |job| job.time_limit = Some(600_000));
    lab.wait(601);
    let owners = lab.ask_many(2, A, reserved(1, 4));
    lab.wait(119);
    assert!(owners.iter().all(|&id| lab.runs(id)));
    assert_eq!(lab.noticed(), [leaving]);
}

/// Jobs of one GPU and 50 minutes arrive every 5 minutes. Returns the gang's wait in minutes, and the
/// fewest GPUs that were in use meanwhile.
fn wait_behind_small_jobs(
    quotas: &[u32],
    small_team: usize,
    small: &Shape,
    gang: Shape,
) -> (i64, u32) {
    let mut lab = Lab::new(2, quotas);
    let (mut started, mut waiting, mut least) = (Vec::<JobId>::new(), None, u32::MAX);
    for step in 0..200 {
        started.push(lab.ask(small_team, small.clone()));
        if step >= 10 {
            lab.release(started[step - 10]);
        }
        match waiting {
            None if step == 20 => waiting = Some(lab.ask(A, gang.clone())),
            Some(id) if lab.runs(id) => return ((step as i64 - 20) * 5, least),
            Some(id) if lab.phase(id) == Phase::Waiting => {
                least = least.min(lab.gpus_of(small_team))
            }
            _ => {}
        }
        lab.wait(300);
    }
    panic!("the gang starved");
}

#[test]
fn volcano_3095_small_jobs_cannot_starve_a_gang_and_backfill_meanwhile() {
    for (quotas, team, small, gang) in [
        ([0, 0], B, elastic(1, 1), elastic(2, 8)),
        ([0, 0], A, elastic(1, 1), elastic(2, 8)),
        ([16, 0], A, auto(1, 1), auto(2, 8)),
        ([16, 0], A, auto(1, 1), reserved(2, 8)),
    ] {
        let (minutes, least_in_use) = wait_behind_small_jobs(&quotas, team, &small, gang);
        assert!(minutes <= 75 && least_in_use == 10, "{minutes} min, {least_in_use} GPUs");
    }
}

#[test]
fn volcano_2045_a_hold_binds_all_but_the_guarantee() {
    let mut lab = Lab::new(2, &[0, 0, 8]);
    let incumbent = lab.ask(B, elastic(1, 1));
    let gang = lab.ask(A, elastic(2, 8));
    lab.wait(HOLD_AFTER);
    lab.ask(B, elastic(1, 1));
    lab.release(incumbent);
    lab.wait(60);
    let late = lab.ask(B, elastic(1, 1));
    assert_eq!((lab.code(gang), lab.phase(late)), ("gang_hold".into(), Phase::Waiting));
    let owner = lab.ask(C, reserved(1, 8));
    assert!(lab.runs(owner) && lab.phase(gang) == Phase::Waiting);
}

#[test]
fn volcano_5805_a_gang_that_loses_a_gpu_restarts_whole() {
    let mut lab = Lab::new(2, &[16]);
    let gang = lab.ask(A, reserved(2, 8));
    lab.change(|site| {
        (site.hosts[1].usable, site.hosts[1].lost) = (GpuSet::first(7), GpuSet::from_iter([7]))
    });
    lab.wait(120);
    assert_eq!((lab.phase(gang), lab.hosts(gang)), (Phase::Waiting, vec![]));
    lab.change(|site| {
        (site.hosts[1].usable, site.hosts[1].lost) = (GpuSet::first(8), GpuSet::default())
    });
    assert!(lab.runs(gang) && lab.job(gang).gpus() == 16);
}

#[test]
fn kai_2075_a_job_that_can_never_start_blocks_and_evicts_nothing() {
    let mut lab = Lab::new(2, &[16]).with(|site| site.hosts[1].usable = GpuSet::default());
    let low = lab.ask(A, elastic(1, 4));
    lab.ask_with(A, auto(2, 8), |job| job.priority = 1_000);
    lab.wait(86_400);
    let later = lab.ask(A, auto(1, 4));
    lab.wait(86_400);
    assert!(lab.runs(low) && lab.runs(later) && lab.noticed().is_empty());
}

#[test]
fn kueue_14811_quota_is_free_the_moment_that_its_work_ends() {
    let mut lab = Lab::new(2, &[8]);
    let (first, second) = (lab.ask(A, reserved(1, 8)), lab.ask(A, reserved(1, 8)));
    lab.release(first);
    assert!(lab.runs(second));
    lab.release(second);
    assert_eq!(lab.planner.pools()[0].teams[A].reserved_gpus, 0);
}

#[test]
fn volcano_2264_leftovers_go_when_their_leases_end() {
    let mut lab = Lab::new(1, &[8]);
    let lost =
        [(); 2].map(|()| lab.ask_with(A, reserved(1, 8), |job| job.lease_until = Some(60_000)));
    let alive = lab.ask_with(A, reserved(1, 8), |job| job.lease_until = Some(60_000));
    lab.planner.renew(alive, 900_000);
    lab.wait(60);
    assert!(lab.phase(lost[0]) == Phase::Ending && lab.planner.job(lost[1]).is_none());
    lab.wait(120);
    assert!(lab.planner.job(lost[0]).is_none() && lab.runs(alive));
}

#[test]
fn kueue_10076_work_that_is_stopping_still_holds_its_gpus() {
    let mut lab = Lab::new(1, &[0]);
    let stopping = lab.ask_with(A, elastic(1, 8), |job| job.time_limit = Some(1_000));
    lab.wait(2);
    let next = lab.ask(A, elastic(1, 1));
    assert_eq!((lab.phase(stopping), lab.phase(next)), (Phase::Ending, Phase::Waiting));
    lab.planner.confirm(stopping);
    lab.plan();
    assert!(lab.runs(next));
}

#[test]
fn volcano_3834_and_3220_each_wait_has_a_reason_with_its_numbers() {
    let mut lab = Lab::new(2, &[16, 0]);
    lab.ask_many(2, A, reserved(1, 5));
    for (team, shape, expected) in [
        (B, reserved(1, 1), "Team b has no quota of H100."),
        (A, reserved(1, 7), "Team a uses 10 of its quota of 16 GPUs, and this needs 7."),
        (A, reserved(1, 4), "and the most on one is 3."),
        (B, elastic(1, 7), "It needs 7 GPUs, and H100 has 6 of 16 free."),
        (
            B,
            elastic(1, 4),
            "It needs 4 GPUs on one host; H100 has 6 GPUs free, but 0 hosts with that many.",
        ),
    ] {
        let id = lab.ask(team, shape);
        let message = lab.planner.why_waiting(id).unwrap().message;
        assert!(message.ends_with(expected), "{message}");
    }
}
