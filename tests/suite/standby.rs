//! A real streaming replica: reads on it, and a fail-over to it.

use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, Mutex};

use gpuherd::database::{EmbeddedPostgres, programs};
use gpuherd_tests::{Link, Server, eventually};
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use crate::fixtures::{INGEST, funnel_with, hour_from, idle_batch, past_hour};

#[test]
fn reads_go_to_a_standby_only_while_it_is_current_and_it_can_take_over() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let [first, second] = [(); 2].map(|()| TempDir::new().unwrap());
    let [socket, other_socket] =
        [&first, &second].map(|dir| dir.path().join("postgres/.s.PGSQL.5432"));
    let primary = runtime.block_on(EmbeddedPostgres::start(first.path())).unwrap();
    // It stands for the address that follows the primary.
    let leader = Arc::new(Mutex::new(socket));
    let link = Link::to({
        let leader = Arc::clone(&leader);
        move || UnixStream::connect(&*leader.lock().unwrap())
    });
    let url = format!("postgres://gpuherd@{}/postgres", link.address);
    let (home, mut copy) = (
        second.path().join("postgres"),
        Command::new(programs::find(None).unwrap().join("pg_basebackup")),
    );
    copy.args([
        "--write-recovery-conf",
        "--checkpoint=fast",
        "--no-sync",
        "--dbname",
        &url,
        "--pgdata",
    ]);
    assert!(copy.arg(home.join("data")).status().unwrap().success());
    let settings = File::options().append(true).open(home.join("data/postgresql.auto.conf"));
    settings.unwrap().write_all(b"hot_standby_feedback = on\n").unwrap();
    let owner = first.path().join("postgres");
    assert!(
        Command::new("chown")
            .arg("-R")
            .arg("--reference")
            .arg(owner)
            .arg(home)
            .status()
            .unwrap()
            .success()
    );
    let standby = runtime.block_on(EmbeddedPostgres::start(second.path())).unwrap();
    let on_standby = |sql: &'static str| -> bool {
        runtime.block_on(async {
            let mut db = PgConnection::connect_with(&standby.connect_options()).await.unwrap();
            sqlx::query_scalar(sql).fetch_one(&mut db).await.unwrap()
        })
    };

    let mut server = Server::start_on(
        Some(url),
        &["serve", "--standby-url", &Server::database_url_in(second.path())],
    );
    let add_an_hour = |server: &Server, host: &str, hours: f64| {
        let batch = idle_batch(host, &hour_from(past_hour()));
        eventually(|| server.api.post(INGEST, &batch).status, |&status| status == 200);
        funnel_with(&server.api, "", hours);
    };
    add_an_hour(&server, "a", 1.0);
    let was_read = || {
        funnel_with(&server.api, "", 1.0);
        on_standby(
            "SELECT sum(idx_scan + seq_scan) > 0 IS TRUE FROM pg_stat_user_tables WHERE relname LIKE 'rollups%'",
        )
    };
    eventually(was_read, |&read| read);

    on_standby("SELECT pg_wal_replay_pause() IS NULL");
    eventually(
        || on_standby("SELECT pg_get_wal_replay_pause_state() = 'paused'"),
        |&paused| paused,
    );
    add_an_hour(&server, "b", 2.0);
    server.process.printed_after("it is behind");

    runtime.block_on(primary.stop());
    assert_eq!(server.api.get("/readyz").status, 503);
    assert!(on_standby("SELECT pg_promote()"));
    *leader.lock().unwrap() = other_socket;
    add_an_hour(&server, "c", 3.0);
    drop(server);
    runtime.block_on(standby.stop());
}
