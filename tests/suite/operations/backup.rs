//! Backups, taken while agents push and allocations come and go.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use gpuherd::database::tables;
use gpuherd_tests::{EMAIL, PASSWORD, Program, Server, Visitor, eventually};
use nix::sys::signal::Signal;
use serde_json::json;
use sqlx::{Connection, Executor, PgConnection};

use crate::fixtures::{INGEST, between, funnel_with, idle_batch};
use crate::scheduler::{ALLOCATIONS, ask, equip};
use crate::site::Site;

const MOST_PUSHES: i64 = 3_000;

#[test]
fn a_backup_taken_under_load_restores_to_the_same_figures() {
    let mut site = Site::start();
    Visitor::first_admin(&mut site.server);
    let (api, start) = (&site.server.api, site.start);
    equip(api, 2, 8);
    let kept = ask(api, "owner", "reserved", 8, json!({"lease_seconds": 3_600}));
    let file = site.server.data_dir().join("backup.zst");
    let (path, pushed, is_done) =
        (file.to_str().unwrap(), AtomicI64::new(0), AtomicBool::new(false));
    let (before, after) = std::thread::scope(|scope| {
        // One sample at a time and in order, so that a snapshot has some number of the first ones.
        scope.spawn(|| {
            for step in (1..=MOST_PUSHES).take_while(|_| !is_done.load(Relaxed)) {
                api.post(INGEST, &idle_batch("live", &[start - 300 * step])).json();
                pushed.store(step, Relaxed);
            }
        });
        scope.spawn(|| {
            for _ in (0..MOST_PUSHES).take_while(|_| !is_done.load(Relaxed)) {
                api.delete(&format!(
                    "{ALLOCATIONS}/{}",
                    ask(api, "guest", "elastic", 4, json!({}))["id"].as_str().unwrap()
                ));
            }
        });
        let before = eventually(|| pushed.load(Relaxed), |&count| count >= 20);
        let taken = site.server.operate(&["backup", path]);
        is_done.store(true, Relaxed);
        taken.unwrap();
        (before, pushed.load(Relaxed) + 1)
    });
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let mut copy = Server::start(&["serve"]);
    assert!(
        copy.operate(&["restore", path, "--replace"]).unwrap_err().contains("stop every replica")
    );
    copy.process.stop(Signal::SIGTERM);
    assert!(copy.operate(&["restore", path]).unwrap_err().contains("not empty"));
    copy.operate(&["restore", path, "--replace"]).unwrap();

    // A damaged file changes nothing, wherever the damage is.
    let (whole, damaged) = (fs::read(&file).unwrap(), copy.data_dir().join("damaged"));
    let flipped = [&whole[..whole.len() - 1], &[!whole[whole.len() - 1]]].concat();
    for bytes in [&whole[..whole.len() / 2], &whole[..whole.len() - 2], &flipped, b"PGDMP", b""] {
        fs::write(&damaged, bytes).unwrap();
        let why = copy.operate(&["restore", damaged.to_str().unwrap(), "--replace"]).unwrap_err();
        assert!(why.contains("damaged") || why.contains("not a file that"), "{why}");
    }
    copy.start_again();

    let count =
        "SELECT sum(count)::text FROM hosts JOIN (
             SELECT host_id, 1 AS count FROM samples UNION ALL SELECT host_id, sample_count FROM chunks) AS own
         ON hosts.id = host_id WHERE key = 'live'";
    let count: i64 = copy.select(count)[0].parse().unwrap();
    assert!((before..=after).contains(&count), "{count} is not between {before} and {after}");
    funnel_with(
        &copy.api,
        &format!("host=live&{}", between(start - 300 * MOST_PUSHES - 3_600, start)),
        count as f64 / 12.0,
    );
    for route in [
        "fleet/funnel?",
        "fleet?by=device&",
        "fleet?group=team&",
        "workloads?sort=total_cost&tag=user:user-1&",
        "xids?",
    ] {
        let [was, is] = [api, &copy.api].map(|api| {
            let mut reply = api.get(&format!("/api/v1/{route}{}", site.hour)).json();
            // The load's own host is silent in that hour, and its silence depends on where the snapshot fell.
            reply.as_object_mut().unwrap().remove("unreported");
            reply
        });
        assert_eq!(was, is, "{route}");
    }
    let filled = Vec::from_iter(
        tables::all().map(|table| format!("SELECT '{table}' WHERE EXISTS (SELECT FROM {table})")),
    );
    assert!(copy.select(&filled.join(" UNION ")).len() >= 20);
    assert_eq!(copy.api.get(&format!("{ALLOCATIONS}/1")).json()["placement"], kept["placement"]);
    assert_eq!(Visitor::of(&copy).sign_in(EMAIL, PASSWORD).status, 303);
    copy.api.post(INGEST, &idle_batch("later", &[start + 300])).json();
    funnel_with(&copy.api, "host=later", 1.0 / 12.0);
}

#[test]
fn a_long_backup_keeps_no_server_from_starting_and_a_restore_drops_nobody_elses_table() {
    let server = Server::start(&["serve"]);
    let url = Server::database_url_in(server.data_dir());
    // More than a pipe holds, so that the backup stands still until it is read.
    server.select("INSERT INTO attempts SELECT sha256(n::text::bytea), 1, 'infinity' FROM generate_series(1, 50000) AS n");
    let newest =
        server.select("SELECT max(relid::text) FROM pg_partition_tree('chunks')").remove(0);
    server.select(&format!("DROP TABLE {newest}"));
    let command = |url: &str, arguments: &[&str]| {
        let mut command = Program::Server.command();
        command.args(arguments).env("DATABASE_URL", url);
        command
    };
    let backup = command(&url, &["backup", "-"]).stdout(Stdio::piped()).spawn().unwrap();
    eventually(
        || server.select("SELECT query FROM pg_stat_activity WHERE query LIKE 'COPY%attempts%'"),
        |found| !found.is_empty(),
    );
    let replica = Server::start_on(Some(url.clone()), &["serve"]);
    replica.api.post(INGEST, &idle_batch("a", &[crate::fixtures::past_hour()])).json();
    let (output, file) = (backup.wait_with_output().unwrap(), server.data_dir().join("backup"));
    assert!(output.status.success());
    fs::write(&file, output.stdout).unwrap();

    server.select("CREATE DATABASE other");
    let other = url.replace("/postgres?", "/other?");
    crate::fixtures::block_on(async {
        let mut db = PgConnection::connect(&other).await.unwrap();
        db.execute("CREATE TABLE users AS SELECT 1 AS theirs").await.unwrap();
        assert!(
            !command(&other, &["restore", "--replace", file.to_str().unwrap()])
                .output()
                .unwrap()
                .status
                .success()
        );
        db.execute("SELECT theirs FROM users").await.unwrap();
    });
}
