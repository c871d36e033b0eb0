//! What a release stored or sent gives the figures that it gave then.

use std::collections::BTreeMap;

use chrono::Utc;
use gpuherd::telemetry::HOUR;
use gpuherd_tests::{Agent, EMAIL, PASSWORD, Running, Server, Visitor, eventually};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BACKUP, BATCH, FIGURES, RELEASES, SPOOL, copy_spool, read_json};
use crate::fixtures::{INGEST, close, number};

/// Long enough for a month that can be closed.
pub const SERVE: [&str; 3] = ["serve", "--sample-retention-days", "70"];

#[derive(Serialize, Deserialize)]
pub struct Figures {
    /// Unix seconds.
    pub recorded_at: i64,
    pub agent_token: String,
    /// By route: what of its reply does not change with time.
    pub replies: BTreeMap<String, Value>,
}

/// A later version may add fields.
fn differences(place: &str, was: &Value, is: &Value) -> Vec<String> {
    match (was, is) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .flat_map(|(name, was)| differences(&format!("{place}.{name}"), was, &is[name]))
            .collect(),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => (0..old.len())
            .flat_map(|at| differences(&format!("{place}[{at}]"), &old[at], &new[at]))
            .collect(),
        (Value::Number(_), Value::Number(_)) if close(number(was), number(is)) => Vec::new(),
        _ if was == is => Vec::new(),
        _ => vec![format!("{place} was {was} and is {is}")],
    }
}

#[test]
fn a_released_database_spool_and_batch_give_the_same_figures() {
    for release in RELEASES.iter() {
        let figures: Figures = read_json(&release.join(FIGURES));
        // At today's date retention would drop it all. The hour keeps new samples out of the old windows.
        let ahead_seconds = figures.recorded_at + HOUR - Utc::now().timestamp();
        let mut server = Server::start(&SERVE);
        server.process.stop(Signal::SIGTERM);
        server.operate(&["restore", "--replace", release.join(BACKUP).to_str().unwrap()]).unwrap();
        server.start_again_with_clock(ahead_seconds);

        let as_agent = server.api.with_token(Some(&figures.agent_token));
        as_agent.post(INGEST, &read_json(&release.join(BATCH))).json();
        let agent = Agent::new("");
        copy_spool(&release.join(SPOOL), &agent.path("spool"));
        let mut command = agent.with_clock("run", ahead_seconds);
        command.args(["--server", &server.url]).env("GPUHERD_TOKEN", &figures.agent_token);
        let _running = Running::start(&mut command);

        let compare = |(route, was): (&String, &Value)| {
            let reply = server.api.get(&format!("/api/v1/{route}"));
            differences(route, was, &serde_json::from_str(&reply.text).unwrap())
        };
        eventually(|| Vec::from_iter(figures.replies.iter().flat_map(compare)), Vec::is_empty);
        assert_eq!(Visitor::of(&server).sign_in(EMAIL, PASSWORD).status, 303);
    }
}
