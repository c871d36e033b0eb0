//! Predicts what workloads on one GPU do to each other. `docs/sharing.md` gives the model and its limits.

mod counters;
mod estimate;
mod mig;
mod predict;
mod profile;
mod proposal;

pub use self::estimate::{Contention, Estimate};
pub use self::mig::Slice;
pub use self::predict::{Gpu, Memory, Outcome, Prediction, outcomes, predict};
pub use self::profile::{Profile, Response, Sharer};
pub use self::proposal::{Proposal, propose};
