//! Calls every route as everybody, in two organisations whose hosts, GPUs, teams and workloads have the same ids.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use gpuherd_tests::{Api, Receiver, Reply, Server, Visitor, eventually};
use reqwest::Method;
use serde_json::{Value, json};

use super::routes::ROUTES;
use super::{TOKENS, another_organisation, member, token};
use crate::connectors::reports;
use crate::findings::{held, host, last_half_day};
use crate::fixtures::{INGEST, import, months_ago};
use crate::sharing::{EXPORT, PROBE, probe};
use crate::what_if::replayed;

/// Each organisation's names have its own word in them.
const WORDS: [&str; 2] = ["aardvark", "bandicoot"];
/// The first hides its costs. These are its price, its cost and its saving as pages and JSON write them.
const AMOUNTS: [&str; 6] = ["987.0", "$987", "11844", "11,844", "720510", "720,510"];

/// All that a request could change in the first organisation.
const STATE: &str = "SELECT md5(concat(
    (SELECT (name, hides_costs, currency, cost_settings, deleted_at) FROM organisations WHERE id = 1),
    (SELECT (tunings, policies) FROM advisors WHERE organisation_id = 1),
    (SELECT settings FROM schedulers WHERE organisation_id = 1),
    ARRAY(SELECT (id, state = 'ended') FROM allocations WHERE organisation_id = 1 ORDER BY id),
    ARRAY(SELECT (id, life, gone_after, last_sample_time, description) FROM hosts WHERE organisation_id = 1 ORDER BY id),
    ARRAY(SELECT (id, acknowledged_at, snoozed_until) FROM findings WHERE organisation_id = 1 AND rule = 'allocated_idle' ORDER BY id),
    ARRAY(SELECT id FROM actions WHERE organisation_id = 1 AND undone ORDER BY id),
    ARRAY(SELECT (team, monthly_cents) FROM budgets WHERE organisation_id = 1 ORDER BY team),
    ARRAY(SELECT month FROM closed_months WHERE organisation_id = 1 ORDER BY month),
    ARRAY(SELECT (id, state = 'cancelled') FROM what_ifs WHERE organisation_id = 1 ORDER BY id),
    ARRAY(SELECT (id, sources - 'live') FROM profiles WHERE organisation_id = 1 AND is_uploaded ORDER BY id),
    ARRAY(SELECT name FROM clusters WHERE organisation_id = 1 ORDER BY name),
    ARRAY(SELECT id FROM tokens WHERE organisation_id = 1 ORDER BY id),
    ARRAY(SELECT id FROM destinations WHERE organisation_id = 1 ORDER BY id),
    ARRAY(SELECT id FROM messages WHERE organisation_id = 1 AND purpose = 'test' ORDER BY id)";
const WHOLE_TABLES: [&str; 13] = [
    "prices",
    "commitments",
    "assigned_tags",
    "traces",
    "team_rules",
    "carbon_factors",
    "teams",
    "cordons",
    "mutes",
    "members",
    "invitations",
    "group_rules",
    "audit_entries",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Who {
    Nobody,
    Viewer,
    /// Of the team that owns everything.
    Member,
    OfAnotherTeam,
    Admin,
    Agent,
    Enroller,
    Connector,
    /// An admin of the second organisation.
    Stranger,
}

struct Caller {
    who: Who,
    api: Api,
    cookie: String,
}

struct Route {
    audience: &'static str,
    status: u16,
    is_audited: bool,
    method: &'static str,
    path: &'static str,
    /// The path with its parameter and query filled in, a space, and the body.
    request: String,
}

fn routes() -> Vec<Route> {
    let route = |line: &'static str| {
        let words = Vec::from_iter(line.split_whitespace());
        let [audience, status, audited, method, path, rest @ ..] = &words[..] else {
            panic!("{line}")
        };
        let mut rest = rest.iter().peekable();
        let mut request = match path.find('{').zip(path.find('}')) {
            Some((start, end)) => {
                format!("{}{}{}", &path[..start], rest.next().unwrap(), &path[end + 1..])
            }
            None => (*path).to_owned(),
        };
        request += rest.next_if(|word| word.starts_with('?')).unwrap_or(&"");
        request += &format!(" {}", rest.next().unwrap_or(&""));
        Route {
            audience,
            status: status.parse().unwrap(),
            is_audited: *audited == "+",
            method,
            path,
            request,
        }
    };
    ROUTES.lines().filter(|line| !line.is_empty()).map(route).collect()
}

