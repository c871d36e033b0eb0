//! Builds the shipped programs, starts them, and ends them with the test.

use std::env::{self, consts};
use std::fs;
use std::net::TcpStream;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::eventually;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ has a parent")
}

/// Cargo does not build another package's binaries for a test, so this asks it to.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--quiet", "--workspace"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Build scripts watch these, and would all run again.
    let of_this_package = |name: &str| {
        ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.starts_with(prefix))
    };
    for (name, _) in env::vars_os().filter(|(name, _)| of_this_package(&name.to_string_lossy())) {
        cargo.env_remove(name);
    }
    assert!(cargo.status().expect("cargo runs").success(), "the programs did not build");
    let own = env::current_exe().expect("this program has a path");
    own.ancestors()
        .skip(1)
        .find(|dir| !dir.ends_with("deps") && !dir.ends_with("examples"))
        .expect("a target folder")
        .into()
});

#[derive(Clone, Copy)]
pub enum Program {
    Server,
    Agent,
    Connector,
    Probe,
}

impl Program {
    pub const ALL: [Self; 4] = [Self::Server, Self::Agent, Self::Connector, Self::Probe];

    pub fn name(self) -> &'static str {
        match self {
            Self::Server => "gpuherd",
            Self::Agent => "gpuherd-agent",
            Self::Connector => "gpuherd-connector",
            Self::Probe => "gpuherd-probe",
        }
    }

    pub fn path(self) -> PathBuf {
        BUILT.join(self.name())
    }

    /// With none of the developer's own settings, so that a test cannot reach their database.
    pub fn command(self) -> Command {
        let mut command = Command::new(self.path());
        let kept = ["PATH", "GPUHERD_POSTGRES_BIN"];
        command.env_clear().envs(kept.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command
    }
}

pub(crate) fn test_library(name: &str) -> PathBuf {
    BUILT.join(format!("{}gpuherd_test_{name}{}", consts::DLL_PREFIX, consts::DLL_SUFFIX))
}

/// Through `tests/clock`.
pub(crate) fn set_clock(command: &mut Command, ahead_seconds: i64) {
    command.env("LD_PRELOAD", test_library("clock"));
    command.env("GPUHERD_TEST_CLOCK_AHEAD_SECONDS", ahead_seconds.to_string());
}

/// With Debian's folder for daemons, and the one that `scripts/install-tools` puts Kubernetes in.
pub(crate) fn search_path() -> String {
    let kubernetes = BUILT.with_file_name("kubernetes/bin");
    format!("{}:/usr/sbin:{}", env::var("PATH").unwrap_or_default(), kubernetes.display())
}

/// Of the environment that `make test` makes.
pub fn python_tool(name: &str) -> Command {
    let path = BUILT.with_file_name("python-tools/bin").join(name);
    assert!(path.exists(), "{} is missing; `make test` installs it", path.display());
    Command::new(path)
}

/// For programs that cannot pick their own, or that start again on it. It is below the ports that the
/// kernel hands out, and is not offered twice, so no other test takes it meanwhile.
pub fn free_port() -> u16 {
    const PORTS: Range<u16> = 20_000..32_000;
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..PORTS.len()).into());
    let next = || PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16;
    let mut ports = std::iter::repeat_with(next).take(PORTS.len());
    // A trial listener could live on for a moment in another test's fork.
    ports.find(|&port| TcpStream::connect(("127.0.0.1", port)).is_err()).expect("a free port")
}

/// A process that is stopped when this is dropped. Its output is shown if the test fails.
pub struct Running {
    child: Child,
    output: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().expect("a temporary file");
        let to_file = || output.as_file().try_clone().expect("a second handle");
        let child = command.stdin(Stdio::null()).stdout(to_file()).stderr(to_file()).spawn();
        Self { child: child.expect("the program starts"), output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Both streams, so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap_or_default()).into_owned()
    }

    /// Waits for `prefix` to be printed, and returns the rest of its line.
    #[track_caller]
    pub fn printed_after(&mut self, prefix: &str) -> String {
        let look = || {
            let ended = !self.is_alive();
            let output = self.output();
            let line = output.split_once(prefix).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(line.is_some() || !ended, "it ended without printing {prefix:?}");
            line.map(|(rest, _)| rest.to_owned())
        };
        eventually(look, Option::is_some).unwrap_or_default()
    }

    /// The ids of the processes that it has started, and that have not been waited for.
    pub fn children(&self) -> Vec<u32> {
        let parent = format!("PPid:\t{}\n", self.id());
        let all = fs::read_dir("/proc").expect("/proc").flatten();
        let own = all.filter(|entry| {
            fs::read_to_string(entry.path().join("status"))
                .is_ok_and(|status| status.contains(&parent))
        });
        own.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends the signal and waits for the end.
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        if self.is_alive() {
            kill(Pid::from_raw(self.id().cast_signed()), signal).expect("our own child");
        }
        self.child.wait().expect("our own child")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop(Signal::SIGTERM);
        if std::thread::panicking() {
            eprintln!("--- output of process {}\n{}", self.id(), self.output());
        }
    }
}
