//! `make screenshots`: the pictures in `docs/images`, taken from the demo.

use gpuherd_tests::{Browser, Server, after_some_passes, eventually, repository};

fn main() -> std::io::Result<()> {
    let mut demo = Server::start(&["demo"]);
    let link = format!("/demo?key={}", demo.process.printed_after("/demo?key="));
    demo.process.printed_after("the simulated week is loaded");
    let hours = || demo.api.get("/api/v1/fleet/funnel").json()["gpu_hours"]["total"].as_f64();
    eventually(hours, |hours| hours.is_some_and(|hours| hours > 595.0 * 24.0));
    let unallocated = || demo.api.get("/api/v1/findings?rule=unallocated").json();
    after_some_passes(unallocated, |found| found["count"] != 0);

    let browser = Browser::on(&demo.url);
    browser.open(&link);
    for (name, scheme, height, path) in [
        ("overview", "light", 660, "/"),
        ("fleet", "dark", 1_040, "/fleet?by=cluster&open=in%3Deast"),
        ("recommendations", "light", 900, "/recommendations"),
        ("scheduler", "light", 1_200, "/scheduler?window=6h"),
        ("costs", "light", 1_140, "/costs"),
    ] {
        browser.set_screen(1_440, height, scheme);
        browser.open(path);
        browser.wait_for("document.querySelector('.chart canvas, .lanes, .findings, .days') && !document.querySelector('.pending')");
        std::fs::write(repository().join(format!("docs/images/{name}.png")), browser.screenshot())?;
    }
    Ok(())
}
