//! Crashes and outages, of the server and of Postgres.

use gpuherd::database::EmbeddedPostgres;
use gpuherd_tests::{ADMIN_TOKEN, Agent, Program, Server, eventually};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::fixtures::{INGEST, funnel_with, hour_from, idle_batch, past_hour};

fn kill_postgres(server: &Server) {
    kill(Pid::from_raw(server.postgres_id().unwrap()), Signal::SIGKILL).unwrap();
}

#[test]
fn what_was_acknowledged_survives_killing_everything() {
    let mut server = Server::start(&["serve"]);
    let durability = "SELECT setting FROM pg_settings
                      WHERE name IN ('fsync', 'synchronous_commit', 'full_page_writes')";
    assert_eq!(server.select(durability), ["on"; 3]);
    server.api.post(INGEST, &idle_batch("a", &hour_from(past_hour()))).json();
    kill_postgres(&server);
    server.process.stop(Signal::SIGKILL);
    server.start_again();
    funnel_with(&server.api, "", 1.0);

    // Killed alone, its Postgres is started again.
    let before = server.postgres_id();
    kill_postgres(&server);
    eventually(|| server.postgres_id(), |&now| now.is_some() && now != before);
    eventually(|| server.api.get("/readyz").status, |&status| status == 200);

    assert!(server.process.stop(Signal::SIGTERM).success());
    assert_eq!(server.postgres_id(), None, "Postgres removes its file when it stops cleanly");
}

#[test]
fn two_servers_cannot_share_a_data_directory() {
    let server = Server::start(&["serve"]);
    let mut second = Program::Server.command();
    second.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(server.data_dir());
    let message = String::from_utf8(second.output().unwrap().stderr).unwrap();
    assert!(message.contains("another gpuherd is using"), "{message}");
    assert_eq!(server.api.get("/readyz").status, 200);
}

#[test]
fn while_postgres_is_away_the_answer_is_503_and_the_agent_keeps_its_data() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let postgres = runtime.block_on(EmbeddedPostgres::start(dir.path())).unwrap();
    let server = Server::start_on(Some(Server::database_url_in(dir.path())), &["serve"]);
    assert_eq!(server.postgres_id(), None, "with DATABASE_URL it runs none of its own");
    runtime.block_on(postgres.stop());

    let agent = Agent::new("gpus = [{}]");
    let mut running = agent.run(&server.url, ADMIN_TOKEN, &[]);
    let refused = server.api.post(INGEST, &idle_batch("a", &[past_hour()]));
    refused.assert_problem(503, &["database", "try again"]);
    assert_eq!(refused.header("retry-after"), "5");
    assert_eq!(server.api.get("/readyz").status, 503);
    assert_eq!(server.api.get("/healthz").status, 200);
    running.printed_after("503");
    drop(running);
    let samples = agent.spooled().into_iter().flat_map(|batch| batch.samples);
    let seconds: u32 = samples.map(|sample| sample.interval_seconds).sum();
    assert!(seconds > 0);

    let postgres = runtime.block_on(EmbeddedPostgres::start(dir.path())).unwrap();
    eventually(|| server.api.get("/readyz").status, |&status| status == 200);
    agent.set_scenario("");
    let running = agent.run(&server.url, ADMIN_TOKEN, &[]);
    funnel_with(&server.api, "", f64::from(seconds) / 3600.0);
    drop((running, server));
    runtime.block_on(postgres.stop());
}

#[test]
fn two_replicas_on_one_database_count_each_sample_once() {
    let first = Server::start(&["serve"]);
    let second = Server::start_on(Some(Server::database_url_in(first.data_dir())), &["serve"]);
    let times = hour_from(past_hour());
    std::thread::scope(|scope| {
        for api in [&first.api, &second.api, &first.api, &second.api] {
            scope.spawn(|| {
                for (host, time) in
                    ["a", "b", "c"].iter().flat_map(|h| times.iter().map(move |t| (h, t)))
                {
                    api.post(INGEST, &idle_batch(host, &[*time])).json();
                }
            });
        }
    });
    for server in [&first, &second] {
        assert_eq!(funnel_with(&server.api, "", 3.0)["devices"]["total"], 3);
    }
}
