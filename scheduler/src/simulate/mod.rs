//! Replays a trace of jobs through the planner.

mod guarantee;
mod replay;
mod score;
mod trace;

pub use self::replay::{Attempt, Options, Policy, Replay, replay};
pub use self::score::{Score, TeamScore};
pub use self::trace::{Trace, TraceError, TraceJob, TraceTeam};
