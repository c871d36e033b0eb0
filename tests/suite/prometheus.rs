//! `gpuherd import prometheus`, between a real Prometheus and the real server.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use gpuherd::clock::{from_unix, rfc3339};
use gpuherd::fleet::{self, Fleet, Question};
use gpuherd::ingest::{self, history};
use gpuherd::telemetry::{DAY, HOUR, Level, Retention, Store, rebuild, retention};
use gpuherd_protocol::Batch;
use gpuherd_tests::{
    ADMIN_TOKEN, History, Link, Program, Prometheus, Running, Server, Visitor, eventually,
};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::fixtures::{
    H100, INGEST, Lab, assert_figures, between, block_on, each, funnel_with, hour_from, idle_batch,
    past_hour,
};

const UTIL: &str = "DEV_GPU_UTIL";
const POWER: &str = "DEV_POWER_USAGE";

/// An hour before the edge between two of an import's pages.
fn start() -> i64 {
    Level::SixHours.floor(past_hour() - 6 * HOUR) - HOUR
}

fn gpu(host: &str, uuid: &str, more: &str) -> String {
    let labels =
        format!(r#"Hostname="{host}",UUID="GPU-{uuid}",gpu="0",modelName="{H100}",{more}"#);
    labels.trim_end_matches(',').to_owned()
}

/// A scrape every so many seconds after `from`, up to `to`.
fn every(seconds: i64, (from, to): (i64, i64), value: f64) -> impl Iterator<Item = (i64, f64)> {
    (from + seconds..=to).step_by(seconds as usize).map(move |time| (time, value))
}

fn command(server: &Server, url: &str, (from, to): (i64, i64), more: &[&str]) -> Command {
    let mut command = Program::Server.command();
    command.env("GPUHERD_SERVER", &server.url).env("GPUHERD_TOKEN", ADMIN_TOKEN);
    command.args(["import", "prometheus", "--url", url]);
    command.args(["--from", &rfc3339(from), "--to", &rfc3339(to)]).args(more);
    command
}

/// What it printed, with single spaces, on success or on failure.
fn import(server: &Server, url: &str, window: (i64, i64), more: &[&str]) -> Result<String, String> {
    let output = command(server, url, window, more).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    if output.status.success() { Ok(text) } else { Err(text) }
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "{text:?} lacks {phrase:?}"));
}

/// Only then is a total final: one that is about to double passes through the right figure.
fn await_rollups(server: &Server) {
    eventually(|| server.select("SELECT '' FROM dirty WHERE minutes <> 0"), Vec::is_empty);
}

