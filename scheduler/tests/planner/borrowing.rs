//! How borrowers share what quotas leave idle.

use gpuherd_scheduler::{Phase, Resources, Shape};

use crate::lab::*;

#[test]
fn the_surplus_goes_by_weight() {
    let mut lab = Lab::new(2, &[0; 3]).with(|site| site.teams[A].weight = 3);
    let blocker = lab.ask(C, elastic(2, 8));
    lab.ask_many(16, B, elastic(1, 1));
    lab.ask_many(16, A, elastic(1, 1));
    lab.release(blocker);
    assert_eq!((lab.gpus_of(A), lab.gpus_of(B)), (12, 4));
}

#[test]
fn recent_use_counts_against_a_team_and_decays() {
    let shares_after = |idle_seconds| {
        let mut lab = Lab::new(1, &[0; 3]);
        let earlier = lab.ask(A, elastic(1, 8));
        lab.wait(86_400);
        lab.release(earlier);
        let blocker = lab.ask(C, elastic(1, 8));
        lab.wait(idle_seconds);
        lab.ask_many(8, A, elastic(1, 1));
        lab.ask_many(8, B, elastic(1, 1));
        lab.release(blocker);
        (lab.gpus_of(A), lab.gpus_of(B))
    };
    assert_eq!([1, 86_400, 30 * 86_400].map(shares_after), [(2, 6), (3, 5), (4, 4)]);
}

#[test]
fn a_team_that_waits_long_takes_its_share_and_no_more() {
    let mut lab = Lab::new(1, &[0, 0]);
    lab.ask_many(8, A, elastic(1, 1));
    lab.ask_many(8, B, elastic(1, 1));
    lab.wait(HOLD_AFTER - 1);
    assert!(lab.noticed().is_empty());
    lab.wait(7 * 86_400);
    assert_eq!((lab.gpus_of(A), lab.gpus_of(B), lab.noticed().len()), (4, 4, 4));
}

#[test]
fn priority_orders_and_preempts_only_within_a_team() {
    let mut lab = Lab::new(1, &[0, 0]);
    let (low, foreign) = (lab.ask(A, elastic(1, 4)), lab.ask(B, elastic(1, 4)));
    lab.wait(1);
    let usual = lab.ask(A, elastic(1, 4));
    let urgent = [(); 2].map(|()| lab.ask_with(A, elastic(1, 4), |job| job.priority = 5));
    assert_eq!(lab.planner.queue_position(usual), Some(3));
    lab.wait(3_600);
    assert!(lab.runs(urgent[0]) && !lab.runs(urgent[1]) && lab.runs(foreign));
    assert_eq!(lab.noticed(), [low]);
}

#[test]
fn borrow_and_lend_limits_hold() {
    let mut lab = Lab::new(2, &[16, 0, 0]).with(|site| {
        (site.quota(A).lend_limit, site.quota(B).borrow_limit) = (Some(10), Some(4));
    });
    let (of_b, of_c) = (lab.ask_many(3, B, elastic(1, 2)), lab.ask_many(4, C, elastic(1, 2)));
    assert_eq!((lab.gpus_of(B), lab.gpus_of(C)), (4, 6));
    assert_eq!([lab.code(of_b[2]), lab.code(of_c[3])], ["borrow_limit", "lend_limit"]);
    assert_eq!(lab.planner.pools()[0].teams[A].lent_gpus, 10.0);
    lab.change(|site| site.quota(A).lend_limit = Some(8));
    lab.wait(3_600);
    assert_eq!((lab.gpus_of(B) + lab.gpus_of(C), lab.noticed().len()), (8, 1));
}

#[test]
fn a_teams_own_work_comes_out_of_what_it_keeps_and_not_of_what_it_lends() {
    let mut lab = Lab::new(2, &[16, 0]).with(|site| site.quota(A).lend_limit = Some(10));
    lab.ask(A, reserved(1, 4));
    lab.ask_many(12, B, elastic(1, 1));
    assert_eq!(lab.gpus_of(B), 10);
}

#[test]
fn an_elastic_gang_shrinks_before_anything_is_evicted_and_grows_back() {
    let mut lab = Lab::new(4, &[24, 0]);
    let small = lab.ask(B, elastic(1, 1));
    let gang = lab.ask(B, Shape { max_hosts: 4, ..elastic(2, 8) });
    assert_eq!(lab.hosts(gang).len(), 3);
    let first = lab.ask(A, reserved(1, 8));
    lab.wait(RECLAIM);
    assert!(lab.runs(first) && lab.runs(small) && lab.runs(gang));
    assert_eq!(lab.hosts(gang).len(), 2);
    lab.release(first);
    assert_eq!(lab.hosts(gang).len(), 3);
    lab.ask(A, reserved(3, 8));
    assert_eq!(lab.phase(gang), Phase::Yielding, "it cannot go below its minimum");
}

