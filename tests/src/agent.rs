//! The shipped agent on the test NVML library, on a host whose files are all the test's own.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use chrono::Utc;
use gpuherd_protocol::Batch;
use tempfile::TempDir;

use crate::programs::{set_clock, test_library};
use crate::{Program, Running, eventually, repository};

const UPTIME_SECONDS: i64 = 86_400;

pub struct Agent {
    dir: TempDir,
    booted_at: i64,
    /// A server that never answers, so that every sample stays in the spool.
    silent_server: TcpListener,
}

impl Agent {
    /// On a machine like `tests/scenarios/NAME.toml`.
    pub fn in_scenario(name: &str) -> Self {
        let path = repository().join(format!("tests/scenarios/{name}.toml"));
        Self::new(&fs::read_to_string(path).expect("the scenario exists"))
    }

    pub fn new(scenario: &str) -> Self {
        let agent = Self {
            dir: TempDir::new().expect("a temporary folder"),
            booted_at: Utc::now().timestamp() - UPTIME_SECONDS,
            silent_server: TcpListener::bind("127.0.0.1:0").expect("a free port"),
        };
        agent.set_scenario(scenario);
        agent.write("agent.toml", "");
        agent.write("dev/kmsg", "");
        agent.write("proc/stat", &format!("btime {}\n", agent.booted_at));
        agent.write("proc/sys/kernel/random/boot_id", "first");
        agent
    }

    pub fn set_scenario(&self, scenario: &str) {
        fs::rename(self.write("next.toml", scenario), self.path("scenario.toml")).expect("rename");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("a folder")).expect("folders");
        fs::write(&path, text).expect("a file");
        path
    }

    /// One of root's, in the cgroup with this path.
    pub fn add_process(&self, pid: u32, name: &str, cgroup: &str) {
        self.write(&format!("proc/{pid}/status"), "Uid:\t0\t0\t0\t0\n");
        self.write(&format!("proc/{pid}/cgroup"), &format!("0::{cgroup}\n"));
        let start_ticks = u64::from(pid) * 7_919;
        self.write(
            &format!("proc/{pid}/stat"),
            &format!("{pid} ({name}) S {}{start_ticks} 0", "0 ".repeat(18)),
        );
    }

    /// Makes it a host of 8 GPUs with 8 processes each, all different. Each round replaces 8 of them.
    pub fn crowd(&self, round: u32) {
        let pid = |number: u32| 1_000_000 + number * 37;
        let numbers = round * 8..round * 8 + 64;
        for number in
            numbers.clone().filter(|&number| !self.path(&format!("proc/{}", pid(number))).exists())
        {
            let name =
                ["python3", "pt_main_thread", "ray::Worker", "tritonserver"][number as usize % 4];
            self.add_process(pid(number), name, "/user.slice");
        }
        let gpu = |index: u32| {
            let mut rng = fastrand::Rng::with_seed(index.into());
            let process = |number| {
                format!(
                    "{{ pid = {}, memory_mib = {}, busy_percent = {} }}",
                    pid(number),
                    rng.u32(500..9_000),
                    rng.u32(..20)
                )
            };
            let processes =
                Vec::from_iter(numbers.clone().filter(|number| number % 8 == index).map(process));
            let (busy, sm) = (rng.u32(40..100), 40.0 * rng.f64());
            format!(
                "[[gpus]]\nbusy_percent = {busy}\nsm_percent = {sm:.3}\nnvlink_island = 0\nprocesses = [{}]\n",
                processes.join(", ")
            )
        };
        self.set_scenario(&String::from_iter((0..8).map(gpu)));
    }

    /// Appends a record to the kernel's log.
    pub fn log(&self, seconds_ago: f64, text: &str) {
        let sequence = fs::read_to_string(self.path("dev/kmsg")).expect("the log").lines().count();
        let micros =
            Utc::now().timestamp_micros() - self.booted_at * 1_000_000 - (seconds_ago * 1e6) as i64;
        let mut log =
            fs::File::options().append(true).open(self.path("dev/kmsg")).expect("the log");
        log.write_all(format!("4,{sequence},{micros},-;{text}\n").as_bytes()).expect("a write");
    }

    /// A copy of the library in which these functions have other names, as in an old driver.
    pub fn library_without(&self, symbols: &[&str]) -> PathBuf {
        let mut bytes = fs::read(test_library("nvml")).expect("the library");
        for symbol in symbols.iter().map(|symbol| format!("\0{symbol}\0")) {
            let found = bytes.windows(symbol.len()).position(|own| own == symbol.as_bytes());
            bytes[found.expect("the library has it") + 1] = b'x';
        }
        fs::write(self.path("old.so"), bytes).expect("a file");
        self.path("old.so")
    }

    /// Settings that a test may want to override go through the environment.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = Program::Agent.command();
        command.arg(subcommand).env("GPUHERD_NVML_LIBRARY", test_library("nvml"));
        command.env("GPUHERD_TEST_NVML_SCENARIO", self.path("scenario.toml"));
        command.env("GPUHERD_AGENT_CONFIG", self.path("agent.toml"));
        command.env("GPUHERD_SPOOL_DIR", self.path("spool"));
        command.env("GPUHERD_HOST_ROOT", self.dir.path());
        command.env("GPUHERD_HOST_NAME", "gpu-01").env("GPUHERD_INTERVAL_SECONDS", "1");
        command
    }

    pub fn run(&self, url: &str, token: &str, flags: &[&str]) -> Running {
        let mut command = self.command("run");
        Running::start(command.args(["--server", url]).args(flags).env("GPUHERD_TOKEN", token))
    }

    /// As [`Self::command`], with a clock that `tests/clock` sets this far ahead.
    pub fn with_clock(&self, subcommand: &str, ahead_seconds: i64) -> Command {
        let mut command = self.command(subcommand);
        set_clock(&mut command, ahead_seconds);
        command
    }

    #[track_caller]
    pub fn once(&self, flags: &[&str]) -> Batch {
        let output = self.command("once").args(flags).output().expect("the agent starts");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).expect("a batch")
    }

    /// Its samples are then in [`Self::spooled`].
    pub fn run_offline(&self, flags: &[&str]) -> Running {
        let address = self.silent_server.local_addr().expect("an address");
        self.run(&format!("http://{address}"), "token", flags)
    }

    /// The first batch from now on that passes the check.
    #[track_caller]
    pub fn next(&self, check: impl Fn(&Batch) -> bool) -> Batch {
        let before = self.spooled().len();
        let mut since =
            eventually(|| self.spooled().split_off(before), |all| all.iter().any(&check));
        since.retain(check);
        since.remove(0)
    }

    /// What waits in the spool, oldest first.
    pub fn spooled(&self) -> Vec<Batch> {
        let unpack = |bytes: &Vec<u8>| zstd::decode_all(&bytes[..]).expect("zstd");
        self.spooled_bytes()
            .iter()
            .map(|bytes| serde_json::from_slice(&unpack(bytes)).expect("a batch"))
            .collect()
    }

    /// Each is the body that would push that sample alone.
    pub fn spooled_bytes(&self) -> Vec<Vec<u8>> {
        let files = fs::read_dir(self.path("spool")).into_iter().flatten().flatten();
        let mut paths = Vec::from_iter(files.map(|file| file.path()));
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "zst"));
        paths.sort();
        // One may be delivered between the listing and the reading.
        paths.iter().filter_map(|path| fs::read(path).ok()).collect()
    }
}
