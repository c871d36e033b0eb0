//! The API and its files, on the real server.

use std::io::Cursor;

use calamine::{Data, Reader, Xlsx};
use gpuherd::cost::calendar::Month;
use gpuherd::telemetry::HOUR;
use gpuherd_tests::{Api, Server};
use reqwest::Method;

use super::*;
use crate::fixtures::{
    H100, INGEST, between, funnel_with, hour_from, idle_batch, months_ago, number, past_hour,
};

const STATEMENT: &str = "/api/v1/costs/statement";
const FORMULA: &str = "=HYPERLINK(\"http://example.com\")";

/// An hour of one GPU for each of these teams, and the query for its month.
fn fleet(teams: &[&str]) -> (Server, String) {
    let (server, start) = (Server::start(&["serve"]), past_hour());
    for (at, team) in teams.iter().enumerate() {
        let mut batch = idle_batch(&format!("h{at}"), &hour_from(start));
        batch["workloads"][0]["tags"]["team"] = (*team).into();
        batch["host"]["tags"]["rack"] = format!("r{at}").into();
        server.api.post(INGEST, &batch).json();
        server.api.patch(&format!("/api/v1/hosts/h{at}"), &json!({"gone": true})).json();
    }
    funnel_with(&server.api, "", teams.len() as f64);
    (server, format!("month={}", Month::at(start, chrono_tz::UTC)))
}

fn commit_for(api: &Api, month: Month, more: Value) -> gpuherd_tests::Reply {
    let edges = month.edges(chrono_tz::UTC);
    let mut commitment =
        json!({"gpus": 2, "per_gpu_hour": 1.5, "from": rfc3339(edges[0]), "to": rfc3339(edges[1])});
    commitment.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    api.post("/api/v1/commitments", &commitment)
}

#[test]
fn negative_prices_overlapping_commitments_and_mixed_currencies_are_named() {
    let (Server { api, .. }, month) = &fleet(&["a"]);
    let price = |price| api.post("/api/v1/prices", &price);
    price(json!({"per_gpu_hour": -1})).assert_problem(422, &["per_gpu_hour", "negative"]);
    price(json!({"owned": {"purchase_cost": -1, "life_years": 3}}))
        .assert_problem(422, &["purchase_cost", "negative"]);
    price(json!({"owned": {"purchase_cost": 1, "life_years": 0}}))
        .assert_problem(422, &["life_years"]);
    price(json!({})).assert_problem(422, &["per_gpu_hour", "owned"]);
    price(json!({"per_gpu_hour": 1, "currency": "EUR"})).assert_problem(422, &["EUR", "USD"]);
    commit_for(api, months_ago(5), json!({"name": "first", "model": H100})).json();
    commit_for(api, months_ago(5), json!({"tags": {"provider": "aws"}}))
        .assert_problem(409, &["overlaps", "first"]);
    commit_for(api, months_ago(5), json!({"model": "another"})).json();
    api.put("/api/v1/budgets/a", &json!({"monthly": -5})).assert_problem(422, &["monthly"]);
    for (query, word) in [
        ("month=2026-13", "month"),
        ("month=2199-01", "not begun"),
        ("by=taem", "taem"),
        ("day=1", "day"),
        ("format=pdf", "format"),
    ] {
        api.get(&format!("{STATEMENT}?{query}")).assert_problem(400, &[word]);
    }

    let set = |change| api.patch("/api/v1/costs/settings", &change);
    set(json!({"currency": "EUR"})).assert_problem(409, &["2 of", "USD", "EUR"]);
    set(json!({"currency": "EUR", "keep_amounts": true})).json();
    let cost = || api.get("/api/v1/fleet/funnel").json()["cost"].clone();
    assert_eq!(
        (&cost()["currency"], &cost()["total"]),
        (&json!("EUR"), &Value::Null),
        "a dollar estimate is not a euro price"
    );
    let csv = api.get(&format!("{STATEMENT}?{month}&format=csv")).text;
    assert!(csv.contains(",group,a,EUR,cost,,,"), "unknown is empty, and never zero: {csv}");
    set(json!({"per_us_dollar": 0.5})).json();
    assert_eq!(cost()["total"], 3.44);
    assert_eq!(api.get("/api/v1/findings").json()["currency"], "EUR");
    assert_eq!(
        api.get("/api/v1/fleet/series?metrics=total_cost").json()["graphs"][0]["unit"],
        "EUR"
    );
}

#[test]
fn one_price_closes_a_gap_and_changes_no_other_hour() {
    let (Server { api, .. }, month) = &fleet(&["a", "b"]);
    api.post("/api/v1/prices", &json!({"tags": {"rack": "r0"}, "per_gpu_hour": 1})).json();
    let gap = api.get("/api/v1/costs/gaps").json()["gaps"][0].clone();
    assert_eq!(
        gap,
        json!({"model": H100, "tags": {"provider": "aws"}, "unpriced_gpu_hours": 0.0, "estimated_gpu_hours": 1.0, "estimate_per_gpu_hour": 6.88})
    );
    api.post(
        "/api/v1/prices",
        &json!({"model": gap["model"], "tags": gap["tags"], "per_gpu_hour": 5, "fallback": true}),
    )
    .json();
    assert_eq!(api.get("/api/v1/costs/gaps").json()["gaps"], json!([]));
    let first = api.get(&format!("{STATEMENT}?{month}&limit=1")).json();
    let second = api
        .get(&format!("{STATEMENT}?{month}&limit=1&cursor={}", first["next"].as_str().unwrap()))
        .json();
    assert_eq!(
        [&first["lines"][0]["total"], &second["lines"][0]["total"], &second["total"]["total"]],
        [5.0, 1.0, 6.0]
    );
}

