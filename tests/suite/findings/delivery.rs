//! Messages, at real receivers on loopback.

use gpuherd::notify::outbox::{self, Message};
use gpuherd::notify::{Courier, Delivery, Mail};
use gpuherd::telemetry::{DAY, HOUR};
use gpuherd_tests::{Agent, Alertmanager, MailServer, Receiver, Server, Visitor, eventually};
use serde_json::{Value, json};

use super::{SITE, STEP, Ward, free, held, host, with_xid};
use crate::fixtures::{H100, block_on};
use crate::scheduler::ask;
use crate::site::column;

const DESTINATIONS: &str = "/api/v1/destinations";
const FROM: &str = "gpuherd <gpuherd@example.com>";

pub fn on_loopback(mail: Option<&MailServer>) -> Delivery {
    let mail = mail.map(|own| Mail { smtp_url: own.url.clone(), from: FROM.parse().unwrap() });
    Delivery { mail, allowed: vec!["127.0.0.1/32".parse().unwrap()] }
}

impl Ward {
    async fn tell(&self, mut destination: Value) -> i64 {
        destination["name"] = "test".into();
        let new = serde_json::from_value(destination).unwrap();
        self.courier.add_destination(&self.lab.store, self.lab.organisation, new).await.unwrap().id
    }

    /// What is due so many seconds from now.
    async fn send(&self, seconds: i64) {
        let (now, _) = self.wait(seconds).await;
        self.courier.flush(&self.lab.store).await.unwrap();
        self.lab.set_time(now);
    }

    async fn log(&self) -> Vec<Message> {
        outbox::log(&self.lab.store.pool, self.lab.organisation, None, None, 100)
            .await
            .unwrap()
            .messages
    }
}

fn events(receiver: &Receiver) -> Value {
    receiver.bodies().iter().map(|body| column(&body["notices"], "/event")).collect()
}

#[test]
fn xid_79_in_the_kernel_log_cordons_the_gpu_moves_its_job_and_tells_every_receiver() {
    let (mail, alertmanager, hook, stuck) =
        (MailServer::start(), Alertmanager::start(), Receiver::start(), Receiver::start());
    stuck.answer(None);
    let mut server = Server::start(&[
        "serve",
        "--allow-destination=127.0.0.1",
        "--smtp-url",
        &mail.url,
        "--mail-from",
        FROM,
    ]);
    let (mut admin, api) = (Visitor::first_admin(&mut server), &server.api);
    let add = |own: Value| api.post(DESTINATIONS, &own).json();
    add(json!({"name": "stuck", "kind": "slack", "url": stuck.url}));
    let secret = add(json!({"name": "hook", "kind": "webhook", "url": hook.url}))["secret"].clone();
    add(json!({"name": "alerts", "kind": "alertmanager", "url": alertmanager.url}));
    add(json!({"name": "mail", "kind": "email", "addresses": ["on-call@example.com"]}));
    let listed = api.get(DESTINATIONS).text;
    assert!(!listed.contains("a-secret-path") && !listed.contains("gph_"), "{listed}");

    let agent = Agent::new("gpus = [{ model = 'h100' }, { model = 'h100' }]");
    let _running = agent.run(&server.url, &server.new_agent_token(), &[]);
    eventually(|| api.get("/api/v1/pools").json(), |now| now["pools"][0]["usable_gpus"] == 2);
    api.put("/api/v1/teams/owner", &json!({"quotas": [{"model": H100, "gpus": 1}]})).json();
    let job = ask(api, "owner", "reserved", 1, json!({"grace_seconds": 1}));
    let gpu =
        |job: &Value| job["placement"][0]["devices"][0].as_str().unwrap_or_default().to_owned();
    assert!(gpu(&job).ends_with("01"), "{job}");

    agent.log(
        0.0,
        "NVRM: Xid (PCI:0000:9b:00): 79, pid=7, name=python, GPU has fallen off the bus.",
    );
    let moved = |now: &Value| now["state"] == "running" && gpu(now).ends_with("02");
    eventually(|| api.get("/api/v1/allocations/1").json(), moved);
    let finding = api.get("/api/v1/findings").json()["findings"][0].clone();
    let cordon = &api.get("/api/v1/cordons").json()["cordons"][0];
    assert_eq!((&cordon["device"], &cordon["finding"]), (&json!(gpu(&job)), &finding["id"]));

    eventually(|| events(&hook), |now| *now == json!([["opened", "acted"]]));
    let request = &hook.requests()[0];
    let (time, signature) = request.headers["gpuherd-signature"]
        .strip_prefix("t=")
        .unwrap()
        .split_once(",v1=")
        .unwrap();
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret.as_str().unwrap().as_bytes());
    let expected = ring::hmac::sign(&key, format!("{time}.{}", request.body).as_bytes());
    assert_eq!(
        signature,
        String::from_iter(expected.as_ref().iter().map(|byte| format!("{byte:02x}")))
    );
    let letter = eventually(|| mail.messages(), |all| !all.is_empty()).remove(0);
    assert_eq!(
        (&*letter["X-RcptTo"], &*letter["Subject"]),
        ("on-call@example.com", "[critical] Hardware fault: gpu-01, and 1 more")
    );
    assert!(
        letter["body"].contains("Xid 79 on GPU 0 on gpu-01")
            && letter["body"].contains("Cordon GPU 0"),
        "{letter:?}"
    );
    let alert = eventually(|| alertmanager.alerts(), |all| !all.is_empty()).remove(0);
    assert_eq!(
        (&alert["labels"]["alertname"], &alert["labels"]["severity"]),
        (&finding["rule"], &json!("critical"))
    );

    api.put("/api/v1/rules/xid_hardware", &json!({"enabled": false})).json();
    eventually(|| alertmanager.alerts(), Vec::is_empty);
    eventually(|| events(&hook), |now| now[1] == json!(["resolved"]));
    eventually(
        || admin.open("/recommendations").text,
        |page| page.contains("Messages to stuck are failing: no answer within 10 s"),
    );
    for id in 2..=4 {
        assert_eq!(
            api.post(&format!("{DESTINATIONS}/{id}/test"), &json!({})).json()["state"],
            "sent"
        );
    }
}

