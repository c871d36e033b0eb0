//! A cluster's nodes, as the scheduler has them. Their connector is the authority on what they offer, and the
//! cluster picks the devices, so a node's GPUs are numbered slots here. An agent adds only the model and tags.

use std::collections::BTreeSet;

use foldhash::HashMap;
use gpuherd_protocol::Tags;
use gpuherd_protocol::clusters::Node;
use serde::{Deserialize, Serialize};
use sqlx::PgPool;

use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::telemetry::inventory::InventoriedHost;

/// Where neither an agent nor the cluster names it.
pub const UNKNOWN_MODEL: &str = "unknown model";
const SLOT_PREFIX: &str = "slot:";

/// What a reported node is known as.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub model: String,
    /// The id of its agent's host.
    pub agent: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ManagedNode {
    #[serde(flatten)]
    pub identity: Identity,
    pub gpus: u32,
    /// Of those: closed by the cluster, or held by work that has no allocation.
    pub unusable_gpus: u32,
    pub milli_cpus: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub tags: Tags,
    pub groups: BTreeSet<String>,
}

/// The agents' hosts in one cluster, by name. Of two with one name, the newer stands.
pub(super) struct Agents<'a>(HashMap<&'a str, &'a InventoriedHost>);

impl<'a> Agents<'a> {
    pub fn in_cluster(hosts: &'a HashMap<i64, InventoriedHost>, cluster: &str) -> Self {
        let is_here = |(_, host): &(&i64, &InventoriedHost)| {
            host.tags.get("cluster").is_some_and(|own| own == cluster)
        };
        let mut hosts = Vec::from_iter(hosts.iter().filter(is_here));
        hosts.sort_unstable_by_key(|&(number, _)| number);
        let short = hosts.iter().map(|&(_, host)| (short_name(&host.name), host));
        Self(short.chain(hosts.iter().map(|&(_, host)| (&*host.name, host))).collect())
    }

    /// Sites give a host's name with its domain in one place, and without it in another.
    pub fn of(&self, node: &Node) -> Option<&'a InventoriedHost> {
        let names = || [&node.name].into_iter().chain(&node.hostname);
        let by_short_name =
            |name: &String| self.0.get(short_name(name)).filter(|host| !host.name.contains('.'));
        names()
            .find_map(|name| self.0.get(&**name))
            .or_else(|| names().find_map(by_short_name))
            .copied()
    }

    pub fn identify(&self, node: &Node) -> Identity {
        let agent = self.of(node);
        let model = agent
            .and_then(|host| Some(&host.inventory.gpus.first()?.model))
            .or(node.model.as_ref());
        Identity {
            name: node.name.clone(),
            model: model.map_or(UNKNOWN_MODEL, String::as_str).to_owned(),
            agent: agent.map(|host| host.id.to_string()),
        }
    }
}

fn short_name(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// It does not change when an agent comes or goes, since allocations hold by it.
pub(super) fn host_id(cluster: &str, node: &str) -> String {
    format!("{cluster}/{node}")
}

/// Stands where a UUID would.
pub(super) fn slot(host_id: &str, place: u32) -> String {
    format!("{SLOT_PREFIX}{host_id}:{place}")
}

pub(super) fn is_slot(device: &str) -> bool {
    device.starts_with(SLOT_PREFIX)
}

/// The ids of the agents' hosts that are scheduled through a connector.
pub async fn connected_hosts(
    pool: &PgPool,
    organisation: OrganisationId,
) -> Result<BTreeSet<String>> {
    let query = sqlx::query_scalar(
        "SELECT node ->> 'agent' FROM managed_nodes, jsonb_array_elements(nodes) AS node
         WHERE organisation_id = $1 AND node ->> 'agent' IS NOT NULL",
    );
    Ok(query.bind(organisation).fetch_all(pool).await?.into_iter().collect())
}
