//! A budget owner, who is only a viewer: a month in a spreadsheet, the largest savings, and whether to buy.

use std::collections::BTreeSet;

use gpuherd::cost::calendar::Month;
use gpuherd_tests::{Server, eventually};

use super::{assert_says, word};
use crate::access::member;
use crate::findings::{held, host, last_half_day};
use crate::fixtures::{INGEST, funnel_with};

#[test]
fn a_viewer_downloads_the_month_ranks_the_savings_and_asks_about_more_gpus() {
    let server = Server::start(&["serve"]);
    let (api, (start, end)) = (&server.api, last_half_day());
    let mut owner = member(&server, api, "user-1@example.com", "viewer", &[]);
    api.post("/api/v1/prices", &serde_json::json!({"per_gpu_hour": 4})).json();
    for gpus in [2, 4, 1, 3] {
        let name = format!("gpu-{gpus}");
        api.post(INGEST, &host(&name, gpus, (start, end), |_, _| held(&name, 0))).json();
    }
    funnel_with(api, "", 120.0);

    let mut idle_cost = 0.0;
    for month in BTreeSet::from([start, end - 1].map(|time| Month::at(time, chrono_tz::UTC))) {
        let page = owner.open(&format!("/costs?month={month}")).text;
        let (_, downloads) = page.split_once("class=\"downloads\"").unwrap();
        let (_, after_workbook) = downloads.split_once("Excel workbook").unwrap();
        let file = owner.open(&word(after_workbook, "/costs").replace("&#38;", "&")).text;
        let mut rows = csv::Reader::from_reader(file.as_bytes());
        let column = rows.headers().unwrap().iter().position(|name| name == "direct").unwrap();
        let amounts = rows.records().map(|row| row.unwrap()[column].parse::<f64>().unwrap_or(0.0));
        idle_cost += amounts.sum::<f64>();
    }
    assert!((idle_cost - 480.0).abs() < 0.015, "{idle_cost}");

    let savings = ["$11,680", "$8,760", "$5,840", "$2,920"];
    let has_all = |page: &String| savings.iter().all(|saving| page.contains(saving));
    let page = eventually(|| owner.open("/recommendations").text, has_all);
    let places = savings.map(|saving| page.find(saving).unwrap());
    assert!(places.is_sorted());

    let form =
        [("days", "1"), ("target_wait_minutes", "30"), ("demand_percent", "100"), ("sizes", "76")];
    let run = owner.submit("/costs/what-if", &form).header("location").to_owned();
    let outcome = eventually(|| owner.open(&run).text, |page| page.contains("id=\"scenarios\""));
    assert_says(
        &outcome,
        &["76 GPUs, shared: jobs wait 0 min, for $2.24M a year more", "Smallest fleet"],
    );
}
