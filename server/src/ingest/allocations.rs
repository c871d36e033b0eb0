//! Where telemetry meets the scheduler: an allocation is the holder of its GPUs, and any other holder
//! keeps a GPU from being given out.

use std::collections::{BTreeMap, HashMap};

use gpuherd_protocol::{Batch, DeviceSample, Holder, Metric, Sample, Workload};

use crate::allocations::bookings::Booking;
use crate::telemetry::inventory::{Condition, Gpu, Inventory};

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
    let gpus = devices.into_iter().map(|device| Gpu {
        uuid: device.uuid.as_str().into(),
        index: device.index,
        model: device.model.clone(),
        nvlink_group: device.nvlink_group,
        wiring: device.wiring.clone(),
        recovery_action: device.recovery_action.clone(),
        condition: match sample.devices.iter().find(|own| own.uuid == device.uuid) {
            None => Condition::Missing,
            Some(own) if !own.slices.is_empty() => Condition::Taken,
            Some(own) if !own.holders.is_empty() && !was_booked(&own.uuid) => Condition::Taken,
            Some(_) => Condition::Ready,
        },
    });
    let memory = sample.metrics.get(Metric::HostMemoryTotal);
    let memory = memory.filter(|&bytes| bytes > 0.0 && Metric::HostMemoryTotal.accepts(bytes));
    Some(Inventory {
        gpus: gpus.collect(),
        cpu_count: batch.host.cpu_count.filter(|&count| count > 0),
        memory_bytes: memory.map(|bytes| bytes as u64),
    })
}

/// Makes each allocation the one holder of its GPUs, in place of the processes on them.
pub fn stamp(batch: &mut Batch, bookings: &[Booking]) {
    let mut of_gpu = HashMap::<_, Vec<_>>::new();
    bookings.iter().for_each(|booking| of_gpu.entry(&*booking.uuid).or_default().push(booking));
    let mut holding = BTreeMap::new();
    for Sample { time, devices, .. } in &mut batch.samples {
        for DeviceSample { uuid, holders, slices, .. } in devices {
            let covers = |own: &&&Booking| own.covers(uuid, time.timestamp());
            let Some(&booking) = of_gpu.get(&**uuid).and_then(|own| own.iter().find(covers)) else {
                continue;
            };
            holding.insert(booking.allocation_id, booking);
            *holders = vec![Holder { workload: workload_id(booking), ..Holder::default() }];
            slices.iter_mut().for_each(|slice| slice.holders.clone_from(holders));
        }
    }
    // The first description of an id stands, so these go in front.
    batch.workloads.splice(..0, holding.into_values().map(workload));
}

fn workload_id(booking: &Booking) -> String {
    format!("{KIND}-{}", booking.allocation_id)
}

fn workload(booking: &Booking) -> Workload {
    let (id, mut tags) = (workload_id(booking), booking.tags.clone());
    tags.insert("team".into(), booking.team.clone());
    Workload {
        name: booking.name.clone().unwrap_or_else(|| id.clone()),
        id,
        kind: KIND.into(),
        tags,
    }
}
