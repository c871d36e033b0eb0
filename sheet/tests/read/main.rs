//! The public API, on files as people save them.
#![expect(clippy::unwrap_used, reason = "a failed set-up should fail the test")]

mod hostile;
mod jobs;
mod ncu;
mod prices;
mod sacct;
mod saved;
mod tables;
mod values;
mod workbooks;

use std::fmt::Debug;

use chrono::{DateTime, Utc};
use gpuherd_sheet::{Error, Limits, Options, Rows};

const OPTIONS: Options = Options {
    limits: Limits { bytes: 1 << 20, expanded_bytes: 1 << 20, rows: 1_000 },
    zone: chrono_tz::UTC,
};

fn values<T>(rows: Rows<T>) -> Vec<T> {
    rows.rows.into_iter().map(|(_, value)| value).collect()
}

fn utc(text: &str) -> Option<DateTime<Utc>> {
    Some(format!("{text}:00Z").parse().expect("a time like 2026-03-04T10:00"))
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, Error>, beginning: &str) {
    let message = result.expect_err(beginning).to_string();
    assert!(message.starts_with(beginning), "{message}\ndoes not begin with\n{beginning}");
}