impl Route {
    fn takes_tokens(&self) -> bool {
        self.path.starts_with("/api/") || self.path == "/metrics"
    }

    fn admits(&self, caller: &Caller) -> bool {
        use Who::*;
        let is_team_token =
            caller.cookie.is_empty() && [Member, OfAnotherTeam].contains(&caller.who);
        match (self.audience, caller.who) {
            ("anybody", _) => true,
            // A cookie opens no route of the API, and a token no page.
            _ if self.takes_tokens() != caller.cookie.is_empty() => false,
            (_, Admin)
            | ("agent", Agent)
            | ("enroller", Enroller)
            | ("linker", Connector)
            | ("team", Member) => true,
            ("operator", _) => false,
            (_, Stranger) => true,
            ("watcher", OfAnotherTeam) => !self.request.contains("<allocation>"),
            ("watcher", Viewer | Member) => true,
            ("reader" | "person", Viewer | Member | OfAnotherTeam) => !is_team_token,
            _ => false,
        }
    }
}

struct World {
    server: Server,
    receiver: Receiver,
    callers: Vec<Caller>,
    finding: Value,
    what_if: String,
    made: Cell<u32>,
}

/// Fixed, since a batch that went on to a later sample would change the [`AMOUNTS`].
static HALF_DAY: LazyLock<(i64, i64)> = LazyLock::new(last_half_day);

fn history(word: &str) -> Value {
    let mut batch = host("gpu-01", 1, *HALF_DAY, |_, _| held("4242", 0));
    batch["host"]["name"] = word.into();
    batch["host"]["tags"]["rack"] = word.into();
    batch["workloads"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|workload| workload["name"] = word.into());
    batch
}

fn report_cluster(api: &Api, name: &str, word: &str) {
    let report = reports::report(&[], &[&reports::job(word, "vision", 1, &[])], &[]);
    api.put(&format!("/api/v1/clusters/{name}"), &report).json();
}

/// Returns its finding.
fn furnish(api: &Api, word: &str, price: f64) -> Value {
    api.patch("/api/v1/organisation", &json!({"name": word, "hides_costs": true})).json();
    api.post("/api/v1/prices", &json!({"per_gpu_hour": price})).json();
    api.post(INGEST, &history(word)).json();
    report_cluster(api, word, word);
    for team in ["vision", "speech"] {
        api.put(&format!("/api/v1/teams/{team}"), &json!({})).json();
    }
    let look = || api.get("/api/v1/findings?rule=allocated_idle").json()["findings"][0].clone();
    eventually(look, |finding| finding["monthly_saving"] == price * 730.0)
}

impl World {
    fn new() -> Self {
        let mut server = Server::start(&["serve", "--allow-destination", "127.0.0.1"]);
        let (admin, api) = (Visitor::first_admin(&mut server), &server.api);
        let (stranger, strangers_api) = another_organisation(&server, WORDS[1]);
        server
            .operate(&[
                "organisations",
                "set",
                "2",
                "--single-sign-on",
                "true",
                "--requests-per-second",
                "none",
            ])
            .unwrap();
        let finding = furnish(api, WORDS[0], 987.0);
        furnish(&strangers_api, WORDS[1], 2.0);

        let person =
            |role, team| member(&server, api, &format!("{role}-{team}@example.com"), role, &[team]);
        let people = [
            (Who::Viewer, person("viewer", "vision")),
            (Who::Member, person("member", "vision")),
            (Who::OfAnotherTeam, person("member", "speech")),
            (Who::Admin, admin),
            (Who::Stranger, stranger),
        ];
        let tokens = [
            (Who::Nobody, api.with_token(None)),
            (Who::Viewer, token(api, json!({"scopes": ["read"]}))),
            (Who::Member, token(api, json!({"kind": "team", "team": "vision"}))),
            (Who::OfAnotherTeam, token(api, json!({"scopes": ["schedule"], "team": "speech"}))),
            (Who::Agent, token(api, json!({"kind": "agent"}))),
            (Who::Enroller, token(api, json!({"scopes": ["enrol"]}))),
            (Who::Connector, token(api, json!({"scopes": ["connect"]}))),
            (Who::Admin, api.clone()),
            (Who::Stranger, strangers_api),
        ];
        let people = people.map(|(who, visitor)| Caller {
            who,
            api: api.with_token(None),
            cookie: visitor.cookie,
        });
        let callers = people
            .into_iter()
            .chain(tokens.map(|(who, api)| Caller { who, api, cookie: String::new() }))
            .collect();
        let what_if = replayed(api, &json!({}))["id"].to_string();
        Self { server, receiver: Receiver::start(), callers, finding, what_if, made: Cell::new(0) }
    }

