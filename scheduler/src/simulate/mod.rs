//! Replays a trace of jobs through the planner.

mod guarantee;
mod replay;
mod score;
mod shares;
mod study;
mod trace;

pub use self::replay::{Attempt, Halt, Options, Policy, Progress, Replay, replay};
pub use self::score::{Score, TeamScore};
pub use self::shares::Fleet;
pub use self::study::{Outcome, Scenario, Study};
pub use self::trace::{Trace, TraceJob, TraceTeam};
