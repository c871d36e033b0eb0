//! The pages in a real browser. Any error in its console fails the test.

mod access;
mod costs;
pub mod findings;
mod fleet;
mod others;
mod scheduler;
mod sharing;

use gpuherd_tests::{Browser, EMAIL, PASSWORD, Server, key};

use crate::site::Site;

/// The name of each row in the table.
const ROWS: &str = "#rows tbody th a.quiet";

fn first_admin(server: &mut Server) -> Browser {
    let browser = Browser::on(&server.url);
    browser.open(&format!("/setup?key={}", server.process.printed_after("/setup?key=")));
    let fields = ["Lab", EMAIL, PASSWORD].join(key::TAB);
    browser.type_into("[name=organisation]", &(fields + key::ENTER));
    browser.wait_for("location.pathname == '/'");
    browser
}

/// The browser is dropped first, while its server still answers.
struct Visit {
    browser: Browser,
    site: Site,
}

fn visit(path: &str) -> Visit {
    let mut site = Site::start();
    let browser = first_admin(&mut site.server);
    browser.open(path);
    Visit { browser, site }
}

fn parameter(browser: &Browser, name: &str) -> String {
    let value = browser.value(&format!("new URLSearchParams(location.search).get('{name}') ?? ''"));
    value.as_str().unwrap().to_owned()
}

/// A refused request is an error in the console. This takes those, and fails on any other.
#[track_caller]
fn excuse_refusals(browser: &Browser, status: &str) {
    for error in browser.console_errors() {
        assert!(error["message"].to_string().contains(status), "{error}");
    }
}

/// The labels of a chart's lines.
fn lines(browser: &Browser, chart: &str) -> Vec<String> {
    browser.wait_for(&format!("document.querySelector('{chart} canvas')"));
    browser.texts(&format!("{chart} .keys button"))
}
