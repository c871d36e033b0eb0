//! Which allocations a cordon reaches, for telling people. `layout` gives the planner the same by GPU.

use std::sync::Arc;

use gpuherd_protocol::scheduling::State as Stage;
use gpuherd_scheduler::JobId;

use super::nodes;
use super::record::Held;
use super::state::State;
use super::terms::Cordon;

impl State {
    /// The allocations that hold any of its GPUs, oldest first.
    pub fn under(&self, cordon: &Cordon) -> Vec<JobId> {
        let mut ids = self.live(&[Stage::Running, Stage::Releasing], None);
        ids.retain(|id| self.records[id].progress.parts.iter().any(|own| self.covers(cordon, own)));
        ids
    }

    /// The planner knows that GPUs drain, and only their cordon says why.
    pub(super) fn why_drained(&self, parts: &[Held]) -> Option<String> {
        let drains = self.terms.cordons.values().filter(|cordon| cordon.drain);
        let mut own = drains.filter(|cordon| parts.iter().any(|part| self.covers(cordon, part)));
        own.find_map(|cordon| cordon.reason.clone())
    }

    fn covers(&self, cordon: &Cordon, part: &Held) -> bool {
        let is_its_host = *part.host_id == *cordon.host_id;
        // A cluster picks the devices, so a cordon on any of a node's takes out the node.
        if part.devices.iter().any(|device| nodes::is_slot(device)) {
            return is_its_host || self.agent_of(part) == Some(cordon.host_id.as_str());
        }
        let Some(uuid) = cordon.device.as_deref() else { return is_its_host };
        let holds = |uuid: &str| part.devices.iter().any(|own| **own == *uuid);
        let has_slices = is_its_host && part.pool.slices().is_some();
        holds(uuid) || has_slices && self.slices_of(uuid).any(|slice| holds(slice))
    }

    fn agent_of(&self, part: &Held) -> Option<&str> {
        let nodes = self.terms.clusters.get(&part.pool.cluster)?;
        nodes.iter().find(|node| *node.identity.name == *part.host)?.identity.agent.as_deref()
    }

    fn slices_of<'a>(&'a self, uuid: &'a str) -> impl Iterator<Item = &'a Arc<str>> {
        let gpus = self.hosts.values().flat_map(|host| &host.inventory.gpus);
        gpus.filter(move |gpu| *gpu.uuid == *uuid).flat_map(|gpu| &gpu.slices).map(|own| &own.uuid)
    }
}
