//! The Fleet page.

use chrono::{DateTime, Utc};
use gpuherd::telemetry::HOUR;
use gpuherd_tests::{eventually, key};
use serde_json::json;

use super::{ROWS, Visit, excuse_refusals, lines, parameter, visit};
use crate::fixtures::{INGEST, idle_batch};

const HEADINGS: &str = "#rows thead th";

#[test]
fn toggle_expand_group_sort_and_back() {
    let Visit { browser, .. } = &visit("/fleet?by=host&sort=name");
    browser.wait_for_texts(ROWS, &["desk", "east-1", "east-2", "west-1"]);
    // A mark that a full page load would wipe.
    browser.value("window.mark = 1");

    browser.click("[aria-label=Rows] a", "Cluster");
    browser.wait_for_texts(ROWS, &["east", "west", "No cluster"]);
    assert_eq!(lines(browser, "#summary-0"), ["east", "west", "No cluster"]);
    browser.click("[aria-label='Rows within east']", "");
    browser.click("[aria-label='Rows within east-2']", "");
    browser.click("[aria-label='Rows within No cluster']", "");
    let opened = ["east", "east-1", "east-2", "GPU 0", "GPU 1", "west", "No cluster", "desk"];
    browser.wait_for_texts(ROWS, &opened);
    browser.click("[aria-label='Rows within east']", "");
    browser.wait_for_texts(ROWS, &["east", "west", "No cluster", "desk"]);
    browser.back();
    browser.wait_for_texts(ROWS, &opened);

    browser.click("#group option", "team");
    browser.click("[aria-label='Rows within vision']", "");
    browser.click("[aria-label='Rows within east-2']", "");
    browser.wait_for_texts(
        ROWS,
        &["speech", "vision", "east-1", "east-2", "GPU 0", "west-1", "No team"],
    );

    browser.click("[aria-label=Rows] a", "Device");
    browser.click("#rows thead a", "SM activity");
    eventually(
        || browser.texts(ROWS),
        |rows| rows.len() == 8 && rows[..3] == ["east-1 GPU 0", "east-1 GPU 1", "west-1 GPU 0"],
    );
    browser.click("#rows thead a", "SM activity");
    eventually(|| browser.texts(ROWS), |rows| rows.len() == 8 && rows[7] == "east-1 GPU 1");
    assert_eq!(browser.texts("[aria-sort=ascending]"), ["SM activity"]);
    assert_eq!(browser.value("document.querySelector('#group').value"), "");

    browser.click("[aria-label=View] a", "Performance");
    browser.click("#view .tiles a", "Temperature");
    browser.wait_for_texts("#view .caption strong", &["Temperature by device"]);
    browser.click("#graph option", "Active devices");
    browser.wait_for_texts("#view .caption strong", &["Active devices by device"]);
    assert_eq!(browser.value("window.mark"), 1);
}

#[test]
fn filter_and_search() {
    let Visit { browser, .. } = &visit("/fleet?by=host&sort=name");
    browser.click("#facet-team summary", "");
    browser.wait_for_texts("#facet-team label", &["vision 4", "speech 1"]);
    browser.click("#facet-team label", "speech");
    browser.wait_for_texts(ROWS, &["west-1"]);
    browser.wait_for_texts("#facet-cluster label", &["west 1"]);
    browser.click("#facet-team label", "vision");
    browser.wait_for_texts(ROWS, &["east-1", "east-2", "west-1"]);
    browser.back();
    browser.wait_for_texts(ROWS, &["west-1"]);
    browser.wait_for_texts("#facet-team label:has(:checked)", &["speech 1"]);
    browser.press(key::ESCAPE);

    browser.type_into("#search", &format!("east{}", key::ENTER));
    browser.wait_for_texts("#nothing h2", &["No GPU matches in this time frame"]);
    browser.click("#nothing a", "clear the filters");
    browser.wait_for_texts(ROWS, &["desk", "east-1", "east-2", "west-1"]);

    browser.type_into("#search", "env:");
    browser.wait_for("document.querySelector('#suggestions option')?.value == 'env:prod'");
    browser.press(&format!("prod{}", key::ENTER));
    browser.wait_for_texts(ROWS, &["west-1"]);
    assert_eq!(
        (parameter(browser, "tag"), parameter(browser, "q")),
        ("env:prod".into(), String::new())
    );
    browser.click("[aria-label=Main] a", "Workloads");
    browser.wait_for_texts(ROWS, &["serve-b", "serve-a"]);
}

