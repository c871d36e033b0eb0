//! `scripts/gpu-check`, with stand-ins for the things that need a GPU.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use gpuherd_tests::{Agent, Program, repository};

/// An idle H100 as the test library has it, whatever the load.
const NVIDIA_SMI: &str = r#"#!/usr/bin/env python3
import sys
known = {
    "uuid": "GPU-7e570000-0000-4000-8000-000000000001", "name": "NVIDIA H100 80GB HBM3",
    "memory.total": "81559", "power.draw": "70.00", "enforced.power.limit": "700.00",
    "temperature.gpu": "41", "clocks.sm": "345", "pci.bus_id": "00000000:9B:00.0",
    "pcie.link.width.current": "16", "pcie.link.width.max": "16",
}
query, fields = sys.argv[1].split("=")
if query == "--query-gpu":
    print(", ".join(known.get(field, "0") for field in fields.split(",")))
"#;

fn program(agent: &Agent, name: &str, text: &str) -> PathBuf {
    let path = agent.write(name, text);
    fs::set_permissions(&path, Permissions::from_mode(0o755)).expect("our own file");
    path
}

/// Gives the exit code, and what it printed.
fn check(agent: &Agent, flags: &[&str]) -> (Option<i32>, String) {
    program(agent, "bin/nvidia-smi", NVIDIA_SMI);
    let mut check = Command::new(repository().join("scripts/gpu-check"));
    let settings = agent.command("once");
    check.envs(settings.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let path = std::env::var("PATH").unwrap_or_default();
    check.env("PATH", format!("{}:{path}", agent.path("bin").display()));
    check.arg("--seconds=2").args(flags).arg("--agent").arg(Program::Agent.path());
    let output = check.output().expect("the script runs");
    (output.status.code(), String::from_utf8_lossy(&output.stdout).into_owned())
}

#[test]
fn it_prints_each_difference_and_fails_on_a_large_one() {
    let agent = Agent::new("gpus = [{}]");
    let busy = agent.write("busy.toml", "gpus = [{ busy_percent = 100 }]");
    let load = format!("mv '{}' \"$GPUHERD_TEST_NVML_SCENARIO\"; exec sleep 120", busy.display());
    let absent = format!("--probe={}", agent.path("absent").display());

    let (code, printed) = check(&agent, &["--load", &load, &absent]);
    let (idle, loaded) = printed.split_once("Under load").expect(&printed);
    assert!(idle.contains("power_watts") && !idle.contains("DIFFERS"), "{idle}");
    assert!(loaded.contains("+560.0  DIFFERS"), "{loaded}");
    assert!(loaded.contains("The probe's selftest: NOT RUN"), "{loaded}");
    assert_eq!(code, Some(1));
}

#[test]
fn it_fails_if_the_probes_selftest_does() {
    let agent = Agent::new("gpus = [{}]");
    let probe = program(&agent, "probe", "#!/bin/sh\necho \"asked for $1\"; exit 1\n");
    let probe = format!("--probe={}", probe.display());

    let (code, printed) = check(&agent, &["--load=exec sleep 120", &probe]);
    assert!(printed.contains("asked for selftest"), "{printed}");
    assert!(printed.contains("The probe's selftest: FAILED"), "{printed}");
    assert_eq!(code, Some(1));
}
