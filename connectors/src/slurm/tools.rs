//! Runs Slurm's own commands. Named fields read the same in every release, where the JSON does not.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStdout, Command};
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(60);
/// A job's fields can be long, but not this long.
const ROW_BYTES: u64 = 4 << 20;
const COMPLAINT_BYTES: u64 = 2_000;

/// Its arguments go to no shell.
pub async fn run(program: &str, arguments: &[String]) -> Result<String> {
    let read = async |output: ChildStdout| {
        let mut bytes = Vec::new();
        output.take(16 * ROW_BYTES).read_to_end(&mut bytes).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    run_with(program, arguments, read).await
}

/// Passes on each row of `squeue` or `sinfo` as it comes. Names can hold any text, line breaks included,
/// so each field is ended by a word that nobody can know beforehand.
pub async fn rows<const N: usize>(
    program: &str,
    flags: &[&str],
    fields: [&str; N],
    mut take: impl FnMut([&str; N]) -> Result<()>,
) -> Result<()> {
    let end =
        format!("|{}", String::from_iter(std::iter::repeat_with(fastrand::alphabetic).take(11)));
    let format = format!("--Format={}", fields.map(|field| format!("{field}:{end}")).join(","));
    let arguments =
        flags.iter().copied().chain(["--all", "--noheader", &format]).map(str::to_owned);
    let read = async |output: ChildStdout| {
        let (mut output, mut row) = (BufReader::new(output), Vec::new());
        while (&mut output).take(ROW_BYTES - row.len() as u64).read_until(b'\n', &mut row).await?
            > 0
        {
            let text = String::from_utf8_lossy(&row);
            let mut values = Vec::from_iter(text.split(&end).map(value));
            if values.len() > N {
                values.truncate(N);
                take(std::array::from_fn(|at| values[at]))?;
                row.clear();
            }
        }
        ensure!(
            row.trim_ascii().is_empty(),
            "a row lacks some of its {N} fields, or is over {ROW_BYTES} bytes"
        );
        Ok(())
    };
    run_with(program, &Vec::from_iter(arguments), read).await
}

/// Empty for each of Slurm's ways to say that there is none.
fn value(text: &str) -> &str {
    match text.trim() {
        "(null)" | "N/A" => "",
        text => text,
    }
}

async fn run_with<T>(
    program: &str,
    arguments: &[String],
    read: impl AsyncFnOnce(ChildStdout) -> Result<T>,
) -> Result<T> {
    let mut command = Command::new(program);
    // These would filter or reshape what is printed, or what is cancelled.
    let is_preference = |name: &str| {
        ["SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_"].iter().any(|own| name.starts_with(own))
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_preference(&name.to_string_lossy()))
    {
        command.env_remove(name);
    }
    command
        .args(arguments)
        .env_remove("GPUHERD_TOKEN")
        .env("SLURM_TIME_FORMAT", "%s")
        .env("SLURM_BITSTR_LEN", "0")
        .kill_on_drop(true);
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot run {program}; is it on the PATH?"))?;
    let (output, errors) = child.stdout.take().zip(child.stderr.take()).context("no pipes")?;
    let complain = async {
        let (mut start, mut bytes) = (errors.take(COMPLAINT_BYTES), Vec::new());
        start.read_to_end(&mut bytes).await?;
        tokio::io::copy(&mut start.into_inner(), &mut tokio::io::sink()).await?;
        anyhow::Ok(String::from_utf8_lossy(&bytes).trim().replace('\n', " "))
    };
    let finish = async {
        let (found, complaint) = tokio::join!(read(output), complain);
        let (status, complaint) = (child.wait().await?, complaint?);
        let found =
            found.with_context(|| format!("cannot read what {program} printed. {complaint}"))?;
        if !status.success() {
            bail!("{program} failed: {complaint}");
        }
        Ok(found)
    };
    timeout(PATIENCE, finish)
        .await
        .with_context(|| format!("{program} took over {} s", PATIENCE.as_secs()))?
}
