//! A host with one idle H100. `tests/cuda/src/outside.rs` lists the files that steer it.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use gpuherd_protocol::sharing::ProbeUpload;
use tempfile::TempDir;

/// The smallest measurement: one point, of one run.
pub const ONE_POINT: &str = "run --resources fp32_pipeline --intensities 100 --repeats 1";
/// All that the stand-ins need. The path has nothing else, so a real MPS is never found.
const TOOLS: [&str; 7] = ["bash", "sh", "sleep", "touch", "rm", "wc", "mv"];

pub struct Host(TempDir);

pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub errors: String,
}

pub struct Running<'a> {
    host: &'a Host,
    pub child: Child,
}

impl Host {
    pub fn new() -> Self {
        let host = Self(TempDir::new().unwrap());
        for folder in ["bin", "lib", "tmp"] {
            fs::create_dir(host.path(folder)).unwrap();
        }
        let link = |from: &Path, to: &str| {
            assert!(from.exists(), "{} is missing", from.display());
            symlink(from, host.path(to)).unwrap();
        };
        let built = env::current_exe().unwrap();
        link(&built.with_file_name("libgpuherd_test_nvml.so"), "lib/libnvidia-ml.so.1");
        link(&built.with_file_name("libgpuherd_test_cuda.so"), "lib/libcuda.so.1");
        // cudarc tries this name first, which could find a real driver.
        link(&host.path("lib/libcuda.so.1"), "lib/libcuda.so");
        let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/cuda");
        link(&scripts.join("mps-control"), "bin/nvidia-cuda-mps-control");
        link(&scripts.join("workload"), "bin/workload");
        for tool in TOOLS {
            let places = ["/usr/bin", "/bin"].map(|folder| Path::new(folder).join(tool));
            link(places.iter().find(|place| place.exists()).expect(tool), &format!("bin/{tool}"));
        }
        host.write("nvml.toml", "gpus = [{}]");
        host
    }

    pub fn with(file: &str, text: &str) -> Self {
        let host = Self::new();
        host.write(file, text);
        host
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Replaces a link, and leaves what it points to.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        _ = fs::remove_file(self.path(name));
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// In a process group of its own, as a shell starts it. `script` is the workload, if any.
    pub fn start(&self, flags: &str, script: &str) -> Running<'_> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuherd-probe"));
        command.args(flags.split_whitespace());
        if !script.is_empty() {
            command.args(["--", "sh", "-c", script]);
        }
        command.current_dir(self.path("")).env_clear().envs([
            ("PATH", self.path("bin")),
            ("LD_LIBRARY_PATH", self.path("lib")),
            ("TMPDIR", self.path("tmp")),
            ("GPUHERD_TEST_CUDA_FOLDER", self.path("")),
            ("GPUHERD_TEST_NVML_SCENARIO", self.path("nvml.toml")),
        ]);
        let file = |name| File::create(self.path(name)).unwrap();
        command.stdin(Stdio::null()).stdout(file("out")).stderr(file("errors")).process_group(0);
        Running { host: self, child: command.spawn().unwrap() }
    }

    pub fn probe(&self, flags: &str, script: &str) -> Ran {
        self.start(flags, script).finish()
    }

    /// Whether the process whose id begins this file is running.
    pub fn runs(&self, file: &str) -> bool {
        let text = self.read(file);
        let status =
            fs::read_to_string(format!("/proc/{}/status", text.split_whitespace().next().unwrap()));
        status.is_ok_and(|status| !status.contains("State:\tZ"))
    }

    /// The stressor waited for its kernels, the daemon was told to quit, and its folder is gone.
    #[track_caller]
    pub fn assert_tidy(&self) {
        assert!(!self.path("stressor").exists());
        if self.path("daemon").exists() {
            assert!(self.path("daemon-quit").exists() && !self.runs("daemon"));
        }
        assert_eq!(fs::read_dir(self.path("tmp")).unwrap().count(), 0);
    }
}

impl Running<'_> {
    pub fn finish(mut self) -> Ran {
        eventually(|| self.child.try_wait().unwrap().is_some());
        let code = self.child.wait().unwrap().code();
        let ran = Ran { code, out: self.host.read("out"), errors: self.host.read("errors") };
        assert!(!ran.errors.contains("panicked"), "{}", ran.errors);
        ran
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.errors);
        self
    }

    #[track_caller]
    pub fn failed_with(self, message: &str) -> Self {
        assert!(
            self.code == Some(1) && self.errors.contains(message),
            "{:?} {}",
            self.code,
            self.errors
        );
        self
    }

    pub fn json(&self) -> ProbeUpload {
        serde_json::from_str(&self.out).expect(&self.out)
    }
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "it did not happen in time");
        thread::sleep(Duration::from_millis(10));
    }
}
