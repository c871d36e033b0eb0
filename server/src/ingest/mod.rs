//! From a request's body to committed samples.

mod allocations;
mod expand;
pub mod history;
mod intake;
mod own_use;
mod parts;
mod validate;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use gpuherd_protocol::{Batch, Receipt, Tags, limits};

pub use self::expand::Encoding;
pub use self::intake::Intake;
use self::parts::{Divider, HolderIds, Ids};
use crate::accounts::OrganisationId;
use crate::allocations::bookings;
use crate::error::Result;
use crate::gate::Slot;
use crate::telemetry::{
    Entry, HostPlace, NewDevice, NewWorkload, SILENT_AFTER_SECONDS, Store, Window, log, tags, xids,
};
use crate::{findings, json};

/// Takes up to a few hundred milliseconds, so run it off the async threads.
pub fn decode(body: &[u8], encoding: Encoding) -> Result<Batch> {
    json::parse(&encoding.expand(body)?)
}

/// Returns only once the samples are committed.
pub async fn accept(store: &Store, organisation: OrganisationId, batch: Batch) -> Result<Receipt> {
    commit(store, organisation, batch, (&mut Slot::default(), None)).await
}

/// In company, it shares its statements with other batches where it can. It takes its slot for any of its own.
async fn commit(
    store: &Store,
    organisation: OrganisationId,
    mut batch: Batch,
    (slot, company): (&mut Slot, Option<&Intake>),
) -> Result<Receipt> {
    validate::batch(&batch, store.clock.unix())?;
    make_tags_filterable(&mut batch);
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

    let ends = || batch.samples.iter().map(|sample| sample.time.timestamp());
    let from = ends().min().unwrap_or(0) - i64::from(*limits::INTERVAL_SECONDS.end());
    let window = Window { from, to: ends().max().unwrap_or(0) };
    // A late sample would widen the others' window.
    let company = company.filter(|_| window.to >= store.clock.unix() - SILENT_AFTER_SECONDS);
    let bookings = if let Some(intake) = company
        && let Some(found) = intake.bookings(store, organisation, (&batch.host.id, window)).await
    {
        found
    } else {
        slot.take().await?;
        bookings::on_hosts(&store.pool, organisation, &[&batch.host.id], window).await?
    };
    let inventory = allocations::inventory(&batch, &bookings);
    allocations::stamp(&mut batch, &bookings);

    let (place, entries, dropped_readings) = prepare(store, organisation, &batch, slot).await?;
    let has_fault = xids::record(store, organisation, place, &batch.samples, slot).await?;
    let Some(arrival) = log::Arrival::of(place, &batch.host, inventory, &entries) else {
        return Ok(receipt);
    };
    // One that has a slot uses it, and so never queues twice.
    let company = company.filter(|_| !has_fault && !slot.is_held());
    receipt.accepted_samples = if let Some(intake) = company
        && let Some(steady) = arrival.steady(&entries, store.clock.unix())?
        && intake.append(store, organisation, steady).await
    {
        1
    } else {
        slot.take().await?;
        log::append(store, organisation, arrival, entries).await?
    };
    if has_fault {
        findings::hurry(store, organisation).await?;
    }
    receipt.duplicate_samples = in_time - receipt.accepted_samples;
    receipt.dropped_readings = dropped_readings;
    Ok(receipt)
}

fn make_tags_filterable(batch: &mut Batch) {
    tags::make_filterable(&mut batch.host.tags);
    batch.workloads.iter_mut().for_each(|workload| tags::make_filterable(&mut workload.tags));
}

/// A valid batch as the log would keep it, and how many readings were out of range.
pub async fn prepare(
    store: &Store,
    organisation: OrganisationId,
    batch: &Batch,
    slot: &mut Slot,
) -> Result<(HostPlace, Vec<Entry>, usize)> {
    let place = store.dictionary.host_place(organisation, &batch.host.id, slot).await?;
    let (entries, dropped_readings) = entries(store, organisation, batch, place, slot).await?;
    Ok((place, entries, dropped_readings))
}

