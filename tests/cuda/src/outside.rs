//! The files through which a test steers and watches this, in `GPUHERD_TEST_CUDA_FOLDER`.
//!
//! | File | Meaning |
//! |---|---|
//! | `old-driver`, `no-mps`, `no-overlap`, `fault` | If it is there, the driver has that defect |
//! | `workload` | If it is there, kernels run at half speed |
//! | `stressor` | Written here while launches are queued: the process, kernel, blocks and threads |
//! | `batches` | Written here: a byte for each event that was recorded |

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::{env, process};

fn path(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("GPUHERD_TEST_CUDA_FOLDER").expect("the test's folder")).join(name)
}

pub fn has(name: &str) -> bool {
    path(name).exists()
}

pub fn note_busy(kernel: &str, blocks: u32, threads: u32) {
    _ = fs::write(path("stressor"), format!("{} {kernel} {blocks} {threads}\n", process::id()));
}

pub fn note_idle() {
    _ = fs::remove_file(path("stressor"));
}

pub fn note_batch() {
    let file = OpenOptions::new().create(true).append(true).open(path("batches"));
    _ = file.and_then(|mut file| file.write_all(b"."));
}

/// Like the driver, it says nothing if there is no daemon.
pub fn attach_to_mps() {
    let Some(pipes) = env::var_os("CUDA_MPS_PIPE_DIRECTORY").map(PathBuf::from) else { return };
    if pipes.join("control").exists() && !has("no-mps") {
        _ = fs::write(pipes.join(format!("client.{}", process::id())), "");
    }
}
