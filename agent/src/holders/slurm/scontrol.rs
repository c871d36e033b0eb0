//! Runs `scontrol`, with a limit on its time and on its output.

use std::io::{ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

/// Longer than Slurm's own wait for a controller, whose error says more.
const SILENCE: Duration = Duration::from_secs(30);
/// An array's first job prints every task that runs, at about 1.5 KB each.
const OUTPUT_BYTES: u64 = 4 << 20;

pub fn run(program: &Path, arguments: &[&str]) -> Result<String> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(SILENCE))?;
    let spawned = (Command::new(program).args(arguments).env_remove("GPUHERD_TOKEN"))
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(theirs.try_clone()?))
        .stderr(OwnedFd::from(theirs))
        .spawn();
    let mut child = spawned.with_context(|| format!("cannot run {}", program.display()))?;
    let mut output = Vec::new();
    let read = ours.take(OUTPUT_BYTES).read_to_end(&mut output);
    let is_cut = output.len() as u64 == OUTPUT_BYTES;
    if read.is_err() || is_cut {
        drop(child.kill());
    }
    let status = child.wait()?;
    read.map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => anyhow!("it did not answer in {} s", SILENCE.as_secs()),
        _ => error.into(),
    })?;
    let output = String::from_utf8_lossy(&output).into_owned();
    ensure!(status.success() || is_cut, "{}", output.trim().lines().last().unwrap_or("it failed"));
    Ok(output)
}
