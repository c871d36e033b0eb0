//! Tests of the whole product: real programs, real sockets and a real Postgres.
#![allow(clippy::unwrap_used)]

mod access;
mod agent;
mod api;
mod bad_input;
mod browser;
mod connectors;
mod costs;
mod demo;
mod docs;
mod drill;
mod end_to_end;
mod faults;
mod findings;
mod fixtures;
mod fleet;
mod gpu_check;
mod helm;
mod hours;
mod imports;
mod intake;
mod mcp;
mod operations;
mod pages;
mod prometheus;
mod retention;
mod rollups;
mod scheduler;
mod sharing;
mod site;
mod standby;
mod tls;
mod what_if;
mod workloads;