    /// The id of a new thing in the first organisation.
    fn make(&self, kind: &str) -> String {
        let (api, word) = (&self.server.api, WORDS[0]);
        let new = format!("new{}", self.made.replace(self.made.get() + 1));
        let made = match kind {
            "new" => return new,
            "receiver" => return self.receiver.url.clone(),
            "batch" => return history("either").to_string(),
            "finding" => return self.finding["id"].to_string(),
            "workload" => return self.finding["workloads"][0].to_string(),
            "team" => return api.put(&format!("/api/v1/teams/{new}"), &json!({})).json()["name"].as_str().unwrap().into(),
            "member" => {
                let sql = format!(
                    "WITH made AS (INSERT INTO users (email, created_at) VALUES ('{new}@{word}.example', now()) RETURNING id)
                     INSERT INTO members (organisation_id, user_id, role) SELECT 1, id, 'viewer' FROM made RETURNING id::text"
                );
                return self.server.select(&sql).remove(0);
            }
            "action" => {
                let sql = format!(
                    r#"INSERT INTO actions (organisation_id, time, finding_id, kind, dry_run, text, target, until, announced)
                       VALUES (1, now(), {}, 'extend', false, '{word}', '{{"allocation": {}}}', now() + '1 day', true) RETURNING id::text"#,
                    self.finding["id"], self.make("allocation")
                );
                return self.server.select(&sql).remove(0);
            }
            "cluster" => {
                report_cluster(api, &new, word);
                return new;
            }
            "export" => return EXPORT.into(),
            "probe" => return probe("vision/a", "mps", None).to_string(),
            "profile" => api.put(PROBE, &probe(&format!("vision/{word}"), "mps", None)),
            "rules_file" => return format!("user,team\n{new},t"),
            "open_month" | "closed_month" => {
                let month = months_ago(3);
                let path = format!("/api/v1/costs/closed-months/{month}");
                let _ = if kind == "open_month" { api.delete(&path) } else { api.put(&path, &json!({})) };
                return month.to_string();
            }
            "budget" => return api.put(&format!("/api/v1/budgets/{new}"), &json!({"monthly": 987})).json()["team"].as_str().unwrap().into(),
            "trace" => {
                import(api, &format!("trace?apply=true&name={word}"), "job_id,team,submit_s,duration_s,gpus\n1,a,0,9,1").json();
                return api.get("/api/v1/traces").json()["traces"][0]["id"].to_string();
            }
            // Only a few may be under way.
            "question" => {
                let unfinished = "SELECT state FROM what_ifs WHERE state IN ('queued', 'running')";
                eventually(|| self.server.select(unfinished), Vec::is_empty);
                return "{}".into();
            }
            "what_if" => return self.what_if.clone(),
            "commitment" => api.post("/api/v1/commitments", &json!({"name": word, "model": new, "gpus": 1, "per_gpu_hour": 1, "from": "2020-01-01T00:00:00Z", "to": "2020-02-01T00:00:00Z"})),
            "price" => api.post("/api/v1/prices", &json!({"model": word, "per_gpu_hour": 1})),
            "factor" => api.put("/api/v1/carbon-factors", &json!({"region": word, "pue": 1, "grams_per_kwh": 1})),
            "team_rule" => api.post("/api/v1/team-rules", &json!({"key": "user", "value": new, "team": word})),
            "allocation" => api.post("/api/v1/allocations", &json!({"team": "vision", "class": "elastic", "gpus_per_host": 1, "name": word, "lease_seconds": 3_600})),
            "cordon" => api.post("/api/v1/cordons", &json!({"host": "id-gpu-01", "reason": word})),
            "mute" => api.post("/api/v1/mutes", &json!({"tags": {"a": "b"}, "reason": word})),
            "destination" => api.post("/api/v1/destinations", &json!({"name": word, "kind": "slack", "url": self.receiver.url})),
            "token" => api.post(TOKENS, &json!({"name": word, "kind": "agent"})),
            "invitation" => api.post("/api/v1/invitations", &json!({"email": format!("{new}@{word}.example"), "role": "admin"})),
            "group_rule" => api.put("/api/v1/group-rules", &json!({"group": word, "role": "admin"})),
            other => panic!("cannot make {other}"),
        };
        made.json()["id"].to_string().replace('"', "")
    }

