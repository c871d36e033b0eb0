//! A filesystem that is safe to fill: a tmpfs in a mount namespace, which ends with its one process.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::Running;

const SIZE_MIB: u64 = 256;

pub struct SmallDisk {
    pub path: PathBuf,
    _holder: Running,
    _mount_point: TempDir,
}

impl SmallDisk {
    /// Needs root, or unprivileged user namespaces.
    pub fn mount() -> Self {
        let mount_point = TempDir::new().expect("a temporary folder");
        let mut unshare = Command::new("unshare");
        // Root keeps its own users, since it runs Postgres as another.
        unshare.arg("--mount").args((!nix::unistd::geteuid().is_root()).then_some("-r"));
        let script = format!(
            "mount -t tmpfs -o size={SIZE_MIB}m tmpfs \"$0\" && echo mounted && exec sleep 1h"
        );
        let mut holder =
            Running::start(unshare.args(["sh", "-c", &script]).arg(mount_point.path()));
        holder.printed_after("mounted");
        let path = format!("/proc/{}/root{}", holder.id(), mount_point.path().display()).into();
        Self { path, _holder: holder, _mount_point: mount_point }
    }

    /// Takes whatever is free now.
    pub fn fill(&self) {
        let ballast = File::options().create(true).append(true).open(self.path.join("ballast"));
        let mut zeros = io::Read::take(io::repeat(0), SIZE_MIB << 20);
        let outcome = io::copy(&mut zeros, &mut ballast.expect("a file"));
        assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::StorageFull));
    }

    pub fn free(&self) {
        fs::remove_file(self.path.join("ballast")).expect("it was filled");
    }
}
