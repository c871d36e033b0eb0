//! The rules' pass, and how soon a fault is cordoned, while the whole fleet pushes.

use std::time::{Duration, Instant};

use gpuherd_tests::{Agent, Server, eventually};
use serde_json::{Value, json};

use crate::Report;

const PASSES: usize = 8;
const FAULTS: usize = 6;
pub const MOST_PASS_MS: f64 = 2_000.0;
const MOST_CORDON_MS: f64 = 30_000.0;

fn get(server: &Server, path: &str) -> Value {
    std::thread::sleep(Duration::from_millis(100));
    server.api.get(path).json()
}

/// Returns the median.
pub fn measure_pass(server: &Server, most_ms: Option<f64>, report: &mut Report) -> f64 {
    let last_pass = || get(server, "/api/v1/rules")["last_pass"].clone();
    let pass = |_| {
        let before = last_pass();
        // Any change of a policy brings the next pass forward.
        server.api.patch("/api/v1/policies", &json!({"bad_gpus": {"breaker_percent": 100}})).json();
        let done = eventually(last_pass, |now| now["finished_at"] != before["finished_at"]);
        assert_eq!(done["problems"], json!([]));
        std::thread::sleep(Duration::from_secs(1));
        Duration::from_secs_f64(done["seconds"].as_f64().unwrap_or(f64::MAX))
    };
    let median = report.latency("A pass of all rules", (0..PASSES).map(pass).collect(), most_ms);
    let open = get(server, "/api/v1/findings?limit=1")["count"].as_f64();
    report.line("Open findings", open.unwrap_or(f64::NAN), "", None);
    median
}

pub fn measure_cordon(server: &Server, report: &mut Report) {
    let agent = Agent::new(&"[[gpus]]\n".repeat(FAULTS));
    let addresses = agent.once(&[]).devices.into_iter().filter_map(|own| own.wiring.pci_address);
    let authority = format!("--ca-file={}", server.authority_file().display());
    let flags = [&*authority, "--interval-seconds=10"];
    let _running = agent.run(&server.url, &server.new_agent_token(), &flags);
    let count = |list: &Value| list.as_array().map_or(0, Vec::len);
    let fault = |(before, address): (usize, String)| {
        // Out of step with both the agent's samples and the passes.
        std::thread::sleep(Duration::from_millis(11_000 + 1_700 * before as u64));
        let (started, address) = (Instant::now(), address.trim_end_matches(".0"));
        agent.log(0.0, &format!("NVRM: Xid (PCI:{address}): 79, GPU has fallen off the bus."));
        eventually(|| count(&get(server, "/api/v1/cordons")["cordons"]), |&now| now > before);
        started.elapsed()
    };
    report.latency(
        "Log line until cordoned",
        addresses.enumerate().map(fault).collect(),
        Some(MOST_CORDON_MS),
    );
}