#[test]
fn news_is_routed_grouped_retried_and_sent_in_order() {
    let [all, vision, critical, west] = [(); 4].map(|()| Receiver::start());
    block_on(async {
        let ward = Ward::with(on_loopback(None)).await;
        ward.tell(json!({"kind": "webhook", "url": all.url})).await;
        ward.tell(json!({"kind": "webhook", "url": vision.url, "teams": ["vision"]})).await;
        ward.tell(json!({"kind": "webhook", "url": critical.url, "least_severity": "critical"}))
            .await;
        ward.tell(json!({"kind": "webhook", "url": west.url, "tags": {"cluster": "west"}})).await;
        vision.answer(Some("503 Service Unavailable"));
        ward.play(11 * HOUR, 2, |gpu, _| held(["4242", "pod-0"][gpu], 0)).await;
        ward.pass().await;
        ward.send(0).await;
        assert!(all.requests().is_empty(), "it waits for more");
        ward.send(30).await;
        assert_eq!(events(&all), json!([["opened", "opened"]]));

        ward.play(STEP, 2, |_, _| free()).await;
        ward.play(3 * STEP, 2, |_, _| free()).await;
        ward.send(30).await;
        assert_eq!(
            events(&vision),
            json!([["opened"], ["opened"]]),
            "the resolution waits its turn"
        );
        assert!(
            ward.log().await.iter().any(|own| own.attempts == 2
                && own.error.as_deref().is_some_and(|why| why.contains("503")))
        );
        vision.answer(Some("200 OK"));
        ward.send(STEP).await;
        assert_eq!(events(&vision), json!([["opened"], ["opened"], ["opened"], ["resolved"]]));
        assert_eq!(events(&all)[1], json!(["resolved", "resolved"]));
        assert!(critical.requests().is_empty() && west.requests().is_empty());
        assert!(ward.log().await.iter().all(|own| own.state == "sent"));
    });
}

