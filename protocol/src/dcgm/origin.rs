//! What the name and the labels of a dcgm-exporter row say, in every spelling that it has used.

use super::PREFIX;
use super::card::{XID_FIELD, fields};
use crate::gpu::pci_address;
use crate::{Device, Wiring, limits};

pub trait Labels {
    fn get(&self, name: &str) -> Option<&str>;

    /// The first of these that has a value. To Prometheus, an empty label is no label.
    fn label(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name).filter(|value| !value.is_empty()))
    }
}

#[derive(Clone, Debug)]
pub struct Origin {
    /// `None` for one that gives no reading. Its row still shows a GPU and a holder.
    pub field: Option<&'static str>,
    pub uuid: String,
    pub instance: Option<Instance>,
    pub owner: Option<Owner>,
    pub pod_uid: Option<String>,
    pub(super) driver_version: Option<String>,
    index: Option<u16>,
    model: String,
    pci_address: Option<String>,
}

/// A MIG GPU instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instance {
    pub id: u32,
    /// The 3 of `3g.40gb` or `1c.3g.40gb`.
    pub units: u32,
}

/// One to whom a scheduler has given a GPU.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Pod(PodName),
    /// By its number.
    Job(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

impl Origin {
    /// `None` for other programs' rows, and for those of NVSwitches, links and CPUs.
    pub fn of(name: &str, row: &impl Labels) -> Option<Self> {
        let field = name.strip_prefix(PREFIX)?;
        Some(Self {
            uuid: limits::fitted(row.label(&["UUID", "uuid"])?),
            field: fields().chain([XID_FIELD]).find(|&known| known == field),
            instance: instance(row),
            owner: owner(row),
            pod_uid: row.label(&["pod_uid"]).map(limits::fitted),
            driver_version: row.label(&["DCGM_FI_DRIVER_VERSION"]).map(limits::fitted),
            index: row.label(&["gpu"]).and_then(|index| index.parse().ok()),
            model: limits::fitted(row.label(&["modelName"]).unwrap_or("Unknown NVIDIA GPU")),
            pci_address: row.label(&["pci_bus_id"]).and_then(pci_address),
        })
    }

    pub(super) fn device(&self, seen_before: usize) -> Device {
        Device {
            uuid: self.uuid.clone(),
            index: self.index.unwrap_or(seen_before as u16),
            model: self.model.clone(),
            wiring: Wiring { pci_address: self.pci_address.clone(), ..Wiring::default() },
            ..Device::default()
        }
    }
}

fn instance(row: &impl Labels) -> Option<Instance> {
    let id = row.label(&["GPU_I_ID"])?.parse().ok()?;
    let mut words = row.label(&["GPU_I_PROFILE"]).unwrap_or_default().split('.');
    let units = words.find_map(|word| word.strip_suffix('g')?.parse().ok());
    Some(Instance { id, units: units.unwrap_or(1) })
}

fn owner(row: &impl Labels) -> Option<Owner> {
    let pod = row.label(&["exported_pod", "pod", "pod_name"]).map(|name| PodName {
        namespace: row
            .label(&["exported_namespace", "namespace", "pod_namespace"])
            .unwrap_or_default()
            .into(),
        name: name.into(),
    });
    pod.map(Owner::Pod).or_else(|| Some(Owner::Job(row.label(&["hpc_job"])?.into())))
}
