//! How often things are done, and how long work gets.

use gpuherd_protocol::scheduling::Reason;

/// Each is a write to the cluster, which must have room for starts and stops.
pub const MOST_EXPLAINED_IN_A_PASS: usize = 50;
/// The figures in a reason change all the time.
const REWORD_SECONDS: i64 = 300;

/// What is written on a pod or a job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Told {
    pub reason: Reason,
    /// Unix seconds.
    pub at: i64,
}

impl Told {
    pub fn is_outdated_by(&self, reason: &Reason, now: i64) -> bool {
        self.reason.code != reason.code
            || self.reason.message != reason.message && now - self.at >= REWORD_SECONDS
    }
}

/// A pass brings the notice, one sees that the work has left, and one is spare. The successor starts
/// within the reclaim time only if these come out of the grace.
pub fn overhead_seconds(interval_seconds: u32) -> u32 {
    3 * interval_seconds
}

/// What the work itself gets of its allocation's grace: never less than half.
pub fn own_grace_seconds(grace_seconds: u32, overhead_seconds: u32) -> u32 {
    grace_seconds.saturating_sub(overhead_seconds).max(grace_seconds.div_ceil(2))
}
