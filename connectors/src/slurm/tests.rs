//! From `squeue`'s rows to commands.

use std::collections::HashMap;

use gpuherd_protocol::clusters::{Action, JobState, Order, Orders, Report};
use gpuherd_protocol::scheduling::Class;

use super::job::Job;
use super::node::{Drain, Node};
use super::poll::{Config, Queue};
use super::settings::Settings;
use super::steps;
use super::survey::{Scene, survey};

const NOW: i64 = 1_000;

/// A held batch job, with these fields changed.
fn job(changes: &[(&str, &str)]) -> Job {
    let usual = [
        ("JobID", "7"),
        ("Partition", "gpu"),
        ("State", "PENDING"),
        ("PriorityLong", "0"),
        ("SubmitTime", "900"),
        ("tres-per-node", "gres/gpu:8"),
        ("Requeue", "1"),
        ("BatchFlag", "1"),
        ("admin_comment", "gpuherd: Waits. [waiting]"),
    ];
    let fields = Job::fields(changes.iter().any(|own| own.0 == "Exclusive"));
    let value =
        |field| changes.iter().chain(&usual).find(|own| own.0 == field).map_or("", |own| own.1);
    Job::read(&fields, fields.map(value)).unwrap()
}

fn node(name: &str, state: &str, reason: &str) -> Node {
    Node::read([
        name,
        name,
        "gpu",
        "up",
        state,
        "gpu:h100:8(S:0-1)",
        "64",
        "512000",
        "ib,rack-3",
        reason,
    ])
}

/// The report, and the commands without their marks' text.
fn pass(job: Job, action: Option<Action>) -> (Report, Vec<String>) {
    let settings = Settings {
        manage: vec!["gpu".into()],
        reserved_qos: vec!["high".into()],
        elastic_qos: vec!["scavenger".into()],
        signal: "USR1".into(),
        ..Settings::default()
    };
    let scene = Scene {
        settings: &settings,
        config: &Config { books_memory: true, ..Config::default() },
        nodes: &["a", "b", "c"].map(|name| node(name, "idle", "none")),
        queue: &Queue { jobs: vec![job], omitted: 0 },
        extras: &HashMap::new(),
        now: NOW,
    };
    let (report, jobs) = survey(&scene);
    let orders = action.map(|action| {
        let order =
            Order { action, nodes: vec!["b".into()], grace_seconds: 60, ..Order::default() };
        Orders { units: [("7".into(), order)].into(), ..Orders::default() }
    });
    let brief = |word: String| match word.rsplit_once(" [") {
        Some((_, fields)) => fields.split(' ').next().unwrap().to_owned(),
        None => word,
    };
    let commands =
        steps::plan(&scene, &jobs, orders.as_ref()).into_iter().flat_map(|step| step.commands);
    (report, commands.map(|words| Vec::from_iter(words.into_iter().map(brief)).join(" ")).collect())
}

#[test]
fn the_qos_gives_the_class_unless_the_job_cannot_be_requeued() {
    let class = |changes: &[_]| pass(job(changes), None).0.units[0].ask.clone().unwrap().class;
    assert_eq!(
        ["high", "scavenger", "normal"].map(|qos| class(&[("QOS", qos)])),
        [Class::Reserved, Class::Elastic, Class::Auto]
    );
    for field in ["Requeue", "BatchFlag"] {
        assert_eq!(class(&[("QOS", "scavenger"), (field, "0")]), Class::Reserved);
    }
}

#[test]
fn each_way_to_ask_for_gpus_gives_nodes_of_one_size() {
    let size = |changes: &[_]| {
        let (report, _) = pass(job(&[changes, &[("tres-per-node", "")]].concat()), None);
        report
            .units
            .first()
            .and_then(|unit| unit.ask.as_ref())
            .map(|ask| (ask.nodes, ask.gpus_per_node))
    };
    assert_eq!(size(&[("tres-per-node", "gres/gpu:h100=2"), ("NumNodes", "2-3")]), Some((2, 2)));
    assert_eq!(size(&[("tres-per-node", "gres:gpu:1"), ("OverSubscribe", "NO")]), Some((1, 8)));
    for (exclusive, gpus) in [("NO", 1), ("NODE", 8)] {
        assert_eq!(
            size(&[
                ("tres-per-node", "gres/gpu:1"),
                ("OverSubscribe", "NO"),
                ("Exclusive", exclusive)
            ]),
            Some((1, gpus))
        );
    }
    assert_eq!(size(&[("tres-per-job", "gres/gpu:12")]), Some((2, 8)));
    assert_eq!(size(&[("tres-per-job", "gres/gpu:3"), ("NumNodes", "2")]), Some((2, 2)));
    assert_eq!(
        size(&[("tres-per-task", "gres/gpu:1"), ("NumNodes", "2"), ("NTPerNode", "3")]),
        Some((2, 3))
    );
    assert_eq!(size(&[("tres-per-task", "cpu=4,gres/gpu=4"), ("NumTasks", "3")]), Some((2, 8)));
    assert_eq!(size(&[("tres-per-job", "gres/gpu:a100:1")]), None);
    assert_eq!(size(&[("tres-per-job", "gres/gpu:1"), ("Feature", "ib&fast")]), None);
    assert_eq!(size(&[("tres-per-job", "gres/gpu:1"), ("Feature", "fast|ib")]), Some((1, 1)));
    assert_eq!(size(&[("tres-per-socket", "gres/gpu:1")]), None);
}

