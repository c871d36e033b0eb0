//! Overview, Workloads, Settings and an empty fleet.

use gpuherd_tests::{Agent, Server, eventually, key};

use super::{ROWS, Visit, excuse_refusals, first_admin, lines, visit};
use crate::fixtures::{INGEST, funnel_with, idle_batch, past_hour};

#[test]
fn an_empty_fleet_shows_the_first_hosts_cost_by_itself() {
    let mut server = Server::start(&["serve"]);
    let browser = first_admin(&mut server);
    browser.click("button", "Make a token");
    let command = eventually(|| browser.texts("#command").concat(), |text| text.contains("=gph_"));
    let token = command.split(['=', ' ']).nth(1).unwrap();
    let agent = Agent::in_scenario("mixed");
    let _running = agent.run(&server.url, token, &[]);
    eventually(|| browser.texts("#rankings a.quiet"), |names| names.contains(&"gpu-01".to_owned()));
}

#[test]
fn the_overviews_numbers_lead_to_their_rows() {
    let Visit { browser, .. } = &visit("/");
    assert_eq!(browser.texts(".figure"), ["$16.00", "$7.00", "$2.00", "50.0%", "1", "–", "$0.00"]);
    assert_eq!(browser.texts(".headlines .badge"), ["Below target", "Near the limit"]);
    assert_eq!(lines(browser, "#trend-0"), ["Spend", "Waste", "Idle cost"]);
    assert_eq!(
        browser.texts("#rankings a.quiet"),
        ["No team", "notebook", "desk", "east-2", "west-1"]
    );
    browser.click(".headlines a", "Waste");
    browser.wait_for_texts("#rows tbody td:nth-of-type(2)", &["$3.00", "$2.00", "$2.00", "$0.00"]);
    browser.back();
    browser.click("#rankings a", "notebook");
    browser.wait_for_texts("h1", &["notebook Ended"]);
}

#[test]
fn a_researcher_finds_their_job_in_one_step_and_its_straggler_stands_out() {
    let Visit { browser, .. } = &visit("/settings/prices");
    browser.type_into(".find input", &format!("user-1{}", key::ENTER));
    browser.wait_for_texts(ROWS, &["train"]);
    browser.click(ROWS, "train");
    assert_eq!(lines(browser, "#gpus-0"), ["east-1 GPU 0", "east-1 GPU 1", "east-2 GPU 0"]);
    assert_eq!(
        browser.texts(".tiles strong"),
        ["3", "3.00", "$6.00", "$0.00", "0%", "67%", "76.0 GiB"]
    );
    assert_eq!(browser.texts("#rows th:has(.badge)"), ["east-2 GPU 0 Lags"]);
    browser.click(ROWS, "east-2");
    browser.wait_for_texts("#panel-title", &["east-2 GPU 0"]);
}

#[test]
fn settings_map_teams_mark_hosts_and_set_carbon() {
    let Visit { browser, site } = &visit("/settings/teams");
    browser.type_into("[name=value]", &format!("lab-*{}research{}", key::TAB, key::ENTER));
    browser.wait_for_texts("#preview tbody th", &["No team", "research"]);
    funnel_with(&site.server.api, "tag=team:research", 0.0);
    browser.click("button", "Add rule");
    browser.wait_for_texts("tbody th", &["namespace:lab-*"]);
    funnel_with(&site.server.api, "tag=team:research", 1.0);

    browser.open("/settings/hosts?q=desk");
    browser.click("button", "Personal");
    browser.wait_for_texts("[aria-pressed=true]", &["Personal"]);
    browser.click("button", "Mark gone");
    browser.wait_for_texts("td .badge", &["Gone"]);
    browser.open("/");
    assert_eq!(browser.texts(".figure")[1], "$4.00");

    browser.open("/settings/carbon");
    browser.type_into("[name=pue]", &format!("1.5{}200{}", key::TAB, key::ENTER));
    browser
        .wait_for_texts("[aria-label='Your factors'] td", &["Any other", "1.5", "200", "Delete"]);
}

#[test]
fn markup_in_names_stays_text_in_pages_and_graphs() {
    const MARKUP: &str = r#"="'><img src=x onerror=alert(1)>"#;
    let mut server = Server::start(&["serve"]);
    for host in [MARKUP, "plain"] {
        let mut batch = idle_batch(host, &[past_hour()]);
        batch["host"]["tags"]["cluster"] = host.into();
        batch["workloads"][0]["name"] = host.into();
        batch["workloads"][0]["tags"]["team"] = host.into();
        server.api.post(INGEST, &batch).json();
    }
    funnel_with(&server.api, "", 2.0 / 12.0);
    let browser = first_admin(&mut server);
    let no_image = || assert_eq!(browser.texts("main img").len(), 0);
    no_image();

    browser.open("/fleet?by=cluster&sort=name");
    assert_eq!(lines(&browser, "#summary-0"), [MARKUP, "plain"]);
    browser.type_into("#summary-0 .plot", key::LEFT);
    browser.wait_for_texts("#summary-0 .readout span", &[MARKUP, "plain"]);
    browser.click("#rows .toggle", "");
    browser.click(".depth-1 .toggle", "");
    browser.wait_for_texts(ROWS, &[MARKUP, MARKUP, "GPU 0", "plain"]);
    browser.click("#facet-team summary", "");
    browser.click("#facet-team label", MARKUP);
    browser.wait_for_texts(ROWS, &[MARKUP, MARKUP, "GPU 0"]);
    browser.press(key::ESCAPE);
    browser.click(".depth-1 .quiet", "");
    browser.wait_for_texts("#panel-title, #entities tbody a", &[MARKUP, MARKUP]);
    no_image();
    browser.click("#entities tbody a", "");
    browser.wait_for_texts("h1", &[&format!("{MARKUP} Ended")]);
    no_image();
}

#[test]
fn an_admin_switches_organisations_and_a_form_from_the_other_one_is_refused() {
    let Visit { browser, site } = &visit("/settings/account");
    browser.type_into("#found input", &format!("Annex{}", key::ENTER));
    browser.wait_for_texts(".who, h1", &["Annex", "Add a host"]);
    browser.click("#switcher summary", "");
    browser.click("#switcher button", "Lab");
    browser.wait_for_texts(".who, h1", &["Lab", "Overview"]);

    browser.open("/settings/members");
    site.server.select("UPDATE sign_ins SET chosen = 2 RETURNING ''");
    browser.type_into("#invite [name=email]", &format!("new@example.com{}", key::ENTER));
    browser.wait_for("document.body.textContent.includes('for another organisation')");
    excuse_refusals(browser, "409");
    assert_eq!(site.server.select("SELECT email FROM invitations"), [""; 0]);
}
