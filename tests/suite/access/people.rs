//! Invitations, roles, sign-ins, passwords and personal tokens.

use std::io::{BufRead, BufReader};

use chrono::{TimeDelta, Utc};
use gpuherd::accounts::setup;
use gpuherd::accounts::sign_ins::{self, Origin, Proof};
use gpuherd::accounts::users::{self, Credentials};
use gpuherd_tests::{EMAIL, PASSWORD, Server, Visitor};
use reqwest::Method;
use serde_json::json;

use super::{TOKENS, another_organisation, member, secret_on, token};
use crate::scheduler::{ALLOCATIONS, ask, equip, request};
use crate::site::column;

const MEMBERS: &str = "/api/v1/members";

#[test]
fn an_invitation_is_for_one_address_and_works_once() {
    let mut server = Server::start(&["serve"]);
    let (mut admin, (mut other, _)) =
        (Visitor::first_admin(&mut server), another_organisation(&server, "annex"));
    let invite = |email: &str| {
        server.api.post("/api/v1/invitations", &json!({"email": email, "role": "viewer"}))
    };
    invite(EMAIL).assert_problem(422, &["member already"]);
    invite("two words@example.com").assert_problem(422, &["email"]);
    let key = |email| secret_on(invite(email).json()["url"].as_str().unwrap());

    // An address with an account needs that account, whoever holds the link.
    let (replaced, key) = (key("admin@annex.example"), key("Admin@Annex.example"));
    let accept = |visitor: &mut Visitor, key, password| {
        visitor.submit("/invitation", &[("key", key), ("password", password)])
    };
    assert_eq!(accept(&mut other, &replaced, "").status, 403);
    assert!(accept(&mut admin, &key, "a password of my own").text.contains("has an account"));
    assert_eq!(accept(&mut other, &key, "").status, 303);
    assert_eq!(accept(&mut other, &key, "").status, 403);
    assert_eq!(other.open("/settings/members").status, 403);
    other.submit("/switch", &[("id", "2")]);
    assert_eq!(other.open("/settings/members").status, 200);
    assert_eq!(admin.submit("/switch", &[("id", "2")]).status, 404);

    let members = server.api.get(MEMBERS).json()["members"].clone();
    assert_eq!(column(&members, "/role"), json!(["viewer", "admin"]));
    let last = format!("{MEMBERS}/{}", members[1]["id"]);
    server.api.put(&last, &json!({"role": "member"})).assert_problem(409, &["last admin"]);
    server.api.delete(&last).assert_problem(409, &["last admin"]);
    let log = server.api.get("/api/v1/audit?q=annex&limit=1").json();
    assert_eq!(
        (&log["entries"][0]["actor"], &log["entries"][0]["action"]),
        (&json!("admin@annex.example"), &json!("invitation.accept"))
    );
    assert!(log["next"].is_string() && !server.api.get("/api/v1/audit").text.contains("gph_"));
}

#[test]
fn a_personal_token_never_outranks_its_member() {
    let server = Server::start(&["serve"]);
    equip(&server.api, 1, 8);
    let mut person = member(&server, &server.api, "user-1@example.com", "member", &["owner"]);
    let mut make = |form: &[(&str, &str)]| {
        person.submit("/settings/tokens", &[form, &[("name", "mine")]].concat())
    };
    for (form, status) in [
        (&[("admin", "on"), ("days", "7")][..], 403),
        (&[("read", "on"), ("costs", "on"), ("days", "7")], 403),
        (&[("schedule", "on"), ("team", "guest"), ("days", "7")], 403),
        (&[("schedule", "on"), ("days", "7")], 422),
        (&[("read", "on"), ("days", "91")], 422),
        (&[("read", "on")], 422),
    ] {
        assert_eq!(make(form).status, status, "{form:?}");
    }
    let secret = secret_on(
        &make(&[("read", "on"), ("schedule", "on"), ("team", "owner"), ("days", "90")]).text,
    );
    let own = server.api.with_token(Some(&secret));
    let path = format!(
        "{ALLOCATIONS}/{}",
        ask(&own, "owner", "auto", 1, json!({}))["id"].as_str().unwrap()
    );
    assert!(
        own.delete(&path).json()["reason"]["message"]
            .as_str()
            .unwrap()
            .ends_with("by token 2 (mine).")
    );

    let path = format!("{MEMBERS}/{}", server.api.get(MEMBERS).json()["members"][0]["id"]);
    for standing in [
        json!({"role": "member", "teams": ["guest"]}),
        json!({"role": "viewer", "teams": ["owner"]}),
    ] {
        server.api.put(&path, &standing).json();
        assert_eq!(own.post(ALLOCATIONS, &request("owner", "auto", 1, json!({}))).status, 403);
        own.get("/api/v1/pools").json();
    }
    assert_eq!(server.api.delete(&path).status, 204);
    own.get("/api/v1/pools").assert_problem(401, &["revoked"]);
    assert_eq!(person.open("/").header("location"), "/welcome");
    assert!(person.open("/welcome").text.contains("in no organisation"));
}

