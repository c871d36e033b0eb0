//! Amounts of one host.

use std::iter::Sum;
use std::ops::{Add, BitAnd, BitOr, BitOrAssign, Sub};

/// Bookings are in thousandths of a GPU.
pub const WHOLE: u32 = 1_000;

/// Some of one host's GPUs, by their places in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuSet(u64);

impl GpuSet {
    /// A host's further GPUs are not scheduled.
    pub const CAPACITY: usize = u64::BITS as usize;

    pub fn first(count: u32) -> Self {
        Self(1_u64.checked_shl(count).map_or(u64::MAX, |past| past - 1))
    }

    pub fn only(place: usize) -> Self {
        Self::from_iter([place])
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Up to `count` of them.
    #[must_use]
    pub fn lowest(self, count: u32) -> Self {
        self.places().take(count as usize).collect()
    }

    pub fn places(self) -> impl Iterator<Item = usize> {
        let rest = std::iter::successors(Some(self.0), |bits| Some(bits & bits.wrapping_sub(1)));
        rest.take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros() as usize)
    }
}

impl FromIterator<usize> for GpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(places: I) -> Self {
        let places = places.into_iter().filter(|&place| place < Self::CAPACITY);
        Self(places.fold(0, |bits, place| bits | 1 << place))
    }
}

impl BitAnd for GpuSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for GpuSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for GpuSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Sub for GpuSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// What work takes of a host beside its GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    pub milli_cpus: u64,
    pub memory_bytes: u64,
}

impl Resources {
    pub fn is_nothing(self) -> bool {
        self == Self::default()
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            milli_cpus: self.milli_cpus.saturating_add(other.milli_cpus),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
        }
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}
