//! What ingest refuses, and how it says so.

use std::io::Write;

use chrono::Utc;
use gpuherd::clock::rfc3339;
use gpuherd::telemetry::DAY;
use gpuherd_protocol::limits;
use gpuherd_tests::{Reply, Server};
use reqwest::Method;
use serde_json::{Value, json};

use crate::fixtures::{INGEST, funnel_with, idle_batch, past_hour};

fn send(server: &Server, encoding: &str, body: impl Into<Vec<u8>>) -> Reply {
    let request = server.api.request(Method::POST, INGEST).header("content-encoding", encoding);
    Reply::to(request.body(body.into()))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn assert_nothing_was_stored(server: &Server) {
    assert_eq!(server.api.get("/api/v1/hosts").json()["hosts"], json!([]));
}

#[test]
fn a_body_that_cannot_be_read_is_refused_with_the_cause() {
    let server = Server::start(&["serve"]);
    let good = idle_batch("a", &[past_hour()]).to_string().into_bytes();
    let huge = vec![b' '; limits::BODY_BYTES + 1];
    let nested = format!(r#"{{"extra": {}"#, "[".repeat(100_000));
    let cases: [(&str, Vec<u8>, u16, &[&str]); 11] = [
        ("", Vec::new(), 400, &["body", "JSON"]),
        ("", good[..good.len() - 9].into(), 400, &["EOF", "whole JSON"]),
        ("", b"{\"host\": {\"id\": \"\xff\"}}".into(), 400, &["host.id", "UTF-8"]),
        ("", b"7".into(), 422, &["expected a batch"]),
        ("", nested.into(), 400, &["nested more than 32"]),
        ("", huge.clone(), 413, &["32 MiB", "send less"]),
        ("gzip", gzip(&huge[..1 << 20]).repeat(40), 413, &["expands past 32 MiB"]),
        ("zstd", zstd(&huge).repeat(300), 413, &["expands past 32 MiB"]),
        ("gzip", zstd(&good), 400, &["gzip", "Content-Encoding"]),
        ("", gzip(&good), 400, &["Content-Encoding", "missing"]),
        ("br", good.clone(), 415, &["use gzip or zstd"]),
    ];
    for (encoding, body, status, words) in cases {
        send(&server, encoding, body).assert_problem(status, words);
    }
    assert_nothing_was_stored(&server);

    assert_eq!(send(&server, "gzip", gzip(&good)).json()["accepted_samples"], 1);
    assert_eq!(send(&server, "zstd", zstd(&good)).json()["duplicate_samples"], 1);
}

#[test]
fn a_wrong_value_refuses_the_batch_and_names_its_field() {
    let server = Server::start(&["serve"]);
    let good = idle_batch("a", &[past_hour() - 300, past_hour()]);
    let ahead = rfc3339(Utc::now().timestamp() + 700);
    let crowd = |sample: i64| {
        let holders =
            Vec::from_iter((0..256).map(|at| json!({"workload": format!("{sample}-{at}")})));
        json!({"time": rfc3339(past_hour() - sample), "interval_seconds": 1, "devices": [{"uuid": "GPU-a", "holders": holders}]})
    };
    let crowded = Value::from_iter((0..40).map(crowd));
    let too_many = Value::from(vec![good["samples"][0].clone(); 1_001]);
    let cases: [(&str, Value, &[&str]); 12] = [
        ("/samples", crowded, &["pairs of a device and a holder", "at most 10000"]),
        ("/samples/1/time", ahead.into(), &["samples[1].time", "correct the host's clock"]),
        ("/samples/1/time", "yesterday".into(), &["samples[1].time", "RFC 3339"]),
        ("/samples/1/interval_seconds", 0.into(), &["samples[1].interval_seconds", "1 to 300"]),
        ("/samples/1/interval_seconds", 301.into(), &["samples[1].interval_seconds", "1 to 300"]),
        ("/samples/1/interval_seconds", (-1).into(), &["samples[1].interval_seconds"]),
        ("/samples/0/devices/0/uuid", "GPU-b".into(), &["samples[0].devices[0].uuid", "add it"]),
        ("/samples", too_many, &["samples", "at most 1000"]),
        ("/host/id", "".into(), &["host.id", "empty"]),
        ("/host/name", "a\0b".into(), &["host.name", "NUL"]),
        ("/host/tags/cluster", "x".repeat(513).into(), &["host.tags.cluster", "512"]),
        ("/devices/0", json!({"uuid": "GPU-a", "index": 0}), &["devices[0]", "model"]),
    ];
    for (pointer, value, words) in cases {
        let mut batch = good.clone();
        *batch.pointer_mut(pointer).unwrap() = value;
        server.api.post(INGEST, &batch).assert_problem(422, words);
    }
    for token in [None, Some("wrong")] {
        let reply = server.api.with_token(token).post(INGEST, &good);
        reply.assert_problem(401, &["Authorization"]);
        assert_eq!(reply.header("www-authenticate"), "Bearer");
    }
    assert_nothing_was_stored(&server);
}

#[test]
fn bad_readings_and_old_samples_are_counted_and_the_rest_is_kept() {
    let server = Server::start(&["serve"]);
    let hour = past_hour();
    let mut batch = idle_batch("a", &[hour - 31 * DAY, hour - 29 * DAY, hour, hour]);
    batch["a_later_field"] = json!({"with": ["anything"]});
    batch["samples"][2]["devices"][0]["metrics"] = json!({
        "graphics_activity_percent": 808_334_905, "power_watts": -1, "temperature_celsius": null,
        "a_later_metric": "anything", "sm_clock_megahertz": 1980,
    });
    assert_eq!(
        server.api.post(INGEST, &batch).json(),
        json!({"accepted_samples": 2, "duplicate_samples": 1, "dropped_samples": 1, "dropped_readings": 2})
    );

    // With its activity dropped the GPU's state is unknown, which is not idle.
    let funnel = funnel_with(&server.api, "", 1.0 / 12.0);
    assert_eq!(funnel["gpu_hours"]["unknown"], funnel["gpu_hours"]["total"]);
    assert_eq!(funnel["cost"]["idle"], 0.0);
    let rows = server.api.get("/api/v1/fleet").json();
    assert_eq!(rows["rows"][0]["metrics"], json!({"sm_clock_megahertz": 1980}));
    funnel_with(&server.api, &format!("from={}", rfc3339(hour - 32 * DAY)), 2.0 / 12.0);
}
