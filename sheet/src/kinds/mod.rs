//! One module for each kind of table.

pub mod host_tags;
pub mod jobs;
pub mod price;
mod price_clashes;
mod price_columns;
pub mod prices;
pub mod quotas;
pub mod sacct;
mod tags;
pub mod team_rules;
pub mod teams;
mod totals;
pub mod trace;

/// Far past any fleet, and small enough that sums of a few cannot overflow.
const MOST_GPUS: u32 = 10_000_000;
