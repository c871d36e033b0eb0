//! OpenID Connect, against a provider that runs on loopback.

use gpuherd_tests::{EMAIL, IdentityProvider, Reply, Server, Visitor};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::another_organisation;

const RULES: &str = "/api/v1/group-rules";

pub struct Company {
    pub server: Server,
    provider: IdentityProvider,
    admin: Visitor,
}

impl Company {
    pub fn start(arguments: &[&str]) -> Self {
        let (mut server, provider) = (Server::start(arguments), IdentityProvider::start());
        let admin = Visitor::first_admin(&mut server);
        let [id, secret] = provider.register(&format!("{}/sign-in/callback", server.url));
        let file = server.data_dir().join("client-secret");
        std::fs::write(&file, secret + "\n").unwrap();
        server.process.stop(Signal::SIGTERM);
        server.add_arguments(&[
            "--oidc-issuer",
            &provider.url,
            "--oidc-client-id",
            &id,
            "--oidc-client-secret-file",
            file.to_str().unwrap(),
        ]);
        server.start_again();
        for (group, role, teams) in [
            ("platform", "admin", json!([])),
            ("cv", "member", json!(["vision"])),
            ("asr", "member", json!(["speech"])),
            ("staff", "viewer", json!(["recsys"])),
        ] {
            server.api.put(RULES, &json!({"group": group, "role": role, "teams": teams})).json();
        }
        Self { server, provider, admin }
    }

    /// Where the provider sends the visitor back to.
    fn callback(&self, visitor: &mut Visitor, subject: &str, claims: &Value) -> String {
        self.provider.set_claims(subject, claims);
        let there = visitor.open("/sign-in/sso?next=/fleet");
        self.provider.authorise(there.header("location"), subject).replace(&self.server.url, "")
    }

    pub fn sign_on(&self, visitor: &mut Visitor, subject: &str, claims: &Value) -> Reply {
        let back = self.callback(visitor, subject, claims);
        visitor.open(&back)
    }

    fn standing(&self, email: &str) -> Value {
        let member =
            &self.server.api.get(&format!("/api/v1/members?q={email}")).json()["members"][0];
        json!([member["role"], member["teams"]])
    }
}

#[test]
fn groups_give_roles_and_teams_at_each_sign_on() {
    let company = Company::start(&["serve"]);
    let (_, annex) = another_organisation(&company.server, "annex");
    annex.put(RULES, &json!({"group": "*", "role": "viewer"})).assert_problem(403, &["operator"]);
    let (mut visitor, email) = (Visitor::of(&company.server), "user-1@example.com");
    assert!(visitor.open("/sign-in").text.contains("Use single sign-on"));
    for (groups, standing, page) in [
        (json!(["staff", "cv", "asr", "other"]), json!(["member", ["speech", "vision"]]), 403),
        (json!(["platform", "staff"]), json!(["admin", []]), 200),
        (json!([]), json!([null, null]), 303),
    ] {
        let reply = company.sign_on(&mut visitor, "u1", &json!({"email": email, "groups": groups}));
        assert_eq!(reply.header("location"), "/fleet", "{}", reply.text);
        assert_eq!(
            (company.standing(email), visitor.open("/settings/members").status),
            (standing, page)
        );
    }
    assert_eq!(
        company.server.api.get("/api/v1/audit?q=single+sign-on").json()["entries"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert_eq!(visitor.sign_in(email, "").status, 422);

    // The subject says who it is, whatever becomes of the address.
    company.sign_on(
        &mut visitor,
        "u1",
        &json!({"email": "renamed@example.com", "groups": ["staff"]}),
    );
    assert_eq!(
        company.server.select("SELECT email FROM users WHERE subject IS NOT NULL"),
        ["renamed@example.com"]
    );
}

#[test]
fn a_forged_replayed_or_borrowed_answer_signs_nobody_in() {
    let company = Company::start(&["serve"]);
    let (mut visitor, claims) =
        (Visitor::of(&company.server), json!({"email": "user-1@example.com", "groups": ["staff"]}));
    let back = company.callback(&mut visitor, "u1", &claims);
    assert_eq!(Visitor::of(&company.server).open(&back).status, 403);
    // A stolen code, in a sign-in that the thief began.
    let mut thief = Visitor::of(&company.server);
    let own = company.callback(&mut thief, "u2", &json!({"email": "user-2@example.com"}));
    let part = |url: &str, name: &str| {
        url.split(['?', '&']).find(|part| part.starts_with(name)).unwrap().to_owned()
    };
    assert_eq!(
        thief
            .open(&format!("/sign-in/callback?{}&{}", part(&back, "code="), part(&own, "state=")))
            .status,
        403
    );

    company.provider.api.post("/forge", &json!({})).json();
    assert_eq!(company.sign_on(&mut visitor, "u1", &claims).status, 403);
    assert!(company.server.process.output().contains("Signature verification failed"));
    let unverified = json!({"email": "user-1@example.com", "email_verified": false});
    assert!(company.sign_on(&mut visitor, "u1", &unverified).text.contains("not verified"));
    assert!(visitor.open("/sign-in/callback?error=access_denied").text.contains("(access_denied)"));
    assert_eq!(company.server.select("SELECT email FROM users"), [EMAIL]);

    let back = company.callback(&mut visitor, "u1", &claims);
    assert_eq!(
        [visitor.clone(), visitor].map(|mut visitor| visitor.open(&back).status),
        [303, 403]
    );

    // An address is no proof: only the account's holder ties it to the provider, and keeps their role.
    let claims = json!({"email": EMAIL, "groups": ["staff"]});
    assert!(company.sign_on(&mut thief, "a1", &claims).text.contains("has an account already"));
    assert_eq!(company.sign_on(&mut company.admin.clone(), "a1", &claims).status, 303);
    assert_eq!(company.sign_on(&mut Visitor::of(&company.server), "a1", &claims).status, 303);
    assert_eq!(company.standing(EMAIL), json!(["admin", []]));

    // A password is no word on their groups.
    let (mut other, _) = another_organisation(&company.server, "annex");
    company.sign_on(
        &mut other,
        "a2",
        &json!({"email": "admin@annex.example", "groups": ["platform"]}),
    );
    assert!(other.open("/settings/status").text.contains("PostgreSQL"));
    other.sign_in("admin@annex.example", gpuherd_tests::PASSWORD);
    other.submit("/switch", &[("id", "1")]);
    assert!(!other.open("/settings/status").text.contains("Lab"));
}
