//! The shipped agent on the test NVML library, with a spool and a `/proc` of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use gpuherd_protocol::Batch;
use tempfile::TempDir;

use crate::programs::test_nvml_library;
use crate::{Program, Running, repository};

pub struct Agent {
    dir: TempDir,
}

impl Agent {
    /// On a machine like `tests/scenarios/NAME.toml`.
    pub fn in_scenario(name: &str) -> Self {
        let path = repository().join(format!("tests/scenarios/{name}.toml"));
        Self::new(&fs::read_to_string(path).expect("the scenario exists"))
    }

    pub fn new(scenario: &str) -> Self {
        let agent = Self { dir: TempDir::new().expect("a temporary folder") };
        agent.set_scenario(scenario);
        agent.write("agent.toml", "");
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

    /// Settings that a test may want to override go through the environment.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = Program::Agent.command();
        command.arg(subcommand).env("GPUHERD_NVML_LIBRARY", test_nvml_library());
        command.env("GPUHERD_TEST_NVML_SCENARIO", self.path("scenario.toml"));
        command.env("GPUHERD_AGENT_CONFIG", self.path("agent.toml"));
        command.env("GPUHERD_SPOOL_DIR", self.path("spool"));
        command.env("GPUHERD_PROC_DIR", self.path("proc"));
        command.env("GPUHERD_HOST_NAME", "gpu-01").env("GPUHERD_INTERVAL_SECONDS", "1");
        command
    }

    pub fn run(&self, url: &str, token: &str, flags: &[&str]) -> Running {
        let mut command = self.command("run");
        Running::start(command.args(["--server", url]).args(flags).env("GPUHERD_TOKEN", token))
    }

    /// What waits in the spool, oldest first.
    pub fn spooled(&self) -> Vec<Batch> {
        let files = fs::read_dir(self.path("spool")).into_iter().flatten().flatten();
        let mut paths = Vec::from_iter(files.map(|file| file.path()));
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "zst"));
        paths.sort();
        // One may be delivered between the listing and the reading.
        let packed = paths.iter().filter_map(|path| fs::read(path).ok());
        let unpack = |bytes: Vec<u8>| zstd::decode_all(&bytes[..]).expect("zstd");
        packed.map(|bytes| serde_json::from_slice(&unpack(bytes)).expect("a batch")).collect()
    }
}
