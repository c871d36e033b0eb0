//! A fleet of eight GPUs whose figures can be worked out by hand. It reported for one hour, which
//! ended an hour or more ago. Every GPU costs $2 an hour.
//!
//! | Host | Cluster | GPU 0 | GPU 1 |
//! |---|---|---|---|
//! | east-1 | east | `train`, SM 80% | `train`, SM 80% |
//! | east-2 | east | `train`, SM 40%, with an Xid | `notebook`, idle |
//! | west-1 | west | `serve-a` and `serve-b` share it | nobody |
//! | desk | none | `4242` for half the hour, with no activity reported | nobody |

use gpuherd::clock::rfc3339;
use gpuherd::telemetry::HOUR;
use gpuherd_tests::Server;
use serde_json::{Value, json};

use crate::fixtures::{GIB, H100, INGEST, between, funnel_with, hour_from, past_hour};

pub struct Site {
    pub server: Server,
    pub start: i64,
    /// The hour, as a query.
    pub hour: String,
}

fn gpu(workloads: &[&str], graphics: u32, sm: u32, memory_gib: u64) -> Value {
    json!({
        "holders": Vec::from_iter(workloads.iter().map(|id| json!({"workload": id}))),
        "metrics": {
            "graphics_activity_percent": graphics, "sm_activity_percent": sm,
            "memory_used_bytes": memory_gib * GIB, "power_watts": 100 + 5 * sm,
            "temperature_celsius": 40 + sm / 2,
        },
    })
}

fn gpus(host: &str, step: usize, time: i64) -> [Value; 2] {
    let nobody = gpu(&[], 0, 0, 0);
    match host {
        "east-1" => [
            gpu(&["train"], 100, 80, if step == 3 { 76 } else { 40 }),
            gpu(&["train"], 100, 80, 40),
        ],
        "east-2" => {
            let mut slow = gpu(&["train"], 90, 40, 40);
            if step == 6 {
                slow["xids"] =
                    json!([{"time": rfc3339(time - 7), "code": 79, "message": "fell off the bus"}]);
            }
            [slow, gpu(&["notebook"], 0, 0, 20)]
        }
        "west-1" => {
            let mut shared = gpu(&["serve-a", "serve-b"], 80, 60, 40);
            for (at, (graphics, gib)) in [(60, 30), (20, 10)].into_iter().enumerate() {
                shared["holders"][at]["metrics"] =
                    json!({"graphics_activity_percent": graphics, "memory_used_bytes": gib * GIB});
            }
            [shared, nobody]
        }
        _ if step < 6 => [json!({"holders": [{"workload": "4242"}]}), nobody],
        _ => [nobody.clone(), nobody],
    }
}

impl Site {
    pub fn start() -> Self {
        Self::on(Server::start(&["serve"]))
    }

    pub fn on(server: Server) -> Self {
        let start = past_hour();
        server.api.post("/api/v1/prices", &json!({"per_gpu_hour": 2})).json();
        let east = json!({"cluster": "east", "provider": "aws", "region": "us-east-1", "instance_type": "p5.48xlarge"});
        let west =
            json!({"cluster": "west", "provider": "gcp", "region": "us-west1", "env": "prod"});
        let workload = |id: &str, kind: &str, name: &str, tags: Value| json!({"id": id, "kind": kind, "name": name, "tags": tags});
        let workloads = json!([
            workload(
                "train",
                "pod",
                "train",
                json!({"team": "vision", "user": "user-1", "namespace": "cv"})
            ),
            workload(
                "notebook",
                "pod",
                "notebook",
                json!({"user": "user-2", "namespace": "lab-7"})
            ),
            workload(
                "serve-a",
                "container",
                "serve-a",
                json!({"team": "speech", "service": "asr"})
            ),
            workload(
                "serve-b",
                "container",
                "serve-b",
                json!({"team": "vision", "service": "ocr"})
            ),
            workload("4242", "slurm_job", "sweep", json!({"user": "user-2", "account": "physics"})),
        ]);
        for (host, tags) in
            [("east-1", &east), ("east-2", &east), ("west-1", &west), ("desk", &json!({}))]
        {
            let uuid = |index: usize| format!("GPU-{host}-{index}");
            let device = |index| json!({"uuid": uuid(index), "index": index, "model": H100, "memory_total_bytes": 80 * GIB, "core_count": 1_000});
            let sample = |(step, time): (usize, i64)| {
                let mut devices = gpus(host, step, time);
                devices
                    .iter_mut()
                    .enumerate()
                    .for_each(|(index, gpu)| gpu["uuid"] = uuid(index).into());
                json!({"time": rfc3339(time), "interval_seconds": 300, "metrics": {"cpu_total_percent": 25}, "devices": devices})
            };
            let samples = Vec::from_iter(hour_from(start).into_iter().enumerate().map(sample));
            let host = json!({"id": host, "name": host, "tags": tags});
            let batch = json!({"host": host, "devices": [device(0), device(1)], "workloads": workloads, "samples": samples});
            // Twice, as after a lost reply.
            server.api.post(INGEST, &batch).json();
            server.api.post(INGEST, &batch).json();
        }
        funnel_with(&server.api, "", 8.0);
        Self { server, start, hour: between(start, start + HOUR) }
    }

    /// A route under `/api/v1`, over the hour.
    #[track_caller]
    pub fn get(&self, route: &str, query: &str) -> Value {
        self.server.api.get(&format!("/api/v1/{route}?{}&{query}", self.hour)).json()
    }
}

/// One field of each of the rows.
pub fn column(rows: &Value, pointer: &str) -> Value {
    let field = |row: &Value| row.pointer(pointer).cloned().unwrap_or_default();
    rows.as_array().unwrap().iter().map(field).collect()
}