    fn fill(&self, request: &str) -> String {
        match request.split_once('<').and_then(|(head, rest)| Some((head, rest.split_once('>')?))) {
            Some((head, (kind, tail))) => format!("{head}{}{}", self.make(kind), self.fill(tail)),
            None => request.to_owned(),
        }
    }

    fn state(&self) -> Vec<String> {
        let whole = WHOLE_TABLES.map(|table| {
            format!(
                ", ARRAY(SELECT own::text FROM {table} AS own WHERE organisation_id = 1 ORDER BY 1)"
            )
        });
        self.server.select(&format!("{STATE}{}))", whole.concat()))
    }

    fn audit_entries(&self) -> Vec<String> {
        self.server.select("SELECT count(*)::text FROM audit_entries WHERE organisation_id = 1")
    }

    fn call(&self, caller: &Caller, route: &Route, request: &str) -> Reply {
        let ((path, body), method) =
            (request.split_once(' ').unwrap(), route.method.replace('*', "GET"));
        let request = caller.api.request(method.parse().unwrap(), path).body(body.to_owned());
        let reply = Reply::to(
            request
                .header(
                    "accept",
                    if path.ends_with("/mcp") {
                        "application/json, text/event-stream"
                    } else {
                        "*/*"
                    },
                )
                .header("content-type", "application/json")
                .header("cookie", &caller.cookie)
                .header("sec-fetch-site", "same-origin"),
        );
        let what = format!("{method} {path} as {:?}", caller.who);
        assert!(reply.status < 500, "{what}: {reply:?}");
        let foreign = WORDS[usize::from(caller.who != Who::Stranger)];
        assert!(!reply.text.contains(foreign), "{what} shows {foreign}: {}", reply.text);
        let amount = AMOUNTS
            .iter()
            .find(|amount| reply.text.split(['"', '=']).any(|piece| has_number(piece, amount)));
        assert!(
            caller.who == Who::Admin || amount.is_none(),
            "{what} shows {amount:?}: {}",
            reply.text
        );
        reply
    }

