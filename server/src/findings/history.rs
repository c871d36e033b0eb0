//! Reads the rollups and the Xids that a [`Watch`] needs, in steps that grow finer towards the present.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::TryStreamExt;
use rustc_hash::{FxHashMap, FxHashSet};

use super::roster::{Host, Roster};
use super::watch::Watch;
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::telemetry::rollups::{Bucket, Plan, Scan};
use crate::telemetry::{DAY, HOUR, Level, Rollup, Store, Wanted, Window, tags, xids};

/// A host is judged while its data is this fresh, and for this long after older data arrives.
const RECENT: i64 = HOUR / 2;
/// Each is a scan of its own. Hosts beyond them wait until these are no longer recent.
const MOST_LATE_HOURS: usize = 8;

#[derive(Clone, Copy)]
pub struct Stretch {
    pub window: Window,
    pub step: Level,
    pub has_metrics: bool,
}

/// A week of states and a day of metrics. A day and a half in hours shows last night's pause.
fn stretches(end: i64) -> [Stretch; 4] {
    let [week, night] = [7 * DAY, 36 * HOUR].map(|age| Level::SixHours.floor(end - age));
    let [day, lately] = [26 * HOUR, 2 * HOUR].map(|age| Level::Hour.floor(end - age));
    [
        (week, night, Level::SixHours, false),
        (night, day, Level::Hour, false),
        (day, lately, Level::Hour, true),
        (lately, end, Level::Quarter, true),
    ]
    .map(|(from, to, step, has_metrics)| Stretch {
        window: Window { from, to },
        step,
        has_metrics,
    })
}

pub struct Reader<'a> {
    store: &'a Store,
    organisation: OrganisationId,
    roster: &'a Roster,
    /// Each device entry's place in the roster, if its GPU is still there.
    places: FxHashMap<i64, Option<usize>>,
    /// `None` if no holder has ever been unbooked.
    owners_met: Option<FxHashSet<i64>>,
}

impl<'a> Reader<'a> {
    pub async fn new(
        store: &'a Store,
        organisation: OrganisationId,
        roster: &'a Roster,
    ) -> Result<Self> {
        let has_unbooked = tags::exists(store, organisation, "unbooked", Some("true")).await?;
        let (places, owners_met) = (FxHashMap::default(), has_unbooked.then(FxHashSet::default));
        Ok(Self { store, organisation, roster, places, owners_met })
    }

    /// Brings each host up to its own last sample, so that late history is judged as it arrives.
    pub async fn catch_up(&mut self, watch: &mut Watch<'_>) -> Result<()> {
        let now = self.store.clock.unix();
        let end_of = |host: &Host| match host.trace.last_reading {
            Some(time) if time < now - RECENT && host.shows_holders => {
                (host.trace.received_at >= now - RECENT).then(|| Level::Hour.ceil(time))
            }
            _ => Some(i64::MAX),
        };
        let mut by_end = BTreeMap::<i64, BTreeSet<usize>>::new();
        for (at, host) in self.roster.hosts.iter().enumerate() {
            end_of(host).into_iter().for_each(|end| _ = by_end.entry(end).or_default().insert(at));
        }
        // An agent's clock can be ahead.
        let newest = self.roster.hosts.iter().filter_map(|host| host.trace.last_reading).max();
        let latest = Level::Quarter.ceil(now.max(newest.unwrap_or(now)) + 1);
        for (end, hosts) in by_end.into_iter().rev().take(1 + MOST_LATE_HOURS) {
            for stretch in stretches(end.min(latest)) {
                self.read(watch, stretch, |host| hosts.contains(&host), |_, _| ()).await?;
            }
        }
        Ok(())
    }

