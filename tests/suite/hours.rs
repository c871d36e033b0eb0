//! The hourly export.

use std::io::Write;

use gpuherd::clock::rfc3339;
use gpuherd::telemetry::HOUR;
use gpuherd_tests::Server;
use parquet::file::reader::SerializedFileReader;
use parquet::record::RowAccessor;
use reqwest::Method;
use serde_json::json;

use crate::fixtures::{H100, INGEST, between, funnel_with, hour_from, idle_batch, past_hour};

#[test]
fn both_formats_have_a_row_for_each_hour_and_group_and_leave_the_unknown_empty() {
    let (server, start) = (Server::start(&["serve"]), past_hour() - 2 * HOUR);
    let api = &server.api;
    api.post("/api/v1/prices", &json!({"per_gpu_hour": 3})).json();
    api.post(INGEST, &idle_batch("a", &hour_from(start))).json();
    let mut later = idle_batch("a", &hour_from(start + 2 * HOUR)[..6]);
    later["workloads"][0]["tags"] = json!({"team": "=1+1", "hour": "x"});
    api.post(INGEST, &later).json();
    funnel_with(api, "", 1.5);
    let path = |more: &str| {
        format!(
            "/api/v1/fleet/hours?metrics=idle_cost,temperature_celsius&{}&{more}",
            between(start + 60, start + 3 * HOUR)
        )
    };

    let (first, third) = (rfc3339(start), rfc3339(start + 2 * HOUR));
    let header = "\u{feff}hour,team,models,idle_cost,temperature_celsius,estimated,partial";
    assert_eq!(
        api.get(&path("group=team")).text,
        format!("{header}\n{first},vision,{H100},3,,,\n{third},'=1+1,{H100},1.5,,,\n")
    );
    assert!(api.get(&path("group=hour")).text.starts_with("\u{feff}hour,tag_hour,"));
    api.get(&path("group=colour")).assert_problem(400, &["colour"]);

    let mut file = tempfile::tempfile().unwrap();
    file.write_all(
        &api.request(Method::GET, &path("group=team&format=parquet"))
            .send()
            .unwrap()
            .bytes()
            .unwrap(),
    )
    .unwrap();
    let read = |row: parquet::record::Row| {
        (
            row.get_timestamp_millis(0).unwrap() / 1_000,
            row.get_string(1).unwrap().clone(),
            [3, 4].map(|at| row.get_double(at).ok()),
        )
    };
    assert_eq!(
        Vec::from_iter(
            SerializedFileReader::new(file).unwrap().into_iter().map(Result::unwrap).map(read)
        ),
        [
            (start, "vision".into(), [Some(3.0), None]),
            (start + 2 * HOUR, "=1+1".into(), [Some(1.5), None])
        ]
    );
}