#[test]
fn columns_are_remembered_and_exported() {
    let Visit { browser, .. } = &visit("/fleet?by=host");
    let defaults = [
        "Host",
        "Device type",
        "Graphics activity",
        "SM activity",
        "Core utilization",
        "Memory utilization",
        "Idle cost",
        "Recommendation",
    ];
    assert_eq!(browser.texts(HEADINGS), defaults);
    browser.click("#columns summary", "");
    for label in
        ["Device type", "Graphics activity", "Core utilization", "Recommendation", "Cores used"]
    {
        browser.click("#columns label", label);
    }
    browser.click("#columns button", "Apply");
    let chosen = ["Host", "SM activity", "Memory utilization", "Idle cost", "Cores used"];
    browser.wait_for_texts(HEADINGS, &chosen);
    browser.open("/fleet?by=host");
    assert_eq!(browser.texts(HEADINGS), chosen);
    assert_eq!(browser.texts("#rows tbody tr:first-child td"), ["20%", "38%", "$2.00", "400"]);

    let csv = browser
        .value("fetch(document.querySelector('#export').href).then((reply) => reply.text())");
    assert_eq!(
        csv.as_str().unwrap().lines().nth(1),
        Some("east-2,east-2,east,NVIDIA H100 80GB HBM3,20,37.5,2,400,,")
    );
    browser.click("#columns summary", "");
    browser.click("#columns button", "Reset");
    browser.wait_for_texts(HEADINGS, &defaults);
}

#[test]
fn panels_have_their_own_addresses() {
    let Visit { browser, .. } = &visit("/fleet");
    let (title, members, entities) = ("#panel-title", "#members tbody a", "#entities tbody a");
    browser.click(ROWS, "east");
    browser.wait_for_texts(title, &["east"]);
    assert_eq!(browser.texts("#panel .tiles strong"), ["$8.00", "$2.00", "$2.00"]);
    assert_eq!(browser.texts(members), ["east-2", "east-1"]);
    let graphs = ["Core utilization", "Memory utilization", "PCIe throughput", "Graphics activity"];
    assert_eq!(browser.texts("#panel option:checked"), graphs);
    browser.click("#graph-3 option", "Power");
    browser.wait_for("document.querySelector('#panel-2 canvas')");

    browser.click(members, "east-2");
    browser.wait_for_texts(title, &["east-2"]);
    assert_eq!(browser.texts("#panel .facts dd")[..2], ["aws", "p5.48xlarge"]);
    assert_eq!(browser.texts(members), ["GPU 0", "GPU 1"]);
    browser.click(members, "GPU 0");
    browser.wait_for_texts(title, &["east-2 GPU 0"]);
    assert_eq!(browser.texts("#timeline th"), ["train"]);
    assert_eq!(browser.texts("#xids .bad"), ["Xid 79, hardware"]);
    assert_eq!(browser.texts("#entities tbody td"), ["40%", "40%", "40.0 GiB", "$2.00"]);
    assert_eq!(parameter(browser, "panel"), "device:GPU-east-2-0");

    browser.back();
    browser.wait_for_texts(title, &["east-2"]);
    browser.press(key::ESCAPE);
    browser.wait_for_texts(title, &[]);
    assert_eq!(browser.value("document.activeElement.textContent"), "east");

    browser.open("/fleet?panel=tag:cluster:west");
    assert_eq!(browser.texts(entities).len(), 2);
    assert_eq!(browser.texts("#graph-3 option:checked"), ["Power"]);
    browser.open("/fleet?panel=device:GPU-sold");
    assert!(browser.texts("#panel .empty")[0].contains("choose a longer one"));
}