#[test]
fn alerts_are_repeated_while_they_stand() {
    let receiver = Receiver::start();
    block_on(async {
        let ward = Ward::with(on_loopback(None)).await;
        ward.tell(json!({"kind": "alertmanager", "url": receiver.url})).await;
        for faulty in [true, false, false] {
            ward.play(STEP, 1, |_, time| if faulty { with_xid(free(), 79, time) } else { free() })
                .await;
            ward.send(0).await;
        }
        let [first, _, last] = &receiver.bodies()[..] else { panic!("{:?}", receiver.bodies()) };
        assert!(
            first[0]["labels"] == last[0]["labels"]
                && first[0]["endsAt"].as_str() < last[0]["endsAt"].as_str()
        );
        assert_eq!(ward.log().await.len(), 1);
    });
}

#[test]
fn a_failed_repeat_is_forgotten_once_another_is_sent() {
    let receiver = Receiver::start();
    block_on(async {
        let ward = Ward::with(on_loopback(None)).await;
        ward.tell(json!({"kind": "alertmanager", "url": receiver.url})).await;
        for (answer, failing) in [("200 OK", 0), ("503 Busy", 1), ("200 OK", 0)] {
            receiver.answer(Some(answer));
            ward.play(STEP, 1, |_, time| with_xid(free(), 79, time)).await;
            ward.send(0).await;
            let found = outbox::failing(&ward.lab.store.pool, ward.lab.organisation).await;
            assert_eq!(found.unwrap().len(), failing);
        }
    });
}

#[test]
fn a_flood_reaches_a_chat_whole_and_one_refused_address_stops_no_other() {
    let (mail, slack) = (MailServer::start(), Receiver::start());
    block_on(async {
        let ward = Ward::with(on_loopback(Some(&mail))).await;
        ward.tell(json!({"kind": "slack", "url": slack.url})).await;
        ward.tell(json!({"kind": "email", "addresses": [MailServer::UNKNOWN, "a@example.com"]}))
            .await;
        ward.set_policy(json!({"bad_gpus": {"mode": "off"}})).await;
        let span = ward.wait(STEP).await;
        for number in 0..50 {
            ward.push(host(&format!("gpu-{number}"), 1, span, |_, time| {
                with_xid(free(), 79, time)
            }))
            .await;
        }
        ward.pass().await;
        ward.send(0).await;
        let said = json!(slack.bodies()).to_string();
        assert_eq!(said.matches("Xid 79 on").count(), 50);
        assert_eq!(mail.messages()[0]["X-RcptTo"], "a@example.com");
        let why = ward.log().await.into_iter().find_map(|own| own.error).unwrap();
        assert!(why.contains(MailServer::UNKNOWN), "{why}");
    });
}

#[test]
fn names_stay_text_and_the_user_and_the_team_get_their_own_mail() {
    const NAME: &str = "<!channel> @all [x](http://a.example) é\r\nBcc: other@example.com";
    let (mail, slack) = (MailServer::start(), Receiver::start());
    block_on(async {
        let ward = Ward::with(on_loopback(Some(&mail))).await;
        ward.tell(json!({"kind": "slack", "url": slack.url})).await;
        ward.tell(json!({"kind": "owner", "domain": "example.com"})).await;
        ward.tell(json!({"kind": "email", "addresses": ["lead@example.com"], "teams": ["vision"], "least_severity": "critical", "digest": true})).await;
        let report = async |seconds| {
            let mut batch = host("gpu-01", 2, ward.wait(seconds).await, |gpu, _| {
                held(["4242", "pod-0"][gpu], 0)
            });
            batch["workloads"][8]["name"] = NAME.into();
            ward.push(batch).await;
            ward.pass().await;
            ward.send(30).await;
        };
        report(11 * HOUR).await;
        let text = slack.bodies()[0]["text"].as_str().unwrap().to_owned();
        assert!(
            text.contains("&lt;!channel&gt;")
                && !["<", "@all", "](", "\nBcc"].iter().any(|own| text.contains(own)),
            "{text}"
        );
        let letters = mail.messages();
        let letter = letters.iter().find(|own| own["X-RcptTo"] == "user-1@example.com").unwrap();
        assert_eq!(
            letter["Subject"],
            format!("[warning] Held but idle: {}", NAME.replace("\r\n", "  "))
        );
        assert!(!letter.contains_key("Bcc") && letter["Content-Type"].starts_with("text/plain"));
        assert!(
            letter["body"].contains("$2,920.00 a month") && letter["body"].contains("scancel 4242")
        );

        for _ in 0..7 {
            report(DAY).await;
        }
        let mut digests = mail.messages();
        digests.retain(|own| own["X-RcptTo"] == "lead@example.com");
        let body = &digests.last().unwrap()["body"];
        assert!(
            digests.len() <= 2 && digests[0]["Subject"].starts_with("GPU waste in the week from"),
            "{digests:?}"
        );
        assert!(
            body.contains("Team vision")
                && body.contains("- Held but idle")
                && !body.contains("speech"),
            "{body}"
        );
    });
}

