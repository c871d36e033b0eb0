//! The simulated agents and clients, each on its own thread.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use gpuherd_tests::{Api, eventually};
use serde_json::json;

use super::jobs::Jobs;
use super::samples::{self, GPUS_PER_HOST, Times};
use super::traffic::Traffic;
use crate::fixtures::H100;

/// With the real one, a hundred.
const AGENTS: usize = 99;
/// So few that the clients compete for them.
const SCHEDULED_HOSTS: usize = 4;
const LONG_JOBS: usize = 4;
/// Of the quota's owner, and as many that borrow from it.
const SHORT_JOBS: usize = 6;

pub struct Load {
    pub traffic: Arc<Traffic>,
    pub jobs: Arc<Jobs>,
    agents: Vec<JoinHandle<(String, Vec<i64>)>>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(replicas: [&Api; 2]) -> Self {
        let traffic = Arc::new(Traffic::to(replicas.map(Api::clone)));
        let agent = |index| {
            let (traffic, name) = (Arc::clone(&traffic), format!("simulated-{index}"));
            let cluster = if index < SCHEDULED_HOSTS { "east" } else { "west" };
            thread::spawn(move || (name.clone(), samples::report(&traffic, &name, cluster)))
        };
        let agents = (0..AGENTS).map(agent).collect();
        let mut load = Self { traffic, jobs: Arc::default(), agents, clients: Vec::new() };

        let ([api, _], gpus) = (replicas, SCHEDULED_HOSTS * GPUS_PER_HOST);
        let pools = || api.get("/api/v1/pools").json();
        eventually(pools, |seen| {
            seen["pools"][0]["cluster"] == "east" && seen["pools"][0]["usable_gpus"] == gpus
        });
        let quota = json!({"cluster": "east", "model": H100, "gpus": gpus});
        api.put("/api/v1/teams/owner", &json!({"quotas": [quota]})).json();
        api.put("/api/v1/teams/guest", &json!({})).json();
        api.put("/api/v1/scheduler/settings", &json!({"min_runtime_seconds": 0})).json();

        load.add_clients(LONG_JOBS, Jobs::run_long);
        eventually(pools, |seen| seen["pools"][0]["allocated_gpus"] == 2 * LONG_JOBS);
        load.add_clients(SHORT_JOBS, |jobs, traffic| jobs.run_short(traffic, "owner", "reserved"));
        load.add_clients(SHORT_JOBS, |jobs, traffic| jobs.run_short(traffic, "guest", "elastic"));
        load
    }

    fn add_clients(&mut self, count: usize, client: fn(&Jobs, &Traffic)) {
        for _ in 0..count {
            let (jobs, traffic) = (Arc::clone(&self.jobs), Arc::clone(&self.traffic));
            self.clients.push(thread::spawn(move || client(&jobs, &traffic)));
        }
    }

    /// One that has ended has failed a check of its own, and printed why.
    #[track_caller]
    pub fn assert_unharmed(&self) {
        assert!(!self.agents.iter().any(JoinHandle::is_finished), "an agent failed");
        assert!(!self.clients.iter().any(JoinHandle::is_finished), "a client failed");
    }

    /// Returns the samples that were acknowledged.
    pub fn finish(&mut self) -> Times {
        self.traffic.stop();
        self.clients.drain(..).for_each(|client| client.join().unwrap());
        self.agents.drain(..).map(|agent| agent.join().unwrap()).collect()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.traffic.stop();
    }
}
