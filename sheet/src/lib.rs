//! Reads tables from CSV and XLSX files as people save them.
//!
//! A file passes through three layers: `source` splits bytes into lines of cells, `table` keeps the
//! columns that a `schema` names, and each of the `kinds` turns rows into values with the parsers in
//! `value`. `ncu` has no such table, and reads lines itself. Nothing here touches a clock, a file or the network.

mod error;
mod header;
mod kinds;
mod line;
mod ncu;
mod schema;
mod source;
mod table;
mod value;
mod wording;

pub use error::Error;
pub use kinds::host_tags::{HostTags, host_tags};
pub use kinds::jobs::{TeamFrom, jobs};
pub use kinds::price::{Price, Rate};
pub use kinds::prices::prices;
pub use kinds::quotas::{Quota, quotas};
pub use kinds::team_rules::{TeamRule, team_rules};
pub use kinds::teams::{Team, teams};
pub use kinds::trace::{Job, Trace};
pub use ncu::{KernelLoads, NCU_COMMAND, ncu};
pub use wording::SACCT_COMMAND;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of the file as it was given.
    pub bytes: usize,
    /// The size of a workbook once it is unpacked.
    pub expanded_bytes: u64,
    /// Rows below the header that are not empty.
    pub rows: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub limits: Limits,
    /// Times with no offset are in this zone.
    pub zone: chrono_tz::Tz,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rows<T> {
    /// In file order, each with the number that an editor or a spreadsheet shows for it.
    pub rows: Vec<(u64, T)>,
    /// Whole sentences on what was read, ignored and skipped.
    pub notes: Vec<String>,
}
