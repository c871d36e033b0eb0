//! `scripts/gpu-check`, with stand-ins for the two things that need a GPU.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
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

#[test]
fn it_prints_each_difference_and_fails_on_a_large_one() {
    let agent = Agent::new("gpus = [{}]");
    let smi = agent.write("bin/nvidia-smi", NVIDIA_SMI);
    fs::set_permissions(&smi, Permissions::from_mode(0o755)).unwrap();
    let busy = agent.write("busy.toml", "gpus = [{ busy_percent = 100 }]");
    let load = format!("mv '{}' \"$GPUHERD_TEST_NVML_SCENARIO\"; exec sleep 120", busy.display());

    let mut check = Command::new(repository().join("scripts/gpu-check"));
    let settings = agent.command("once");
    check.envs(settings.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let path = format!("{}:{}", agent.path("bin").display(), std::env::var("PATH").unwrap());
    check.env("PATH", path).args(["--seconds=2", "--load", &load, "--agent"]);
    let output = check.arg(Program::Agent.path()).output().unwrap();

    let printed = String::from_utf8(output.stdout).unwrap();
    let (idle, loaded) = printed.split_once("Under load").expect(&printed);
    assert!(idle.contains("power_watts") && !idle.contains("DIFFERS"), "{idle}");
    assert!(loaded.contains("+560.0  DIFFERS"), "{loaded}");
    assert_eq!(output.status.code(), Some(1));
}
