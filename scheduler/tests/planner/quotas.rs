//! Classes, quotas shaped like hosts, and the guarantee.

use gpuherd_scheduler::{GpuSet, Phase, Resources, Right, Shape};

use crate::lab::*;

#[test]
fn a_reclaim_waits_for_the_minimum_runtime_and_then_the_grace() {
    let mut lab = Lab::new(1, &[8, 0]);
    let borrower = lab.ask(B, elastic(1, 8));
    lab.wait(100);
    let owner = lab.ask(A, reserved(1, 8));
    assert_eq!(lab.phase(owner), Phase::Claiming(Right::Guarantee));
    assert_eq!(lab.planner.clear_at(owner), Some(RECLAIM * 1_000));
    lab.wait(199);
    assert!(lab.runs(borrower));
    lab.wait(1);
    assert_eq!(lab.phase(borrower), Phase::Yielding);
    lab.wait(119);
    assert!(!lab.runs(owner));
    lab.wait(1);
    assert_eq!((lab.phase(owner), lab.phase(borrower)), (Phase::Running, Phase::Waiting));
}

#[test]
fn scattered_borrowers_cannot_keep_out_a_whole_host() {
    let mut lab = Lab::new(2, &[8, 8]);
    let small = lab.ask_many(16, B, auto(1, 1));
    small.iter().step_by(2).for_each(|&id| lab.release(id));
    let whole = lab.ask(A, reserved(1, 8));
    lab.wait(RECLAIM);
    assert!(lab.runs(whole));
    assert_eq!(lab.gpus_of(B), 8, "its victims found room on their own team's host");
}

#[test]
fn crumbs_between_borrowers_do_not_scatter_a_quota() {
    let mut lab = Lab::new(2, &[16, 0]);
    lab.ask_many(2, B, elastic(1, 7));
    let small = lab.ask_many(2, A, reserved(1, 1));
    let whole = lab.ask(A, reserved(1, 8));
    lab.wait(RECLAIM);
    assert!(lab.runs(whole));
    assert_eq!(lab.hosts(small[0]), lab.hosts(small[1]));
}

#[test]
fn remainders_share_a_host_so_that_whole_hosts_stay_whole() {
    let mut lab = Lab::new(2, &[4, 4, 8]);
    let (a, b) = (lab.ask(A, reserved(1, 1)), lab.ask(B, reserved(1, 1)));
    assert_eq!(lab.hosts(a), lab.hosts(b));
    let (whole, beyond) = (lab.ask(C, reserved(1, 8)), lab.ask(A, reserved(1, 4)));
    assert!(lab.runs(whole));
    assert_eq!(lab.code(beyond), "over_quota");
}

#[test]
fn a_new_planner_finds_the_same_room_in_a_quota_with_a_remainder() {
    let mut lab = Lab::new(3, &[12]);
    lab.ask(A, reserved(1, 4));
    lab.change(|_| ());
    let whole = lab.ask(A, reserved(1, 8));
    assert!(lab.runs(whole));
}

#[test]
fn cpus_come_with_a_quota_in_proportion_and_are_reclaimed_too() {
    let with_cpus = |shape, cpus: u64| Shape {
        resources: Resources { milli_cpus: cpus * 1_000, memory_bytes: u64::MAX / 64 },
        ..shape
    };
    let mut lab = Lab::new(1, &[4, 0]);
    let (hog, modest) =
        (lab.ask(B, with_cpus(elastic(1, 1), 60)), lab.ask(B, with_cpus(elastic(1, 1), 2)));
    let (greedy, fair) =
        (lab.ask(A, with_cpus(reserved(1, 1), 33)), lab.ask(A, with_cpus(reserved(1, 4), 32)));
    lab.wait(RECLAIM);
    assert!(lab.runs(fair) && lab.runs(modest) && !lab.runs(greedy), "memory is not reported");
    assert_eq!(lab.noticed(), [hog]);
}

#[test]
fn a_whole_gpu_keeps_its_share_of_the_cpus_beside_sliced_ones() {
    let mut lab = Lab::new(1, &[2]).with(|site| {
        let host = &mut site.hosts[0];
        (host.sliced, host.usable, host.milli_cpus) = (4, GpuSet::first(4), Some(32_000));
    });
    let [greedy, fair] = [17_000, 16_000].map(|milli_cpus| {
        let resources = Resources { milli_cpus, memory_bytes: 0 };
        lab.ask(A, Shape { resources, ..reserved(1, 2) })
    });
    assert!(lab.runs(fair) && !lab.runs(greedy));
}

#[test]
fn an_auto_job_is_promoted_only_where_a_cell_can_cover_it() {
    let mut lab = Lab::new(3, &[8, 0]);
    let (first, second) = (lab.ask(A, auto(1, 4)), lab.ask(A, auto(1, 4)));
    let third = lab.ask(A, auto(1, 4));
    assert!(!lab.job(third).status.reserved);
    lab.release(first);
    assert!(!lab.job(third).status.reserved, "the quota's one host is still in use elsewhere");
    lab.release(second);
    assert!(lab.job(third).status.reserved);
}

