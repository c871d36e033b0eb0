//! The order in which waiting jobs are tried, and a bound on the tries that lead nowhere.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use rustc_hash::FxHashSet;

use super::{EFFORT, Planner};
use crate::Millis;
use crate::job::{JobId, Right, Shape};
use crate::queue::Rank;
use crate::site::{PoolIndex, TeamIndex};

/// Which team goes next. The least goes first.
pub(super) type Turn = (u64, i64, JobId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Reserve,
    Borrow(PoolIndex),
    Review(PoolIndex, Right),
}

/// How a planner spreads its work over passes. A new one can take it over, or start without it.
#[derive(Clone, Debug, Default)]
pub struct Pace {
    pub(super) next_review: Millis,
    /// For each step that ran out of effort, the jobs that sit out until the rest have had a try.
    resting: BTreeMap<Step, FxHashSet<JobId>>,
}

impl Pace {
    /// Jobs that might start have not been tried yet.
    pub(super) fn is_behind(&self) -> bool {
        self.resting.keys().any(|step| !matches!(step, Step::Review(..)))
    }

    pub(super) fn forget(&mut self, step: Step) {
        self.resting.remove(&step);
    }
}

impl Planner {
    /// Offers each team's best waiting job to `admit`, in the order of `turn`. A job that is refused
    /// takes its line with it, and those in other lines may pass it.
    pub(super) fn serve(
        &mut self,
        step: Step,
        takes_part: impl Fn(&Self, TeamIndex, &Shape, Rank) -> bool,
        turn: impl Fn(&Self, TeamIndex, Rank) -> Turn,
        admit: impl Fn(&mut Self, JobId) -> bool,
    ) {
        let mut resting = self.pace.resting.remove(&step).unwrap_or_default();
        let (mut teams, mut heads) = (BinaryHeap::new(), Vec::new());
        for team in 0..self.site().teams.len() {
            let lines = self.queue.heads(team).filter(|(_, rank)| !resting.contains(&rank.job));
            let lines = lines.filter(|&(shape, rank)| takes_part(self, team, shape, rank));
            let own = BinaryHeap::from_iter(lines.map(|(_, rank)| Reverse(rank)));
            if let Some(&Reverse(best)) = own.peek() {
                teams.push(Reverse((turn(self, team, best), team, heads.len())));
                heads.push(own);
            }
        }
        let mut spare_effort = match step {
            Step::Reserve => 5 * EFFORT,
            Step::Borrow(_) => 5 * EFFORT / self.ledger.pools.len() as isize,
            Step::Review(..) => 2 * EFFORT / self.ledger.pools.len() as isize,
        };
        let mut refused = Vec::new();
        while let Some(Reverse((_, team, at))) = teams.pop() {
            let Some(Reverse(Rank { job: id, .. })) = heads[at].pop() else { continue };
            if spare_effort < 0 {
                resting.extend(refused);
                self.pace.resting.insert(step, resting);
                return;
            }
            let effort = self.effort;
            if admit(self, id) {
                let shape = &self.jobs[&id].shape;
                let next = self.queue.head(team, shape);
                heads[at]
                    .extend(next.filter(|&rank| takes_part(self, team, shape, rank)).map(Reverse));
            } else {
                refused.push(id);
                spare_effort -= effort - self.effort;
            }
            // An eviction's search can look at the whole pool even when it succeeds.
            if matches!(step, Step::Review(..)) && refused.last() != Some(&id) {
                spare_effort -= effort - self.effort;
            }
            if let Some(&Reverse(best)) = heads[at].peek() {
                teams.push(Reverse((turn(self, team, best), team, at)));
            }
        }
    }

    pub(super) fn by_age(&self, _: TeamIndex, rank: Rank) -> Turn {
        (0, rank.submitted, rank.job)
    }
}
