//! The advisor on sharing, and each profile's page.

mod advisor;
pub mod links;
mod profile;

use axum::Router;
use axum::routing::{get, post};
use gpuherd_protocol::sharing::Resource;

use super::link::SHARING;
use crate::app::App;

pub fn router() -> Router<App> {
    Router::new()
        .route(SHARING, get(advisor::show))
        .route(links::PROFILE, get(profile::show).post(profile::add_export))
        .route("/workloads/sharing/delete", post(profile::delete))
}

pub fn times(slowdown: impl std::borrow::Borrow<f64>) -> String {
    format!("{:.2}×", slowdown.borrow())
}

/// What 100% of it is, and how running out hurts.
pub fn meaning(resource: &Resource) -> &'static str {
    match resource {
        Resource::BlockScheduler => {
            "Room on the SMs for threads. A neighbour's kernel waits until some is free."
        }
        Resource::WarpScheduler => "The four instructions that an SM can issue in a cycle.",
        Resource::Fp32Pipeline => "The units for single-precision arithmetic.",
        Resource::Fp64Pipeline => "The units for double-precision arithmetic.",
        Resource::TensorPipeline => "The units that multiply matrices.",
        Resource::L1Cache => {
            "Each SM's own cache. This is its traffic; only a probe shows what a neighbour evicts."
        }
        Resource::SharedMemory => "The 32 banks of each SM's scratch memory.",
        Resource::L2Cache => {
            "The cache that all SMs share. This is its traffic; only a probe shows what a neighbour evicts."
        }
        Resource::MemoryBandwidth => "The one path from all SMs to GPU memory.",
    }
}
