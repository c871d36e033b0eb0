//! Parts of one GPU.

use gpuherd_protocol::scheduling::Team;
use gpuherd_protocol::sharing::Mode;
use gpuherd_scheduler::sharing::Profile;
use gpuherd_scheduler::{Fraction, GpuSet, Mix, Pairing, Phase, Shape};

use crate::interference::{counted, probed};
use crate::lab::*;

fn part(whole: Shape, thousandths: u32, change: impl FnOnce(&mut Fraction)) -> Shape {
    let mut fraction = Fraction { thousandths, ..Fraction::default() };
    change(&mut fraction);
    Shape { fraction: Some(fraction), ..whole }
}

fn borrowed(thousandths: u32) -> Shape {
    part(elastic(1, 1), thousandths, |_| ())
}

/// With a budget of 20%.
fn minding(whole: Shape, profile: &str) -> Shape {
    part(whole, 300, |own| (own.profile, own.budget_percent) = (profile.into(), Some(20)))
}

/// One host with so many GPUs. The first team's quota is one of them.
fn small(gpus: u32) -> Lab {
    Lab::new(1, &[1, 0])
        .with(|site| (site.hosts[0].installed, site.hosts[0].usable) = (gpus, GpuSet::first(gpus)))
}

fn know(lab: &mut Lab, name: &str, profile: Profile) {
    lab.teach(|known| _ = known.profiles.insert(name.into(), [("H100".into(), profile)].into()));
}

#[test]
fn fractions_fill_a_gpu_and_never_join_one_that_was_asked_for_whole() {
    let mut lab = small(2);
    let whole = lab.ask(B, elastic(1, 1));
    let [a, b, large, rest] = [500, 300, 300, 200].map(|size| lab.ask(B, borrowed(size)));
    assert_eq!([a, b, large, rest].map(|id| lab.runs(id)), [true, true, false, true]);
    assert_eq!([a, whole].map(|id| lab.planner.neighbours(id)), [vec![b, rest], vec![]]);
    assert_eq!(lab.planner.pools()[0].allocated_gpus, 2);
    lab.release(b);
    assert!(lab.runs(large));
}

#[test]
fn memory_counts_as_booked_or_as_seen_whichever_is_more() {
    let mut lab = small(1);
    lab.ask(B, part(elastic(1, 1), 100, |own| own.memory_bytes = Some(60 << 30)));
    know(&mut lab, "greedy", counted(0.1, 30));
    let refused = [borrowed(300), part(elastic(1, 1), 100, |own| own.profile = "greedy".into())];
    assert_eq!(refused.map(|shape| lab.ask(B, shape)).map(|id| lab.code(id)), ["gpu_memory"; 2]);
    let fits = lab.ask(B, borrowed(250));
    assert!(lab.runs(fits));
}

#[test]
fn a_budget_keeps_out_neighbours_until_the_advisor_allows_them() {
    let mut lab = small(1);
    lab.ask(B, minding(elastic(1, 1), "first"));
    // It has no budget of its own.
    let next = lab.ask(B, part(elastic(1, 1), 300, |own| own.profile = "next".into()));
    assert_eq!(lab.code(next), "measure_first");
    know(&mut lab, "first", counted(0.5, 1));
    know(&mut lab, "next", counted(1.0, 1));
    assert_eq!(lab.code(next), "interference");
    know(&mut lab, "next", counted(0.4, 1));
    assert!(lab.runs(next));
}

#[test]
fn latency_critical_work_gets_no_neighbour_on_counters_alone() {
    for is_first in [true, false] {
        let mut lab = small(1);
        know(&mut lab, "light", counted(0.01, 1));
        let ids = [is_first, !is_first].map(|is_critical| {
            let mut shape = minding(elastic(1, 1), "light");
            shape.fraction.as_mut().unwrap().is_latency_critical = is_critical;
            lab.ask(B, shape)
        });
        assert_eq!(lab.code(ids[1]), "measure_first");
        know(&mut lab, "light", probed(counted(0.01, 1), Mode::TimeSlice, |_| Some([1.05; 2])));
        assert!(lab.runs(ids[1]));
    }
}

