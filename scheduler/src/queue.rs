//! Waiting jobs, in a line for each team and shape. A pass looks only at the head of each line, so
//! its cost follows the kinds of work that wait and not their number.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gpuherd_protocol::scheduling::Class;

use crate::Millis;
use crate::job::{Job, JobId, Shape};
use crate::site::TeamIndex;

/// A job's order within its team. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub priority: Reverse<i32>,
    pub submitted: Millis,
    pub job: JobId,
}

impl Rank {
    pub fn of(job: &Job) -> Self {
        Self { priority: Reverse(job.priority), submitted: job.submitted, job: job.id }
    }
}

#[derive(Clone)]
pub struct Queue(Vec<BTreeMap<Arc<Shape>, BTreeSet<Rank>>>);

impl Queue {
    pub fn new(teams: usize) -> Self {
        Self(vec![BTreeMap::new(); teams])
    }

    pub fn insert(&mut self, job: &Job) {
        self.0[job.team].entry(Arc::clone(&job.shape)).or_default().insert(Rank::of(job));
    }

    pub fn remove(&mut self, job: &Job) {
        let lines = &mut self.0[job.team];
        let Some(line) = lines.get_mut(&job.shape) else { return };
        line.remove(&Rank::of(job));
        if line.is_empty() {
            lines.remove(&job.shape);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(BTreeMap::is_empty)
    }

    /// Whether any job could use what is not its team's.
    pub fn has_borrowers(&self) -> bool {
        self.0.iter().flat_map(BTreeMap::keys).any(|shape| shape.class != Class::Reserved)
    }

    pub fn len(&self, team: TeamIndex) -> usize {
        self.0[team].values().map(BTreeSet::len).sum()
    }

    /// Each with its length.
    pub fn lines(&self) -> impl Iterator<Item = (TeamIndex, &Shape, usize)> {
        let teams = self.0.iter().enumerate();
        teams.flat_map(|(team, own)| {
            own.iter().map(move |(shape, line)| (team, &**shape, line.len()))
        })
    }

    pub fn heads(&self, team: TeamIndex) -> impl Iterator<Item = (&Shape, Rank)> {
        self.0[team].iter().filter_map(|(shape, line)| Some((&**shape, *line.first()?)))
    }

    pub fn head(&self, team: TeamIndex, shape: &Shape) -> Option<Rank> {
        self.0[team].get(shape)?.first().copied()
    }

    /// How many of its team's jobs come before it.
    pub fn ahead_of(&self, job: &Job) -> usize {
        self.0[job.team].values().map(|line| line.range(..Rank::of(job)).count()).sum()
    }
}
