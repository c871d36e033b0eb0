//! A real Prometheus on loopback, which starts with a history.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::Running;
use crate::programs::free_port;

/// dcgm-exporter's series, as OpenMetrics.
#[derive(Default)]
pub struct History(String);

impl History {
    /// `field` is without `DCGM_FI_`. Each point is a Unix time and a value.
    pub fn add(&mut self, field: &str, labels: &str, points: impl IntoIterator<Item = (i64, f64)>) {
        for (time, value) in points {
            writeln!(self.0, "DCGM_FI_{field}{{{labels}}} {value} {time}").expect("text grows");
        }
    }
}

pub struct Prometheus {
    /// Host and port.
    pub address: String,
    _process: Running,
    _dir: TempDir,
}

impl Prometheus {
    pub fn start(history: &History, flags: &[&str]) -> Self {
        let dir = TempDir::new().expect("a temporary folder");
        fs::write(dir.path().join("history"), format!("{}# EOF\n", history.0)).expect("a file");
        fs::write(dir.path().join("prometheus.yml"), "").expect("a file");
        let mut promtool = Command::new("promtool");
        promtool.args(["tsdb", "create-blocks-from", "--max-block-duration=2000h"]);
        let made = promtool.args(["openmetrics", "history", "data"]).current_dir(&dir).output();
        let made = made.expect("promtool runs; `make test` installs it");
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));

        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.args(["--storage.tsdb.retention.time=1y", "--web.listen-address", &address]);
        let mut process = Running::start(command.args(flags).current_dir(&dir));
        process.printed_after("Server is ready to receive web requests");
        Self { address, _process: process, _dir: dir }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