#[test]
fn victims_are_the_fewest_and_then_the_newest() {
    let mut lab = Lab::new(3, &[16, 0]);
    lab.ask_many(8, B, elastic(1, 1));
    let old = lab.ask(B, elastic(1, 8));
    lab.wait(3_600);
    let new = lab.ask(B, elastic(1, 8));
    lab.wait(3_600);
    let job = lab.new_job(A, reserved(1, 8));
    assert_eq!(lab.planner.preview(job).victims, [(new, false)]);
    lab.ask_many(2, A, reserved(1, 8));
    assert_eq!(lab.noticed(), [new, old]);
}

#[test]
fn a_gang_evicts_one_gang_and_not_half_of_two() {
    let on = |names: [&str; 2]| Shape { on_hosts: names.map(String::from).into(), ..elastic(2, 8) };
    let mut lab = Lab::new(4, &[16, 0]);
    lab.ask(B, on(["h0", "h2"]));
    lab.ask(B, on(["h1", "h3"]));
    lab.ask(A, reserved(2, 8));
    lab.wait(RECLAIM);
    assert_eq!(lab.noticed().len(), 1);
}

#[test]
fn time_limits_end_work_and_give_estimates() {
    let mut lab = Lab::new(1, &[0]);
    let limited =
        |lab: &mut Lab| lab.ask_with(A, elastic(1, 8), |job| job.time_limit = Some(600_000));
    let (first, second) = (limited(&mut lab), limited(&mut lab));
    let [third, fourth] = [(); 2].map(|()| lab.ask(A, elastic(1, 8)));
    let starts = lab.planner.forecast();
    assert_eq!(
        [second, third, fourth].map(|id| starts.get(&id).copied()),
        [Some(720_000), Some(1_440_000), None]
    );
    lab.wait(720);
    assert!(lab.planner.job(first).is_none() && lab.runs(second));
}

#[test]
fn a_limit_does_not_switch_preemption_off() {
    let limits: [fn(&mut Parts); 2] =
        [|site| site.quota(A).lend_limit = Some(0), |site| site.quota(B).borrow_limit = Some(8)];
    for limit in limits {
        let mut lab = Lab::new(2, &[8, 0]).with(limit);
        lab.ask(B, elastic(1, 8));
        lab.wait(1);
        let urgent = lab.ask_with(B, elastic(1, 8), |job| job.priority = 1);
        lab.wait(RECLAIM);
        assert!(lab.runs(urgent) && lab.gpus_of(B) == 8);
    }
}

#[test]
fn a_queue_too_hard_for_one_pass_is_got_through_in_several() {
    let mut lab = Lab::new(2_000, &[0]);
    let selecting = |rack: usize| Shape {
        selector: [("rack".into(), rack.to_string())].into(),
        ..elastic(1, 1)
    };
    for rack in 0..600 {
        let job = lab.new_job(A, selecting(rack));
        lab.planner.submit(job);
    }
    let last = lab.ask(A, elastic(1, 1));
    assert!(!lab.runs(last));
    lab.wait(1);
    assert!(lab.runs(last));
}

#[test]
fn a_claim_turns_from_a_victim_that_is_shielded_or_never_leaves() {
    let mut lab = Lab::new(3, &[24, 0]);
    let shielded =
        lab.ask_with(B, elastic(1, 8), |job| (job.is_shielded, job.priority) = (true, -2));
    let stuck = lab.ask_with(B, elastic(1, 8), |job| (job.lingers, job.priority) = (true, -1));
    let willing = lab.ask(B, elastic(1, 8));
    let owner = lab.ask(A, reserved(1, 8));
    lab.wait(RECLAIM + 60);
    lab.plan();
    assert_eq!(
        (lab.noticed(), lab.phase(stuck), lab.runs(owner)),
        (vec![stuck], Phase::Yielding, false)
    );
    lab.wait(1);
    lab.plan();
    lab.wait(120);
    assert_eq!(
        (lab.noticed(), lab.runs(owner), lab.runs(shielded)),
        (vec![stuck, willing], true, true)
    );
}

#[test]
fn nothing_waits_for_the_cpus_of_work_that_never_leaves() {
    let mut lab = Lab::new(2, &[16, 0]);
    let with_all_cpus =
        |shape| Shape { resources: Resources { milli_cpus: 64_000, memory_bytes: 0 }, ..shape };
    let stuck = lab.ask_with(B, with_all_cpus(elastic(1, 1)), |job| job.lingers = true);
    let other = lab.ask(B, elastic(1, 8));
    lab.planner.reclaim(stuck);
    let owner = lab.ask(
        A,
        Shape { resources: Resources { milli_cpus: 1_000, memory_bytes: 0 }, ..reserved(1, 4) },
    );
    assert_eq!(lab.hosts(owner), lab.hosts(stuck));
    lab.wait(181);
    lab.plan();
    lab.wait(RECLAIM);
    assert_eq!((lab.runs(owner), lab.phase(other)), (true, Phase::Waiting));
}
