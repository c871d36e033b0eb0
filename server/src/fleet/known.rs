//! What the ids in a query's rollups mean. Each gets a small number, its slot, so that the work for
//! each cell is a look into an array.

use std::sync::Arc;

use anyhow::Context;
use gpuherd_protocol::Tags;
use rustc_hash::FxHashMap;

use super::filter::Names;
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::telemetry::hosts::{self, HostBrief};
use crate::telemetry::{Column, DeviceEntry, Digest, Rollup, Store};

pub struct Known {
    pub devices: Vec<KnownDevice>,
    /// The first is nobody.
    pub owners: Vec<Arc<Tags>>,
    device_slots: FxHashMap<i64, u32>,
    owner_slots: FxHashMap<i64, u32>,
    hosts: FxHashMap<i64, Arc<HostBrief>>,
    gpus: FxHashMap<Digest, u32>,
}

#[derive(Clone)]
pub struct KnownDevice {
    pub entry: Arc<DeviceEntry>,
    pub host: Arc<HostBrief>,
    /// The slot of the first entry with this UUID, which stands for the physical GPU.
    pub gpu: u32,
}

/// A rollup, with the slots of each cell.
pub struct Cells {
    pub bucket: i64,
    pub rollup: Rollup,
    pub devices: Vec<u32>,
    /// Empty if owners were not read.
    pub owners: Vec<u32>,
}

impl KnownDevice {
    pub fn names(&self) -> Names<'_> {
        Names { host_id: &self.host.id, host: &self.host.name, uuid: &self.entry.uuid }
    }
}

impl Known {
    pub fn new() -> Self {
        Self {
            devices: Vec::new(),
            owners: vec![Arc::default()],
            device_slots: FxHashMap::default(),
            owner_slots: FxHashMap::from_iter([(0, 0)]),
            hosts: FxHashMap::default(),
            gpus: FxHashMap::default(),
        }
    }

    pub async fn place(
        &mut self,
        store: &Store,
        organisation: OrganisationId,
        (bucket, rollup): (i64, Rollup),
    ) -> Result<Cells> {
        let mut devices = slots(&self.device_slots, &rollup.devices, rollup.cells);
        if let Err(unknown) = &devices {
            self.learn_devices(store, organisation, unknown).await?;
            devices = slots(&self.device_slots, &rollup.devices, rollup.cells);
        }
        let mut owners = slots(&self.owner_slots, &rollup.owners, rollup.cells);
        if let Err(unknown) = &owners {
            for (id, tags) in store.dictionary.tag_sets(organisation, unknown).await? {
                self.owner_slots.insert(id, self.owners.len() as u32);
                self.owners.push(tags);
            }
            owners = slots(&self.owner_slots, &rollup.owners, rollup.cells);
        }
        let (devices, owners) =
            devices.ok().zip(owners.ok()).context("a rollup has unknown ids")?;
        Ok(Cells { bucket, rollup, devices, owners })
    }

    /// The ids are distinct and new.
    pub async fn learn_devices(
        &mut self,
        store: &Store,
        organisation: OrganisationId,
        ids: &[i64],
    ) -> Result<()> {
        let entries = store.dictionary.devices(organisation, ids).await?;
        let mut new_hosts = Vec::from_iter(entries.iter().map(|(_, entry)| entry.host_id));
        new_hosts.dedup();
        new_hosts.retain(|number| !self.hosts.contains_key(number));
        if !new_hosts.is_empty() {
            let briefs = hosts::briefs(store, organisation, &new_hosts).await?;
            self.hosts.extend(briefs.into_iter().map(|host| (host.number, Arc::new(host))));
        }
        self.devices.reserve(entries.len());
        for (id, entry) in entries {
            let slot = self.devices.len() as u32;
            let host = Arc::clone(self.hosts.get(&entry.host_id).context("a device has no host")?);
            let gpu = *self.gpus.entry(entry.gpu).or_insert(slot);
            self.device_slots.insert(id, slot);
            self.devices.push(KnownDevice { entry, host, gpu });
        }
        Ok(())
    }

    pub fn device(&self, id: i64) -> Option<&KnownDevice> {
        self.devices.get(*self.device_slots.get(&id)? as usize)
    }
}

/// Each cell's slot, or else the distinct ids that have none.
fn slots(known: &FxHashMap<i64, u32>, ids: &Column, cells: usize) -> Result<Vec<u32>, Vec<i64>> {
    if ids.is_zero() {
        return Ok(Vec::new());
    }
    let (mut unknown, mut slots) = (Vec::new(), vec![0; cells]);
    for (cell, slot) in slots.iter_mut().enumerate() {
        match known.get(&ids.id_at(cell)) {
            Some(&found) => *slot = found,
            None => unknown.push(ids.id_at(cell)),
        }
    }
    unknown.sort_unstable();
    unknown.dedup();
    if unknown.is_empty() { Ok(slots) } else { Err(unknown) }
}
