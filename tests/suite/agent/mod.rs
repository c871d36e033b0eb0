//! The shipped agent on the test NVML library.

mod dcgm;
mod health;
mod installation;
mod kubelet;
mod kubernetes;
mod operation;
mod processes;
mod readings;
mod slurm;

use std::process::Command;

use gpuherd_protocol::{Batch, Holder, Metric, Workload};
use gpuherd_tests::{Agent, Server, eventually};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::fixtures::{H100, assert_figures, number};

const MIB: u64 = 1 << 20;
const ONE_GPU: &str = "gpus = [{ model = 'h100' }]";

/// As the test library makes them, for the GPU at this index.
fn uuid(index: usize) -> String {
    format!("GPU-7e570000-0000-4000-8000-{:012x}", index + 1)
}

fn reading(batch: &Batch, gpu: usize, metric: Metric) -> Option<f64> {
    batch.samples[0].devices[gpu].metrics.get(metric)
}

/// Of its problems and its advice.
fn codes(batch: &Batch) -> Vec<&str> {
    batch.host.problems.iter().chain(&batch.host.advice).map(|problem| &*problem.code).collect()
}

fn has_gpus(batch: &Batch) -> bool {
    !batch.samples[0].devices.is_empty()
}

fn workload<'a>(batch: &'a Batch, name: &str) -> &'a Workload {
    let found = batch.workloads.iter().find(|workload| workload.name == name);
    found.unwrap_or_else(|| panic!("no {name} in {:#?}", batch.workloads))
}

/// The names of each GPU's holders, or each slice's, in order and joined by `+`.
fn held_by(batch: &Batch) -> Vec<String> {
    let names = |holders: &[Holder]| {
        let described = batch
            .workloads
            .iter()
            .filter(|own| holders.iter().any(|holder| holder.workload == own.id));
        let mut names = Vec::from_iter(described.map(|own| &*own.name));
        assert_eq!(names.len(), holders.len(), "every holder is described, once");
        names.sort_unstable();
        names.join("+")
    };
    let of_gpu = |gpu: &gpuherd_protocol::DeviceSample| match gpu.slices.is_empty() {
        true => vec![names(&gpu.holders)],
        false => gpu.slices.iter().map(|slice| names(&slice.holders)).collect(),
    };
    batch.samples[0].devices.iter().flat_map(of_gpu).collect()
}

fn printed(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((number(value) / expected - 1.0).abs() < 0.3, "{value} is not near {expected}");
}

