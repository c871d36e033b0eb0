//! From dcgm-exporter's page to a survey, and to claims on its GPUs.

use std::collections::BTreeMap;

use gpuherd_protocol::dcgm::{self, Origin};

use super::exposition::Row;
use crate::holders::{Claim, DeviceId, GpuId};
use crate::survey::Survey;

pub struct Scrape {
    pub survey: Survey,
    pub claims: Vec<Claim>,
    /// By UUID.
    pub last_xids: BTreeMap<String, u16>,
}

pub fn read<'a>(rows: impl Iterator<Item = Row<'a>>) -> Scrape {
    let rows =
        Vec::from_iter(rows.filter_map(|row| Some((Origin::of(&row.name, &row)?, row.value))));
    let snapshot = dcgm::read(rows.iter().map(|(origin, value)| (origin, *value)));
    let driver_version = snapshot.driver_version.map(str::to_owned);
    Scrape {
        survey: Survey { driver_version, gpus: snapshot.gpus, ..Survey::default() },
        claims: snapshot.held.into_iter().filter_map(claim).collect(),
        last_xids: snapshot.last_xids,
    }
}

fn claim(origin: &Origin) -> Option<Claim> {
    let gpu = GpuId::Uuid(origin.uuid.clone());
    let device = match origin.instance {
        Some(instance) => DeviceId::Instance(gpu, instance.id),
        None => DeviceId::Whole(gpu),
    };
    Some(Claim { owner: origin.owner.clone()?, device, share: 1.0 })
}