#[test]
fn a_smaller_quota_or_pool_kills_nothing_and_the_shortfall_falls_on_the_newest() {
    let mut lab = Lab::new(3, &[16, 8, 0]);
    let running = lab.ask_many(2, A, reserved(1, 8));
    lab.change(|site| (site.quota(A).gpus, site.quota(C).gpus) = (8, 8));
    let (older, newer) = (lab.ask(B, reserved(1, 8)), lab.ask(C, reserved(1, 8)));
    lab.wait(3_600);
    assert!(lab.noticed().is_empty() && lab.runs(older));
    assert_eq!((lab.code(newer), lab.planner.pools()[0].shortfall_gpus), ("shortfall".into(), 8));
    lab.release(running[0]);
    assert!(lab.runs(newer) && lab.planner.pools()[0].shortfall_gpus == 0);
}

#[test]
fn a_quota_still_serves_on_a_host_that_lacks_a_gpu() {
    let mut lab = Lab::new(1, &[8]).with(|site| site.hosts[0].usable = GpuSet::first(7));
    let (seven, one) = (lab.ask(A, reserved(1, 7)), lab.ask(A, reserved(1, 1)));
    assert!(lab.runs(seven));
    assert_eq!((lab.code(one), lab.planner.pools()[0].shortfall_gpus), ("shortfall".into(), 1));
}

#[test]
fn a_claimant_takes_gpus_that_come_free_and_spares_its_victim() {
    let mut lab = Lab::new(2, &[8, 0]);
    let borrowers = lab.ask_many(2, B, elastic(1, 8));
    let owner = lab.ask(A, reserved(1, 8));
    let other = borrowers.into_iter().find(|&id| lab.hosts(id) != lab.hosts(owner)).unwrap();
    lab.release(other);
    lab.wait(RECLAIM);
    assert!(lab.runs(owner) && lab.noticed().is_empty());
}

#[test]
fn quotas_must_pack_and_not_only_add_up() {
    let lab = Lab::new(2, &[0; 3]);
    let why = |quotas: &[u32]| lab.planner.site().overbooking(0, quotas);
    assert_eq!(why(&[11, 5, 0]), None);
    assert!(why(&[5, 5, 5]).unwrap().contains("(3 of 5 GPUs)"));
    assert!(why(&[9, 8, 0]).unwrap().contains("17 GPUs, and H100 has 16"));
}

#[test]
fn a_new_planner_keeps_a_remainder_a_remainder() {
    let mut lab = Lab::new(3, &[12, 12]);
    lab.ask(A, reserved(1, 2));
    lab.change(|_| ());
    let rest = [(B, 2), (B, 8), (A, 8)].map(|(team, gpus)| lab.ask(team, reserved(1, gpus)));
    assert!(rest.iter().all(|&id| lab.runs(id)));
}

#[test]
fn a_quota_that_grows_on_a_shared_host_leaves_its_neighbour_whole_and_shows_as_short() {
    let mut lab = Lab::new(2, &[4, 4]);
    lab.ask(A, reserved(1, 1));
    lab.ask(B, reserved(1, 1));
    lab.change(|site| site.quota(A).gpus = 8);
    let (grown, neighbour) = (lab.ask(A, reserved(1, 5)), lab.ask(B, reserved(1, 3)));
    assert!(lab.runs(neighbour));
    assert_eq!((lab.code(grown), lab.planner.pools()[0].shortfall_gpus), ("shortfall".into(), 4));
}

#[test]
fn a_gang_that_waits_for_a_named_host_does_not_hold_its_teams_quota() {
    let mut lab = Lab::new(2, &[8]).with(|site| site.hosts[0].usable = GpuSet::default());
    lab.ask(A, Shape { on_hosts: vec!["h0".into()], ..reserved(1, 2) });
    lab.wait(3_600);
    let small = lab.ask(A, auto(1, 1));
    assert!(lab.job(small).status.reserved);
}

#[test]
fn a_team_that_is_past_its_quota_takes_free_gpus_before_it_reclaims() {
    for (already_borrowed, reclaims) in [(0, true), (1, false)] {
        let mut lab = Lab::new(3, &[8, 8]);
        let (own, borrower) = (lab.ask(A, auto(1, 4)), lab.ask(B, elastic(1, 4)));
        assert_eq!(lab.hosts(own), lab.hosts(borrower));
        lab.ask_many(already_borrowed, A, elastic(1, 4));
        let next = lab.ask(A, auto(1, 4));
        assert_eq!(lab.runs(next), !reclaims);
        lab.wait(RECLAIM);
        assert_eq!(lab.noticed(), Vec::from_iter(reclaims.then_some(borrower)));
        assert!(lab.runs(next));
        assert_eq!(lab.job(next).status.reserved, reclaims);
    }
}
