//! "Do we need more GPUs?" A `question` joins a queue in `runs`. Some server's `worker` takes it up, has
//! `history` or `traces` give the jobs, and replays them through the planner for the `comparison`.

pub mod calculator;
mod comparison;
mod history;
mod outcome;
pub mod pools;
mod question;
pub mod runs;
pub mod traces;
pub mod worker;

pub use self::outcome::{Outcome, ScenarioKind, ScenarioOutcome, SuggestedQuota};
pub use self::question::{Question, ScenarioQuestion, Sharing};
