//! The doctor, and the same checks on the server.

use gpuherd_tests::{Agent, Running, Server, Visitor, eventually};
use serde_json::json;

use super::ONE_GPU;
use crate::fixtures::{INGEST, idle_batch, past_hour};

#[test]
fn the_doctor_passes_a_sound_host_and_gives_the_fix_for_each_fault() {
    let (agent, server) = (Agent::new(ONE_GPU), Server::start(&["serve"]));
    let examine = |ahead_seconds, token: &str, flags: &[&str]| {
        let mut command = agent.with_clock("doctor", ahead_seconds);
        let output = command
            .args(["--server", &server.url])
            .args(flags)
            .env("GPUHERD_TOKEN", token)
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    let (passes, report) = examine(0, &server.new_agent_token(), &["--tag", "cluster=east"]);
    assert!(
        passes && report.contains("accepts the token") && report.contains("ok     Clock"),
        "{report}"
    );
    assert_eq!(server.api.get("/api/v1/hosts").json()["hosts"], json!([]));
    assert!(!agent.path("spool").exists(), "it leaves nothing behind");

    agent.set_scenario("driver_error = 18");
    agent.write("sys/fs/cgroup/kubepods/cgroup.procs", "");
    std::fs::remove_file(agent.path("dev/kmsg")).unwrap();
    let (passes, report) = examine(900, "wrong", &[]);
    let failed = Vec::from_iter(report.lines().filter_map(|line| line.strip_prefix("FAILED ")));
    let fixes = [
        "reboot",
        "CAP_SYSLOG",
        "--kubelet-socket",
        "--kube-api",
        "--tag cluster=NAME",
        "401",
        "NTP",
    ];
    assert!(!passes && failed.len() == fixes.len(), "{report}");
    assert!(failed.iter().zip(fixes).all(|(line, fix)| line.contains(fix)), "{report}");
}

#[test]
fn the_server_groups_what_agents_report_and_what_it_sees_itself_by_cause() {
    let (agent, mut server) = (
        Agent::new(&format!("driver_version = '470.82.01'\n{ONE_GPU}")),
        Server::start(&["serve"]),
    );
    agent.write("run/slurmd.pid", "1");
    let mut command = agent.with_clock("run", -300);
    command
        .args(["--server", &server.url, "--without", "slurm"])
        .env("GPUHERD_TOKEN", server.new_agent_token());
    let _running = Running::start(&mut command);
    for name in ["<b>old", "gone"] {
        let mut batch = idle_batch(name, &[past_hour()]);
        batch["host"]["agent_version"] = json!("0.0.9");
        server.api.post(INGEST, &batch).json();
    }
    server.api.patch("/api/v1/hosts/gone", &json!({"gone": true})).json();

    let causes = |query: &str| {
        let listed = server.api.get(&format!("/api/v1/installation{query}")).json();
        let brief = |own: &serde_json::Value| {
            let names =
                own["hosts"].as_array().unwrap().iter().map(|host| host["name"].as_str().unwrap());
            format!(
                "{} {} {}",
                own["code"].as_str().unwrap(),
                own["host_count"],
                Vec::from_iter(names).join("+")
            )
        };
        Vec::from_iter(listed["recommendations"].as_array().unwrap().iter().map(brief))
    };
    let expected = [
        "clock_skew 1 gpu-01",
        "attribution_off 1 gpu-01",
        "old_driver 1 gpu-01",
        "old_agent 1 <b>old",
        "missing_tags 2 <b>old+gpu-01",
    ];
    eventually(|| causes(""), |found| *found == expected);
    assert_eq!(causes("?limit=1")[4], "missing_tags 2 <b>old");
    let region = Visitor::first_admin(&mut server).open("/fleet/installation").text;
    assert!(
        region.contains("behind the server")
            && region.contains("&#60;b&#62;old")
            && !region.contains("<b>")
    );
}
