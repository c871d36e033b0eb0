//! What refuses a whole batch. Readings out of range and old samples do not: they are dropped and
//! counted.

use std::collections::HashSet;
use std::fmt::Arguments;

use gpuherd_protocol::{Batch, DeviceSample, Holder, Host, Sample, Xid, limits};

use crate::clock::rfc3339;
use crate::error::{Result, check_tags, check_text, require};
use crate::telemetry::history::ID_PREFIX;

pub fn batch(batch: &Batch, now: i64) -> Result<()> {
    host(&batch.host)?;
    count(format_args!("devices"), batch.devices.len(), limits::DEVICES)?;
    count(format_args!("workloads"), batch.workloads.len(), limits::WORKLOADS)?;
    count(format_args!("samples"), batch.samples.len(), limits::SAMPLES)?;
    let mut uuids = HashSet::new();
    for (at, device) in batch.devices.iter().enumerate() {
        check_text(format_args!("devices[{at}].uuid"), &device.uuid)?;
        check_text(format_args!("devices[{at}].model"), &device.model)?;
        let optional = [
            ("wiring.pci_address", &device.wiring.pci_address),
            ("recovery_action", &device.recovery_action),
        ];
        for (field, text) in optional {
            text.iter()
                .try_for_each(|text| check_text(format_args!("devices[{at}].{field}"), text))?;
        }
        require!(uuids.insert(device.uuid.as_str()), "devices[{at}].uuid: repeats; list it once");
    }
    for (at, workload) in batch.workloads.iter().enumerate() {
        check_text(format_args!("workloads[{at}].id"), &workload.id)?;
        check_text(format_args!("workloads[{at}].kind"), &workload.kind)?;
        check_text(format_args!("workloads[{at}].name"), &workload.name)?;
        check_tags(format_args!("workloads[{at}].tags"), &workload.tags)?;
    }
    for (at, item) in batch.samples.iter().enumerate() {
        sample(format_args!("samples[{at}]"), item, &uuids, now)?;
    }
    // Each pair becomes a cell of a rollup, which is built in memory.
    let devices = batch.samples.iter().flat_map(|sample| &sample.devices);
    let pairs = devices
        .flat_map(|device| holders_of(device).map(|holder| (&device.uuid, &holder.workload)));
    let pairs: foldhash::HashSet<_> = pairs.collect();
    count(
        format_args!("samples (distinct pairs of a device and a holder)"),
        pairs.len(),
        limits::WORKLOADS,
    )
}

fn holders_of(device: &DeviceSample) -> impl Iterator<Item = &Holder> {
    device.holders.iter().chain(device.slices.iter().flat_map(|slice| &slice.holders))
}

pub fn holders(sample: &Sample) -> impl Iterator<Item = &Holder> {
    sample.devices.iter().flat_map(holders_of)
}

fn host(host: &Host) -> Result<()> {
    check_text(format_args!("host.id"), &host.id)?;
    require!(
        !host.id.starts_with(ID_PREFIX),
        "host.id: begins with {ID_PREFIX:?}, which marks imported hosts; choose another id"
    );
    check_text(format_args!("host.name"), &host.name)?;
    check_tags(format_args!("host.tags"), &host.tags)?;
    for (field, version) in [("agent", &host.agent_version), ("driver", &host.driver_version)] {
        if let Some(version) = version.as_ref().filter(|version| !version.is_empty()) {
            check_text(format_args!("host.{field}_version"), version)?;
        }
    }
    host.managed_by.iter().try_for_each(|by| check_text(format_args!("host.managed_by"), by))?;
    for (field, problems) in [("problems", &host.problems), ("advice", &host.advice)] {
        count(format_args!("host.{field}"), problems.len(), limits::PROBLEMS)?;
        for (at, problem) in problems.iter().enumerate() {
            check_text(format_args!("host.{field}[{at}].code"), &problem.code)?;
            check_text(format_args!("host.{field}[{at}].message"), &problem.message)?;
        }
    }
    Ok(())
}

fn sample(field: Arguments, sample: &Sample, uuids: &HashSet<&str>, now: i64) -> Result<()> {
    require!(
        limits::INTERVAL_SECONDS.contains(&sample.interval_seconds),
        "{field}.interval_seconds: is {}; use 1 to 300",
        sample.interval_seconds
    );
    not_ahead(field, sample.time.timestamp(), now)?;
    let mut seen = HashSet::new();
    let read =
        sample.devices.iter().enumerate().map(|(at, own)| ("devices", at, &own.uuid, &own.xids));
    let unread =
        sample.unread.iter().enumerate().map(|(at, own)| ("unread", at, &own.uuid, &own.xids));
    for (list, at, uuid, own_xids) in read.chain(unread) {
        require!(
            uuids.contains(uuid.as_str()),
            "{field}.{list}[{at}].uuid: is not among the batch's devices; add it there"
        );
        require!(seen.insert(uuid), "{field}.{list}[{at}].uuid: repeats; report it once");
        xids(format_args!("{field}.{list}[{at}]"), own_xids, now)?;
    }
    for (at, item) in sample.devices.iter().enumerate() {
        device(format_args!("{field}.devices[{at}]"), item)?;
    }
    Ok(())
}

fn not_ahead(field: Arguments, time: i64, now: i64) -> Result<()> {
    require!(
        time <= now + limits::AHEAD_SECONDS,
        "{field}.time: {} is over 10 minutes ahead of the server's {}; correct the host's clock",
        rfc3339(time),
        rfc3339(now)
    );
    Ok(())
}

fn xids(field: Arguments, xids: &[Xid], now: i64) -> Result<()> {
    count(format_args!("{field}.xids"), xids.len(), limits::XIDS)?;
    for (at, xid) in xids.iter().enumerate() {
        not_ahead(format_args!("{field}.xids[{at}]"), xid.time.timestamp(), now)?;
        if !xid.message.is_empty() {
            check_text(format_args!("{field}.xids[{at}].message"), &xid.message)?;
        }
    }
    Ok(())
}

fn device(field: Arguments, device: &DeviceSample) -> Result<()> {
    holder_list(field, &device.holders)?;
    count(format_args!("{field}.slices"), device.slices.len(), limits::SLICES)?;
    for (at, slice) in device.slices.iter().enumerate() {
        require!(
            (0.0..=1.0).contains(&slice.share),
            "{field}.slices[{at}].share: is {}; give a fraction of the device from 0 to 1",
            slice.share
        );
        for (name, text) in [("uuid", &slice.uuid), ("profile", &slice.profile)] {
            text.iter().try_for_each(|text| {
                check_text(format_args!("{field}.slices[{at}].{name}"), text)
            })?;
        }
        holder_list(format_args!("{field}.slices[{at}]"), &slice.holders)?;
    }
    Ok(())
}

fn holder_list(field: Arguments, holders: &[Holder]) -> Result<()> {
    count(format_args!("{field}.holders"), holders.len(), limits::HOLDERS)?;
    for (at, holder) in holders.iter().enumerate() {
        check_text(format_args!("{field}.holders[{at}].workload"), &holder.workload)?;
    }
    Ok(())
}

fn count(field: Arguments, count: usize, most: usize) -> Result<()> {
    require!(count <= most, "{field}: has {count} entries; send at most {most} in a batch");
    Ok(())
}