#[test]
fn a_warning_links_to_a_page_that_extends_without_a_sign_in() {
    let mail = MailServer::start();
    block_on(async {
        let ward = Ward::with(on_loopback(Some(&mail))).await;
        ward.tell(json!({"kind": "owner"})).await;
        ward.allocate(&[("elastic", json!({"user": "user-1", "email": "first@example.com"}))])
            .await;
        ward.set_policy(json!({"idle_allocations": {"mode": "on"}})).await;
        ward.idle_for(11 * HOUR).await;
        ward.send(30).await;
        let letter = mail.messages().remove(0);
        assert_eq!(letter["X-RcptTo"], "first@example.com");
        let link = letter["body"].lines().find_map(|line| line.strip_prefix("Keep it: ")).unwrap();
        let (path, url) = (link.strip_prefix(SITE).unwrap().to_owned(), ward.lab.database_url());
        let visit = move || {
            let server = Server::start_on(Some(url), &["serve"]);
            let (mut visitor, key) = (Visitor::of(&server), path.split_once('=').unwrap().1);
            assert_eq!(visitor.open("/extend?key=a-guess").status, 404);
            for _ in 0..2 {
                assert!(
                    visitor.open(&path).text.contains("Extend it"),
                    "opening it changes nothing"
                );
            }
            assert!(
                visitor.submit("/extend", &[("key", key)]).text.contains("It is extended until")
            );
            assert!(visitor.submit("/extend", &[("key", key)]).text.contains("extended already"));
        };
        // The server's own passes, on the real clock, are kept away from this test's future.
        let mut lock = ward.lab.store.pool.begin().await.unwrap();
        gpuherd::database::Lock::Rules
            .hold_for(&mut lock, ward.lab.organisation.number())
            .await
            .unwrap();
        tokio::task::spawn_blocking(visit).await.unwrap();
    });
}

#[test]
fn inner_addresses_are_refused_when_entered_when_resolved_and_through_redirects() {
    let (inner, redirector) = (Receiver::start(), Receiver::start());
    let by_name = inner.url.replace("127.0.0.1", "localhost");
    let server = Server::start(&["serve"]);
    for url in [&inner.url, &by_name, &inner.url.replace("127.0.0.1", "[::ffff:127.0.0.1]")] {
        let new = json!({"name": "a", "kind": "webhook", "url": url});
        server.api.post(DESTINATIONS, &new).assert_problem(422, &["url", "--allow-destination"]);
    }
    block_on(async {
        let ward = Ward::with(on_loopback(None)).await;
        let (store, organisation) = (&ward.lab.store, ward.lab.organisation);
        // What was allowed when it was entered is checked again for each message.
        let strict = Courier::new(&Delivery::default(), SITE.into()).unwrap();
        for url in [&inner.url, &by_name] {
            let id = ward.tell(json!({"kind": "slack", "url": url})).await;
            let why = strict.test(store, organisation, id).await.unwrap().error.unwrap();
            assert!(why.contains("--allow-destination"), "{why}");
        }
        redirector.answer(Some(&format!("307 Temporary Redirect\r\nlocation: {}", inner.url)));
        let id = ward.tell(json!({"kind": "slack", "url": redirector.url})).await;
        let why = ward.courier.test(store, organisation, id).await.unwrap().error.unwrap();
        assert!(why.contains("redirects are not followed"), "{why}");
    });
    assert_eq!((inner.requests().len(), redirector.requests().len()), (0, 1));
}
