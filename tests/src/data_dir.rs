//! Data directories whose Postgres is already initialised. A copy is much quicker than `initdb`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use gpuherd::database::EmbeddedPostgres;
use tempfile::TempDir;

use crate::Program;

/// Made anew in each run, since that may be on another version of Postgres. The lock keeps other runs out of it.
static PATTERN: LazyLock<(PathBuf, File)> = LazyLock::new(|| {
    let claim = |number: u8| {
        let dir = Program::Server.path().with_file_name(format!("postgres-pattern-{number}"));
        let lock = File::create(dir.with_extension("lock")).expect("a file for the lock");
        lock.try_lock().is_ok().then_some((dir, lock))
    };
    let (dir, lock) = (0..=u8::MAX).find_map(claim).expect("a folder that no other run has");
    fs::remove_dir_all(&dir).ok();
    let initialise = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime").block_on(async {
            EmbeddedPostgres::start(&dir).await.expect("Postgres starts").stop().await;
        });
    };
    // The caller may be in a runtime.
    std::thread::scope(|scope| scope.spawn(initialise).join()).expect("it is initialised");
    (dir.join("postgres"), lock)
});

pub fn data_dir() -> TempDir {
    let dir = TempDir::new().expect("a temporary folder");
    let copied = Command::new("cp").arg("-pR").arg(&PATTERN.0).arg(dir.path()).status();
    assert!(copied.expect("cp runs").success(), "the database was not copied");
    dir
}
