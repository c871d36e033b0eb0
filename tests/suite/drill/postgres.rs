//! The server's own Postgres and its supervisor, run apart from the replicas and on a small disk.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;

use gpuherd::database::EmbeddedPostgres;
use gpuherd_tests::{Link, SmallDisk};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sqlx::postgres::PgRow;
use sqlx::{Connection, FromRow, PgConnection};
use tokio::runtime::Runtime;

/// A way over TCP to the Postgres in this data directory, and the `DATABASE_URL` for that.
pub fn link_to(data_dir: &Path) -> (Link, String) {
    let socket = data_dir.join("postgres/.s.PGSQL.5432");
    let link = Link::to(move || UnixStream::connect(&socket));
    let url = format!("postgres://gpuherd@{}/postgres", link.address);
    (link, url)
}

pub struct Postgres {
    runtime: Runtime,
    /// Until the drop.
    embedded: Option<EmbeddedPostgres>,
    pub disk: SmallDisk,
}

impl Postgres {
    pub fn start() -> Self {
        let (runtime, disk) = (Runtime::new().unwrap(), SmallDisk::mount());
        let embedded = runtime.block_on(EmbeddedPostgres::start(&disk.path)).unwrap();
        Self { runtime, embedded: Some(embedded), disk }
    }

    pub fn query<T>(&self, sql: &'static str) -> sqlx::Result<Vec<T>>
    where
        T: for<'a> FromRow<'a, PgRow> + Send + Unpin,
    {
        let options = self.embedded.as_ref().unwrap().connect_options();
        self.runtime.block_on(async {
            sqlx::query_as(sql).fetch_all(&mut PgConnection::connect_with(&options).await?).await
        })
    }

    pub fn has_rows(&self, sql: &'static str) -> bool {
        !self.query::<()>(sql).unwrap().is_empty()
    }

    /// Its supervisor would have it back in a second, so it cannot start until `during` returns.
    pub fn kill(&self, during: impl FnOnce()) {
        let [pid_file, version, hidden] = ["postmaster.pid", "PG_VERSION", "../hidden"]
            .map(|name| self.disk.path.join("postgres/data").join(name));
        let id = fs::read_to_string(pid_file).unwrap().lines().next().unwrap().parse().unwrap();
        kill(Pid::from_raw(id), Signal::SIGKILL).unwrap();
        fs::rename(&version, &hidden).unwrap();
        during();
        fs::rename(hidden, version).unwrap();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.runtime.block_on(self.embedded.take().unwrap().stop());
        if std::thread::panicking() {
            let log = fs::read(self.disk.path.join("postgres.log")).unwrap_or_default();
            eprintln!("--- output of Postgres\n{}", String::from_utf8_lossy(&log));
        }
    }
}