#[test]
fn dragging_zooms_and_times_are_the_viewers() {
    let Visit { browser, site } = &visit("/fleet?by=host&window=6h");
    let edge = |name| DateTime::parse_from_rfc3339(&parameter(browser, name)).unwrap().timestamp();
    browser.drag("#summary-0 .u-over", -100, 100);
    browser.wait_for("location.search.includes('from=')");
    let middle = (edge("from") + edge("to")) / 2;
    assert!((middle - (Utc::now().timestamp() - 3 * HOUR)).abs() < 600);
    assert!((HOUR..2 * HOUR).contains(&(edge("to") - edge("from"))));
    assert_eq!(parameter(browser, "window"), "");
    browser.back();
    browser.wait_for_texts("[aria-label='Time frame'] [aria-current]", &["6h"]);

    // The browser is five and a half hours ahead of UTC.
    let local = |time: i64| DateTime::from_timestamp(time + 11 * HOUR / 2, 0).unwrap();
    browser.click("#custom-time summary", "");
    let typed = [site.start, site.start + HOUR / 2]
        .map(|time| local(time).format("%Y-%m-%dT%H:%M").to_string());
    browser.run(
        "document.querySelectorAll('[data-time]').forEach((f, at) => (f.value = arguments[at]))",
        json!(typed),
    );
    browser.click("#custom-time button", "Apply");
    browser.wait_for("location.search.includes('from=')");
    assert_eq!([edge("from"), edge("to")], [site.start, site.start + HOUR / 2]);
    assert!(
        browser.texts(".heading time")[0].contains(&local(site.start).format("%I:%M").to_string())
    );
    assert_eq!(browser.texts("#summary tbody tr:first-child td")[2], "4.00");

    browser.click(ROWS, "east-1");
    browser.wait_for_texts("#panel .graphs h3 .muted", &["single samples"; 2]);
}

#[test]
fn a_refresh_keeps_scroll_focus_open_rows_and_the_panel() {
    let Visit { browser, site } = &visit("/fleet?by=cluster&sort=name&open=in%3Deast");
    browser.set_screen(1_440, 500, "light");
    browser.click(ROWS, "east-2");
    browser.wait_for_texts("#panel-title", &["east-2"]);
    browser.click("#panel-0 .keys button", "GPU 1");
    let arrange = "const row = [...document.querySelectorAll(arguments[0])].at(-1);
        row.focus({preventScroll: true}); scrollTo(0, 300); document.querySelector('#panel').scrollTop = 120;";
    browser.run(arrange, json!([ROWS]));

    site.server.api.post(INGEST, &idle_batch("east-0", &[Utc::now().timestamp()])).json();
    browser.wait_for_texts(ROWS, &["east", "east-0", "east-1", "east-2", "west", "No cluster"]);
    let state = browser.value(
        "[scrollY, document.activeElement.textContent, document.querySelector('#panel').scrollTop]",
    );
    assert_eq!(state, json!([300, "No cluster", 120]));
    assert_eq!(browser.texts("#panel-title"), ["east-2"]);
    assert_eq!(browser.texts("#panel-0 [aria-pressed=false]"), ["GPU 1"]);
}

#[test]
fn the_way_back_is_never_lost() {
    let Visit { browser, .. } = &visit("/fleet?sort=name&panel=host:desk");
    browser.press(key::ESCAPE);
    browser.click("[aria-label='Time frame'] a", "7d");
    browser.wait_for_texts("[aria-label='Time frame'] [aria-current]", &["7d"]);
    assert_eq!(parameter(browser, "panel"), "");

    // A hidden line that becomes the only one has no key to bring it back.
    browser.click("#summary-0 .keys button", "east");
    browser.click("#facet-cluster summary", "");
    browser.click("#facet-cluster label", "east");
    browser.wait_for_texts(ROWS, &["east"]);
    browser.type_into("#summary-0 .plot", key::LEFT);
    browser.wait_for_texts("#summary-0 .readout span", &["east"]);

    browser.click("#custom-time summary", "");
    browser.value("document.querySelector('[name=to][data-time]').value = '2020-01-01T00:00'");
    browser.click("#custom-time button", "Apply");
    browser.wait_for("document.body.textContent.includes('make it earlier')");
    excuse_refusals(browser, "400");
    browser.back();
    browser.wait_for_texts(ROWS, &["east"]);
}

#[test]
fn the_map_has_a_cell_for_each_gpu() {
    let Visit { browser, .. } = &visit("/fleet?by=host");
    browser.click("[aria-label=Display] a", "Map");
    browser.wait_for_texts("#map h3", &["east 2 hosts", "west 1 host", "No cluster 1 host"]);
    assert_eq!(browser.texts("#map a.active").len(), 4);
    browser.click("#colour option", "SM activity");
    browser.wait_for("document.querySelectorAll('#map a.shade-5').length == 2");
    browser.click("#map a[title='east-2 GPU 0: 40%']", "");
    browser.wait_for_texts("#panel-title", &["east-2 GPU 0"]);
    assert_eq!(parameter(browser, "colour"), "sm_activity_percent");
}
