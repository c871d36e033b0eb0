//! What the ids in a query's rollups mean. Each gets a small number, its slot, so that the work for
//! each cell is a look into an array.

use std::sync::Arc;

use anyhow::Context;
use foldhash::HashMap;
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
    device_slots: Slots,
    owner_slots: Slots,
    hosts: FxHashMap<i64, Arc<HostBrief>>,
    gpus: FxHashMap<Digest, u32>,
    assigned_sets: HashMap<Arc<Tags>, i64>,
    models: HashMap<Option<String>, u32>,
}

#[derive(Clone)]
pub struct KnownDevice {
    pub entry: Arc<DeviceEntry>,
    pub host: Arc<HostBrief>,
    /// The slot of the first entry with this UUID, which stands for the physical GPU.
    pub gpu: u32,
    /// Equal for devices of one model.
    pub model: u32,
    /// Of the same kind as the device in the slot before.
    pub is_like_the_last: bool,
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
            device_slots: Slots::default(),
            owner_slots: Slots { all: FxHashMap::from_iter([(0, 0)]), recent: Vec::new() },
            models: HashMap::default(),
            hosts: FxHashMap::default(),
            gpus: FxHashMap::default(),
            assigned_sets: HashMap::default(),
        }
    }

    pub async fn place(
        &mut self,
        store: &Store,
        organisation: OrganisationId,
        (bucket, rollup): (i64, Rollup),
    ) -> Result<Cells> {
        let mut devices = self.device_slots.of(&rollup.devices, rollup.cells);
        if let Err(unknown) = &devices {
            self.learn_devices(store, organisation, unknown).await?;
            devices = self.device_slots.of(&rollup.devices, rollup.cells);
        }
        let mut owners = self.owner_slots.of(&rollup.owners, rollup.cells);
        if let Err(unknown) = &owners {
            for (id, tags) in store.dictionary.tag_sets(organisation, unknown).await? {
                self.owner_slots.all.insert(id, self.owners.len() as u32);
                self.owners.push(tags);
            }
            owners = self.owner_slots.of(&rollup.owners, rollup.cells);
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
            self.hosts.extend(briefs.into_iter().map(|host| (host.asked, Arc::new(host))));
        }
        let mut last_kind = None;
        for (id, entry) in entries {
            let slot = self.devices.len() as u32;
            let gpu = *self.gpus.entry(entry.gpu).or_insert(slot);
            let is_like_the_last = last_kind.replace(entry.kind()) == Some(entry.kind());
            let device = match self.devices.last().filter(|_| is_like_the_last) {
                Some(KnownDevice { host, model, .. }) => {
                    let (host, model) = (Arc::clone(host), *model);
                    KnownDevice {
                        entry: self.with_assigned_tags(entry, &host),
                        host,
                        gpu,
                        model,
                        is_like_the_last,
                    }
                }
                None => {
                    let host =
                        Arc::clone(self.hosts.get(&entry.host_id).context("a device has no host")?);
                    let entry = self.with_assigned_tags(entry, &host);
                    let model =
                        *self.models.entry(entry.tags.get("model").cloned()).or_insert(slot);
                    KnownDevice { entry, host, gpu, model, is_like_the_last }
                }
            };
            self.device_slots.all.insert(id, slot);
            self.devices.push(device);
        }
        Ok(())
    }

    /// Such tags make a set of their own, which gets a negative id.
    fn with_assigned_tags(
        &mut self,
        entry: Arc<DeviceEntry>,
        host: &HostBrief,
    ) -> Arc<DeviceEntry> {
        let Some(assigned) = &host.assigned_tags else { return entry };
        let mut tags = assigned.clone();
        tags.extend(Tags::clone(&entry.tags));
        let next = -1 - self.assigned_sets.len() as i64;
        let set = self.assigned_sets.entry(Arc::new(tags));
        let tags = Arc::clone(set.key());
        let tag_set_id = *set.or_insert(next);
        Arc::new(DeviceEntry { uuid: entry.uuid.clone(), tag_set_id, tags, ..*entry })
    }

    pub fn device(&self, id: i64) -> Option<&KnownDevice> {
        self.devices.get(*self.device_slots.all.get(&id)? as usize)
    }
}

#[derive(Default)]
struct Slots {
    all: FxHashMap<i64, u32>,
    /// Indexed by an id's low bits. Ids are mostly consecutive, so this nearly always has the
    /// answer, and is several times quicker than hashing.
    recent: Vec<(i64, u32)>,
}

impl Slots {
    /// Each cell's slot, or else the distinct ids that have none.
    fn of(&mut self, ids: &Column, cells: usize) -> Result<Vec<u32>, Vec<i64>> {
        if ids.is_zero() {
            return Ok(Vec::new());
        }
        self.recent.resize(self.all.len().next_power_of_two(), (-1, 0));
        let (mask, mut unknown, mut slots) = (self.recent.len() - 1, Vec::new(), vec![0; cells]);
        for (cell, slot) in slots.iter_mut().enumerate() {
            let id = ids.id_at(cell);
            let recent = &mut self.recent[id as usize & mask];
            if recent.0 != id {
                match self.all.get(&id) {
                    Some(&found) => *recent = (id, found),
                    None => unknown.push(id),
                }
            }
            *slot = recent.1;
        }
        unknown.sort_unstable();
        unknown.dedup();
        if unknown.is_empty() { Ok(slots) } else { Err(unknown) }
    }
}
