//! A `gpuherd` process on a free port, with a data directory of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use crate::programs::{free_port, set_clock};
use crate::{Api, Program, Running, data_dir};

pub const ADMIN_TOKEN: &str = "a-bootstrap-token-of-32-characters";
pub const STORED_SAMPLES: &str =
    "SELECT (SELECT count(*) FROM samples) + coalesce(sum(sample_count), 0) FROM chunks";

pub struct Server {
    pub process: Running,
    pub url: String,
    /// Signed in with the admin token.
    pub api: Api,
    arguments: Vec<String>,
    database_url: Option<String>,
    dir: TempDir,
}

impl Server {
    /// `arguments` begin with `serve` or `demo`.
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_on(None, arguments)
    }

    pub fn start_on(database_url: Option<String>, arguments: &[&str]) -> Self {
        let dir = match database_url {
            Some(_) => TempDir::new().expect("a temporary folder"),
            None => data_dir(),
        };
        let arguments = Vec::from_iter(arguments.iter().map(|&argument| argument.to_owned()));
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = command(&arguments, &address, dir.path(), database_url.as_deref());
        let mut process = Running::start(&mut command);
        let url = process.printed_after("listening on ");
        let authority = fs::read(dir.path().join("ca.pem")).ok();
        let api = Api::new(&url, authority.as_deref()).with_token(Some(ADMIN_TOKEN));
        Self { process, url, api, arguments, database_url, dir }
    }

    /// For the next start.
    pub fn add_arguments(&mut self, arguments: &[&str]) {
        self.arguments.extend(arguments.iter().map(|&argument| argument.to_owned()));
    }

    /// Runs one of the operator's commands on its database: what it printed, on success or on failure.
    pub fn operate(&self, arguments: &[&str]) -> Result<String, String> {
        let mut command = Program::Server.command();
        command.args(arguments).env("GPUHERD_DATA_DIR", self.data_dir());
        let output = command
            .envs(self.database_url.iter().map(|url| ("DATABASE_URL", url)))
            .output()
            .expect("it runs");
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    /// After a stop, on the same port and data.
    pub fn start_again(&mut self) {
        self.start_again_with(|_| ());
    }

    /// The same, with a clock that is this far ahead.
    pub fn start_again_with_clock(&mut self, ahead_seconds: i64) {
        self.start_again_with(|command| set_clock(command, ahead_seconds));
    }

    fn start_again_with(&mut self, change: impl FnOnce(&mut Command)) {
        let (_, address) = self.url.split_once("://").expect("a URL");
        let database_url = self.database_url.as_deref();
        let mut command = command(&self.arguments, address, self.dir.path(), database_url);
        change(&mut command);
        self.process = Running::start(&mut command);
        self.process.printed_after("listening on ");
    }

    pub fn data_dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn authority_file(&self) -> PathBuf {
        self.data_dir().join("ca.pem")
    }

    /// Of the Postgres that a server runs in this data directory.
    pub fn database_url_in(data_dir: &Path) -> String {
        format!("postgres://gpuherd@localhost/postgres?host={}/postgres", data_dir.display())
    }

    /// The id of its own Postgres' first process, while that runs.
    pub fn postgres_id(&self) -> Option<i32> {
        let text = fs::read_to_string(self.data_dir().join("postgres/data/postmaster.pid")).ok()?;
        text.lines().next()?.parse().ok()
    }

    /// One text column, from its own Postgres.
    pub fn select(&self, sql: &str) -> Vec<String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime").block_on(async {
            let db = PgConnection::connect(&Self::database_url_in(self.data_dir())).await;
            sqlx::query_scalar(sqlx::AssertSqlSafe(sql))
                .fetch_all(&mut db.expect("Postgres runs"))
                .await
                .expect("rows")
        })
    }

    /// Of hosts, in the log and in chunks.
    pub fn stored_samples(&self) -> usize {
        self.select(&format!("SELECT ({STORED_SAMPLES})::text"))[0].parse().expect("a count")
    }

    pub fn new_agent_token(&self) -> String {
        let token = self.api.post("/api/v1/tokens", &json!({"name": "test", "kind": "agent"}));
        token.json()["secret"].as_str().expect("a secret").to_owned()
    }
}

fn command(arguments: &[String], listen: &str, dir: &Path, database_url: Option<&str>) -> Command {
    let mut command = Program::Server.command();
    command.args(arguments).args(["--listen", listen]).arg("--data-dir").arg(dir);
    command.env("GPUHERD_BOOTSTRAP_TOKEN", ADMIN_TOKEN);
    command.envs(database_url.map(|url| ("DATABASE_URL", url)));
    command
}
