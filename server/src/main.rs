use std::process::ExitCode;

use clap::Parser;
use gpuherd::cli::Cli;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// A query allocates thousands of columns on one thread and frees them on another, at which the C
/// library's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    // sqlx would log each slow statement in full, and every notice from Postgres.
    let levels = Targets::new().with_default(Level::INFO).with_target("sqlx", Level::ERROR);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(lines).with(levels).init();

    match cli.run().await {
        Ok(code) => code,
        Err(error) => {
            eprintln!("gpuherd: {error:#}");
            ExitCode::FAILURE
        }
    }
}
