//! Where telemetry meets the scheduler: an allocation is the holder of its GPUs, and any other holder
//! keeps a GPU from being given out.

use std::collections::{BTreeMap, HashMap};

use gpuherd_protocol::{Batch, DeviceSample, Holder, Metric, Sample, Workload};
use gpuherd_scheduler::WHOLE;

use super::parts::is_memory;
use crate::allocations::bookings::Booking;
use crate::allocations::workload_id;
use crate::telemetry::inventory::{Condition, Gpu, Inventory, Slice};

const KIND: &str = "allocation";

/// Of the newest sample that has GPUs, or has lost them. Call it before [`stamp`].
pub fn inventory(batch: &Batch, bookings: &[Booking]) -> Option<Inventory> {
    let knows = |own: &&Sample| !own.devices.is_empty() || own.unread.iter().any(|gpu| gpu.lost);
    let sample = batch.samples.iter().filter(knows).max_by_key(|sample| sample.time)?;
    let end = sample.time.timestamp();
    let start = end - i64::from(sample.interval_seconds);
    // The processes of an allocation that has just ended can still show in the sample around its end.
    let was_booked = |uuid: &str| {
        bookings.iter().any(|own| own.uuid == uuid && own.since <= end && own.until >= start)
    };
    let mut devices = Vec::from_iter(&batch.devices);
    devices.sort_by_key(|device| device.index);
    let condition = |uuid: &str, holders: &[Holder]| match holders.is_empty() || was_booked(uuid) {
        true => Condition::Ready,
        false => Condition::Taken,
    };
    let slice = |own: &gpuherd_protocol::Slice| {
        let (uuid, profile) = (own.uuid.as_deref()?, own.profile.as_deref()?.replace(' ', "-"));
        let thousandths = (own.share * f64::from(WHOLE)) as u32;
        Some(Slice {
            uuid: uuid.into(),
            profile,
            thousandths,
            condition: condition(uuid, &own.holders),
        })
    };
    let gpus = devices.into_iter().map(|device| {
        let reading = sample.devices.iter().find(|own| own.uuid == device.uuid);
        Gpu {
            uuid: device.uuid.as_str().into(),
            index: device.index,
            model: device.model.clone(),
            nvlink_group: device.nvlink_group,
            wiring: device.wiring.clone(),
            recovery_action: device.recovery_action.clone(),
            condition: match reading {
                None => Condition::Missing,
                Some(own) if !own.slices.is_empty() => Condition::Taken,
                Some(own) => condition(&own.uuid, &own.holders),
            },
            memory_bytes: device.memory_total_bytes.filter(|&bytes| bytes > 0 && is_memory(bytes)),
            slices: reading.iter().flat_map(|own| &own.slices).filter_map(slice).collect(),
        }
    });
    let memory = sample.metrics.get(Metric::HostMemoryTotal);
    let memory = memory.filter(|&bytes| bytes > 0.0 && Metric::HostMemoryTotal.accepts(bytes));
    Some(Inventory {
        gpus: gpus.collect(),
        cpu_count: batch.host.cpu_count.filter(|&count| count > 0),
        memory_bytes: memory.map(|bytes| bytes as u64),
    })
}

/// Makes the allocations on a GPU or a slice its holders, in place of the processes on it.
pub fn stamp(batch: &mut Batch, bookings: &[Booking]) {
    let mut of_gpu = HashMap::<_, Vec<_>>::new();
    bookings.iter().for_each(|booking| of_gpu.entry(&*booking.uuid).or_default().push(booking));
    let mut holding = BTreeMap::new();
    for Sample { time, devices, .. } in &mut batch.samples {
        let mut booked = |uuid: &str| {
            let covering =
                of_gpu.get(uuid)?.iter().filter(|own| own.covers(uuid, time.timestamp()));
            holding.extend(covering.clone().map(|&own| (own.allocation_id, own)));
            let holder = |own: &&Booking| Holder {
                workload: workload_id(own.allocation_id),
                share: own.fraction(),
                ..Holder::default()
            };
            Some(Vec::from_iter(covering.map(holder))).filter(|holders| !holders.is_empty())
        };
        for DeviceSample { uuid, holders, slices, .. } in devices {
            let of_whole = booked(uuid);
            for slice in slices {
                if let Some(own) =
                    slice.uuid.as_deref().and_then(&mut booked).or_else(|| of_whole.clone())
                {
                    slice.holders = own;
                }
            }
            if let Some(own) = of_whole {
                *holders = own;
            }
        }
    }
    // The first description of an id stands, so these go in front.
    batch.workloads.splice(..0, holding.into_values().map(workload));
}

fn workload(booking: &Booking) -> Workload {
    let (id, mut tags) = (workload_id(booking.allocation_id), booking.tags.clone());
    tags.insert("team".into(), booking.team.clone());
    Workload {
        name: booking.name.clone().unwrap_or_else(|| id.clone()),
        id,
        kind: KIND.into(),
        tags,
    }
}
