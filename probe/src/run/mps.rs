//! A private MPS daemon, and who is attached to it.

use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::group::Group;
use super::site::Site;
use crate::interrupt;

const CONTROL: &str = "nvidia-cuda-mps-control";
/// For the daemon to start, to answer, or to quit.
const PATIENCE: Duration = Duration::from_secs(10);
/// A server has some dozens of clients at most.
const ANSWER_BYTES: u64 = 16 << 10;

pub struct Daemon<'a> {
    site: &'a Site,
    group: Group,
}

impl<'a> Daemon<'a> {
    pub fn start(site: &'a Site) -> Result<Self> {
        // In the foreground it stays our child, which can be ended whatever state it is in.
        let mut command = site.unlimited_command(CONTROL);
        command.arg("-f").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let group = Group::start(&mut command).with_context(|| format!("cannot run {CONTROL}"))?;
        let mut daemon = Self { site, group };
        let answered = interrupt::wait_for(PATIENCE, Duration::from_millis(20), || {
            if let Some(status) = daemon.group.leader.try_wait()? {
                bail!("{CONTROL} ended with {status}");
            }
            Ok(daemon.ask("get_server_list").ok())
        })?;
        answered.with_context(|| format!("{CONTROL} did not answer within {PATIENCE:?}"))?;
        Ok(daemon)
    }

    /// The other clients of the server that `process` is attached to, if it is attached.
    pub fn clients_beside(&self, process: u32) -> Result<Option<usize>> {
        for server in self.ask("get_server_list")? {
            let clients = self.ask(&format!("get_client_list {server}"))?;
            if clients.contains(&process) {
                return Ok(Some(clients.iter().filter(|&&client| client != process).count()));
            }
        }
        Ok(None)
    }

    /// Gives the process ids in the answer. A refusal is a sentence, which may hold a number too.
    fn ask(&self, question: &str) -> Result<Vec<u32>> {
        let mut command = self.site.unlimited_command(CONTROL);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut control = Group::start(&mut command)?;
        writeln!(control.leader.stdin.take().context("no pipe")?, "{question}")?;
        let output = control.leader.stdout.take().context("no pipe")?;
        let answered = control.wait(PATIENCE).is_some_and(|status| status.success());
        drop(control);
        ensure!(answered, "{CONTROL} did not answer {question}");
        let mut answer = String::new();
        output.take(ANSWER_BYTES).read_to_string(&mut answer)?;
        Ok(answer.lines().filter_map(|line| line.trim().parse().ok()).collect())
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        if self.ask("quit").is_ok() {
            self.group.wait(PATIENCE);
        }
    }
}