#[test]
fn the_borrower_moves_and_a_remembered_pair_stays_apart() {
    let mut lab = small(1);
    ["owner", "guest"].iter().for_each(|name| know(&mut lab, name, counted(0.2, 1)));
    let guest = lab.ask(B, minding(elastic(1, 1), "guest"));
    let owner = lab.ask(A, minding(reserved(1, 1), "owner"));
    assert_eq!(lab.planner.neighbours(owner), [guest]);
    assert_eq!(lab.planner.separate(owner), Some(guest));
    let seen = Pairing {
        neighbour: "guest".into(),
        model: "H100".into(),
        mode: Mode::TimeSlice,
        slowdown: 1.6,
    };
    lab.teach(|known| known.remember("owner", seen));
    lab.wait(RECLAIM);
    assert_eq!((lab.runs(owner), lab.code(guest)), (true, "interference".into()));
    assert_eq!(lab.planner.separate(owner), None);
}

#[test]
fn a_quota_takes_a_gpu_back_from_all_of_its_fractions_in_time() {
    for shape in [reserved(1, 1), minding(reserved(1, 1), "unknown")] {
        let mut lab = small(1);
        let guests = lab.ask_many(3, B, borrowed(200));
        let owner = lab.ask(A, shape);
        lab.wait(RECLAIM);
        assert_eq!((lab.runs(owner), lab.noticed()), (true, guests));
    }
}

#[test]
fn a_teams_fractions_on_one_gpu_take_one_of_its_quota() {
    let mut lab = small(2);
    let ids = lab.ask_many(3, A, part(reserved(1, 1), 400, |_| ()));
    assert_eq!(
        Vec::from_iter(ids.iter().map(|&id| lab.phase(id))),
        [Phase::Running, Phase::Running, Phase::Waiting]
    );
    assert_eq!(lab.planner.pools()[0].teams[0].reserved_gpus, 1);
}

#[test]
fn a_fraction_leaves_the_rest_that_usual_requests_can_use() {
    let mut lab = small(2);
    let [roomy, full] = [500, 700].map(|size| lab.ask(B, borrowed(size)));
    lab.teach(|known| known.mix = Mix::of(&[borrowed(300)]));
    // The fullest GPU would be left with a crumb.
    let next = lab.ask(B, borrowed(200));
    assert_eq!([roomy, full].map(|id| lab.planner.neighbours(id)), [vec![next], vec![]]);
}

#[test]
fn a_claim_is_dropped_when_its_reserved_neighbour_turns_out_to_mind() {
    let mut lab = small(1);
    ["first", "guest", "late"].iter().for_each(|name| know(&mut lab, name, counted(0.1, 1)));
    lab.ask(A, minding(reserved(1, 1), "first"));
    lab.ask(B, part(elastic(1, 1), 600, |own| own.profile = "guest".into()));
    let late = lab.ask(A, minding(reserved(1, 1), "late"));
    assert!(matches!(lab.phase(late), Phase::Claiming(_)));
    know(&mut lab, "late", counted(1.0, 1));
    lab.wait(RECLAIM);
    assert_eq!((lab.phase(late), lab.noticed()), (Phase::Waiting, vec![]));
}

#[test]
fn evicted_fractions_make_room_under_a_borrow_limit_only_for_their_gpu() {
    let mut lab = small(2).with(|site| site.quota(B).borrow_limit = Some(1));
    lab.ask_many(3, B, borrowed(200));
    let large = lab.ask_with(B, elastic(1, 2), |job| job.priority = 1);
    lab.wait(RECLAIM);
    assert_eq!((lab.phase(large), lab.noticed()), (Phase::Waiting, vec![]));
}

#[test]
fn a_lend_limit_clears_a_shared_gpu_and_keeps_it_clear() {
    let mut lab =
        small(1).with(|site| site.teams.push(Team { name: "c".into(), ..site.teams[B].clone() }));
    let guests = [B, C].map(|team| lab.ask(team, borrowed(200)));
    lab.wait(RECLAIM);
    lab.change(|site| site.quota(A).lend_limit = Some(0));
    for id in guests {
        lab.planner.confirm(id);
        lab.plan();
    }
    lab.wait(10 * RECLAIM);
    assert_eq!((guests.map(|id| lab.phase(id)), lab.noticed().len()), ([Phase::Waiting; 2], 2));
}
