//! Keeps the policy for bad GPUs from taking out more than a share of any pool.

use std::collections::{BTreeMap, BTreeSet};

use crate::findings::Roster;

pub struct Breaker<'a> {
    roster: &'a Roster,
    percent: u32,
    /// Places in the roster.
    out: BTreeSet<usize>,
    /// By cluster and model.
    pools: BTreeMap<[&'a str; 2], Count>,
}

#[derive(Clone, Copy, Default)]
struct Count {
    all: u32,
    out: u32,
}

impl<'a> Breaker<'a> {
    pub fn new(roster: &'a Roster, percent: u32, out: BTreeSet<usize>) -> Self {
        let mut pools = BTreeMap::<_, Count>::new();
        for (at, _) in roster.each_gpu().filter(|(_, gpu)| roster.hosts[gpu.host].is_pooled()) {
            let count = pools.entry(pool(roster, at)).or_default();
            count.all += 1;
            count.out += u32::from(out.contains(&at));
        }
        Self { roster, percent, out, pools }
    }

    /// All of them or none. Any pool can spare one GPU, or one of a connector's hosts.
    pub fn take_out(&mut self, gpus: &[usize]) -> bool {
        let mut after = BTreeMap::<_, Count>::new();
        for &gpu in gpus.iter().filter(|gpu| !self.out.contains(gpu)) {
            let own = pool(self.roster, gpu);
            after.entry(own).or_insert(self.pools.get(&own).copied().unwrap_or_default()).out += 1;
        }
        let is_connected = gpus.first().is_some_and(|&gpu| self.roster.host_of(gpu).is_connected);
        let least = if is_connected { gpus.len() as u32 } else { 1 };
        let fits = after.values().all(|own| own.out <= (own.all * self.percent / 100).max(least));
        if fits {
            self.pools.extend(after);
            self.out.extend(gpus);
        }
        fits
    }
}

fn pool(roster: &Roster, gpu: usize) -> [&str; 2] {
    ["cluster", "model"].map(|key| roster.gpus[gpu].tag(key))
}