#[test]
fn a_step_that_was_cut_off_is_taken_up_again() {
    let commands = |changes: &[_], action| pass(job(changes), action).1;
    let [started, yielding] =
        ["gpuherd: . [started at=950 until=2000]", "gpuherd: . [yielding until=990]"]
            .map(|text| ("admin_comment", text));
    let back = ["scontrol hold 7", "scontrol update JobId=7 waiting ReqNodeList= StartTime=now"];
    assert_eq!(
        commands(&[], Some(Action::Run)),
        ["scontrol update JobId=7 started ReqNodeList=b NumNodes=1-1", "scontrol release 7"]
    );
    assert_eq!(commands(&[started], Some(Action::Run)), back, "pinned, and not released");
    assert_eq!(commands(&[started, ("PriorityLong", "5")], Some(Action::Run)), [""; 0], "released");
    for mark in [started, ("admin_comment", "gpuherd: . [yielding]")] {
        let marking = "scontrol update JobId=7 yielding";
        assert_eq!(
            commands(&[mark, ("State", "RUNNING")], Some(Action::Yield)),
            [marking, "scancel --full --signal=USR1 7", marking]
        );
    }
    assert_eq!(
        commands(&[("admin_comment", ""), ("PriorityLong", "5")], None),
        ["scontrol update JobId=7 taken", "scontrol hold 7"]
    );
    assert_eq!(
        commands(&[("admin_comment", "gpuherd: . [taken]")], None),
        ["scontrol hold 7", "scontrol update JobId=7 waiting"]
    );
    assert_eq!(
        commands(&[yielding, ("State", "RUNNING")], Some(Action::Yield)),
        ["scontrol requeuehold 7"]
    );
    assert_eq!(commands(&[yielding, ("State", "COMPLETED")], None), ["scontrol requeuehold 7"]);
    assert_eq!(
        commands(&[started, ("Reason", "BadConstraints")], Some(Action::Run)),
        back,
        "held by Slurm"
    );
    assert_eq!(
        commands(
            &[("admin_comment", "gpuherd: . [started at=950 until=990]"), ("PriorityLong", "5")],
            Some(Action::Run)
        ),
        back,
        "late"
    );
    assert_eq!(commands(&[yielding], None), back, "requeued, and still pinned");
    let ending = ("admin_comment", "gpuherd: . [ending until=990]");
    assert_eq!(commands(&[ending, ("State", "RUNNING")], Some(Action::End)), ["scancel 7"]);
}

#[test]
fn what_is_not_gpuherds_to_stop_or_to_start_is_left_alone() {
    let [started, yielding] = ["gpuherd: . [started]", "gpuherd: . [yielding until=990]"]
        .map(|text| ("admin_comment", text));
    for (changes, action) in [
        (&[yielding, ("State", "RUNNING")][..], None),
        (&[yielding, ("State", "CANCELLED")], Some(Action::Yield)),
        (&[started, ("State", "RUNNING"), ("Requeue", "0")], Some(Action::Yield)),
        (&[("admin_comment", "held for the audit")], Some(Action::Run)),
        (&[("PriorityLong", "5")], Some(Action::Run)),
    ] {
        assert_eq!(pass(job(changes), action).1, [""; 0], "{changes:?}");
    }
    assert_eq!(pass(job(&[("admin_comment", "")]), None).0.jobs[0].state, JobState::Blocked);
}

#[test]
fn a_node_is_open_unless_somebody_else_has_closed_it() {
    let read =
        |state, reason| Some(node("a", state, reason)).map(|own| (own.is_open, own.drain)).unwrap();
    assert_eq!(read("mixed+planned", "none"), (true, Drain::None));
    assert_eq!(read("idle+cloud+powered_down", "none"), (true, Drain::None));
    assert_eq!(read("allocated+drain", "gpuherd: fans"), (true, Drain::Own("fans".into())));
    assert_eq!(
        read("down+drain+not_responding", "gpuherd: fans"),
        (false, Drain::Own("fans".into()))
    );
    assert_eq!(read("idle+drain", "fans"), (false, Drain::Foreign));
    assert_eq!(read("idle+maintenance+reserved", "none"), (false, Drain::None));
    assert_eq!(node("a", "idle", "none").level("rack"), Some("3"));
}
