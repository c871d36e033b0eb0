//! Quotas shaped like hosts. Eight scattered GPUs cannot run an eight-GPU job, so a quota is cut into
//! **cells**: whole hosts, and a part of one for the remainder. A cell is bound to a real host only
//! while reserved work is in it, and the unbound cells must always pack into the room that is left.

mod cutting;
mod packing;

use std::collections::BTreeMap;

pub use self::cutting::cut;
pub use self::packing::packs;

/// How many cells, or how many hosts' rooms, there are of each size in GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sizes(BTreeMap<u32, u32>);

impl Sizes {
    pub fn add(&mut self, size: u32, count: u32) {
        if size > 0 && count > 0 {
            *self.0.entry(size).or_default() += count;
        }
    }

    /// Takes up to `count`, and returns how many there were.
    pub fn take(&mut self, size: u32, count: u32) -> u32 {
        let Some(own) = self.0.get_mut(&size) else { return 0 };
        let taken = count.min(*own);
        *own -= taken;
        if *own == 0 {
            self.0.remove(&size);
        }
        taken
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Distinct, from `least` up.
    pub fn at_least(&self, least: u32) -> impl DoubleEndedIterator<Item = u32> {
        self.0.range(least..).map(|(&size, _)| size)
    }

    /// Each size with its count, smallest first.
    pub fn counts(&self) -> impl DoubleEndedIterator<Item = (u32, u32)> {
        self.0.iter().map(|(&size, &count)| (size, count))
    }

    pub fn gpus(&self) -> u64 {
        self.counts().map(|(size, count)| u64::from(size) * u64::from(count)).sum()
    }

    /// The GPUs that these cells would lack if each went where it lacks least.
    pub fn unmet_by(&self, rooms: &Self) -> u32 {
        let (mut rooms, mut unmet) = (rooms.clone(), 0);
        for (cell, count) in self.counts().rev() {
            for _ in 0..count - rooms.take(cell, count) {
                let room =
                    rooms.at_least(cell).next().or(rooms.at_least(0).next_back()).unwrap_or(0);
                rooms.fill(room, cell);
                unmet += cell.saturating_sub(room);
            }
        }
        unmet
    }

    /// Puts a cell into the smallest of these rooms that takes it.
    fn fill_best(&mut self, cell: u32) -> bool {
        let Some(room) = self.at_least(cell).next() else { return false };
        self.fill(room, cell);
        true
    }

    pub fn fill(&mut self, room: u32, cell: u32) {
        self.take(room, 1);
        self.add(room.saturating_sub(cell), 1);
    }
}

impl FromIterator<u32> for Sizes {
    fn from_iter<I: IntoIterator<Item = u32>>(sizes: I) -> Self {
        let mut all = Self::default();
        sizes.into_iter().for_each(|size| all.add(size, 1));
        all
    }
}
