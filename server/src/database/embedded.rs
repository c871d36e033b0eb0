//! A real PostgreSQL of the server's own, in its data directory, reached only by a private socket.
//!
//! Every Postgres process inherits one open, locked descriptor of its folder. That does two jobs.
//! The lock lasts while any of them lives, which tells a crash's leftovers from a running server
//! better than a process id can. And on Linux the descriptor gives the folder a short path under
//! `/proc`, which works when the `postgres` user may not pass through the parents, as under `/root`,
//! and when the real path is too long for a socket.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{Connection, PgConnection};
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tracing::{error, info};

use super::programs;

const ROLE: &str = "gpuherd";
const PORT: u16 = 5432;
const BY_DESCRIPTOR: &str = "/proc/self/fd/";
const POLL: Duration = Duration::from_millis(50);
/// For a leftover server's last checkpoint.
const LEFTOVER_PATIENCE: Duration = Duration::from_secs(120);

/// Written once, into `postgresql.conf`, where an operator can change them.
const TUNING: &str = "
shared_buffers = 256MB
max_wal_size = 2GB
checkpoint_timeout = 15min
log_checkpoints = off
max_parallel_workers_per_gather = 0
";

pub struct EmbeddedPostgres {
    options: PgConnectOptions,
    stop: oneshot::Sender<()>,
    supervisor: JoinHandle<()>,
}

impl EmbeddedPostgres {
    /// Returns once it takes connections. It is restarted if it dies.
    pub async fn start(data_dir: &Path) -> Result<Self> {
        let cluster = Cluster::claim(data_dir).await?;
        if !cluster.dir.join("data").exists() {
            cluster.initialise().await?;
        }
        let options = at_socket(&cluster.short_path());
        let mut postgres = cluster.spawn()?;
        // No deadline: recovery after a crash takes as long as it takes.
        while PgConnection::connect_with(&options).await.is_err() {
            if let Some(status) = postgres.try_wait()? {
                bail!("PostgreSQL did not start ({status}):\n{}", cluster.log_tail());
            }
            sleep(POLL).await;
        }
        let (stop, stopped) = oneshot::channel();
        Ok(Self { options, stop, supervisor: tokio::spawn(cluster.supervise(postgres, stopped)) })
    }

    /// Valid in this process, until `stop`.
    pub fn connect_options(&self) -> PgConnectOptions {
        self.options.clone()
    }

    pub async fn stop(self) {
        drop(self.stop);
        self.supervisor.await.ok();
    }
}

pub(super) fn at_socket(dir: &Path) -> PgConnectOptions {
    let options = PgConnectOptions::new_without_pgpass().socket(dir).port(PORT);
    options.ssl_mode(PgSslMode::Disable).username(ROLE).database("postgres")
}

/// To `dir`, for as long as its `descriptor` is open.
pub(super) fn short_path(descriptor: &File, dir: &Path) -> PathBuf {
    let by_descriptor = PathBuf::from(format!("{BY_DESCRIPTOR}{}", descriptor.as_raw_fd()));
    if by_descriptor.is_dir() { by_descriptor } else { dir.to_owned() }
}

struct Cluster {
    dir: PathBuf,
    descriptor: File,
    programs: PathBuf,
    /// Postgres refuses to run as root.
    run_as: Option<(u32, u32)>,
    log: PathBuf,
    _server_lock: File,
}

