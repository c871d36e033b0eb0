//! The hosts that are not gone and their GPUs, the budgets and the proposals to share, as they are now.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use gpuherd_protocol::{Cause, Tags};
use gpuherd_scheduler::PoolName;

use crate::accounts::OrganisationId;
use crate::allocations::{Pressure, nodes};
use crate::cost::budgets::{self, Budget};
use crate::cost::{PriceBook, Rate};
use crate::error::Result;
use crate::models::{self, Model};
use crate::ownership::{self, RuleBook, TEAM};
use crate::sharing::proposals::{self, Proposal};
use crate::telemetry::Store;
use crate::telemetry::hosts::{self, HostStatus, Life, Presence, Trace, Which};
use crate::telemetry::inventory::Condition;

const MOST_HOSTS: usize = 100_000;
const HOSTS_READ_TOGETHER: usize = 500;

/// With any of these, a holder may be there and go unseen.
const HIDES_HOLDERS: [Cause; 5] = [
    Cause::ProcessesHidden,
    Cause::KubeletFailing,
    Cause::SlurmFailing,
    Cause::UnmatchedBooking,
    Cause::AttributionOff,
];

#[derive(Default)]
pub struct Roster {
    pub hosts: Vec<Host>,
    /// Each host's are together.
    pub gpus: Vec<Gpu>,
    pub budgets: Vec<Budget>,
    /// Those whose workloads are all still where they were.
    pub proposals: Vec<Proposal>,
    pub(super) team_rules: RuleBook,
    loaded_at: i64,
    places: HashMap<Arc<str>, usize>,
}

#[derive(Debug)]
pub struct Host {
    pub number: i64,
    pub said: gpuherd_protocol::Host,
    pub life: Life,
    /// By its tag, or else by the team rules.
    pub team: Option<String>,
    /// Its newest sample had GPUs, and so says who holds them.
    pub shows_holders: bool,
    pub hides_holders: bool,
    /// gpuherd schedules it through a connector, and can close only all of it.
    pub is_connected: bool,
    pub trace: Trace,
    pub gpus: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Gpu {
    pub host: usize,
    pub uuid: Arc<str>,
    pub index: u16,
    /// Its host's, with `model` and `host`.
    pub tags: Arc<Tags>,
    pub model: Option<&'static Model>,
    pub memory_bytes: Option<f32>,
    pub max_lanes: Option<u16>,
    pub condition: Condition,
    pub recovery_action: Option<String>,
    pub rate: Option<Rate>,
    /// In a pool that teams share through quotas.
    pub is_shared_out: bool,
    /// Its part of the GPUs that a proposal would free.
    pub freed_by_sharing: f64,
}

impl Host {
    /// Whether gpuherd's own scheduler has its GPUs.
    pub fn is_pooled(&self) -> bool {
        self.life != Life::Personal && self.said.managed_by.is_none() || self.is_connected
    }

    /// Whether a workload of this kind that it has shown may still be there, unseen.
    pub fn may_hide(&self, kind: &str) -> bool {
        let failing = match kind {
            "pod" => Cause::KubeletFailing,
            "slurm_job" => Cause::SlurmFailing,
            _ => return false,
        };
        let codes = [failing, Cause::UnmatchedBooking].map(Cause::code);
        self.said.advice.iter().any(|problem| codes.contains(&&*problem.code))
    }

    /// How old its last reading may be before it counts as stale.
    pub fn patience_seconds(&self) -> i64 {
        hosts::patience_seconds(self.trace.interval_seconds)
    }

    pub fn is_reporting(&self, now: i64) -> bool {
        self.trace.last_reading.is_some_and(|time| now - time < self.patience_seconds())
    }
}

impl Gpu {
    pub fn tag(&self, key: &str) -> &str {
        self.tags.get(key).map_or("", String::as_str)
    }

    /// The driver reads it, and asks for nothing.
    pub fn is_well(&self) -> bool {
        self.condition != Condition::Missing && self.recovery_action.is_none()
    }

    pub fn needs_reboot(&self) -> bool {
        self.recovery_action.as_deref() == Some("reboot_host")
    }