#[test]
fn hours_beyond_a_commitment_are_shared_alike_in_every_view() {
    let (Server { api, .. }, _) = &fleet(&["a", "b", "c", "d"]);
    let start =
        api.get("/api/v1/hosts").json()["hosts"][0]["last_sample_at"].as_str().map(unix).unwrap()
            - HOUR;
    api.post("/api/v1/prices", &json!({"per_gpu_hour": 10})).json();
    let term = [start, start + 2 * HOUR].map(rfc3339);
    api.post("/api/v1/commitments", &json!({"tags": {"cluster": "east"}, "gpus": 1, "per_gpu_hour": 2, "from": term[0], "to": term[1]})).json();
    let get =
        |path: &str| api.get(&format!("/api/v1/{path}&{}", between(start, start + HOUR))).json();
    // A quarter at 2, and the rest at 10.
    assert_eq!(get("fleet/funnel?host=h1")["cost"]["total"], 8.0);
    assert_eq!(get("fleet?group=team")["rows"][2]["cost"]["committed_gpu_hours"], 0.25);
    assert_eq!(get("workloads?sort=total_cost")["rows"][0]["cost"]["total"], 32.0);
    assert_eq!(get("fleet/series?metrics=total_cost")["graphs"][0]["lines"][0]["values"][3], 32.0);
    let shown =
        |filter| get(&format!("fleet/funnel?{filter}"))["commitments"].as_array().unwrap().len();
    assert_eq!(
        ["tag=cluster:east", "tag=cluster:west", "tag=team:a", "host=h1"].map(shown),
        [1, 0, 0, 0]
    );
}

#[test]
fn exports_add_up_and_keep_formulas_as_text() {
    let (Server { api, .. }, month) = &fleet(&[FORMULA, "b"]);
    api.post("/api/v1/prices", &json!({"per_gpu_hour": 1.005})).json();
    let url = |format| format!("{STATEMENT}?{month}&format={format}");

    let csv = api.get(&url("csv"));
    assert!(csv.header("content-disposition").ends_with("-by-team.csv\""));
    let rows =
        Vec::from_iter(csv::Reader::from_reader(csv.text.as_bytes()).records().map(Result::unwrap));
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| [&row[2], &row[5]])),
        [[&*format!("'{FORMULA}"), "1.01"], ["b", "1.00"]]
    );

    let bytes = api.request(Method::GET, &url("xlsx")).send().unwrap().bytes().unwrap();
    let mut book = Xlsx::new(Cursor::new(bytes)).unwrap();
    assert_eq!(book.sheet_names(), ["Month", "Days", "About"]);
    let (cells, formulas) =
        (book.worksheet_range("Month").unwrap(), book.worksheet_formula("Month").unwrap());
    assert_eq!(
        [&cells[(1, 2)], &cells[(1, 5)], &cells[(4, 5)]],
        [&Data::String(FORMULA.into()), &Data::Float(1.01), &Data::Float(2.01)]
    );
    assert!(formulas.used_cells().all(|(.., formula)| formula.starts_with("SUM(")));
}

/// The rules of FOCUS 1.2 that apply to a provider with sub accounts and tags, which measures usage.
#[test]
fn the_focus_export_keeps_to_its_specification() {
    const NEVER_NULL: [&str; 17] = [
        "BilledCost",
        "BillingAccountId",
        "BillingAccountName",
        "BillingCurrency",
        "BillingPeriodEnd",
        "BillingPeriodStart",
        "ChargeCategory",
        "ChargeDescription",
        "ChargePeriodEnd",
        "ChargePeriodStart",
        "ContractedCost",
        "EffectiveCost",
        "InvoiceIssuerName",
        "ListCost",
        "ProviderName",
        "PublisherName",
        "ServiceName",
    ];
    let (Server { api, .. }, month) = &fleet(&[FORMULA, "b"]);
    let corrected = month[6..].parse::<Month>().unwrap().previous();
    api.put(&format!("/api/v1/costs/closed-months/{corrected}"), &json!({})).json();
    commit_for(api, corrected, json!({})).json();
    let (text, statement) = (
        api.get(&format!("{STATEMENT}?{month}&format=focus")).text,
        api.get(&format!("{STATEMENT}?{month}")).json(),
    );
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    let billed: Cents =
        rows.iter().map(|row| Cents::nearest(row["BilledCost"].parse().unwrap())).sum();
    assert_eq!((rows.len(), billed.amount()), (3, number(&statement["total"]["total"])));
    for row in &rows {
        assert!(NEVER_NULL.iter().all(|name| !row[*name].is_empty()), "{row:?}");
        assert!(row.values().all(|value| !value.starts_with('=')), "{row:?}");
        for name in
            ["BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd"]
        {
            assert_eq!(row[name], rfc3339(unix(&row[name])));
        }
        assert_eq!(row["ServiceCategory"], "Compute");
        let kind =
            ["ChargeCategory", "ChargeClass", "PricingQuantity", "PricingUnit", "ConsumedUnit"]
                .map(|name| &*row[name]);
        match kind {
            ["Usage", "", "1.000000", "GPU-Hours", "GPU-Hours"] => {
                assert!(serde_json::from_str::<Value>(&row["Tags"]).unwrap()["team"].is_string())
            }
            ["Adjustment", "Correction", "", "", ""] => {
                assert_eq!(row["ChargePeriodEnd"], row["BillingPeriodStart"])
            }
            _ => panic!("{row:?}"),
        }
    }
}