async fn entries(
    store: &Store,
    organisation: OrganisationId,
    batch: &Batch,
    place: HostPlace,
    slot: &mut Slot,
) -> Result<(Vec<Entry>, usize)> {
    let ids = Ids {
        devices: device_ids(store, organisation, batch, place, slot).await?,
        holders: holder_ids(store, organisation, batch, place, slot).await?,
    };
    let mut divider = Divider::new(&ids);
    let entries = batch.samples.iter().map(|sample| Entry {
        time: sample.time.timestamp(),
        interval_seconds: sample.interval_seconds,
        sample: divider.sample(sample),
    });
    Ok((entries.collect(), divider.dropped_readings))
}

async fn device_ids<'a>(
    store: &Store,
    organisation: OrganisationId,
    batch: &'a Batch,
    host: HostPlace,
    slot: &mut Slot,
) -> Result<BTreeMap<&'a str, i64>> {
    let models = BTreeSet::from_iter(batch.devices.iter().map(|device| &device.model));
    let with_model = |&model: &&String| {
        let mut tags = batch.host.tags.clone();
        tags.insert("model".to_owned(), model.clone());
        tags
    };
    let tags = Vec::from_iter(models.iter().map(with_model));
    let tag_sets = store.dictionary.tag_set_ids(organisation, &Vec::from_iter(&tags), slot).await?;
    let tag_sets = BTreeMap::from_iter(models.into_iter().zip(tag_sets));
    let devices = batch.devices.iter().map(|device| NewDevice {
        host_id: host.id,
        tag_set_id: tag_sets[&device.model],
        uuid: &device.uuid,
        index: device.index,
        memory_total_bytes: device.memory_total_bytes.filter(|&bytes| parts::is_memory(bytes)),
        core_count: device.core_count,
    });
    let ids = store.dictionary.device_ids(organisation, &Vec::from_iter(devices), slot).await?;
    Ok(batch.devices.iter().map(|device| device.uuid.as_str()).zip(ids).collect())
}

/// A holder that the batch does not describe still holds its GPU, with no tags of its own.
async fn holder_ids<'a>(
    store: &Store,
    organisation: OrganisationId,
    batch: &'a Batch,
    host: HostPlace,
    slot: &mut Slot,
) -> Result<BTreeMap<&'a str, HolderIds>> {
    let cluster = batch.host.tags.get("cluster").map_or("", String::as_str);
    let no_tags = Tags::new();
    let mut named: BTreeMap<&str, (NewWorkload, &Tags)> = BTreeMap::new();
    for sample in &batch.samples {
        let last_time = sample.time.timestamp();
        let first_time = last_time - i64::from(sample.interval_seconds);
        for key in validate::holders(sample).map(|holder| holder.workload.as_str()) {
            let blocks = [host.block];
            let new =
                NewWorkload { cluster, key, blocks, first_time, last_time, ..Default::default() };
            let (workload, _) = named.entry(key).or_insert((new, &no_tags));
            workload.first_time = workload.first_time.min(first_time);
            workload.last_time = workload.last_time.max(last_time);
        }
    }
    // Backwards, so that the first description of an id stands.
    for described in batch.workloads.iter().rev() {
        if let Some((workload, tags)) = named.get_mut(described.id.as_str()) {
            workload.kind = Some(&described.kind);
            workload.name = Some(&described.name);
            *tags = &described.tags;
        }
    }
    let (mut workloads, tags): (Vec<_>, Vec<_>) = named.into_values().unzip();
    let owners = store.dictionary.tag_set_ids(organisation, &tags, slot).await?;
    workloads.iter_mut().zip(owners).for_each(|(workload, owner)| workload.tag_set_id = owner);
    let ids = store
        .dictionary
        .workload_ids(organisation, &workloads, (batch.samples.len() == 1).then_some(host), slot)
        .await?;
    let with_ids = |(new, workload): (&NewWorkload<'a>, i64)| {
        (new.key, HolderIds { workload, owner: new.tag_set_id })
    };
    Ok(workloads.iter().zip(ids).map(with_ids).collect())
}
