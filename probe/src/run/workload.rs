//! Runs the user's command once.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use super::curves::Timing;
use super::group::Group;
use super::output::Output;
use super::site::Site;
use crate::interrupt;

/// How late the command's end can be noticed.
const POLL_MS: u8 = 1;
const READ_BYTES: usize = 64 << 10;
/// Empties the largest pipe, and gives up on a process that stays behind and keeps writing.
const LAST_READS: usize = 32;

pub struct Workload<'a> {
    pub command: &'a [OsString],
    pub latency_after: Option<&'a str>,
    pub timeout: Duration,
}

impl Workload<'_> {
    /// `on_latency` is called whenever some arrive.
    pub fn run(&self, site: &Site, mut on_latency: impl FnMut()) -> Result<Timing> {
        let (program, arguments) = self.command.split_first().context("no command")?;
        let mut command = site.command(program);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let started = Instant::now();
        let mut group = Group::start(&mut command)
            .with_context(|| format!("cannot run {}", program.display()))?;
        let child = &mut group.leader;
        let pipes =
            [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        let mut pipes = pipes.map(|pipe| pipe.map(File::from));
        let mut output = Output::new(self.latency_after);

        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            interrupt::check()?;
            ensure!(
                started.elapsed() < self.timeout,
                "the command took over {:?}; raise --timeout-seconds{}",
                self.timeout,
                output.last_lines()
            );
            let before = output.latencies.len();
            read_some(&mut pipes, &mut output)?;
            if output.latencies.len() > before {
                on_latency();
            }
        };
        let elapsed = started.elapsed();
        for _ in 0..LAST_READS {
            if !read_some(&mut pipes, &mut output)? {
                break;
            }
        }
        output.finish()?;

        ensure!(status.success(), "the command ended with {status}{}", output.last_lines());
        let Some(text) = self.latency_after else { return Ok(Timing::of_run(elapsed)) };
        match Timing::of_latencies(&mut output.latencies) {
            Some(timing) => Ok(timing),
            None => bail!(
                "the command printed no latency above 0 after {text:?}{}",
                output.last_lines()
            ),
        }
    }
}

/// Waits briefly for either pipe, closes one that has ended, and says whether there may be more.
fn read_some(pipes: &mut [Option<File>; 2], output: &mut Output) -> Result<bool> {
    let open = pipes.iter().flatten();
    let mut polled = Vec::from_iter(open.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)));
    match poll(&mut polled, POLL_MS) {
        Ok(0) => return Ok(false),
        Err(Errno::EINTR) => return Ok(true),
        ready => ready.context("cannot read the command's output")?,
    };
    let ready = Vec::from_iter(polled.iter().map(|pipe| pipe.any() == Some(true)));
    let open = pipes.iter_mut().enumerate().filter(|(_, pipe)| pipe.is_some());
    let mut buffer = [0; READ_BYTES];
    for ((stream, pipe), _) in open.zip(ready).filter(|(_, ready)| *ready) {
        match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
            0 => *pipe = None,
            read => output.add(stream, &buffer[..read])?,
        }
    }
    Ok(true)
}