#[test]
fn each_card_reports_what_it_can_and_nothing_else() {
    let batch = printed(Agent::in_scenario("mixed").command("once").arg("--interval-seconds=3"));
    assert_eq!(batch["host"]["driver_version"], "590.48.01");
    assert_eq!(batch["host"]["agent_version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(batch["devices"][0]["model"], H100);
    let size = json!({"memory_total_bytes": 81_559 * MIB, "core_count": 16_896});
    assert_figures(&batch["devices"][0], &size);
    let [h100, a100, consumer] = [0, 2, 4].map(|at| &batch["samples"][0]["devices"][at]);

    let measured = json!({
        "graphics_activity_percent": 100, "sm_activity_percent": 80, "sm_occupancy_percent": 40,
        "tensor_activity_percent": 60, "fp64_activity_percent": 0, "fp32_activity_percent": 8,
        "fp16_activity_percent": 4, "dram_activity_percent": 40, "encoder_activity_percent": 0,
        "decoder_activity_percent": 0, "memory_used_bytes": 61_440 * MIB, "power_watts": 630,
        "power_limit_watts": 700, "temperature_celsius": 59, "sm_clock_megahertz": 1980,
        "throttled_power_percent": 100, "throttled_thermal_percent": 0,
        "ecc_corrected_errors": 0, "ecc_corrected_lifetime_errors": 3,
    });
    assert_figures(&h100["metrics"], &measured);
    assert_near(&h100["metrics"]["energy_joules"], 3.0 * 630.0);
    assert_near(&h100["metrics"]["pcie_rx_bytes_per_second"], 2_000.0 * MIB as f64);
    assert_near(&h100["metrics"]["pcie_tx_bytes_per_second"], 200.0 * MIB as f64);
    assert_near(&h100["metrics"]["nvlink_tx_bytes_per_second"], 18_000.0 * MIB as f64);
    assert_eq!(h100["estimated"], Value::Null);

    let rough = json!({"graphics_activity_percent": 50, "sm_activity_percent": 40});
    assert_figures(&a100["metrics"], &rough);
    assert!(a100["estimated"].as_array().unwrap().contains(&json!("sm_activity_percent")));
    assert_near(&a100["metrics"]["nvlink_rx_bytes_per_second"], 12.0 * 500.0 * MIB as f64);
    assert_near(&a100["metrics"]["pcie_rx_bytes_per_second"], 1_000.0 * MIB as f64);
    let own_use = json!({"memory_used_bytes": 4_096 * MIB, "graphics_activity_percent": 10});
    assert_figures(&a100["holders"][1]["metrics"], &own_use);

    for absent in ["tensor_activity_percent", "ecc_corrected_errors", "nvlink_rx_bytes_per_second"]
    {
        assert_eq!(consumer["metrics"].get(absent), None, "{absent}");
    }
}

#[test]
fn a_bursty_job_is_not_taken_for_idle() {
    let agent = Agent::new("gpus = [{ model = 'a100', busy_percent = 20, bursty = true }]");
    let batch = printed(agent.command("once").arg("--interval-seconds=3"));
    let activity =
        number(&batch["samples"][0]["devices"][0]["metrics"]["graphics_activity_percent"]);
    assert!((10.0..30.0).contains(&activity), "{activity}");
}

#[test]
fn a_process_has_a_user_and_a_name_and_its_secrets_stay_on_the_host() {
    let agent = Agent::in_scenario("mixed");
    agent.add_process(4101, "python3", "/user.slice");
    agent.write("proc/4101/cmdline", "python3\0--api-key\0SECRET\0");
    agent.write("proc/4101/environ", "API_KEY=SECRET\0");
    let batch = printed(&mut agent.command("once"));
    let workload = &batch["workloads"][0];
    assert_eq!(batch["samples"][0]["devices"][0]["holders"][0]["workload"], workload["id"]);
    assert_eq!((&workload["kind"], &workload["name"]), (&json!("process"), &json!("python3")));
    assert_eq!(workload["tags"], json!({"user": "root"}));
    assert!(!batch.to_string().contains("SECRET"));
}

#[test]
fn the_host_has_its_readings_and_tags_from_all_three_sources() {
    let agent = Agent::new(ONE_GPU);
    agent.write("agent.toml", "[tags]\ncluster = 'file'\nteam = 'file'\nrack = 'file'");
    let mut command = agent.command("once");
    command.env("GPUHERD_PROC_DIR", "/proc").env("GPUHERD_TAGS", "team=env,rack=env");
    let batch = printed(command.args(["--tag", "rack=flag"]));
    assert_eq!(batch["host"]["tags"], json!({"cluster": "file", "team": "env", "rack": "flag"}));
    let reading = |name: &str| number(&batch["samples"][0]["metrics"][name]);
    assert!(reading("cpu_user_percent") <= reading("cpu_total_percent"));
    assert!(reading("host_memory_used_bytes") < reading("host_memory_total_bytes"));
}

#[test]
fn a_gpu_that_never_answered_is_named_and_the_others_are_still_read() {
    let batch = Agent::new("gpus = [{ lost = true }, {}]").once(&[]);
    assert_eq!(Vec::from_iter(batch.devices.iter().map(|device| device.index)), [1]);
    assert_eq!(batch.host.problems[0].code, "gpu_unreadable");
}

#[test]
fn with_no_driver_it_stays_up_says_why_and_tries_again() {
    let agent = Agent::new("driver_error = 9");
    let mut missing = agent.command("once");
    missing.arg("--nvml-library").arg(agent.path("absent.so"));
    assert!(refusal(&mut missing).contains("install the NVIDIA driver"));

    let server = Server::start(&["serve"]);
    let mut running = agent.run(&server.url, &server.new_agent_token(), &[]);
    let host = || server.api.get("/api/v1/hosts").json()["hosts"][0].clone();
    let problem = eventually(host, |host| host["problems"][0]["code"] == "no_driver");
    assert!(problem["problems"][0]["message"].as_str().unwrap().contains("modprobe nvidia"));
    running.printed_after("modprobe nvidia");

    agent.set_scenario(ONE_GPU);
    eventually(host, |host| host["device_count"] == 1 && host["problems"].is_null());
    assert!(running.stop(Signal::SIGTERM).success());
}

#[test]
fn a_refused_sample_is_set_aside_and_the_rest_get_through() {
    let mut server = Server::start(&["serve"]);
    let (agent, token) = (Agent::new(ONE_GPU), server.new_agent_token());
    server.process.stop(Signal::SIGTERM);
    let running = agent.run(&server.url, &token, &[]);
    eventually(|| agent.spooled().len(), |&waiting| waiting >= 3);
    drop(running);

    // As if the host's clock had been a day ahead for the second sample.
    let mut spooled = agent.spooled();
    spooled[1].samples[0].time += chrono::TimeDelta::days(1);
    let packed = zstd::encode_all(&serde_json::to_vec(&spooled[1]).unwrap()[..], 1).unwrap();
    std::fs::write(agent.path("spool/000000000001.json.zst"), packed).unwrap();

    server.start_again();
    let mut running = agent.run(&server.url, &token, &[]);
    assert!(running.printed_after("set aside").contains("correct the host's clock"));
    let oldest = spooled[0].samples[0].time.timestamp().to_string();
    let times = || server.select("SELECT time::text FROM samples");
    eventually(times, |times| times.contains(&oldest));
    assert!(agent.path("spool/000000000001.refused").exists());
}

#[test]
fn wrong_settings_stop_it_with_the_fix() {
    let agent = Agent::new(ONE_GPU);
    let run = |flags: &[&str]| refusal(agent.command("run").args(flags));
    // It refuses before it connects to anything.
    assert!(run(&["--server", "http://gpuherd.invalid"]).contains("--allow-http"));
    assert!(run(&["--server", "http://127.0.0.1:1"]).contains("GPUHERD_TOKEN"));
    assert!(run(&["--interval-seconds", "301"]).contains("use 1 to 300"));
    assert!(run(&["--dcgm-url", "localhost:9400"]).contains("http://localhost:9400/metrics"));
    assert!(run(&["--without", "nvml"]).contains("pass --dcgm-url"));
    assert!(run(&["--labels", "=team"]).contains("LABEL=TAG"));
    assert!(run(&["--kube-api", "http://gpuherd.invalid"]).contains("https://HOST:PORT"));
    agent.write("agent.toml", "sever = 'https://gpuherd.invalid'");
    assert!(run(&[]).contains("unknown field `sever`"));
}
