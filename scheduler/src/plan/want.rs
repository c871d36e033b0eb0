//! What a search for a place is given, and what it gives back.

use std::ops::Add;

use crate::Millis;
use crate::job::{Job, Part, Right};
use crate::ledger::Undo;
use crate::site::PoolIndex;

/// A job, and the terms on which it is being placed.
#[derive(Clone)]
pub(super) struct Want {
    /// With no parts, and reserved if it is to be placed within its quota.
    pub job: Job,
    pub pool: PoolIndex,
    /// Without one, only free GPUs will do.
    pub right: Option<Right>,
    /// What its team borrowed before this search.
    pub borrowed: u32,
    /// A limit keeps it from free GPUs, so it must take all from its victims.
    pub spares_free: bool,
}

#[derive(Default)]
pub(super) struct Found {
    pub parts: Vec<Part>,
    pub cost: Cost,
    pub undo: Undo,
}

/// Compared field by field, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    /// Victims that have had their share of evictions.
    pub over_cap: u32,
    /// All the GPUs of the jobs that must stop, on whichever host.
    pub evicted_gpus: u32,
    pub victims: u32,
    pub shrunk_gpus: u32,
    pub priority: i64,
    /// Until the victims may get notice, or have left if they have had it.
    pub delay: Millis,
    /// GPU time since they started, which bounds what they lose.
    pub work: Millis,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            over_cap: self.over_cap + other.over_cap,
            evicted_gpus: self.evicted_gpus + other.evicted_gpus,
            victims: self.victims + other.victims,
            shrunk_gpus: self.shrunk_gpus + other.shrunk_gpus,
            priority: self.priority + other.priority,
            delay: self.delay + other.delay,
            work: self.work.saturating_add(other.work),
        }
    }
}
