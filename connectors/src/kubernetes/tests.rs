//! From pods to steps.

use gpuherd_protocol::clusters::{Action, Order, Orders, Report};

use super::memory::Memory;
use super::names;
use super::node::Node;
use super::pod::{Admission, Phase, Pod};
use super::resources::Resources;
use super::settings::Settings;
use super::steps::{self, Step};
use super::survey::{Scene, survey};

const NOW: i64 = 1_000;

/// Of a gang of four, with two GPUs each.
fn gated(name: &str) -> Pod {
    Pod {
        uid: name.into(),
        name: name.into(),
        namespace: "ml".into(),
        resources: Resources { gpus: 2, ..Resources::default() },
        labels: [(names::GANG_SIZE.into(), "4".into())].into(),
        controller: Some("job".into()),
        gates: vec![names::GATE.into()],
        constraints: Some(Box::default()),
        ..Pod::default()
    }
}

fn admitted(name: &str, node: &str, phase: Phase, seconds_ago: i64) -> Pod {
    let admission = Some(Admission { node: node.into(), at: NOW - seconds_ago });
    Pod { gates: Vec::new(), node: Some(node.into()), admission, phase, ..gated(name) }
}

/// The report, and the steps that are more than words.
fn pass(pods: &[Pod], action: Option<Action>) -> (Report, Vec<String>) {
    let settings = Settings {
        managed: [("ml".into(), Default::default())].into(),
        start_seconds: 100,
        ..Settings::default()
    };
    let nodes = ["a", "b", "c"].map(|name| Node {
        name: name.into(),
        installed_gpus: 4,
        is_open: name != "c",
        ..Node::default()
    });
    let scene = Scene {
        settings: &settings,
        nodes: nodes.iter().collect(),
        pods: pods.iter().collect(),
        workloads: Vec::new(),
        now: NOW,
    };
    let last = if pods.iter().any(|pod| pod.node.as_deref() == Some("c")) { "c" } else { "b" };
    let mut memory = Memory::default();
    let (report, gangs) = survey(&scene, &memory, String::new());
    let order = |action| Order {
        action,
        nodes: vec!["a".into(), last.into()],
        gpus_per_node: 4,
        ..Order::default()
    };
    let orders = Orders {
        units: action.map(|own| ("controller-job".into(), order(own))).into_iter().collect(),
        ..Orders::default()
    };
    let brief = |step| match step {
        Step::Admit { pod, node, .. } => Some(format!("{} to {node}", pod.name)),
        Step::Evict { pods, .. } => {
            Some(format!("evict {}", String::from_iter(pods.iter().map(|pod| &*pod.name))))
        }
        _ => None,
    };
    let steps =
        steps::plan(&scene, &gangs, &orders, &mut memory).into_iter().filter_map(brief).collect();
    (report, steps)
}

#[test]
fn a_gang_is_asked_for_only_when_it_is_whole_and_is_packed_onto_nodes() {
    let size = |pods: &[Pod]| {
        pass(pods, None)
            .0
            .units
            .first()
            .and_then(|unit| unit.ask.clone())
            .map(|ask| (ask.nodes, ask.gpus_per_node))
    };
    let mut pods = ["1", "2", "3", "4"].map(gated);
    assert_eq!((size(&pods[..3]), size(&pods)), (None, Some((2, 4))));
    pods[0] = admitted("1", "a", Phase::Succeeded, 0);
    assert_eq!(size(&pods), Some((3, 2)), "the rest of a Job");
    pods[1].gates.push("kueue.x-k8s.io/admission".into());
    assert_eq!(size(&pods), None);
}

#[test]
fn an_admission_that_was_cut_off_is_completed_and_a_failed_pod_is_replaced_in_its_place() {
    let running = |name, node| admitted(name, node, Phase::Running, 500);
    assert_eq!(
        pass(&[running("1", "b"), gated("2"), gated("3"), gated("4")], Some(Action::Run)).1,
        ["2 to a", "3 to a", "4 to b"]
    );
    let mut pods =
        [running("1", "a"), running("2", "a"), running("3", "b"), running("4", "b"), gated("5")];
    pods[1].gone_by = Some(NOW);
    pods[4].created_at = chrono::DateTime::from_timestamp(NOW, 0).unwrap();
    assert_eq!(pass(&pods, Some(Action::Run)).1, [""; 0], "a terminating pod still has its GPUs");
    pods[4] = gated("5");
    pods[1].phase = Phase::Failed;
    assert_eq!(pass(&pods, Some(Action::Run)).1, ["5 to a"]);
    assert_eq!(pass(&pods, None).1, ["evict 134"], "with no allocation it can never be whole");
    assert_eq!(pass(&pods[..4], None).1, [""; 0]);
}

#[test]
fn a_late_gang_is_rolled_back_with_its_stuck_pods_last_and_nothing_joins_it() {
    let gang = |age| {
        [("1", Phase::Pending), ("2", Phase::Running)]
            .map(|(name, phase)| admitted(name, "a", phase, age))
    };
    assert_eq!(pass(&gang(99), Some(Action::Run)).1, [""; 0]);
    assert_eq!(pass(&gang(100), Some(Action::Run)).1, ["evict 21"]);
    assert_eq!(
        pass(&gang(500)[..1], Some(Action::Run)).1,
        [""; 0],
        "a lone pod that pulls its image"
    );
    let leaving = gang(100).map(|pod| Pod { gone_by: Some(NOW), ..pod });
    assert_eq!(
        pass(&[&leaving[..], &["3", "4", "5", "6"].map(gated)].concat(), Some(Action::Run)).1,
        [""; 0]
    );
}

#[test]
fn a_pod_on_a_dead_node_does_not_keep_its_gang_for_ever() {
    let running = |name, node| admitted(name, node, Phase::Running, 500);
    let dead = |name| Pod { gone_by: Some(NOW - 61), ..running(name, "c") };
    let pods = [
        running("1", "a"),
        running("2", "a"),
        dead("3"),
        dead("4"),
        gated("5"),
        gated("6"),
        gated("7"),
        gated("8"),
    ];
    assert_eq!(pass(&pods[..6], Some(Action::Run)).1, ["evict 12"]);
    let (report, _) = pass(&pods[2..], None);
    assert!(report.units[0].ask.is_some());
    assert_eq!(
        report.jobs.iter().flat_map(|job| job.holdings()).count(),
        2,
        "their GPUs are still taken"
    );
}

#[test]
fn a_jobs_second_wave_is_a_whole_gang_too() {
    let done = ["1", "2", "3", "4"].map(|name| admitted(name, "a", Phase::Succeeded, 0));
    assert_eq!(pass(&[&done[..], &[gated("5")]].concat(), None).0.units, []);
}
