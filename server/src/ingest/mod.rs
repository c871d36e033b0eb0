//! From a request's body to committed samples.

mod expand;
mod parts;
mod validate;

use std::collections::{BTreeMap, HashSet};

use gpuherd_protocol::{Batch, Receipt, Tags, Workload};

pub use self::expand::Encoding;
use self::parts::{Divider, HolderIds, Ids};
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::json;
use crate::telemetry::log::{self, Entry};
use crate::telemetry::{HostPlace, NewDevice, NewWorkload, Store};

/// Takes up to a few hundred milliseconds, so run it off the async threads.
pub fn decode(body: &[u8], encoding: Encoding) -> Result<Batch> {
    json::parse(&encoding.expand(body)?)
}

/// Returns only once the samples are committed.
pub async fn accept(
    store: &Store,
    organisation: OrganisationId,
    mut batch: Batch,
) -> Result<Receipt> {
    validate::batch(&batch, store.clock.unix())?;
    let sent = batch.samples.len();
    let oldest = store.oldest_accepted();
    batch.samples.retain(|sample| sample.time.timestamp() >= oldest);
    let in_time = batch.samples.len();
    let mut receipt = Receipt { dropped_samples: sent - in_time, ..Receipt::default() };
    if in_time == 0 {
        return Ok(receipt);
    }
    let mut times = HashSet::new();
    batch.samples.retain(|sample| times.insert(sample.time.timestamp()));

    let (place, entries, dropped_readings) = prepare(store, organisation, &batch).await?;
    receipt.accepted_samples =
        log::append(store, organisation, place, &batch.host, &entries).await?;
    receipt.duplicate_samples = in_time - receipt.accepted_samples;
    receipt.dropped_readings = dropped_readings;
    Ok(receipt)
}

/// A valid batch as the log would keep it, and how many readings were out of range.
pub async fn prepare(
    store: &Store,
    organisation: OrganisationId,
    batch: &Batch,
) -> Result<(HostPlace, Vec<Entry>, usize)> {
    let place = store.dictionary.host_place(organisation, &batch.host.id).await?;
    let ids = Ids {
        devices: device_ids(store, organisation, batch, place).await?,
        holders: holder_ids(store, organisation, batch).await?,
    };
    let mut divider = Divider::new(&ids);
    let entries = batch.samples.iter().map(|sample| Entry {
        time: sample.time.timestamp(),
        interval_seconds: sample.interval_seconds,
        sample: divider.sample(sample),
    });
    Ok((place, entries.collect(), divider.dropped_readings))
}

async fn device_ids<'a>(
    store: &Store,
    organisation: OrganisationId,
    batch: &'a Batch,
    host: HostPlace,
) -> Result<BTreeMap<&'a str, i64>> {
    let mut tags = vec![batch.host.tags.clone(); batch.devices.len()];
    for (tags, device) in tags.iter_mut().zip(&batch.devices) {
        tags.insert("model".to_owned(), device.model.clone());
    }
    let tag_sets = store.dictionary.tag_set_ids(organisation, &Vec::from_iter(&tags)).await?;
    let devices = batch.devices.iter().zip(tag_sets).map(|(device, tag_set_id)| NewDevice {
        host_id: host.id,
        tag_set_id,
        uuid: &device.uuid,
        index: device.index,
        memory_total_bytes: device.memory_total_bytes.filter(|&bytes| parts::is_memory(bytes)),
        core_count: device.core_count,
    });
    let ids = store.dictionary.device_ids(organisation, &Vec::from_iter(devices)).await?;
    Ok(batch.devices.iter().map(|device| device.uuid.as_str()).zip(ids).collect())
}

/// A holder that the batch does not describe still holds its GPU, with no tags of its own.
async fn holder_ids<'a>(
    store: &Store,
    organisation: OrganisationId,
    batch: &'a Batch,
) -> Result<BTreeMap<&'a str, HolderIds>> {
    let mut named: BTreeMap<&str, Option<&Workload>> =
        validate::holders(batch).map(|holder| (holder.workload.as_str(), None)).collect();
    for workload in &batch.workloads {
        if let Some(description) = named.get_mut(workload.id.as_str()) {
            description.get_or_insert(workload);
        }
    }
    let cluster = batch.host.tags.get("cluster").map_or("", String::as_str);
    let no_tags = Tags::new();
    let (mut workloads, mut tags) = (Vec::new(), Vec::new());
    for (&key, workload) in &named {
        let (kind, name) = workload.map(|w| (w.kind.as_str(), w.name.as_str())).unzip();
        workloads.push(NewWorkload { cluster, key, kind, name });
        tags.push(workload.map_or(&no_tags, |workload| &workload.tags));
    }
    let workloads = store.dictionary.workload_ids(organisation, &workloads).await?;
    let owners = store.dictionary.tag_set_ids(organisation, &tags).await?;
    let ids =
        workloads.into_iter().zip(owners).map(|(workload, owner)| HolderIds { workload, owner });
    Ok(named.into_keys().zip(ids).collect())
}
