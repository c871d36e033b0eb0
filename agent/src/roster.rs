//! Every GPU that the host is known to have, so that a lost one stays listed, and its error counts,
//! so that none is missed or counted twice across a reset or a restart.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpuherd_protocol::{Cause, Device, Problem, Readings, limits};
use serde::{Deserialize, Serialize};

use crate::spool;
use crate::state::{Kept, State};
use crate::survey::Gpu;

/// While this file exists, the next survey's GPUs are all that the host has.
const FORGET: &str = "forget";

pub struct Roster {
    kept: Kept<Record>,
    forget: Option<PathBuf>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    /// A cloned disk brings another machine's record.
    host_id: String,
    boot_id: String,
    gpus: Vec<Known>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Known {
    device: Device,
    totals: Readings,
    /// DCGM's totals lag NVML's, which would look like a reset.
    is_from_dcgm: bool,
    is_of_this_boot: bool,
}

impl Roster {
    pub fn load(state: &State, host_id: &str, boot_id: &str) -> Self {
        let mut kept = Kept::<Record>::load(state, "gpus.json");
        let record = &mut kept.value;
        if record.host_id != host_id {
            record.gpus.clear();
        }
        if record.boot_id != boot_id {
            for known in &mut record.gpus {
                known.totals = known.totals.iter().map(|(metric, _)| (metric, 0.0)).collect();
                known.is_of_this_boot = false;
            }
        }
        (record.host_id, record.boot_id) = (host_id.to_owned(), boot_id.to_owned());
        Self { kept, forget: state.writable(FORGET) }
    }

    /// By index.
    pub fn devices(&self) -> Vec<Device> {
        self.kept.value.gpus.iter().map(|known| known.device.clone()).collect()
    }

    /// Those that a scheduler can have counted.
    pub fn devices_of_this_boot(&self) -> Vec<Device> {
        let seen = self.kept.value.gpus.iter().filter(|known| known.is_of_this_boot);
        seen.map(|known| known.device.clone()).collect()
    }

    /// Notes the GPUs that answered, and the counts of those that are new.
    pub fn meet(&mut self, gpus: &[Gpu]) {
        let forgets = self.forget.as_ref().is_some_and(|path| fs::remove_file(path).is_ok());
        let known = &mut self.kept.value.gpus;
        let slot = |device: &Device| device.wiring.pci_address.clone();
        known.retain(|old| {
            let is_replaced =
                |gpu: &Gpu| slot(&gpu.device).is_some_and(|own| Some(own) == slot(&old.device));
            gpus.iter().any(|gpu| gpu.device.uuid == old.device.uuid)
                || !(forgets || gpus.iter().any(is_replaced))
        });
        for gpu in gpus {
            let (device, totals, is_from_dcgm) =
                (gpu.device.clone(), gpu.totals.clone(), gpu.is_from_dcgm);
            let met = Known { device, totals, is_from_dcgm, is_of_this_boot: true };
            match known.iter_mut().find(|known| known.device.uuid == met.device.uuid) {
                Some(known) if known.is_from_dcgm != is_from_dcgm => *known = met,
                Some(known) => *known = Known { totals: std::mem::take(&mut known.totals), ..met },
                None => known.insert(0, met),
            }
        }
        known.truncate(limits::DEVICES);
        known.sort_by_key(|known| known.device.index);
    }

    /// Gives the GPU, as readings, the errors that it has counted since it was last asked.
    pub fn count_errors(&mut self, gpu: &mut Gpu) {
        let mut all = self.kept.value.gpus.iter_mut();
        let Some(known) = all.find(|known| known.device.uuid == gpu.device.uuid) else { return };
        gpu.count_errors(&mut known.totals);
    }

    pub fn save(&mut self) {
        self.kept.save();
    }
}

pub fn lost(device: &Device) -> Problem {
    let place = device.wiring.pci_address.as_ref().map(|address| format!(" at {address}"));
    Cause::GpuLost.problem(format!(
        "GPU {} ({}{}) is lost; see its Xids, then reset it or reboot. If it was taken out, run \
         `gpuherd-agent forget`",
        device.index,
        device.uuid,
        place.unwrap_or_default()
    ))
}

pub fn forget_lost(dir: &Path) -> Result<()> {
    spool::check_in_use(dir)?;
    fs::write(dir.join(FORGET), "").with_context(|| format!("cannot write to {}", dir.display()))
}

#[cfg(test)]
mod tests {
    use gpuherd_protocol::{Metric, Wiring};

    use super::*;

    fn gpu(uuid: &str, address: &str, errors: f64) -> Gpu {
        let wiring = Wiring { pci_address: Some(address.into()), ..Wiring::default() };
        let device = Device { uuid: uuid.into(), wiring, ..Device::default() };
        Gpu {
            device,
            totals: Readings::from_iter([(Metric::EccCorrected, errors)]),
            ..Gpu::default()
        }
    }

    #[test]
    fn errors_are_counted_once_across_resets_restarts_and_reboots() {
        let dir = tempfile::tempdir().unwrap();
        let runs = [("a", 5.0), ("a", 7.0), ("a", 1.0), ("a", 1.0), ("b", 4.0)];
        let counted = runs.map(|(boot_id, total)| {
            let mut roster = Roster::load(&State::writing(dir.path()), "host", boot_id);
            let mut gpus = [gpu("GPU-1", "1", total)];
            roster.meet(&gpus);
            roster.count_errors(&mut gpus[0]);
            roster.save();
            gpus[0].usage.measured.get(Metric::EccCorrected).unwrap()
        });
        assert_eq!(counted, [0.0, 2.0, 1.0, 0.0, 4.0]);
    }

    #[test]
    fn another_sources_smaller_total_is_no_reset() {
        let mut roster = Roster::load(&State::reading(Path::new("/nonexistent")), "host", "boot");
        roster.meet(&[gpu("GPU-1", "1", 1_000.0)]);
        let mut lagging = [Gpu { is_from_dcgm: true, ..gpu("GPU-1", "1", 999.0) }];
        roster.meet(&lagging);
        roster.count_errors(&mut lagging[0]);
        assert_eq!(lagging[0].usage.measured.get(Metric::EccCorrected), Some(0.0));
    }

    #[test]
    fn a_gpu_stays_until_another_takes_its_slot_and_a_clone_inherits_none() {
        let dir = tempfile::tempdir().unwrap();
        let state = State::writing(dir.path());
        let mut roster = Roster::load(&state, "host", "boot");
        roster.meet(&[gpu("GPU-1", "1", 0.0), gpu("GPU-2", "2", 0.0)]);
        roster.meet(&[gpu("GPU-3", "1", 0.0)]);
        roster.save();
        assert_eq!(
            Vec::from_iter(roster.devices().iter().map(|own| &*own.uuid)),
            ["GPU-3", "GPU-2"]
        );
        assert_eq!(Roster::load(&state, "clone", "boot").devices(), []);
    }
}