/// Two hours of four GPUs on three hosts.
fn mixed_fleet(start: i64) -> History {
    let minutes = |from: i64, to: i64| (start + from * 60, start + to * 60);
    let mut history = History::default();
    // Two replicas scrape a pod that works for an hour, idles for half of one, and leaves.
    let exporter = r#"site="east",pod="gpus-x7",namespace="monitoring""#;
    for replica in ["a", "b"] {
        let free = gpu("kube", "1", &format!(r#"replica="{replica}",{exporter}"#));
        let held = format!(r#"{free},exported_pod="train-0",exported_namespace="vision""#);
        let late = |(time, value)| (time + if replica == "b" { 7 } else { 0 }, value);
        let busy = every(15, minutes(0, 60), 80.0).chain(every(15, minutes(60, 90), 0.0));
        history.add(UTIL, &held, busy.map(late));
        history.add(UTIL, &free, every(15, minutes(90, 120), 0.0).map(late));
        history.add(POWER, &held, every(15, minutes(0, 90), 400.0).map(late));
        history.add(POWER, &free, every(15, minutes(90, 120), 80.0).map(late));
    }
    // A job whose activity is blank, and a card of which 3/7 work and 1/7 is held and idle.
    let slurm = |uuid, more| gpu("slurm", uuid, more).replace("Hostname", "hostname");
    history.add(UTIL, &slurm("2", r#"hpc_job="41""#), every(60, minutes(0, 120), 2_147_483_634.0));
    for (labels, activity) in [
        (r#"GPU_I_ID="1",GPU_I_PROFILE="3g.40gb",hpc_job="42""#, 0.5),
        (r#"GPU_I_ID="9",GPU_I_PROFILE="1g.10gb",hpc_job="43""#, 0.0),
    ] {
        let labels = slurm("3", labels);
        history.add("PROF_GR_ENGINE_ACTIVE", &labels, every(60, minutes(0, 120), activity));
        history.add(POWER, &labels, every(60, minutes(0, 120), 210.0));
    }
    // Gaps of 3 and 27 minutes. A range query would hide the first, and shorten the second.
    for (from, to) in [(0, 10), (13, 45), (72, 120)] {
        history.add(UTIL, &gpu("bare", "4", ""), every(30, minutes(from, to), 0.0));
    }
    history
}

#[test]
fn history_comes_in_exactly_within_prometheus_limits_and_only_once() {
    let (mut server, start) = (Server::start(&["serve"]), start());
    let mut admin = Visitor::first_admin(&mut server);
    let prometheus = Prometheus::start(&mixed_fleet(start), &["--query.max-samples=100"]);
    let window = (start, start + 2 * HOUR);
    let run = |more: &[&str]| {
        let tags = ["--tag", "provider:own", "--tag-label", "cluster:site"];
        import(&server, &prometheus.url(), window, &[&tags, more].concat()).unwrap()
    };
    let hosts = || server.api.get("/api/v1/hosts").json()["hosts"].clone();
    assert_says(&run(&["--dry-run"]), &["Would add 7.50 GPU-hours"]);
    assert_eq!(hosts(), json!([]));

    assert_says(
        &run(&[]),
        &[
            "Hosts 3 GPUs 4 Added 7.50 GPU-hours Already known 0 GPU-hours Dropped 0 GPU-hours",
            "Blank readings 240",
            "On 1 of 3 hosts no series has a pod or job label",
        ],
    );
    assert_says(&run(&[]), &["Hosts 3 GPUs 4 Added 0 GPU-hours Already known 7.50 GPU-hours"]);

    server.api.post("/api/v1/prices", &json!({"model": H100, "per_gpu_hour": 4.0})).json();
    await_rollups(&server);
    let until_now = format!("from={}", rfc3339(start - HOUR));
    let funnel = funnel_with(&server.api, &until_now, 7.5);
    let (active, idle) = (1.0 + 2.0 * 3.0 / 7.0, 0.5 + 2.0 / 7.0);
    let unallocated = 0.5 + 2.0 * 3.0 / 7.0 + 1.5;
    let hours = json!({"active": active, "idle": idle, "unknown": 2, "unallocated": unallocated});
    assert_figures(&funnel["gpu_hours"], &hours);
    assert_figures(&funnel["cost"], &json!({"total": 30, "idle": 4.0 * idle}));
    assert_figures(&funnel["unreported"], &json!({"gpu_hours": 0}));
    funnel_with(&server.api, &format!("{until_now}&tag=cluster:east&tag=namespace:vision"), 1.5);
    funnel_with(&server.api, &format!("{until_now}&tag=provider:own&device=GPU-4"), 1.5);
    let table = format!("/api/v1/fleet?by=device&sort=name&metrics=power_watts&{until_now}");
    let metrics = each(&server.api.get(&table).json()["rows"], "metrics");
    let watts = each(&metrics.into(), "power_watts");
    assert_eq!(json!(watts), json!([null, 320, null, 210]));

    assert_eq!(each(&hosts(), "presence"), ["gone"; 3]);
    for (panel, name) in [("host:imported:east/kube", "kube"), ("device:GPU-3", "slurm")] {
        let page = admin.open(&format!("/fleet?panel={panel}&group=cluster"));
        assert!(page.status == 200 && page.text.contains(name), "{panel}: {}", page.status);
    }
    assert_eq!(server.api.get("/api/v1/pools").json()["pools"], json!([]));
    assert_eq!(server.api.get("/api/v1/findings").json()["findings"], json!([]));
}

#[test]
fn an_interrupted_import_goes_on_without_reading_again_what_it_has() {
    let (server, start) = (Server::start(&["serve"]), start());
    let (mut history, window) = (History::default(), (start, start + HOUR));
    for host in ["first", "second"] {
        history.add(UTIL, &gpu(host, host, ""), every(30, window, 50.0));
    }
    let prometheus = Prometheus::start(&history, &[]);
    let address = prometheus.address.clone();
    let link = Link::to(move || TcpStream::connect(&address));
    let url = format!("http://{}", link.address);

    link.trap("Hostname%3D%22second");
    let mut stuck = Running::start(&mut command(&server, &url, window, &[]));
    funnel_with(&server.api, "", 1.0);
    stuck.stop(Signal::SIGKILL);

    link.trap("Hostname%3D%22first");
    let summary = import(&server, &url, window, &[]).unwrap();
    assert_says(&summary, &["Added 1.00 GPU-hours Already known 1.00 GPU-hours"]);
    await_rollups(&server);
    funnel_with(&server.api, "", 2.0);
}

#[test]
fn nothing_is_doubled_whether_the_agent_or_the_import_comes_first() {
    let (server, start) = (Server::start(&["serve"]), start());
    let hour = |number: i64| start + number * HOUR;
    let mut history = History::default();
    for host in ["early", "late"] {
        let labels = gpu(&format!("{host}.example.com"), host, r#"hpc_job="job""#);
        history.add(UTIL, &labels, every(30, (hour(-3), hour(-2)), 50.0));
        history.add(UTIL, &labels, every(30, (hour(0), hour(3)), 50.0));
    }
    let prometheus = Prometheus::start(&history, &[]);
    let report = |host, number| {
        server.api.post(INGEST, &idle_batch(host, &hour_from(hour(number)))).json();
    };
    let tags = ["--tag", "cluster:east"];
    let run = || import(&server, &prometheus.url(), (hour(-4), hour(4)), &tags).unwrap();

    // One agent was silent in hour 2. The other's spool arrives after the import.
    [1, 3].into_iter().for_each(|number| report("early", number));
    let oldest = format!("no series of these GPUs before {}", rfc3339(hour(-3)));
    assert_says(&run(), &["Added 7.00 GPU-hours Already known 2.00 GPU-hours", &oldest]);
    let names = server.select("SELECT name FROM workloads");
    assert_eq!(names, ["train-0"], "the import has renamed the agent's workload");
    [2, 3].into_iter().for_each(|number| report("late", number));
    assert_says(&run(), &["Added 0 GPU-hours"]);

    await_rollups(&server);
    let window = between(hour(-4), hour(4));
    let funnel = funnel_with(&server.api, &window, 10.0);
    assert_figures(&funnel["gpu_hours"], &json!({"active": 7, "idle": 3}));
    assert_figures(&funnel["unreported"], &json!({"gpu_hours": 0}));
    funnel_with(&server.api, &format!("{window}&host=late"), 5.0);
    let table = server.api.get(&format!("/api/v1/fleet?by=host&sort=name&{window}")).json();
    assert_eq!(each(&table["rows"], "name"), ["early", "late"]);
    let hosts = server.api.get("/api/v1/hosts").json()["hosts"].clone();
    assert_eq!(each(&hosts, "id"), ["early", "late"]);
    assert_eq!(each(&hosts, "tags"), vec![json!({"cluster": "east", "provider": "aws"}); 2]);
    // Their silence since then still counts.
    let after = funnel_with(&server.api, &between(hour(4), hour(5)), 0.0);
    assert_figures(&after["unreported"], &json!({"gpu_hours": 2}));
}

#[test]
fn a_start_before_the_retention_names_the_setting_and_raising_it_works() {
    let (mut server, old) = (Server::start(&["serve"]), start() - 33 * DAY);
    let mut history = History::default();
    history.add(UTIL, &gpu("a", "a", ""), every(60, (old, old + HOUR), 50.0));
    let prometheus = Prometheus::start(&history, &[]);
    let run = |server: &Server| import(server, &prometheus.url(), (old, old + HOUR), &[]);
    assert_says(&run(&server).unwrap_err(), &["for 30 days", "--sample-retention-days 35"]);

    server.process.stop(Signal::SIGTERM);
    server.add_arguments(&["--sample-retention-days", "35"]);
    server.start_again();
    assert_says(&run(&server).unwrap(), &["Added 1.00 GPU-hours"]);
    funnel_with(&server.api, &between(old, old + HOUR), 1.0);
}

#[test]
fn each_mistake_is_told_with_its_fix() {
    let (server, start) = (Server::start(&["serve"]), start());
    let (mut history, window) = (History::default(), (start, start + HOUR));
    for uuid in ["1", "2"] {
        history.add(UTIL, &gpu("a", uuid, ""), every(60, window, 50.0));
    }
    let dir = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        fs::write(dir.path().join(name), text).unwrap();
        dir.path().join(name).to_str().unwrap().to_owned()
    };
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let authority = file("cert.pem", &pair.cert.pem());
    let web = json!({
        "tls_server_config": {"cert_file": authority, "key_file": file("key.pem", &pair.signing_key.serialize_pem())},
        // bcrypt of "secret".
        "basic_auth_users": {"me": "$2b$04$sU/jO3q2oY791.cF3.T0tuoqANWnFClgq3nXSq111RUYJw0TDhZ7a"},
    });
    let flags = ["--query.max-samples=1", "--web.config.file", &file("web.yml", &web.to_string())];
    let prometheus = Prometheus::start(&history, &flags);

    let url = format!("https://{}", prometheus.address);
    let nobody =
        format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let password = file("password", "secret\n");
    let trusting = ["--prometheus-ca-file", &authority];
    let user = ["--prometheus-user", "me", "--prometheus-password-file", &password];
    let with = |more: &[&'static str]| [&trusting[..], &user, more].concat();
    for (url, flags, phrases) in [
        ("prometheus:9090", vec![], ["--url", "like http://"]),
        (&nobody, vec![], ["cannot reach Prometheus", "check --url"]),
        (&server.url, vec![], ["answered 404", "before /api/v1"]),
        (&url, vec![], ["certificate", "--prometheus-ca-file"]),
        (&url, trusting.into(), ["401", "--prometheus-user"]),
        (&format!("{url}/graph"), with(&[]), ["is not Prometheus' API", "before /api/v1"]),
        (&url, with(&["--selector", "cluster=east"]), ["parse error", "write --selector like"]),
        (&url, with(&["--selector", "{gpu=\"9\"}"]), ["has no DCGM_FI_", "scrapes dcgm-exporter"]),
        (&url, with(&["--host-label", "rack"]), ["has no label rack", "--host-label"]),
        (&url, with(&[]), ["too many samples", "raise its --query.max-samples"]),
    ] {
        assert_says(&import(&server, url, window, &flags).unwrap_err(), &phrases);
    }

    let only =
        |selector| import(&server, &url, (start, start + 120), &with(&["--selector", selector]));
    assert_says(&only("UUID=\"GPU-1\"").unwrap(), &["Added 0.03 GPU-hours"]);
    assert_says(
        &only("UUID=\"GPU-2\"").unwrap(),
        &["Dropped 0.03 GPU-hours", "--tag cluster:NAME"],
    );

    let overlapping = idle_batch("a", &[start + 300, start + 400]);
    server.api.post("/api/v1/history", &overlapping).assert_problem(422, &["samples", "overlap"]);
    let posing = idle_batch("imported:a", &[start]);
    server.api.post(INGEST, &posing).assert_problem(422, &["host.id", "another id"]);
    let long = json!({"from": rfc3339(start - 2 * DAY), "to": rfc3339(start), "devices": []});
    server.api.post("/api/v1/history/coverage", &long).assert_problem(422, &["to", "a day"]);
}

/// 2026-03-01T01:00:00Z.
const MARCH: i64 = 1_772_326_800;

fn batch(host: &str, start: i64) -> Batch {
    serde_json::from_value(idle_batch(host, &hour_from(start))).unwrap()
}

async fn gpu_hours(store: &Store, lab: &Lab) -> f64 {
    rebuild::catch_up(store).await.unwrap();
    let window = fleet::window(store, Some(from_unix(MARCH - DAY)), None).unwrap();
    let fleet = Fleet::open(store, lab.organisation.admins()).await.unwrap();
    fleet.answer(window, Question::default()).await.unwrap().figures().gpu_hours.total
}

#[test]
fn a_spool_and_imports_that_race_count_once() {
    block_on(async {
        let lab = Lab::open(MARCH + DAY).await;
        let (store, organisation) = (&lab.store, lab.organisation);
        for start in (0..20).map(|hour| MARCH + hour * HOUR) {
            let mut renamed = batch("a", start);
            renamed.host.id = "b".into();
            tokio::try_join!(
                ingest::accept(store, organisation, batch("a", start)),
                history::accept(store, organisation, batch("a", start)),
                history::accept(store, organisation, renamed),
            )
            .unwrap();
        }
        assert_eq!(gpu_hours(store, &lab).await, 20.0);
        let live =
            history::accept(store, organisation, batch("c", MARCH + DAY - HOUR)).await.unwrap();
        assert_eq!((live.added_gpu_seconds, live.untimely_gpu_seconds), (HOUR - 300, 300));
        lab.close().await;
    });
}

#[test]
fn an_import_goes_back_past_dropped_samples_and_spoils_none_of_their_totals() {
    block_on(async {
        let lab = Lab::open(MARCH + DAY).await;
        let organisation = lab.organisation;
        ingest::accept(&lab.store, organisation, batch("agent", MARCH)).await.unwrap();
        history::accept(&lab.store, organisation, batch("old", MARCH + HOUR)).await.unwrap();
        assert_eq!(gpu_hours(&lab.store, &lab).await, 2.0);
        lab.set_time(MARCH + 40 * DAY);
        retention::apply(&lab.store).await.unwrap();

        let longer = Retention { sample_days: 62, ..Retention::default() };
        let store =
            Store::open(lab.store.pool.clone(), lab.store.clock.clone(), longer).await.unwrap();
        let import = async |host, start| {
            let own = history::accept(&store, organisation, batch(host, start)).await.unwrap();
            [own.added_gpu_seconds, own.known_gpu_seconds, own.sealed_gpu_seconds]
                .map(|own| own / HOUR)
        };
        assert_eq!(import("new", MARCH - DAY).await, [1, 0, 0]);
        assert_eq!(import("new", MARCH).await, [1, 0, 0]);
        assert_eq!(import("agent", MARCH).await, [0, 1, 0]);
        assert_eq!(import("old", MARCH + HOUR).await, [0, 1, 0]);
        // A rebuild from these samples alone would wipe out the hour of "old".
        assert_eq!(import("new", MARCH + HOUR).await, [0, 0, 1]);
        assert_eq!(gpu_hours(&store, &lab).await, 4.0);
        lab.close().await;
    });
}