#[test]
fn a_stream_sends_nothing_more_once_its_token_or_its_team_is_lost() {
    let server = Server::start(&["serve"]);
    let api = &server.api;
    equip(api, 1, 8);
    let mut person = member(&server, api, "user-1@example.com", "member", &["owner"]);
    let form = [("name", "mine"), ("schedule", "on"), ("team", "owner"), ("days", "7")];
    let personal = api.with_token(Some(&secret_on(&person.submit("/settings/tokens", &form).text)));
    let [kept, revoked] = [(); 2].map(|()| token(api, json!({"scopes": ["read"]})));
    let first = ask(api, "owner", "auto", 1, json!({}))["id"].as_str().unwrap().to_owned();
    let streams = [kept, revoked, personal].map(|caller| {
        let request = caller.request(Method::GET, "/api/v1/scheduler/events");
        let stream = request.header("accept", "text/event-stream").send().unwrap();
        let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("\"started\"")));
        lines
    });

    let newest = api.get(TOKENS).json()["tokens"][0]["id"].clone();
    assert_eq!(api.delete(&format!("{TOKENS}/{newest}")).status, 204);
    let path = format!("{MEMBERS}/{}", api.get(MEMBERS).json()["members"][0]["id"]);
    api.put(&path, &json!({"role": "member", "teams": ["guest"]})).json();
    api.delete(&format!("{ALLOCATIONS}/{first}")).json();
    let hears = streams.map(|mut lines| lines.any(|line| line.contains("\"ended\"")));
    assert_eq!(hears, [true, false, false]);
}

#[test]
fn a_token_has_scopes_an_end_and_a_last_use() {
    let server = Server::start(&["serve"]);
    for (mut terms, words) in [
        (json!({}), "scopes"),
        (json!({"kind": "agent", "scopes": ["read"]}), "not both"),
        (json!({"scopes": ["enrol", "ingest"]}), "no other"),
        (json!({"scopes": ["read"], "team": "a"}), "team"),
        (json!({"scopes": ["read"], "expires_at": "2020-01-01T00:00:00Z"}), "has passed"),
    ] {
        terms["name"] = "t".into();
        server.api.post(TOKENS, &terms).assert_problem(422, &[words]);
    }
    server
        .api
        .post(
            crate::fixtures::INGEST,
            &crate::fixtures::idle_batch("a", &[crate::fixtures::past_hour()]),
        )
        .json();
    server.api.patch("/api/v1/organisation", &json!({"hides_costs": true})).json();
    let finance = token(
        &server.api,
        json!({"scopes": ["read", "costs"], "expires_at": Utc::now() + TimeDelta::days(1)}),
    );
    let last_use = || server.api.get(TOKENS).json()["tokens"][0]["last_used_at"].clone();
    assert!(last_use().is_null());
    assert!(crate::fixtures::funnel_with(&finance, "", 1.0 / 12.0)["cost"]["total"].is_number());
    assert!(last_use().is_string());
    server.select("UPDATE tokens SET expires_at = now() WHERE expires_at IS NOT NULL RETURNING ''");
    finance.get("/api/v1/hosts").assert_problem(401, &["expired at"]);
}