impl Cluster {
    async fn claim(data_dir: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {}; pass another --data-dir", data_dir.display());
        let dir = std::path::absolute(data_dir)?.join("postgres");
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).with_context(unusable)?;
        let server_lock = File::create(data_dir.join("lock")).with_context(unusable)?;
        server_lock.try_lock().ok().with_context(|| {
            format!("another gpuherd is using {}; stop it, or pass --data-dir", data_dir.display())
        })?;
        let version = fs::read_to_string(dir.join("data/PG_VERSION")).ok();
        let cluster = Self {
            descriptor: File::open(&dir).with_context(unusable)?,
            programs: programs::find(version.and_then(|text| text.trim().parse().ok()))?,
            run_as: unprivileged_owner(&dir)?,
            log: data_dir.join("postgres.log"),
            dir,
            _server_lock: server_lock,
        };
        cluster.clear_leftovers().await?;
        Ok(cluster)
    }

    async fn clear_leftovers(&self) -> Result<()> {
        let pid_file = self.dir.join("data/postmaster.pid");
        let contents = fs::read_to_string(&pid_file).unwrap_or_default();
        let mut lines = contents.lines();
        let pid = lines.next().and_then(|pid| pid.parse().ok()).filter(|&pid| pid > 1);
        if self.descriptor.try_lock().is_err() {
            info!("stopping the PostgreSQL that an earlier run left behind");
            pid.map(|pid| kill(Pid::from_raw(pid), Signal::SIGINT));
            let started = Instant::now();
            while self.descriptor.try_lock().is_err() {
                let dir = self.dir.display();
                ensure!(started.elapsed() < LEFTOVER_PATIENCE, "a PostgreSQL still runs in {dir}");
                sleep(POLL).await;
            }
        }
        // Postgres would take a zombie, or a reused process id, for a live server. One that somebody
        // started by hand holds no lock, so its files are left for Postgres to judge.
        if lines.next().is_none_or(|data| data.starts_with(BY_DESCRIPTOR)) {
            fs::remove_file(pid_file).ok();
            fs::remove_file(self.dir.join(format!(".s.PGSQL.{PORT}.lock"))).ok();
        }
        Ok(())
    }

    /// In a folder of its own first, so that a crash cannot leave half a database.
    async fn initialise(&self) -> Result<()> {
        info!("creating a PostgreSQL database in {}", self.dir.display());
        let new = self.dir.join("new");
        fs::remove_dir_all(&new).ok();
        let mut initdb = self.command("initdb")?;
        initdb.arg("--pgdata").arg(self.short_path().join("new"));
        initdb.args(["--username", ROLE, "--auth=trust", "--encoding=UTF8", "--locale=C"]);
        let status = initdb.arg("--data-checksums").status().await.context("cannot run initdb")?;
        ensure!(status.success(), "initdb failed ({status}):\n{}", self.log_tail());
        let mut config = File::options().append(true).open(new.join("postgresql.conf"))?;
        std::io::Write::write_all(&mut config, TUNING.as_bytes())?;
        fs::rename(new, self.dir.join("data"))?;
        Ok(self.descriptor.sync_all()?)
    }

    fn spawn(&self) -> Result<Child> {
        let mut postgres = self.command("postgres")?;
        postgres.arg("-D").arg(self.short_path().join("data")).arg("-k").arg(self.short_path());
        postgres.args(["-h", "", "-p", &PORT.to_string(), "--fsync=on", "--synchronous_commit=on"]);
        postgres.spawn().context("cannot run postgres")
    }

    async fn supervise(self, mut postgres: Child, mut stop: oneshot::Receiver<()>) {
        loop {
            tokio::select! {
                _ = postgres.wait() => error!("PostgreSQL ended; restarting it:\n{}", self.log_tail()),
                _ = &mut stop => break,
            }
            sleep(Duration::from_secs(1)).await;
            match self.spawn() {
                Ok(restarted) => postgres = restarted,
                Err(error) => error!("{error:#}"),
            }
        }
        // SIGINT is Postgres' fast shutdown: it rolls back, checkpoints and exits.
        postgres.id().map(|pid| kill(Pid::from_raw(pid.cast_signed()), Signal::SIGINT));
        postgres.wait().await.ok();
    }

    fn command(&self, program: &str) -> Result<Command> {
        let log = File::options().create(true).append(true).mode(0o600).open(&self.log)?;
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().env("LC_ALL", "C").current_dir("/");
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // In a group of its own, Ctrl-C reaches it only after the server has drained.
        command.process_group(0);
        if let Some((uid, gid)) = self.run_as {
            command.uid(uid).gid(gid);
        }
        let descriptor = self.descriptor.as_raw_fd();
        #[allow(unsafe_code)]
        // SAFETY: between fork and exec this makes only two system calls, and allocates nothing.
        // The descriptor is open, since `self` outlives every spawn.
        unsafe {
            command.pre_exec(move || {
                fcntl(BorrowedFd::borrow_raw(descriptor), FcntlArg::F_SETFD(FdFlag::empty()))?;
                #[cfg(target_os = "linux")]
                nix::sys::prctl::set_pdeathsig(Signal::SIGINT)?;
                Ok(())
            });
        }
        Ok(command)
    }

    fn short_path(&self) -> PathBuf {
        short_path(&self.descriptor, &self.dir)
    }

    fn log_tail(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(6)..].join("\n")
    }
}

/// As root: the folder's owner, or the `postgres` user, to whom a new folder is given.
fn unprivileged_owner(dir: &Path) -> Result<Option<(u32, u32)>> {
    if !nix::unistd::geteuid().is_root() {
        return Ok(None);
    }
    let folder = fs::metadata(dir)?;
    if folder.uid() != 0 {
        return Ok(Some((folder.uid(), folder.gid())));
    }
    let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok()?);
    let user = user.context("PostgreSQL cannot run as root; add a user named postgres")?;
    let (uid, gid) = (user.uid.as_raw(), user.gid.as_raw());
    chown(dir, Some(uid), Some(gid))?;
    Ok(Some((uid, gid)))
}
