//! Runs the real programs, for the end-to-end tests and the benchmarks.

mod agent;
mod browser;
mod data_dir;
mod http;
mod identity_provider;
mod kube_api;
mod kubelet;
mod link;
mod programs;
mod prometheus;
mod receivers;
mod server;
mod slurm;
mod small_disk;
mod visitor;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use self::agent::Agent;
pub use self::browser::{Browser, key};
pub use self::data_dir::data_dir;
pub use self::http::{Api, Reply};
pub use self::identity_provider::IdentityProvider;
pub use self::kube_api::KubeApi;
pub use self::kubelet::Kubelets;
pub use self::link::Link;
pub use self::programs::{Program, Running, free_port, python_tool, repository};
pub use self::prometheus::{History, Prometheus};
pub use self::receivers::{Alertmanager, MailServer, Received, Receiver};
pub use self::server::{ADMIN_TOKEN, STORED_SAMPLES, Server};
pub use self::slurm::Slurm;
pub use self::small_disk::SmallDisk;
pub use self::visitor::{EMAIL, PASSWORD, Visitor};
pub use gpuherd_client::install_crypto;

/// Generous, since it is reached only when a test fails.
const PATIENCE: Duration = Duration::from_secs(120);

/// Looks again and again until what it sees passes the check, and returns that.
#[track_caller]
pub fn eventually<T: Debug>(look: impl FnMut() -> T, check: impl Fn(&T) -> bool) -> T {
    wait(PATIENCE, Duration::from_millis(50), look, check)
}

/// The same for what the rules find in a large fleet, where a busy machine has them rest 90 s between passes.
#[track_caller]
pub fn after_some_passes<T: Debug>(look: impl FnMut() -> T, check: impl Fn(&T) -> bool) -> T {
    wait(4 * PATIENCE, Duration::from_secs(1), look, check)
}

#[track_caller]
fn wait<T: Debug>(
    patience: Duration,
    pause: Duration,
    mut look: impl FnMut() -> T,
    check: impl Fn(&T) -> bool,
) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if check(&seen) {
            return seen;
        }
        assert!(started.elapsed() < patience, "gave up waiting; last saw {seen:#?}");
        std::thread::sleep(pause);
    }
}
