//! Xids, repairs and lost GPUs.

use chrono::Utc;
use gpuherd_protocol::{Batch, Metric, Xid};
use gpuherd_tests::{Agent, Server, Visitor, eventually};
use serde_json::json;

use super::{codes, has_gpus, reading, uuid};
use crate::fixtures::INGEST;

/// The first GPU's.
fn line(code: u16, text: &str) -> String {
    format!("NVRM: Xid (PCI:0000:9b:00): {code}, pid=7, name=python, {text}")
}

fn xids(batch: &Batch) -> Vec<Xid> {
    let sample = &batch.samples[0];
    let lists =
        sample.devices.iter().map(|own| &own.xids).chain(sample.unread.iter().map(|own| &own.xids));
    lists.flatten().cloned().collect()
}

fn all_codes(agent: &Agent) -> Vec<u16> {
    agent.spooled().iter().flat_map(xids).map(|xid| xid.code).collect()
}

#[test]
fn a_fault_is_told_once_whatever_tells_of_it_and_a_repeat_is_told_again() {
    let agent = Agent::new("gpus = [{}, { refuses_events = true }]");
    agent.log(3_600.0, &line(48, "an hour before the agent"));
    let running = agent.run_offline(&[]);
    let first = agent.next(has_gpus);
    let age = Utc::now() - xids(&first)[0].time;
    assert!((3_599..3_700).contains(&age.num_seconds()), "{age}");
    assert_eq!(reading(&first, 0, Metric::XidErrors), Some(0.0), "the past is not counted as now");

    // One fault is many lines and an event.
    agent.log(0.0, &[line(13, "Graphics Exception"), format!("4,9999,0,-;{}", "other")].join("\n"));
    agent.set_scenario("gpus = [{ xids = [13] }, { refuses_events = true }]");
    let told = eventually(
        || agent.spooled().iter().flat_map(xids).collect::<Vec<_>>(),
        |all| all.len() == 2,
    );
    assert_eq!(told[1].message, "pid=7, name=python, Graphics Exception");
    (0..3).for_each(|_| drop(agent.next(has_gpus)));
    assert_eq!(all_codes(&agent), [48, 13]);

    // A restart replays nothing, and misses nothing.
    drop(running);
    agent.log(2.5, &line(13, "again"));
    agent.log(2.4, &line(13, "the same fault's second line"));
    agent.log(0.0, &line(13, "and again"));
    let running = agent.run_offline(&[]);
    assert_eq!(reading(&agent.next(has_gpus), 0, Metric::XidErrors), Some(2.0));
    assert_eq!(all_codes(&agent), [48, 13, 13, 13]);

    // After a reboot, the log's numbers begin again.
    drop(running);
    agent.write("proc/sys/kernel/random/boot_id", "second");
    agent.write("dev/kmsg", "");
    agent.log(0.0, &line(31, "page fault"));
    let _running = agent.run_offline(&[]);
    agent.next(has_gpus);
    assert_eq!(all_codes(&agent), [48, 13, 13, 13, 31]);
}

#[test]
fn without_the_kernel_log_events_tell_of_faults_and_the_log_does_not_repeat_them_later() {
    let agent = Agent::new("gpus = [{ refuses_events = true }, {}]");
    std::fs::remove_file(agent.path("dev/kmsg")).unwrap();
    let _running = agent.run_offline(&[]);
    let first = agent.next(has_gpus);
    assert_eq!(codes(&first), ["kernel_log_unreadable"]);
    assert_eq!([0, 1].map(|gpu| reading(&first, gpu, Metric::XidErrors)), [None, Some(0.0)]);

    agent.set_scenario("gpus = [{ refuses_events = true }, { xids = [94] }]");
    let told = eventually(
        || agent.spooled().iter().flat_map(xids).collect::<Vec<_>>(),
        |all| !all.is_empty(),
    );
    // The bookmark is saved after the sample.
    agent.next(has_gpus);
    agent.write("dev/kmsg.new", "");
    std::fs::rename(agent.path("dev/kmsg.new"), agent.path("dev/kmsg")).unwrap();
    drop(_running);
    agent.log(
        (Utc::now() - told[0].time).as_seconds_f64(),
        "NVRM: Xid (PCI:0000:9c:00): 94, Contained",
    );
    let _running = agent.run_offline(&[]);
    agent.next(|batch| has_gpus(batch) && codes(batch).is_empty());
    assert_eq!(all_codes(&agent), [94]);
}

#[test]
fn harmless_faults_are_told_apart_from_fatal_ones() {
    let agent = Agent::new(super::ONE_GPU);
    let faults = [
        (31, "MMU Fault", "application"),
        (94, "Contained: SM (0x1). RST: No", "warning"),
        (145, "RLW_SRC_TRACK  Nonfatal  XC0 i0 Link 02", "warning"),
        (145, "RLW_REMAP Fatal XC1 i0 Link 02", "hardware"),
        (45, "Ch 00000010", "consequence"),
        (79, "GPU has fallen off the bus.", "hardware"),
        (9_999, "", "unknown"),
    ];
    for (seconds_ago, (code, text, _)) in (1..).zip(faults).collect::<Vec<_>>().into_iter().rev() {
        agent.log(f64::from(seconds_ago * 10), &line(code, text));
    }
    let server = Server::start(&["serve"]);
    server.api.post(INGEST, &json!(agent.once(&[]))).json();
    let listed = server.api.get("/api/v1/xids").json();
    let classes =
        Vec::from_iter(listed["xids"].as_array().unwrap().iter().map(|xid| xid["class"].clone()));
    assert_eq!(classes, faults.map(|(.., class)| class));
}

