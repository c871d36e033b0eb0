use std::process::ExitCode;

/// A query allocates thousands of columns on one thread and frees them on another, at which the C
/// library's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    match gpuherd::cli::run().await {
        Ok(code) => code,
        Err(error) => {
            eprintln!("gpuherd: {error:#}");
            ExitCode::FAILURE
        }
    }
}
