//! Decides who gets which GPUs. Nothing here reads a database, a clock or the network: a [`Planner`]
//! is made from a [`Snapshot`], is told the time, and answers with decisions. `docs/scheduling.md`
//! gives the rules.
//!
//! Each module imports only from those listed before it: `sharing`, `gpus`, `quota`, `site`, `job`,
//! `decision`, `ledger`, `queue`, `mix`, `knowledge`, `plan`, `report`, `simulate`.

mod decision;
mod gpus;
mod job;
mod knowledge;
mod ledger;
mod mix;
mod plan;
mod queue;
mod quota;
mod report;
pub mod sharing;
pub mod simulate;
mod site;

pub use decision::{Action, Cause, Decision};
pub use gpus::{GpuSet, Resources, WHOLE};
pub use job::{Fraction, Job, JobId, Part, Phase, Right, Shape, Status};
pub use knowledge::{Knowledge, Pairing};
pub use mix::Mix;
pub use plan::{Pace, Planner, RecentUse, Snapshot};
pub use report::{Preview, words};
pub use site::{Host, HostIndex, PoolIndex, PoolName, Site, TeamIndex};

/// A time on the caller's clock, or a duration.
pub type Millis = i64;

pub fn millis(seconds: u32) -> Millis {
    Millis::from(seconds) * 1_000
}