#[test]
fn repairs_links_and_throttled_time_are_read_with_old_and_new_field_numbers() {
    for driver in ["570.86.15", "580.95.05"] {
        let batch = Agent::new(&format!(
            "driver_version = '{driver}'\n\
             gpus = [{{ remapped_rows = 2, remap_pending = true, recovery_action = 1, lanes = 4, hot_percent = 40 }}]"
        ))
        .once(&["--interval-seconds=2"]);
        let metrics =
            [Metric::RemappedRows, Metric::RepairPending, Metric::RepairFailed, Metric::PcieLanes];
        assert_eq!(
            metrics.map(|metric| reading(&batch, 0, metric)),
            [2.0, 1.0, 0.0, 4.0].map(Some)
        );
        assert_eq!(reading(&batch, 0, Metric::RetiredPages), None);
        super::assert_near(&json!(reading(&batch, 0, Metric::ThrottledByHeat)), 40.0);
        assert_eq!(batch.devices[0].recovery_action.as_deref(), Some("reset_gpu"));
    }
}

#[test]
fn a_lost_gpu_stays_listed_with_its_xid_while_the_others_report() {
    let (agent, mut server) = (
        Agent::new("gpus = [{}, { remapped_rows = 2, recovery_action = 1 }]"),
        Server::start(&["serve"]),
    );
    let (token, mut visitor) = (server.new_agent_token(), Visitor::first_admin(&mut server));
    let running = agent.run(&server.url, &token, &[]);
    let host = || server.api.get("/api/v1/hosts").json()["hosts"][0].clone();
    eventually(host, |host| host["device_count"] == 2);

    agent.set_scenario("gpus = [{ lost = true }, { remapped_rows = 2, recovery_action = 1 }]");
    let lost = eventually(host, |host| host["device_count"] == 1);
    assert_eq!([0, 1].map(|at| lost["devices"][at]["condition"].clone()), ["missing", "ready"]);
    assert_eq!(lost["problems"][0]["code"], "gpu_lost");
    agent.log(0.0, "NVRM: The NVIDIA GPU 0000:9b:00.0\\x0aNVRM: (PCI ID: 10de:2330) has\\x0aNVRM: fallen off the bus");
    let listed = eventually(
        || server.api.get("/api/v1/xids").json(),
        |listed| listed["xids"][0].is_object(),
    );
    assert_eq!(
        (&listed["xids"][0]["uuid"], &listed["xids"][0]["code"]),
        (&json!(uuid(0)), &json!(79))
    );

    let mut panel = |subject: String| visitor.open(&format!("/fleet?panel={subject}")).text;
    let of_host = eventually(
        || panel(format!("host:{}", lost["id"].as_str().unwrap())),
        // These two come from the rollups, which follow the host's description.
        |page| page.contains("Remapped rows") && page.contains("16 of 16"),
    );
    for expected in [">Lost<", ">Needs a reset<", "The GPU fell off the bus", "0000:9b:00.0"] {
        assert!(of_host.contains(expected), "{expected}");
    }
    assert!(panel(format!("device:{}", uuid(0))).contains("GPU 0: lost"));

    // After a reboot the driver no longer counts it, and the other has moved up.
    drop(running);
    agent.set_scenario("gpus = [{ serial = 2 }]");
    let _running = agent.run(&server.url, &token, &[]);
    let later = eventually(host, |host| host["devices"][1]["index"] == 0);
    assert_eq!(later["problems"][0]["code"], "gpu_lost");
    assert!(agent.command("forget").status().unwrap().success());
    eventually(host, |host| host["problems"].is_null() && host["devices"][1].is_null());
}

#[test]
fn a_grave_fault_is_never_lost_among_lesser_ones() {
    let agent = Agent::new(super::ONE_GPU);
    agent.log(900.0, "NVRM: GPU 0000:c1:00.0: GPU has fallen off the bus.");
    agent.log(800.0, &line(48, "double-bit error"));
    (0..70).for_each(|at| agent.log(f64::from(700 - 2 * at), &line(13, "a storm")));
    agent.log(9.3, &line(145, "RLW Nonfatal XC0"));
    agent.log(9.0, &line(145, "RLW Fatal XC1"));
    let batch = agent.once(&[]);
    let told = xids(&batch);
    assert_eq!((told.len(), told[0].code), (64, 48));
    assert!(told[63].message.contains(" Fatal") && told[62].message.contains("Nonfatal"));
    assert!(batch.host.problems[0].message.contains("0000:c1:00.0 fell off the bus"));
}