#[test]
fn people_end_their_sign_ins_and_the_operator_resets_a_password() {
    let mut server = Server::start(&["serve"]);
    let mut here = Visitor::first_admin(&mut server);
    let mut colleague = member(&server, &server.api, "user-1@example.com", "admin", &[]);
    let elsewhere = || {
        let mut visitor = Visitor::of(&server);
        assert_eq!(visitor.sign_in(EMAIL, PASSWORD).status, 303);
        visitor
    };
    let is_in = |visitor: &mut Visitor| visitor.open("/settings/account").status == 200;
    let (mut laptop, mut phone) = (elsewhere(), elsewhere());
    assert_eq!(here.open("/settings/account").text.matches("127.0.0.1").count(), 3);
    colleague.submit("/settings/account/end", &[("id", "3")]);
    assert!(is_in(&mut laptop));
    here.submit("/settings/account/end", &[("id", "3")]);
    assert_eq!([&mut here, &mut laptop, &mut phone].map(is_in), [true, false, true]);

    const NEW: &str = "another long password";
    assert_eq!(
        here.submit("/settings/account", &[("current", "a guess"), ("new", NEW)]).status,
        422
    );
    assert_eq!(
        here.submit("/settings/account", &[("current", PASSWORD), ("new", NEW)]).status,
        200
    );
    assert_eq!([&mut here, &mut phone, &mut colleague].map(is_in), [true, false, true]);

    assert!(
        server
            .operate(&["reset-password", "nobody@example.com"])
            .unwrap_err()
            .contains("has no account")
    );
    let password = secret_on(server.operate(&["reset-password", EMAIL]).unwrap().trim());
    assert!(!is_in(&mut here));
    assert_eq!([NEW, &password].map(|password| here.sign_in(EMAIL, password).status), [422, 303]);
    let log = server.api.get("/api/v1/audit?q=password").json();
    assert_eq!(column(&log["entries"], "/actor"), json!(["the operator", EMAIL]));

    // An admin who goes cannot come back by a link that they made.
    let link = secret_on(
        &colleague
            .submit("/settings/members", &[("email", "second@example.com"), ("role", "admin")])
            .text,
    );
    server.api.delete(&format!("{MEMBERS}/{}", server.api.get(MEMBERS).json()["members"][1]["id"]));
    assert_eq!(colleague.open(&format!("/invitation?key={link}")).status, 403);
    let said = server.operate(&["delete-account", "user-1@example.com"]).unwrap();
    assert!(!said.contains("no admin"), "{said}");
    assert_eq!(server.select("SELECT email FROM users"), [EMAIL]);
    assert!(server.operate(&["delete-account", EMAIL]).unwrap().contains("1 has no admin now"));
}

#[test]
fn guessing_is_limited_on_every_replica_and_does_not_lock_the_owner_out() {
    let mut first = Server::start(&["serve"]);
    Visitor::first_admin(&mut first);
    let proxied = Server::start_on(
        Some(Server::database_url_in(first.data_dir())),
        &["serve", "--behind-proxy"],
    );
    let attempt = |server: &Server, forwarded: &str, email: &str, password: &str| {
        let form = [("email", email), ("password", password)];
        Visitor::of(server).submit_with(("x-forwarded-for", forwarded), "/sign-in", &form)
    };
    for guess in 0..10 {
        assert_eq!(
            attempt(&proxied, &format!("192.0.2.{guess}, 2001:db8::{guess}"), EMAIL, "a guess")
                .status,
            422
        );
    }
    let refused = attempt(&proxied, "2001:db8::99", EMAIL, PASSWORD);
    assert!(
        refused.status == 429
            && refused.text.contains("10 tries at this account from this address")
    );
    assert!(refused.header("retry-after").parse::<u32>().unwrap() <= 900);
    for _ in 0..12 {
        assert_eq!(attempt(&proxied, "192.0.2.1", EMAIL, PASSWORD).status, 303);
    }

    // With no proxy in front, the header is only the client's word.
    let sprayed = (0..60).map(|at| {
        attempt(
            [&first, &proxied][at % 2],
            ["192.0.2.7", "127.0.0.1"][at % 2],
            &format!("{at}@example.com"),
            "a guess",
        )
    });
    assert_eq!(sprayed.take_while(|reply| reply.status == 422).count(), 49);
    first.select("UPDATE attempts SET expires_at = now() RETURNING ''");
    assert_eq!(attempt(&first, "", EMAIL, PASSWORD).status, 303);
}

#[test]
fn a_password_that_was_right_a_moment_ago_signs_nobody_in() {
    crate::fixtures::block_on(async {
        let lab = crate::fixtures::Lab::open(Utc::now().timestamp()).await;
        let (pool, now, address) =
            (&lab.store.pool, Utc::now(), std::net::Ipv4Addr::LOCALHOST.into());
        let given = Credentials { email: EMAIL.into(), password: PASSWORD.into(), address };
        let (_, checked) = setup::sign_up(pool, "Annex", given, now).await.unwrap();
        users::reset_password(pool, EMAIL, None).await.unwrap();
        let origin = Origin { address, browser: String::new() };
        let refusal =
            sign_ins::start(pool, &Proof::Password(checked), None, &origin, now).await.unwrap_err();
        assert!(refusal.to_string().contains("just been changed"));
        lab.close().await;
    });
}
