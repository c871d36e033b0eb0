//! The shipped probe, on stand-ins for the driver's two libraries and for MPS.
#![allow(clippy::unwrap_used)]

mod clean_up;
mod host;
mod refusals;
mod run;
mod selftest;
mod upload;
