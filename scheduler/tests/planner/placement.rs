//! Which hosts and GPUs a job gets.

use std::sync::Arc;

use gpuherd_protocol::scheduling::Strength::{Preferred, Required};
use gpuherd_protocol::scheduling::Topology;
use gpuherd_scheduler::{GpuSet, Shape};

use crate::lab::*;

/// Two zones, each with racks `r0` and `r1` of two hosts.
fn racks() -> Lab {
    Lab::new(8, &[24, 0]).with(|site| {
        for (at, host) in site.hosts.iter_mut().enumerate() {
            let tags = [("rack", format!("r{}", at / 2 % 2)), ("zone", format!("z{}", at / 4))];
            host.tags = Arc::new(tags.map(|(key, value)| (key.to_owned(), value)).into());
        }
    })
}

fn on(host: &str, shape: Shape) -> Shape {
    Shape { on_hosts: vec![host.into()], ..shape }
}

#[test]
fn small_jobs_keep_whole_hosts_free() {
    let mut lab = Lab::new(3, &[0]);
    for gpus in [3, 6, 2, 4, 1] {
        lab.ask(A, elastic(1, gpus));
    }
    let whole = lab.ask(A, elastic(1, 8));
    assert!(lab.runs(whole));
}

#[test]
fn a_required_rack_waits_and_a_preferred_one_widens() {
    let in_rack = |strength, shape| Shape {
        topology: Topology { rack: Some(strength), ..Topology::default() },
        ..shape
    };
    let mut lab = racks();
    for host in ["h0", "h2", "h3", "h4", "h6"] {
        lab.ask(B, on(host, elastic(1, 1)));
    }
    let (required, preferred) = (
        lab.ask(B, in_rack(Required, elastic(2, 8))),
        lab.ask(B, in_rack(Preferred, elastic(2, 8))),
    );
    assert_eq!((lab.code(required), lab.hosts(preferred)), ("fragmented".into(), vec![5, 7]));
    lab.release(preferred);
    assert_eq!(lab.code(required), "constraints");

    let owner = lab.ask(A, in_rack(Required, reserved(2, 8)));
    lab.wait(RECLAIM);
    assert!(lab.runs(owner) && lab.hosts(owner)[0] / 2 == lab.hosts(owner)[1] / 2);
    assert_eq!(lab.noticed().len(), 1, "the rack with two borrowers is left alone");
    let why = lab.planner.site().misfit(&in_rack(Required, elastic(3, 8))).unwrap();
    assert!(why.contains("2 could take a part given one rack"), "{why}");
}

#[test]
fn gpus_come_from_one_nvlink_group() {
    let groups = [GpuSet::from_iter([0, 2, 4, 6]), GpuSet::from_iter([1, 3, 5, 7])];
    let mut lab = Lab::new(1, &[0]).with(|site| site.hosts[0].nvlink_groups = groups.into());
    let linked = |strength, gpus| Shape {
        topology: Topology { nvlink: Some(strength), ..Topology::default() },
        ..elastic(1, gpus)
    };
    let (unasked, required) = (lab.ask(A, elastic(1, 3)), lab.ask(A, linked(Required, 3)));
    let gpus = |id| lab.job(id).status.parts[0].gpus;
    assert_eq!([gpus(unasked), gpus(required)], groups.map(|group| group.lowest(3)));
    let (required, preferred) = (lab.ask(A, linked(Required, 2)), lab.ask(A, linked(Preferred, 2)));
    assert!(!lab.runs(required) && lab.runs(preferred));
    assert!(lab.planner.site().misfit(&linked(Required, 5)).is_some());
}

#[test]
fn selectors_names_and_models_are_respected() {
    let mut lab = racks();
    let selected =
        lab.ask(B, Shape { selector: [("zone".into(), "z1".into())].into(), ..elastic(4, 2) });
    let named = lab.ask(B, on("h3", elastic(1, 1)));
    assert_eq!((lab.hosts(selected), lab.hosts(named)), (vec![4, 5, 6, 7], vec![3]));
    let misfit = |shape| lab.planner.site().misfit(&shape).unwrap();
    assert!(
        misfit(Shape { model: Some("T4".into()), ..elastic(1, 1) }).ends_with("there are H100")
    );
    assert!(misfit(elastic(1, 9)).contains("8 hosts with up to 8 GPUs each"));
}

#[test]
fn a_cordon_keeps_work_and_a_drain_moves_it() {
    let mut lab = Lab::new(2, &[8]);
    let job = lab.ask(A, reserved(1, 2));
    lab.change(|site| site.hosts[0].usable = GpuSet::default());
    lab.wait(3_600);
    assert_eq!(lab.hosts(job), [0]);
    lab.change(|site| site.hosts[0].draining = GpuSet::first(8));
    lab.wait(120);
    assert!(lab.runs(job) && lab.hosts(job) == [1] && lab.job(job).status.evictions == 0);
}

#[test]
fn a_borrower_that_any_pool_suits_goes_to_the_emptiest() {
    let mut lab = Lab::new(3, &[8, 0]).with(|parts| {
        parts.hosts[1..].iter_mut().for_each(|host| host.pool = 1);
    });
    let (borrower, owner) = (lab.ask(B, elastic(1, 8)), lab.ask(A, reserved(1, 8)));
    assert!(lab.runs(borrower) && lab.runs(owner));
}