    /// Returns whether an admin saw an amount of money.
    fn walk(&self, route: &Route) -> bool {
        let (admitted, refused): (Vec<_>, Vec<_>) =
            self.callers.iter().partition(|caller| route.admits(caller));
        let (strangers, admitted): (Vec<_>, Vec<_>) =
            admitted.into_iter().partition(|caller| caller.who == Who::Stranger);
        let (request, before) = (self.fill(&route.request), self.state());
        let what = |caller: &Caller| {
            format!("{} {} as {:?} with {:?}", route.method, route.path, caller.who, caller.cookie)
        };
        for caller in refused {
            let reply = self.call(caller, route, &request);
            let status = match (route.takes_tokens(), caller.cookie.is_empty()) {
                (true, has_token) => {
                    if has_token && caller.who != Who::Nobody {
                        403
                    } else {
                        401
                    }
                }
                (false, true) => 303,
                // It leads on to the one page there that has no need of money.
                (false, false) if route.path == "/costs" => 303,
                (false, false) => {
                    if route.audience == "maker" {
                        404
                    } else {
                        403
                    }
                }
            };
            assert_eq!(reply.status, status, "{}: {}", what(caller), reply.text);
            assert!(
                status != 303
                    || reply.header("location").starts_with(if caller.cookie.is_empty() {
                        "/sign-in"
                    } else {
                        "/costs/what-if"
                    }),
                "{}",
                what(caller)
            );
        }
        for caller in strangers {
            let reply = self.call(caller, route, &request);
            assert!(
                reply.status == route.status
                    || route.request.contains('<') && [404, 422].contains(&reply.status),
                "{}: {reply:?}",
                what(caller)
            );
        }
        assert_eq!(
            self.state(),
            before,
            "{} {} changed the first organisation",
            route.method,
            route.path
        );

        let mut shows_money = false;
        for caller in admitted {
            let (request, before) = (self.fill(&route.request), self.audit_entries());
            let reply = self.call(caller, route, &request);
            assert_eq!(reply.status, route.status, "{}: {}", what(caller), reply.text);
            assert_eq!(
                self.audit_entries() != before,
                route.is_audited,
                "the audit of {}",
                what(caller)
            );
            shows_money |= AMOUNTS.iter().any(|amount| has_number(&reply.text, amount));
        }
        if route.path == "/organisations" {
            self.server.select("UPDATE sign_ins SET chosen = NULL RETURNING ''");
        }
        shows_money
    }
}

/// Not as a part of a longer one, such as a time or a hash.
fn has_number(text: &str, number: &str) -> bool {
    text.match_indices(number)
        .any(|(at, _)| !text[..at].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '.'))
}

/// axum lists its paths nowhere but in its debug output. The server then tells each one's methods.
fn served(api: &Api) -> BTreeSet<(String, String)> {
    let description = format!("{:?}", gpuherd::service::routes());
    let paths = description
        .split("RouteId(")
        .filter_map(|piece| piece.split_once("): \"")?.1.split('"').next());
    let methods = |path: &str| {
        let reply = Reply::to(api.request(Method::TRACE, &path.replace(['{', '}'], "")));
        let allowed = if reply.status == 405 { reply.header("allow") } else { "*" };
        Vec::from_iter(
            allowed
                .split(',')
                .filter(|&method| method != "HEAD")
                .map(|method| (method.to_owned(), path.to_owned())),
        )
    };
    paths.filter(|path| *path != "/{*__private__axum_fallback}").flat_map(methods).collect()
}

#[test]
fn every_route_admits_whom_it_should_and_nothing_crosses_between_organisations() {
    let (world, routes) = (World::new(), routes());
    let (served, listed) = (
        served(&world.server.api),
        routes.iter().map(|route| (route.method.into(), route.path.into())).collect(),
    );
    let odd = Vec::from_iter(served.symmetric_difference(&listed));
    assert!(odd.is_empty(), "the router and access/routes.rs differ in {odd:?}");

    let document = world.server.api.get("/api/v1/openapi.json").json();
    let scopes = BTreeMap::from([
        ("reader", "read"),
        ("payer", "read"),
        ("asker", "read"),
        ("watcher", "read schedule"),
        ("team", "schedule"),
        ("agent", "ingest"),
        ("enroller", "enrol"),
        ("linker", "connect"),
        ("admin", "admin"),
    ]);
    for route in routes.iter().filter(|route| route.takes_tokens() && route.audience != "anybody") {
        let choices = document["paths"][route.path][route.method.to_lowercase()]["security"]
            .as_array()
            .unwrap();
        let described =
            Vec::from_iter(choices.iter().map(|choice| choice["token"][0].as_str().unwrap()));
        assert_eq!(described.join(" "), scopes[route.audience], "{}", route.path);
    }

    let with_money = routes.iter().filter(|route| world.walk(route)).count();
    assert!(
        with_money >= 15,
        "only {with_money} routes showed an admin the amounts that are looked for"
    );
}
