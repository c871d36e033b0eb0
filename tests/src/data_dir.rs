//! Data directories whose Postgres is already initialised. A copy is much quicker than `initdb`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use gpuherd::database::EmbeddedPostgres;
use tempfile::TempDir;

use crate::Program;

/// Made anew in each run, since that may be on another version of Postgres.
static PATTERN: LazyLock<PathBuf> = LazyLock::new(|| {
    let dir = Program::Server.path().with_file_name("postgres-pattern");
    fs::remove_dir_all(&dir).ok();
    let initialise = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime").block_on(async {
            EmbeddedPostgres::start(&dir).await.expect("Postgres starts").stop().await;
        });
    };
    // The caller may be in a runtime.
    std::thread::scope(|scope| scope.spawn(initialise).join()).expect("it is initialised");
    dir.join("postgres")
});

pub fn data_dir() -> TempDir {
    let dir = TempDir::new().expect("a temporary folder");
    let copied = Command::new("cp").arg("-pR").arg(&*PATTERN).arg(dir.path()).status();
    assert!(copied.expect("cp runs").success(), "the database was not copied");
    dir
}
