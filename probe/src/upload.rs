//! Sends a result to gpuherd.

use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Context, Result, ensure};
use gpuherd_client::Client;
use gpuherd_protocol::sharing::ProbeUpload;

use crate::cli::UploadFlags;
use crate::terminal;

/// A result is a few kilobytes.
const FILE_BYTES: u64 = 1 << 20;

pub fn send(client: &Client, upload: &ProbeUpload) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(client.upload_probe(upload))?;
    terminal::say(&format!("Uploaded to the profile {}.", upload.profile));
    Ok(())
}

pub fn from_file(flags: UploadFlags) -> Result<()> {
    let name = flags.file.display();
    let file = File::open(&flags.file).with_context(|| format!("cannot read {name}"))?;
    let mut upload: ProbeUpload = serde_json::from_reader(BufReader::new(file.take(FILE_BYTES)))
        .with_context(|| format!("{name} is not what `gpuherd-probe run --json` prints"))?;
    upload.profile = flags.profile.unwrap_or(upload.profile);
    ensure!(!upload.profile.is_empty(), "{name} names no profile; pass --profile PROFILE_NAME");
    send(&flags.connection.client()?, &upload)
}
