//! The agent does no harm, and outlasts what goes wrong around it.

use std::fs;
use std::os::unix::fs::symlink;

use gpuherd_protocol::{Batch, Metric};
use gpuherd_tests::{Agent, Server, eventually};
use nix::sys::signal::Signal;

use super::{MIB, ONE_GPU, codes, has_gpus, reading, refusal};

fn is_gap(code: &'static str) -> impl Fn(&Batch) -> bool {
    move |batch| codes(batch) == [code] && !has_gpus(batch)
}

#[test]
fn a_hung_driver_is_a_gap_with_a_reason_while_the_heartbeat_and_the_xids_go_on() {
    let agent = Agent::new(ONE_GPU);
    let mut running = agent.run_offline(&[]);
    agent.next(has_gpus);
    agent.set_scenario("hung = true");
    let gap = agent.next(is_gap("driver_hung"));
    assert_eq!((gap.devices.len(), gap.samples[0].unread[0].lost), (1, false));

    agent.log(0.0, "NVRM: Xid (PCI:0000:9b:00): 119, Timeout after 6s of waiting for RPC response");
    let has_xid = |batch: &Batch| batch.samples[0].unread.iter().any(|gpu| !gpu.xids.is_empty());
    eventually(|| agent.spooled(), |all| all.iter().any(has_xid));
    agent.next(is_gap("driver_hung"));
    assert_eq!(running.children().len(), 1, "stuck readers do not pile up");

    agent.set_scenario(ONE_GPU);
    agent.next(|batch| has_gpus(batch) && codes(batch).is_empty());

    // A stuck reader goes with the agent, even one that is killed.
    agent.set_scenario("hung = true");
    agent.next(is_gap("driver_hung"));
    let reader = eventually(|| running.children(), |all| all.len() == 1)[0];
    running.stop(Signal::SIGKILL);
    let command_line = || fs::read(format!("/proc/{reader}/cmdline")).unwrap_or_default();
    eventually(command_line, Vec::is_empty);
}

#[test]
fn pause_lets_go_of_the_driver_until_resume_or_its_time_is_up() {
    let agent = Agent::new(ONE_GPU);
    assert!(refusal(&mut agent.command("pause")).contains("no agent is running"));
    let running = agent.run_offline(&[]);
    agent.next(has_gpus);
    let maps = fs::read_to_string(format!("/proc/{}/maps", running.id())).unwrap();
    assert!(!maps.contains("test_nvml"), "only the child loads the library");

    assert!(agent.command("pause").status().unwrap().success());
    assert_eq!(running.children(), [0; 0]);
    agent.next(is_gap("paused"));
    agent.set_scenario("gpus = [{ slices = [{ instance_id = 1, units = 7 }] }]");
    assert!(agent.command("resume").status().unwrap().success());
    assert_eq!(agent.next(has_gpus).samples[0].devices[0].slices[0].share, 1.0);

    assert!(agent.command("pause").arg("--for-seconds=2").status().unwrap().success());
    agent.next(has_gpus);
}

#[test]
fn an_upgrade_a_crash_and_a_new_gpu_are_survived_and_named() {
    let agent = Agent::new(ONE_GPU);
    let _running = agent.run_offline(&[]);
    for (scenario, words) in [
        ("driver_error = 18", "reboot to finish the driver's upgrade"),
        ("driver_error = 999", "a container that has lost its devices"),
        ("crashes = true", "crashed or was killed"),
    ] {
        agent.next(has_gpus);
        agent.set_scenario(scenario);
        agent.next(|batch| {
            is_gap("no_driver")(batch) && batch.host.problems[0].message.contains(words)
        });
        agent.set_scenario(ONE_GPU);
    }
    agent.next(has_gpus);
    agent.set_scenario("gpus = [{}, {}]");
    agent.next(|batch| batch.samples[0].devices.len() == 2);
}

