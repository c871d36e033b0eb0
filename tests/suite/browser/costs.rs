//! The Costs pages, and imports.

use std::io::Write;

use gpuherd::clock::rfc3339;
use gpuherd::cost::calendar::Month;
use gpuherd_tests::{Server, key};
use serde_json::json;
use tempfile::NamedTempFile;

use super::{excuse_refusals, first_admin};
use crate::fixtures::{INGEST, funnel_with, hour_from, idle_batch, past_hour};
use crate::what_if::two_teams;

#[test]
fn a_budget_owner_prices_a_gap_loads_a_file_closes_a_month_and_prints_one_page() {
    let (mut server, start) = (Server::start(&["serve"]), past_hour());
    let month = Month::at(start, chrono_tz::UTC);
    for team in 0..30 {
        let mut batch = idle_batch(&format!("h{team}"), &hour_from(start));
        batch["workloads"][0]["tags"]["team"] =
            format!("{team:02} {}", "long name ".repeat(9)).into();
        server.api.post(INGEST, &batch).json();
        server.api.patch(&format!("/api/v1/hosts/h{team}"), &json!({"gone": true})).json();
    }
    funnel_with(&server.api, "", 30.0);
    let browser = first_admin(&mut server);
    let total = |text| browser.wait_for_texts("#headlines > :first-child .figure", &[text]);
    browser.open(&format!("/costs?month={month}"));
    total("$206.40");
    browser.type_into("#gaps [name=per_gpu_hour]", &format!("2{}", key::ENTER));
    total("$60.00");
    assert_eq!(browser.texts("#gaps").len(), 0);

    let upload = |text: &str| {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        browser.open("/settings/import");
        browser.type_into("[name=file]", file.path().to_str().unwrap());
        browser.click("button", "Preview");
        file
    };
    let _file = upload("model;price\nH100;-3");
    browser
        .wait_for("document.querySelector('#outcome [role=alert]')?.textContent.includes('Row 2')");
    excuse_refusals(&browser, "422");
    let _file = upload("model;price\nH100;3,50");
    browser.wait_for_texts("#outcome td:last-child", &["$3.50 an hour"]);
    browser.click("#apply", "");
    browser.click("#outcome a", "See the costs");
    browser.open(&format!("/costs?month={month}"));
    total("$105.00");
    browser.click("nav[aria-label=By] a", "User");
    browser.wait_for_texts("#lines tbody th", &["No user"]);

    browser.click("a[rel=prev]", "");
    browser.wait_for_texts("#nothing h2", &["Nothing was reported or committed then"]);
    browser.run("window.confirm = () => true", json!([]));
    browser.click("button", "Close the month");
    browser.wait_for_texts("h1 .badge", &["Closed"]);

    // Every list is longer than the report shows, and every column is in use that can be without a scheduler.
    for model in 0..5 {
        let [from, to] =
            [month.previous(), month.next()].map(|own| rfc3339(own.edges(chrono_tz::UTC)[0]));
        let commitment = json!({"model": format!("model {model}"), "gpus": 9_000, "per_gpu_hour": 9, "from": from, "to": to});
        server.api.post("/api/v1/commitments", &commitment).json();
    }
    browser.open("/costs/budgets");
    browser.type_into("#set [name=team]", &format!("a team{}500{}", key::TAB, key::ENTER));
    browser.wait_for_texts("#budgets .badge", &["No work this month"]);
    browser.open(&format!("/costs/report?month={month}"));
    assert_eq!(browser.texts("[aria-label=Lines] tbody tr").len(), 14);
    for paper in [[21.0, 29.7], [21.59, 27.94]] {
        let pdf = browser.print(paper);
        assert_eq!(String::from_utf8_lossy(&pdf).matches("/Type /Page\n").count(), 1, "{paper:?}");
    }
}

#[test]
fn a_what_if_runs_from_its_page_and_its_quotas_apply() {
    let mut server = Server::start(&["serve"]);
    two_teams(&server.api);
    let browser = first_admin(&mut server);
    browser.open("/costs/what-if?gpus=100&from_percent=60");
    assert_eq!(browser.texts("output strong"), ["$3.5M", "$876K"]);
    browser.type_into("[name=sizes]", &format!("16{}", key::ENTER));
    let names = [
        "Today's GPUs, in silos",
        "Today's GPUs, shared",
        "Shared, with suggested quotas",
        "16 GPUs, shared",
        "Smallest fleet for a mean wait of 30 min",
    ];
    browser.wait_for_texts("#scenarios tbody th", &names);
    assert!(browser.texts(".verdict")[0].ends_with(
        "just what there is. On today's GPUs, jobs wait 1 h 20 min in silos and 0 min shared."
    ));
    assert!(browser.texts("#verdict .notice")[0].contains("no queue times"));
    assert_eq!(browser.texts("#quotas td"), ["4 GPUs", "6 GPUs", "4 GPUs", "2 GPUs"]);
    browser.run("window.confirm = () => true", json!([]));
    browser.click("#quotas button", "Apply");
    browser.wait_for_texts("#quotas li", &["The teams have these quotas now."]);
    assert_eq!(server.api.get("/api/v1/teams/speech").json()["quotas"][0]["gpus"], 6);
}
