//! Screen readers, keyboards, phones and slow lines.

use gpuherd_tests::{Browser, key};
use serde_json::json;

use super::{ROWS, Visit, parameter, visit};
use crate::scheduler::{ask, equip};
use crate::sharing::{PROBE, probe};

const AXE: &str = include_str!("../../vendor/axe-core-4.14.1.min.js");

#[test]
fn no_page_has_a_serious_fault_or_is_wider_than_a_phone() {
    let Visit { browser, site } = &visit("/");
    let workload = site.get("workloads", "q=train")["rows"][0]["number"].clone();
    equip(&site.server.api, 1, 8);
    for _ in 0..2 {
        ask(&site.server.api, "owner", "reserved", 8, json!({"lease_seconds": 3_600}));
    }
    let finding = super::findings::with_findings(&site.server);
    site.server.api.put("/api/v1/budgets/vision", &json!({"monthly": 1})).json();
    let what_if = crate::what_if::replayed(&site.server.api, &json!({}))["id"].clone();
    super::scheduler::report_a_cluster(&site.server.api);
    site.server.api.put(PROBE, &probe("vision/train", "mps", None)).json();
    let pages = [
        "/",
        "/fleet?by=cluster&open=in%3Deast&tag=provider:aws",
        "/fleet?show=map&view=performance",
        "/fleet?panel=tag:cluster:east",
        "/fleet?panel=host:east-2",
        "/fleet?panel=device:GPU-east-2-0",
        "/workloads",
        "/workloads/queues",
        "/workloads/sharing?model=NVIDIA+H100+80GB+HBM3&who0=vision/train&busy1=30",
        "/workloads/sharing/profile?profile=vision/train&model=NVIDIA+H100+80GB+HBM3",
        &format!("/workloads/{workload}"),
        "/recommendations",
        &finding,
        "/recommendations/actions",
        "/recommendations/rules",
        "/recommendations/rules/stalled",
        "/recommendations/mutes",
        "/scheduler",
        "/scheduler/allocations/1",
        "/scheduler/ask",
        "/scheduler/quotas",
        "/scheduler/cordons",
        "/costs",
        "/costs/report",
        "/costs/budgets",
        "/costs/what-if",
        &format!("/costs/what-if/{what_if}"),
        "/settings/costs",
        "/settings/import",
        "/settings/prices",
        "/settings/teams",
        "/settings/hosts",
        "/settings/carbon",
        "/settings/notifications",
        "/settings/tokens",
        "/settings/members",
        "/settings/groups",
        "/settings/audit",
        "/settings/organisation",
        "/settings/status",
        "/settings/account",
        "/api/docs",
        "/hosts/add",
        "/sign-in",
    ];
    let faults = "document.querySelectorAll('#columns, #installation-causes, #switcher, .way').forEach((own) => (own.open = true));
        const { violations } = await axe.run({ preload: false, resultTypes: ['violations'] });
        return violations.filter(({ impact }) => ['serious', 'critical'].includes(impact))
            .map(({ id, nodes }) => [id, nodes[0].html, nodes[0].failureSummary]);";
    for (width, scheme) in [(1_440, "light"), (390, "dark")] {
        browser.set_screen(width, 900, scheme);
        for page in pages {
            browser.open(page);
            browser.wait_for("[...document.querySelectorAll('[data-load]')].every((r) => r.querySelector('.tick, .map, .lead:not(.pending)'))");
            let found =
                browser.run(&format!("{AXE}\n;return (async () => {{ {faults} }})()"), json!([]));
            assert_eq!(found, json!([]), "{page} at {width}");
            assert_eq!(browser.value("document.documentElement.scrollWidth"), width, "{page}");
        }
    }
}

/// Presses Tab until the focus is on a match whose text begins like this.
#[track_caller]
fn tab_to(browser: &Browser, selector: &str, text: &str) {
    let there = "const at = document.activeElement; return at.matches(arguments[0]) && at.textContent.trim().startsWith(arguments[1])";
    browser.wait_for("true");
    for _ in 0..200 {
        if browser.run(there, json!([selector, text])) == true {
            return;
        }
        browser.press(key::TAB);
    }
    panic!("Tab never reaches {selector} {text}");
}

#[test]
fn the_fleet_page_works_by_keyboard_alone() {
    let Visit { browser, .. } = &visit("/fleet?by=host&sort=name&window=6h");
    browser.wait_for("document.querySelector('#facets .tick')");
    tab_to(browser, "summary", "Provider");
    browser.press(&format!("{}{} ", key::ENTER, key::TAB));
    browser.wait_for_texts(ROWS, &["east-1", "east-2"]);
    browser.press(key::ESCAPE);

    tab_to(browser, "#summary-0 .plot", "");
    browser.press(&key::LEFT.repeat(3));
    browser.wait_for_texts("#summary-0 .readout span", &["east-1", "east-2"]);
    browser.press(key::ENTER);
    browser.wait_for("location.search.includes('from=')");
    browser.back();
    browser.wait_for_texts(ROWS, &["east-1", "east-2"]);

    tab_to(browser, "a.toggle", "");
    browser.press(key::ENTER);
    browser.wait_for_texts(ROWS, &["east-1", "GPU 0", "GPU 1", "east-2"]);
    tab_to(browser, "a.quiet", "GPU 0");
    browser.press(key::ENTER);
    browser.wait_for_texts("#panel-title", &["east-1 GPU 0"]);
    browser.press(&format!("{}{}", key::TAB, key::ENTER));
    browser.wait_for_texts("#panel-title", &[]);

    tab_to(browser, "a", "Map");
    browser.press(key::ENTER);
    browser.wait_for("document.querySelector('a.cell')");
    tab_to(browser, "a.cell", "");
    browser.press(&[key::DOWN, key::RIGHT, key::ENTER].concat());
    browser.wait_for_texts("#panel-title", &["east-2 GPU 1"]);
    assert_eq!(parameter(browser, "tag"), "provider:aws");
}
