//! What a planner can tell without changing: why a job waits, when it may start, and who has what.

mod ahead;
mod fit;
mod pools;
mod waiting;
pub mod words;

pub use self::ahead::Preview;