#[test]
fn an_old_driver_gives_what_it_has_and_names_what_it_lacks() {
    let agent =
        Agent::new("gpus = [{ busy_percent = 30, processes = [{ pid = 1, memory_mib = 21 }] }]");
    let lacking = [
        "nvmlDeviceGetSamples",
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlGpmMetricsGet",
        "nvmlDeviceGetFieldValues",
    ];
    let batch = agent.once(&["--nvml-library", agent.library_without(&lacking).to_str().unwrap()]);
    let metrics = [
        Metric::GraphicsActivity,
        Metric::MemoryUsed,
        Metric::TensorActivity,
        Metric::RemappedRows,
    ];
    assert_eq!(
        metrics.map(|own| reading(&batch, 0, own)),
        [Some(30.0), Some((500 * MIB) as f64), None, None]
    );
    assert!(batch.samples[0].devices[0].estimated.contains(&"memory_used_bytes".to_owned()));
    assert_eq!(codes(&batch), ["missing_symbol"]);
    assert!(lacking.iter().all(|symbol| batch.host.advice[0].message.contains(symbol)));
}

#[test]
fn a_full_disk_and_a_torn_file_are_survived_and_named() {
    let (agent, server) = (Agent::new(ONE_GPU), Server::start(&["serve"]));
    agent.write("spool/000000000000.json.zst", "(\u{b5}/");
    agent.write("spool/gpus.json", "{\"host_id\": \"to");
    symlink("/dev/full", agent.path("spool/partial")).unwrap();
    let _running = agent.run(&server.url, &server.new_agent_token(), &[]);
    let host = || server.api.get("/api/v1/hosts").json()["hosts"][0].clone();
    let named = eventually(host, |host| {
        host["problems"][0]["code"] == "disk_failing" && host["device_count"] == 1
    });
    assert!(named["problems"][0]["message"].as_str().unwrap().contains("No space left"));
    eventually(host, |host| host["advice"][0]["code"] == "spool_damaged");

    fs::remove_file(agent.path("spool/partial")).unwrap();
    fs::remove_file(agent.path("spool/000000000000.refused")).unwrap();
    eventually(host, |host| host["problems"].is_null() && host["advice"].is_null());
}

#[test]
fn clones_with_one_machine_id_and_name_stay_apart_and_a_new_card_makes_no_new_host() {
    let agent = Agent::new(ONE_GPU);
    agent.write("etc/machine-id", "0123456789abcdef0123456789abcdef\n");
    let add_card = |name: &str, address: &str| {
        for (file, text) in
            [("device/vendor", "0x8086"), ("addr_assign_type", "0"), ("address", address)]
        {
            agent.write(&format!("sys/class/net/{name}/{file}"), text);
        }
    };
    let id = || {
        let _running = agent.run_offline(&[]);
        agent.next(has_gpus).host.id
    };
    add_card("eth0", "02:00:00:00:00:01");
    let original = id();
    add_card("eth1", "02:00:00:00:00:02");
    assert_eq!((id(), agent.once(&[]).host.id), (original.clone(), original.clone()));

    // The clone has a copy of the whole disk, the agent's own state included.
    add_card("eth0", "02:00:00:00:00:03");
    add_card("eth1", "02:00:00:00:00:04");
    assert_ne!(id(), original);
}

#[test]
fn a_crowded_host_sends_a_small_body() {
    let agent = Agent::new("");
    agent.crowd(0);
    let _running = agent.run_offline(&[]);
    assert_eq!(agent.next(has_gpus).workloads.len(), 64);
    let largest = agent.spooled_bytes().into_iter().map(|body| body.len()).max().unwrap();
    assert!(largest < 3_000, "{largest}");
}

#[test]
fn one_stuck_gpu_is_set_aside_until_a_pause_and_the_others_report() {
    let agent = Agent::new("gpus = [{}, {}, {}]");
    let _running = agent.run_offline(&[]);
    agent.next(has_gpus);
    agent.set_scenario("gpus = [{}, { hung = true }, {}]");
    let batch = agent.next(|batch| batch.samples[0].devices.len() == 2);
    assert_eq!(batch.samples[0].unread[0].uuid, super::uuid(1));
    assert!(batch.host.problems.iter().any(|own| own.message.contains("hangs on GPU 1")));

    assert!(agent.command("pause").status().unwrap().success());
    agent.set_scenario("gpus = [{}, {}, {}]");
    assert!(agent.command("resume").status().unwrap().success());
    agent.next(|batch| batch.samples[0].devices.len() == 3);
}
