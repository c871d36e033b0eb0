//! Who may do what, and what keeps organisations apart.

mod enrolment;
mod limits;
mod locks;
mod organisations;
mod people;
mod routes;
pub mod single_sign_on;
mod walk;

use gpuherd_tests::{Api, Server, Visitor};
use serde_json::{Value, json};

const TOKENS: &str = "/api/v1/tokens";

/// The secret that a page shows once.
#[track_caller]
fn secret_on(page: &str) -> String {
    let (_, rest) = page.split_once("gph_").unwrap_or_else(|| panic!("no secret in {page}"));
    format!("gph_{}", rest.split(['<', ' ']).next().unwrap())
}

fn token(admin: &Api, mut terms: Value) -> Api {
    terms["name"] = "test".into();
    admin.with_token(admin.post(TOKENS, &terms).json()["secret"].as_str())
}

pub fn member(server: &Server, admin: &Api, email: &str, role: &str, teams: &[&str]) -> Visitor {
    let made =
        admin.post("/api/v1/invitations", &json!({"email": email, "role": role, "teams": teams}));
    Visitor::invited(server, made.json()["url"].as_str().unwrap())
}

/// The operator makes it. Returns its admin, and an admin token.
pub fn another_organisation(server: &Server, name: &str) -> (Visitor, Api) {
    let link = server.operate(&[
        "organisations",
        "create",
        name,
        "--admin",
        &format!("admin@{name}.example"),
    ]);
    let mut admin = Visitor::invited(server, &link.unwrap());
    let page = admin.submit("/settings/tokens", &[("name", name), ("admin", "on")]);
    (admin, server.api.with_token(Some(&secret_on(&page.text))))
}
