//! The gpuherd service. `docs/architecture.md` follows the data from an agent to a page.
//!
//! The library exists for the binary, the tests and the benchmarks. It is not a stable interface.

pub mod accounts;
pub mod advisor;
pub mod allocations;
mod api;
mod app;
mod aside;
pub mod billing;
pub mod cli;
pub mod clock;
pub mod clusters;
mod connections;
pub mod cost;
pub mod database;
pub mod demo;
mod download;
pub mod error;
mod export;
pub mod findings;
pub mod fleet;
mod format;
pub mod gate;
mod gather;
pub mod imports;
pub mod ingest;
mod installation;
mod json;
mod mcp;
mod metrics;
mod models;
pub mod money;
pub mod notify;
pub mod ownership;
mod parameters;
pub mod policies;
mod prometheus;
mod requests;
pub mod service;
pub mod sharing;
mod status;
pub mod telemetry;
mod tls;
mod upload;
mod web;
pub mod what_if;

pub use self::api::DOCUMENT as OPENAPI_DOCUMENT;
