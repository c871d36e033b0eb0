//! What every child is told: which GPU, and where to look for MPS.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

pub struct Site {
    pub uuid: String,
    /// Private, so that the children can attach to no other daemon, and nobody else to ours.
    folder: TempDir,
}

impl Site {
    pub fn new(uuid: &str) -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("gpuherd-probe-").permissions(Permissions::from_mode(0o700));
        let folder = builder.tempdir().context("cannot make a temporary folder")?;
        Ok(Self { uuid: uuid.to_owned(), folder })
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // By UUID, since MPS numbers its GPUs anew.
        command.env("CUDA_VISIBLE_DEVICES", &self.uuid);
        command.env("CUDA_MPS_PIPE_DIRECTORY", self.folder.path());
        command.env("CUDA_MPS_LOG_DIRECTORY", self.folder.path());
        command
    }

    /// For the daemon and the stressor, which a limit meant for the workload must not hold back.
    pub fn unlimited_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command(program);
        command.env_remove("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
        command.env_remove("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT");
        command.env_remove("CUDA_LAUNCH_BLOCKING");
        command
    }
}
