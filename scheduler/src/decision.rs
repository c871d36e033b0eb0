//! What a pass did. `report::words` puts it into sentences.

use crate::Millis;
use crate::job::{JobId, Right};
use crate::site::{HostIndex, PoolIndex, TeamIndex};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub job: JobId,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// GPUs are held for it until the work on them has left.
    Claimed {
        right: Right,
        pool: PoolIndex,
        gpus: u32,
        ready_at: Millis,
    },
    /// What was held for it failed, left its quota, or went to a guaranteed request.
    ClaimDropped,
    Started {
        reserved: bool,
        pool: PoolIndex,
        gpus: u32,
        /// Of each.
        thousandths: u32,

        waited: Millis,
    },
    Promoted,
    Grew {
        hosts: usize,
    },
    /// With `keeps_hosts` above zero, it only shrinks.
    Notice {
        cause: Cause,
        keeps_hosts: usize,
        grace: Millis,
    },
    Shrank {
        hosts: usize,
    },
    Requeued,
    /// Without a cause, it follows from the notice before it.
    Ended(Option<Cause>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Preempted {
        right: Right,
        by: JobId,
        team: TeamIndex,
    },
    LendLimit,
    Drained(HostIndex),
    Lost(HostIndex),
    LeaseExpired,
    TimeLimit,
    Idle,
    /// It shares a GPU with this job, which may be itself, whose budget was broken.
    Interference(JobId),
    Released,
}
