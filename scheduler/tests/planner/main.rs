//! The planner through its public interface, in one binary.
#![expect(clippy::unwrap_used, reason = "a failed set-up should fail the test")]

mod borrowing;
mod chaos;
mod fractions;
mod interference;
mod lab;
mod peers;
mod placement;
mod quotas;
mod replay;
mod study;
