//! The locks: the setup link, passwords, tokens and forms.

use gpuherd_tests::{ADMIN_TOKEN, EMAIL, PASSWORD, Server, Visitor};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::fixtures::{INGEST, idle_batch, past_hour};

#[test]
fn the_setup_link_works_once_and_then_only_the_password_does() {
    let mut server = Server::start(&["serve", "--tls-generate"]);
    let key = server.process.printed_after("/setup?key=");
    let mut visitor = Visitor::of(&server);
    assert_eq!(visitor.set_up("a guess", PASSWORD).status, 403);
    assert!(visitor.set_up(&key, "short").text.contains("needs 12 to"));

    let cookie = visitor.set_up(&key, PASSWORD).header("set-cookie").to_owned();
    assert!(["__Host-", "HttpOnly", "Secure", "SameSite=Lax"].iter().all(|w| cookie.contains(w)));
    assert_eq!(visitor.open("/").status, 200);
    assert_eq!(Visitor::of(&server).set_up(&key, PASSWORD).status, 403);
    assert!(server.select("SELECT password_hash FROM users")[0].starts_with("$argon2id$"));

    let old_cookie = visitor.cookie.clone();
    visitor.submit("/sign-out", &[]);
    visitor.cookie = old_cookie;
    assert_eq!(visitor.open("/").status, 303);

    let mut sign_in = |email, password| {
        visitor.submit("/sign-in", &[("email", email), ("password", password), ("next", "/?a=b")])
    };
    for (email, password) in [(EMAIL, "a wrong password"), ("nobody@example.com", PASSWORD)] {
        assert!(sign_in(email, password).text.contains("do not match"));
    }
    assert_eq!(sign_in("Admin@Example.com ", PASSWORD).header("location"), "/?a=b");
    assert_eq!(visitor.open("/").status, 200);

    server.process.stop(Signal::SIGTERM);
    server.start_again();
    assert!(!server.process.output().contains("/setup"));
}

#[test]
fn tokens_are_stored_as_hashes_and_stay_revoked() {
    let mut server = Server::start(&["serve"]);
    let made =
        server.api.post("/api/v1/tokens", &json!({"name": "rack 1", "kind": "agent"})).json();
    let secret = made["secret"].as_str().unwrap();
    let stored = server.select("SELECT tokens::text || encode(secret_hash, 'escape') FROM tokens");
    let listed = server.api.get("/api/v1/tokens");
    for text in [&stored.concat(), &listed.text] {
        assert!(text.contains("rack 1") && !text.contains(secret) && !text.contains(ADMIN_TOKEN));
    }

    let (agent, batch) = (server.api.with_token(Some(secret)), idle_batch("a", &[past_hour()]));
    agent.post(INGEST, &batch).json();
    for token in listed.json()["tokens"].as_array().unwrap() {
        assert_eq!(server.api.delete(&format!("/api/v1/tokens/{}", token["id"])).status, 204);
    }
    agent.post(INGEST, &batch).assert_problem(401, &["revoked"]);

    // The bootstrap token is still in the environment.
    server.process.stop(Signal::SIGTERM);
    server.start_again();
    server.api.get("/api/v1/tokens").assert_problem(401, &["revoked"]);
}

#[test]
fn another_site_cannot_act_for_a_signed_in_admin() {
    let mut server = Server::start(&["serve"]);
    let mut admin = Visitor::first_admin(&mut server);
    let form = [("name", "forged"), ("admin", "on")];
    for header in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "https://elsewhere.example"),
    ] {
        assert_eq!(admin.submit_with(header, "/settings/tokens", &form).status, 403, "{header:?}");
    }
    admin.open("/api/v1/tokens").assert_problem(401, &["Bearer"]);
    assert!(!server.api.get("/api/v1/tokens").text.contains("forged"));
    assert_eq!(admin.submit("/settings/tokens", &form).status, 200);

    let policy = admin.open("/").header("content-security-policy").to_owned();
    assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
    assert!(!policy.contains("unsafe"));
}
