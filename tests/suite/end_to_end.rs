//! From a GPU to its idle cost: the shipped agent, HTTPS, the shipped server and Postgres.

use gpuherd_tests::{Agent, Server, eventually};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::fixtures::{H100, assert_figures, funnel_with, number};

#[test]
fn the_funnel_and_the_cost_are_right_and_an_outage_loses_nothing() {
    let mut server = Server::start(&["serve", "--tls-generate"]);
    assert!(server.url.starts_with("https://"));
    let prices = [(H100, 4.0), ("NVIDIA A100-SXM4-80GB", 2.0), ("NVIDIA GeForce RTX 3080", 0.5)];
    for (model, price) in prices {
        server.api.post("/api/v1/prices", &json!({"model": model, "per_gpu_hour": price})).json();
    }
    let (url, token) = (server.url.clone(), server.new_agent_token());
    let fingerprint = server.process.printed_after("--ca-fingerprint ");
    let flags = ["--ca-fingerprint", &fingerprint, "--tag", "cluster=east"];
    let agent = Agent::in_scenario("mixed");

    // The server is down at first, so that the spool shows where the record begins.
    server.process.stop(Signal::SIGTERM);
    let mut running = agent.run(&url, &token, &flags);
    let first = eventually(|| agent.spooled(), |spooled| !spooled.is_empty()).remove(0);
    let began = first.samples[0].time.timestamp() - i64::from(first.samples[0].interval_seconds);
    server.start_again();
    let stored = |server: &Server| server.select("SELECT time::text FROM samples").len();
    eventually(|| stored(&server), |&samples| samples >= 3);

    // Midway it is killed, with no chance to tidy up, while the agent goes on.
    server.process.stop(Signal::SIGKILL);
    eventually(|| agent.spooled().len(), |&waiting| waiting >= 3);
    assert!(running.stop(Signal::SIGTERM).success());
    let ended = agent.spooled().pop().unwrap().samples[0].time.timestamp();

    // The spool outlasts the agent too. The next one finds no GPU, so it adds no hours.
    agent.set_scenario("");
    let _running = agent.run(&url, &token, &flags);
    server.start_again();

    // Five GPUs for every second from the first sample's start to the last one's end.
    let hours = (ended - began) as f64 / 3600.0;
    let funnel = funnel_with(&server.api, "tag=cluster:east", 5.0 * hours);
    assert_eq!(funnel["devices"], json!({"total": 5, "allocated": 4, "active": 3, "effective": 1}));
    let gpu_hours = json!({
        "allocated": 4.0 * hours,
        "active": 3.0 * hours,
        "idle": hours,
        "unknown": 0,
        "unallocated": hours,
        // SM activity: 80% measured, 30% + 10% estimated, and none on the card that encodes.
        "effective": (0.8 + 0.4 + 0.0) * hours,
    });
    assert_figures(&funnel["gpu_hours"], &gpu_hours);
    let cost = json!({
        "total": (4.0 + 4.0 + 2.0 + 2.0 + 0.5) * hours,
        "active": (4.0 + 2.0 + 0.5) * hours,
        "idle": 4.0 * hours,
        "unknown": 0,
        "unallocated": 2.0 * hours,
        "waste": (4.0 + 2.0) * hours,
        "estimated_gpu_hours": 0,
    });
    assert_figures(&funnel["cost"], &cost);
    assert_eq!(funnel["effective_estimated"], true);

    let hosts = server.api.get("/api/v1/fleet?by=host").json();
    assert_eq!(hosts["rows"][0]["name"], "gpu-01");
    assert_figures(&hosts["rows"][0]["cost"], &cost);
    let watts = number(&hosts["rows"][0]["metrics"]["power_watts"]);
    assert!((watts - (630.0 + 70.0 + 227.0 + 67.0 + 20.0) / 5.0).abs() < 1e-6, "{watts}");
}