    /// For the hosts at the places that `counts` passes. `then` is called after each step.
    pub async fn read(
        &mut self,
        watch: &mut Watch<'_>,
        Stretch { window, step, has_metrics }: Stretch,
        counts: impl Fn(usize) -> bool,
        mut then: impl FnMut(&Watch, Window),
    ) -> Result<()> {
        let Self { store, organisation, roster, .. } = *self;
        let counts = Vec::from_iter((0..roster.hosts.len()).map(counts));
        let all_count = !counts.contains(&false);
        let hosts = roster.hosts.iter().zip(&counts).filter(|own| *own.1);
        let blocks = BTreeSet::from_iter(hosts.map(|(host, _)| host.trace.block));
        let metrics = if has_metrics { watch.metrics() } else { Vec::new() };
        let owners = self.owners_met.is_some();
        let wanted = Wanted { states: true, workloads: true, owners, metrics, merged: false };
        let blocks = Some(blocks.into_iter().collect());
        let plan = Plan { window, coarsest: step, cuts: Vec::new(), blocks, wanted };

        let mut xids = match has_metrics {
            true => xids::digest(store, organisation, window).await?,
            false => Vec::new(),
        };
        xids.sort_by_key(|xid| xid.time);
        let (mut xids, mut from) = (xids.into_iter().peekable(), window.from);
        let mut end_steps = |watch: &mut Watch, until: i64| {
            while from + step.seconds() <= until {
                let own = Window { from, to: from + step.seconds() };
                while let Some(xid) = xids.next_if(|xid| xid.time <= own.to) {
                    let gpu = roster.find_on(xid.host, &xid.uuid);
                    if let Some(gpu) = gpu.filter(|&gpu| counts[roster.gpus[gpu].host]) {
                        watch.add_xid(gpu, xid);
                    }
                }
                watch.end_step(own, has_metrics);
                then(watch, own);
                from = own.to;
            }
        };
        let mut scan = Scan::begin(store, organisation, &plan).await?;
        let mut rows = scan.rows();
        while let Some(Bucket { window, rollup }) = rows.try_next().await? {
            end_steps(watch, window.from);
            self.learn_owners(watch, &rollup).await?;
            let mut cells = self.place(&rollup).await?;
            if !all_count {
                cells.retain(|&(_, gpu)| counts[roster.gpus[gpu].host]);
            }
            watch.add(&rollup, window.to, &cells);
        }
        end_steps(watch, window.to);
        Ok(())
    }

    /// Each cell whose GPU is still there, with that GPU's place in the roster.
    async fn place(&mut self, rollup: &Rollup) -> Result<Vec<(usize, usize)>> {
        let ids = Vec::from_iter((0..rollup.cells).map(|cell| rollup.devices.id_at(cell)));
        let mut cells = Vec::with_capacity(ids.len());
        let mut next = 0;
        for run in ids.chunk_by(|a, b| a == b) {
            let place = match self.places.get(&run[0]) {
                Some(&place) => place,
                None => self.learn_devices(&ids[next..]).await?,
            };
            cells.extend(
                place
                    .into_iter()
                    .flat_map(|gpu| (next..next + run.len()).map(move |cell| (cell, gpu))),
            );
            next += run.len();
        }
        Ok(cells)
    }

    /// Returns the place of the first.
    async fn learn_devices(&mut self, ids: &[i64]) -> Result<Option<usize>> {
        let mut new =
            Vec::from_iter(ids.iter().copied().filter(|id| !self.places.contains_key(id)));
        new.dedup();
        for (id, entry) in self.store.dictionary.devices(self.organisation, &new).await? {
            self.places.insert(id, self.roster.find_on(entry.host_id, &entry.uuid));
        }
        Ok(ids.first().and_then(|id| *self.places.get(id)?))
    }

    async fn learn_owners(&mut self, watch: &mut Watch<'_>, rollup: &Rollup) -> Result<()> {
        let Self { store: Store { dictionary, .. }, organisation, .. } = *self;
        if let Some(met) = &mut self.owners_met {
            let ids = (0..rollup.cells).map(|cell| rollup.owners.id_at(cell));
            let owners = Vec::from_iter(BTreeSet::from_iter(ids.filter(|id| !met.contains(id))));
            for (id, tags) in dictionary.tag_sets(organisation, &owners).await? {
                let is_unbooked = tags.get("unbooked").is_some_and(|value| value == "true");
                watch.unbooked_owners.extend(is_unbooked.then_some(id));
            }
            met.extend(owners);
        }
        Ok(())
    }
}
