//! Holds this version to each release in `tests/releases`: its flags, its routes, and what it stored.

mod interface;
mod record;
mod stored;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use gpuherd_tests::repository;
use serde::de::DeserializeOwned;

const HELP: &str = "help.txt";
const OPENAPI: &str = "openapi.json";
const BACKUP: &str = "backup.zst";
const SPOOL: &str = "spool";
const BATCH: &str = "batch.json";
const FIGURES: &str = "figures.json";

/// Begins each command's page in [`HELP`].
const PROMPT: &str = "$ ";

/// Their folders. `make release-snapshot` first adds this version's.
static RELEASES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let dir = repository().join("tests/releases");
    if std::env::var_os("RECORD_RELEASE").is_some() {
        record::all(&dir.join(env!("CARGO_PKG_VERSION")));
    }
    let releases = Vec::from_iter(fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!releases.is_empty());
    releases
});

fn read_json<T: DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Without the lock, which no agent then holds.
fn copy_spool(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name()) {
        if name != "lock" {
            fs::copy(from.join(&name), to.join(&name)).unwrap();
        }
    }
}
