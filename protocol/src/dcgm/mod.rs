//! From dcgm-exporter's rows to GPUs, slices and their holders. The agent reads the rows from the
//! exporter, and an import reads them from Prometheus.

mod card;
mod origin;

use std::collections::BTreeMap;

use self::card::Card;
pub use self::card::{fields, is_blank};
pub use self::origin::{Instance, Labels, Origin, Owner, PodName};
use crate::gpu::Gpu;
use crate::limits;

/// Of every field's name.
pub const PREFIX: &str = "DCGM_FI_";

/// One host at one moment.
#[derive(Default)]
pub struct Snapshot<'a> {
    /// By index.
    pub gpus: Vec<Gpu>,
    /// One row for each owner on each GPU or slice.
    pub held: Vec<&'a Origin>,
    pub driver_version: Option<&'a str>,
    /// Each GPU's last Xid, by UUID. The gauge keeps it for good.
    pub last_xids: BTreeMap<String, u16>,
}

pub fn read<'a>(rows: impl IntoIterator<Item = (&'a Origin, f64)>) -> Snapshot<'a> {
    let (mut snapshot, mut cards) = (Snapshot::default(), BTreeMap::<&str, Card>::new());
    for (origin, value) in rows {
        let count = cards.len();
        if count >= limits::DEVICES && !cards.contains_key(&*origin.uuid) {
            continue;
        }
        let card = cards.entry(&origin.uuid).or_insert_with(|| Card::new(origin.device(count)));
        card.add(origin, value);
        snapshot.driver_version = snapshot.driver_version.or(origin.driver_version.as_deref());
        let is_same = |own: &&Origin| {
            own.uuid == origin.uuid && own.instance == origin.instance && own.owner == origin.owner
        };
        if origin.owner.is_some()
            && snapshot.held.len() < limits::WORKLOADS
            && !snapshot.held.iter().any(is_same)
        {
            snapshot.held.push(origin);
        }
    }
    for (uuid, card) in cards {
        snapshot.last_xids.extend(card.last_xid().map(|code| (uuid.to_owned(), code)));
        snapshot.gpus.push(card.gpu());
    }
    snapshot.gpus.sort_by_key(|gpu| gpu.device.index);
    snapshot
}
