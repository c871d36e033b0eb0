//! Finds PostgreSQL's server programs on this machine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, anyhow};

pub const OLDEST_VERSION: i32 = 15;

/// A folder of versions, and how each version's folder begins: Debian, RHEL, SUSE and Homebrew.
const PACKAGED: [(&str, &str); 5] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/usr/lib", "postgresql"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
];

/// The folder with `initdb` and `postgres`: of the version that wrote the data, else the newest.
pub fn find(data_version: Option<i32>) -> Result<PathBuf> {
    let found = candidates().into_iter().filter_map(|dir| Some((version(&dir)?, dir)));
    let fits = |version: i32| data_version.map_or(version >= OLDEST_VERSION, |own| own == version);
    let best = found.filter(|&(version, _)| fits(version)).max_by_key(|&(version, _)| version);
    best.map(|(_, dir)| dir).ok_or_else(|| match data_version {
        Some(version) => anyhow!(
            "the data directory was written by PostgreSQL {version}, which is not installed; \
             install that version, or set GPUHERD_POSTGRES_BIN to the folder with its programs"
        ),
        None => anyhow!(
            "PostgreSQL {OLDEST_VERSION} or later is not installed. Install it (`apt install \
             postgresql`, `dnf install postgresql-server` or `brew install postgresql`), set \
             GPUHERD_POSTGRES_BIN to the folder with its programs, or set DATABASE_URL"
        ),
    })
}

fn candidates() -> Vec<PathBuf> {
    if let Some(dir) = env::var_os("GPUHERD_POSTGRES_BIN") {
        return Vec::from_iter(fs::canonicalize(dir));
    }
    let mut dirs: Vec<PathBuf> =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    for (parent, prefix) in PACKAGED {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let versions = entries.filter(|e| e.file_name().to_string_lossy().starts_with(prefix));
        dirs.extend(versions.map(|entry| entry.path().join("bin")));
    }
    dirs.retain(|dir| dir.is_absolute());
    dirs
}

fn version(dir: &Path) -> Option<i32> {
    dir.join("initdb").is_file().then_some(())?;
    let output = Command::new(dir.join("postgres")).arg("--version").output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}
