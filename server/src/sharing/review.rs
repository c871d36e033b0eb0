//! Learns profiles from the last hour, and looks for running workloads that could share.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use tokio::task::spawn_blocking;

use super::alone::{self, Hour};
use super::profiles::{self, Entry};
use super::proposals::{self, Candidate};
use super::sources::Sources;
use super::{knowledge, pairings, runs};
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::telemetry::workloads::{self, WorkloadEntry};
use crate::telemetry::{HOUR, Level, Store, Window};

/// Of the hour, for a workload to be proposed. The rest is for its newest samples to arrive.
const LEAST_SECONDS: i64 = 45 * 60;
const SAVED_TOGETHER: usize = 5_000;

/// `can_vacate` says whether a workload is still on the GPU with a UUID, and that is worth freeing.
pub async fn run(
    store: &Store,
    organisation: OrganisationId,
    can_vacate: impl Fn(i64, &str) -> bool,
) -> Result<()> {
    let (to, now) = (Level::Minute.ceil(store.clock.unix()), store.clock.now());
    let hours =
        alone::hours(store, organisation, (Window { from: to - HOUR, to }, Level::Minute), None)
            .await?;
    let numbers = Vec::from_iter(BTreeSet::from_iter(hours.iter().map(|hour| hour.workload)));
    let entries = workloads::entries(store, organisation, &numbers).await?;
    let entries = FxHashMap::from_iter(entries.iter().map(|own| (own.number, own)));
    let seen =
        Vec::from_iter(hours.iter().filter_map(|hour| Some((hour, *entries.get(&hour.workload)?))));
    learn(store, organisation, &seen).await?;

    let is_settled = |(hour, _): &&(&Hour, _)| {
        hour.seconds >= LEAST_SECONDS
            && hour.had_no_other
            && can_vacate(hour.workload, &hour.device.uuid)
    };
    let candidates = Vec::from_iter(
        seen.iter().filter(is_settled).map(|(hour, workload)| Candidate::new(hour, workload)),
    );
    let names = Vec::from_iter(candidates.iter().map(|own| own.member.profile.clone()));
    let known = knowledge(&mut *store.pool.acquire().await?, organisation, &names).await?;
    let found = spawn_blocking(move || proposals::find(candidates, &known)).await?;
    proposals::save(&store.pool, organisation, &found).await?;
    profiles::forget_old(&store.pool, organisation, now).await?;
    pairings::forget_old(&store.pool, organisation, now).await
}

async fn learn(
    store: &Store,
    organisation: OrganisationId,
    seen: &[(&Hour, &WorkloadEntry)],
) -> Result<()> {
    let names = Vec::from_iter(seen.iter().map(|(_, workload)| runs::name_of(workload)));
    let stored = profiles::named(&store.pool, organisation, &names).await?;
    let stored = BTreeMap::from_iter(
        stored
            .iter()
            .filter_map(|own| Some(((&*own.name, &*own.model), own.sources.live.as_ref()?))),
    );
    let mut learned = BTreeMap::new();
    for (name, (hour, _)) in names.iter().zip(seen) {
        let key = (name.as_str(), hour.model());
        let live = hour.live.clone().or_busier(learned.get(&key).or(stored.get(&key).copied()));
        learned.insert(key, live);
    }
    learned.retain(|key, live| stored.get(key) != Some(&&*live));
    let entry = |((name, model), live)| Entry {
        sources: Sources { live: Some(live), ..Sources::default() },
        ..Entry::new(name, model)
    };
    for entries in Vec::from_iter(learned.into_iter().map(entry)).chunks(SAVED_TOGETHER) {
        profiles::save(&store.pool, organisation, entries, store.clock.now()).await?;
    }
    Ok(())
}