    pub fn pool(&self) -> PoolName {
        PoolName { cluster: self.tag("cluster").into(), model: self.tag("model").into() }
    }
}

impl Roster {
    pub async fn load(
        store: &Store,
        organisation: OrganisationId,
        pools: &[Pressure],
    ) -> Result<Self> {
        let prices = PriceBook::load(&store.pool, organisation.admins()).await?;
        let budgets = budgets::list(&store.pool, organisation).await?;
        let (team_rules, now) =
            (ownership::book(&store.pool, organisation).await?, store.clock.unix());
        let (mut roster, mut after) =
            (Self { budgets, team_rules, loaded_at: now, ..Self::default() }, 0);
        while roster.hosts.len() < MOST_HOSTS {
            let page = hosts::list(store, organisation, Which::All, after, HOSTS_READ_TOGETHER);
            let mut page = page.await?;
            let Some(last) = page.last() else { break };
            after = last.number;
            page.retain(|host| host.presence != Presence::Gone);
            page.into_iter().for_each(|host| roster.add(host, |tags| prices.worth(tags, now)));
        }
        let connected = nodes::connected_hosts(&store.pool, organisation).await?;
        roster
            .hosts
            .iter_mut()
            .for_each(|host| host.is_connected = connected.contains(&host.said.id));
        for Pressure { pool, .. } in pools.iter().filter(|own| own.pool.quota_gpus > 0) {
            for gpu in &mut roster.gpus {
                gpu.is_shared_out |= roster.hosts[gpu.host].is_pooled()
                    && (gpu.tag("cluster"), gpu.tag("model")) == (&*pool.cluster, &*pool.model);
            }
        }
        roster.add_proposals(proposals::load(&store.pool, organisation).await?);
        Ok(roster)
    }

    pub fn add_proposals(&mut self, mut all: Vec<Proposal>) {
        all.retain(|own| {
            own.members.iter().all(|member| self.can_vacate(&member.device, member.workload))
        });
        for own in &all {
            for gpu in own.members.iter().filter_map(|member| self.places.get(&*member.device)) {
                self.gpus[*gpu].freed_by_sharing =
                    own.freed_gpus() as f64 / own.members.len() as f64;
            }
        }
        self.proposals = all;
    }

    /// The workload is still on that GPU's host, which is nobody's workstation.
    pub fn can_vacate(&self, uuid: &str, workload: i64) -> bool {
        let host = self.find(uuid).map(|gpu| self.host_of(gpu));
        host.is_some_and(|host| {
            host.life != Life::Personal && host.trace.workload_ids.contains(&workload)
        })
    }

    pub fn add(&mut self, status: HostStatus, rate: impl Fn(&Tags) -> Option<Rate>) {
        let HostStatus { host: said, number, life, devices, trace, .. } = status;
        let first = self.gpus.len();
        for device in devices {
            let is_like = |gpu: &&Gpu| gpu.tag("model") == device.model;
            let like = self.gpus[first..].last().filter(is_like);
            let like = like.map(|gpu| (Arc::clone(&gpu.tags), gpu.rate, gpu.model));
            let (tags, rate, model) = like.unwrap_or_else(|| {
                let mut tags = said.tags.clone();
                tags.insert("model".into(), device.model.clone());
                let rate = rate(&tags);
                tags.insert("host".into(), said.name.clone());
                (Arc::new(tags), rate, models::find(&device.model))
            });
            // A GPU that has moved belongs to the host that read it last.
            let rival = self.find(&device.uuid).and_then(|at| self.hosts.get(self.gpus[at].host));
            if rival.is_none_or(|rival| rival.trace.last_reading < trace.last_reading) {
                self.places.insert(Arc::clone(&device.uuid), self.gpus.len());
            }
            self.gpus.push(Gpu {
                host: self.hosts.len(),
                uuid: device.uuid,
                index: device.index,
                memory_bytes: device.memory_bytes.map(|bytes| bytes as f32),
                max_lanes: device.wiring.pcie_max_lanes,
                condition: device.condition,
                recovery_action: device.recovery_action,
                is_shared_out: false,
                freed_by_sharing: 0.0,
                tags,
                model,
                rate,
            });
        }

        let hides = |code: &str| HIDES_HOLDERS.iter().any(|cause| cause.code() == code);
        let team = self.team_of(&said.tags);
        self.hosts.push(Host {
            team,
            shows_holders: trace.last_reading == Some(status.last_sample_at.timestamp()),
            is_connected: false,
            hides_holders: said.advice.iter().any(|problem| hides(&problem.code)),
            gpus: first..self.gpus.len(),
            number,
            said,
            life,
            trace,
        });
    }

    /// The `team` among them, or else the one that a team rule gives them.
    pub fn team_of(&self, tags: &Tags) -> Option<String> {
        self.team_rules.apply(tags, self.loaded_at).get(TEAM).cloned()
    }

    pub fn find(&self, uuid: &str) -> Option<usize> {
        self.places.get(uuid).copied()
    }

    /// Only if it is still on the host with this number.
    pub fn find_on(&self, host: i64, uuid: &str) -> Option<usize> {
        self.find(uuid).filter(|&gpu| self.host_of(gpu).number == host)
    }

    pub fn host_of(&self, gpu: usize) -> &Host {
        &self.hosts[self.gpus[gpu].host]
    }

    /// Each with its place, less those that have moved to another host.
    pub fn each_gpu(&self) -> impl Iterator<Item = (usize, &Gpu)> {
        self.gpus.iter().enumerate().filter(|(at, gpu)| self.find(&gpu.uuid) == Some(*at))
    }
}
