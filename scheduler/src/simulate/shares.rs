//! Divides a fleet among teams.

use std::collections::BinaryHeap;

use gpuherd_protocol::scheduling::Settings;

use super::replay::{Options, Policy, site};
use super::trace::Trace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fleet {
    pub hosts: u32,
    pub gpus_per_host: u32,
}

impl Fleet {
    /// Of whole hosts, and so of at least that many.
    pub fn of(gpus: u32, gpus_per_host: u32) -> Self {
        Self { hosts: gpus.div_ceil(gpus_per_host), gpus_per_host }
    }

    pub fn gpus(self) -> u32 {
        self.hosts * self.gpus_per_host
    }

    /// Why these quotas do not pack into it, if they do not.
    pub fn overbooking(self, quotas: &[u32]) -> Option<String> {
        let Self { hosts, gpus_per_host } = self;
        let trace = Trace { hosts, gpus_per_host, teams: Vec::new(), jobs: Vec::new() };
        let mut site = site(&trace, Options::usual(Policy::Shared, Settings::default()));
        site.pools[0].model = "the fleet".into();
        site.overbooking(0, quotas)
    }

    /// All of it, in proportion to the weights, with no team under its floor if the floors fit. It deals
    /// whole hosts where there are enough, and otherwise the largest pieces that pack.
    pub(super) fn divide(self, weights: &[f64], floors: &[u32]) -> Vec<u32> {
        let wanted = 2 * weights.iter().filter(|&&weight| weight > 0.0).count() as u32;
        let halves =
            |&piece: &u32| (piece % 2 == 0 && self.gpus() / piece < wanted).then_some(piece / 2);
        let pieces = Vec::from_iter(std::iter::successors(Some(self.gpus_per_host), halves));
        let mut finest_first = pieces.into_iter().rev().map(|piece| {
            let floors = Vec::from_iter(floors.iter().map(|floor| floor.div_ceil(piece) * piece));
            let fit =
                floors.iter().map(|&floor| u64::from(floor)).sum::<u64>() <= self.gpus().into();
            deal(if fit { floors } else { vec![0; weights.len()] }, weights, self.gpus(), piece)
        });
        finest_first.find(|quotas| self.overbooking(quotas).is_none()).unwrap_or_default()
    }
}

/// Sainte-Laguë's method: each piece goes to whoever has the most weight for what it would then have.
pub(super) fn deal(mut shares: Vec<u32>, weights: &[f64], gpus: u32, piece: u32) -> Vec<u32> {
    // Numbers that are not negative sort as their bits do.
    let claim = |team: usize, share: u32| {
        ((weights[team] / f64::from(2 * share + piece)).to_bits(), std::cmp::Reverse(team))
    };
    let mut claims =
        BinaryHeap::from_iter(shares.iter().enumerate().map(|(team, &share)| claim(team, share)));
    let mut left = gpus.saturating_sub(shares.iter().sum());
    while let Some((_, std::cmp::Reverse(team))) = claims.pop().filter(|_| left > 0) {
        shares[team] += piece.min(left);
        left -= piece.min(left);
        claims.push(claim(team, shares[team]));
    }
    shares
}
