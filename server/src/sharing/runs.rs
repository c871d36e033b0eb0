//! The profile of one run: what is stored under its name, with its own counters.

use super::profiles::{self, Entry};
use super::{alone, profile_name};
use crate::accounts::OrganisationId;
use crate::error::{Error, Result};
use crate::telemetry::workloads::{self, WorkloadEntry};
use crate::telemetry::{DAY, Level, Store, Window};

pub fn name_of(workload: &WorkloadEntry) -> String {
    profile_name(&workload.id, &workload.name, &workload.tags)
}

/// One for each of the models. Its last day is read here, since late or imported history is in no review.
pub async fn profiles(
    store: &Store,
    organisation: OrganisationId,
    workload: &WorkloadEntry,
    models: &[String],
) -> Result<Vec<Entry>> {
    let now = store.clock.unix();
    let to = workload.ended_at.map_or(now, |time| time.timestamp());
    let last_day = Window { from: workload.started_at.timestamp().clamp(to - DAY, to - 1), to };
    let span = (last_day.snapped(store.retention.minutes_kept_from(now)), Level::Quarter);
    let hours =
        alone::hours(store, organisation, span, Some((workload.number, &workload.blocks))).await?;
    let mut entries = Vec::new();
    for model in models {
        let mut entry = profiles::get(&store.pool, organisation, &name_of(workload), model).await?;
        for hour in hours.iter().filter(|hour| hour.model() == model) {
            entry.sources.live = Some(hour.live.clone().or_busier(entry.sources.live.as_ref()));
        }
        entries.push(entry);
    }
    Ok(entries)
}

pub async fn profile(
    store: &Store,
    organisation: OrganisationId,
    number: i64,
    model: &str,
) -> Result<Entry> {
    let missing =
        || Error::Invalid(format!("workload: there is no number {number}; list them to find it"));
    let workload =
        workloads::entries(store, organisation, &[number]).await?.pop().ok_or_else(missing)?;
    profiles(store, organisation, &workload, &[model.to_owned()]).await?.pop().ok_or_else(missing)
}
