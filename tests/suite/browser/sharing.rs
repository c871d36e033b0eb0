//! From a workload to its profile, and on to the advisor.

use std::io::Write;

use gpuherd_tests::key;
use tempfile::NamedTempFile;

use super::{Visit, excuse_refusals, visit};
use crate::sharing::EXPORT;

#[test]
fn an_owner_uploads_an_export_and_asks_about_a_neighbour() {
    let Visit { browser, site } = &visit("/");
    let workload = site.get("workloads", "q=train")["rows"][0]["number"].clone();
    browser.open(&format!("/workloads/{workload}"));
    assert_eq!(browser.texts("#pressure-1 tbody th").len(), 10);
    browser.click("#pressure-1 header span a", "");
    let upload = |text: &str| {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        browser.type_into("[name=file]", file.path().to_str().unwrap());
        browser.click("button", "Upload");
        file
    };
    let _file = upload("team,gpus\na,1");
    browser.wait_for("document.querySelector('#outcome [role=alert]')?.textContent.includes('not from Nsight Compute')");
    excuse_refusals(browser, "422");
    let _file = upload(EXPORT);
    browser.wait_for_texts("#pressure tbody tr:nth-child(8) td:last-child", &["Nsight Compute"]);

    browser.click("a", "Could it share?");
    for (field, text) in [("gib", "80"), ("busy0", "30"), ("gib0", "8"), ("busy1", "40")] {
        browser.type_into(&format!("#question [name={field}]"), text);
    }
    browser.press(key::ENTER);
    browser.wait_for_texts("#advice h2", &["Measure first"]);
    browser.type_into("#question [name=gib1]", &format!("8{}", key::ENTER));
    browser.wait_for_texts("#advice h2", &["Likely safe"]);
    assert_eq!(browser.texts("#advice td.strong"), ["1.01×"; 2]);
}
