//! The kinds of work that are asked for, and how much of a host's free capacity they could not use.
//! The measure is that of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023).

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::gpus::{Resources, WHOLE};
use crate::job::Shape;

/// The rarest kinds cost time and change little.
const COVERED_PERCENT: u64 = 95;
const MOST_KINDS: usize = 128;

/// Empty where nobody asks for fractions. Best fit then does as well, and needs no search.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mix {
    /// Each with its count.
    kinds: Vec<(Kind, u64)>,
}

/// What one job needs of one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    gpus: u32,
    thousandths: u32,
    resources: Resources,
}

/// What a host has left.
#[derive(Clone, Debug, Default)]
pub(crate) struct Room {
    pub whole_gpus: u32,
    /// The thousandths left on each shared GPU.
    pub rests: Vec<u32>,
    pub resources: Resources,
}

impl Mix {
    pub fn of<'a>(shapes: impl IntoIterator<Item = &'a Shape>) -> Self {
        let mut counts = BTreeMap::<Kind, u64>::new();
        for shape in shapes {
            let kind = Kind {
                gpus: shape.gpus_per_host,
                thousandths: shape.thousandths(),
                resources: shape.resources,
            };
            *counts.entry(kind).or_default() += 1;
        }
        if counts.keys().all(|kind| kind.thousandths == WHOLE) {
            return Self::default();
        }
        let mut left = (counts.values().sum::<u64>() * COVERED_PERCENT).div_ceil(100);
        let mut kinds = Vec::from_iter(counts);
        kinds.sort_by_key(|&(_, count)| Reverse(count));
        kinds.retain(|&(_, count)| {
            let is_needed = left > 0;
            left = left.saturating_sub(count);
            is_needed
        });
        kinds.truncate(MOST_KINDS);
        Self { kinds }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    /// The thousandths of a GPU here that the next job is expected to find of no use.
    pub(crate) fn stranded(&self, room: &Room) -> f64 {
        let in_pieces: u32 = room.rests.iter().sum();
        let all = room.whole_gpus * WHOLE + in_pieces;
        let (mut stranded, mut jobs) = (0, 0);
        for &(Kind { gpus, thousandths, resources }, count) in &self.kinds {
            let too_small: u32 = room.rests.iter().filter(|&&rest| rest < thousandths).sum();
            let fits = (room.whole_gpus >= gpus || too_small < in_pieces)
                && resources.milli_cpus <= room.resources.milli_cpus
                && resources.memory_bytes <= room.resources.memory_bytes;
            stranded += count * u64::from(if fits && gpus > 0 { too_small } else { all });
            jobs += count;
        }
        stranded as f64 / jobs.max(1) as f64
    }
}
