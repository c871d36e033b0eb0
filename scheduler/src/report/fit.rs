//! What the installed hardware could hold if it were empty and healthy.

use gpuherd_protocol::scheduling::Strength;

use super::words::{counted, size};
use crate::job::Shape;
use crate::quota::{self, Sizes};
use crate::site::{Host, HostIndex, LEVELS, PoolIndex, Site};

impl Site {
    /// Why no pool could ever run it, with the figures of the one that comes closest.
    pub fn misfit(&self, shape: &Shape) -> Option<String> {
        let pools = (0..self.pools.len()).filter(|&pool| shape.allows_pool(&self.pools[pool]));
        if pools.clone().any(|pool| self.could_run(pool, shape)) {
            return None;
        }
        let each =
            pools.map(|pool| (self.able_hosts(pool, shape), self.installed(pool).gpus(), pool));
        let Some((able, _, pool)) = each.max() else {
            return Some(
                shape
                    .mig_profile
                    .as_ref()
                    .map_or_else(|| self.no_such_pool(), |_| self.no_such_slices()),
            );
        };
        if let [name] = &shape.on_hosts[..]
            && self.hosts.iter().all(|host| *host.name != **name && *host.id != **name)
        {
            return Some(format!(
                "no pool has a host named {name:?}; check that its agent reports"
            ));
        }
        let hosts = || self.hosts_in(pool).iter().map(|&host| &self.hosts[host]);
        let most = |of: fn(&Host) -> Option<u64>| hosts().filter_map(of).max();
        let mut has = vec![counted(most(|host| Some(host.installed.into())).unwrap_or(0), "GPU")];
        if !shape.resources.is_nothing() {
            has.extend(most(|host| host.milli_cpus).map(|milli| counted(milli / 1_000, "CPU")));
            has.extend(most(|host| host.memory_bytes).map(|bytes| format!("{} GiB", bytes >> 30)));
        }
        if shape.fraction.as_ref().is_some_and(|own| own.memory_bytes.is_some()) {
            has.extend(
                most(|host| host.gpu_memory_bytes)
                    .map(|bytes| format!("{} GiB on a GPU", bytes >> 30)),
            );
        }
        let limits = [
            (!shape.on_hosts.is_empty(), "the named hosts"),
            (!shape.selector.is_empty(), "the selector"),
            (shape.group.is_some(), "the nodes that it may use"),
            (
                shape.group.is_none() && hosts().any(|host| host.groups.is_some()),
                "that a connector's hosts take only their cluster's own jobs",
            ),
            (shape.topology.nvlink == Some(Strength::Required), "one NVLink group"),
        ];
        let limits = limits.into_iter().filter(|limit| limit.0).map(|limit| limit.1.to_owned());
        let level = shape.level(Strength::Required).map(|level| format!("one {}", LEVELS[level]));
        let limits = Vec::from_iter(limits.chain(level)).join(" and ");
        Some(format!(
            "no pool can fit {}; the closest, {}, has {} with up to {} each, and {able} could take a \
             part{}{limits}",
            size(shape),
            self.pools[pool],
            counted(hosts().filter(|host| host.installed > 0).count(), "host"),
            has.join(", "),
            if limits.is_empty() { "" } else { " given " },
        ))
    }

    pub fn no_such_pool(&self) -> String {
        let names = Vec::from_iter(self.pools.iter().take(10).map(ToString::to_string));
        match names.is_empty() {
            true => "there is no pool yet; one forms when a host reports its GPUs".into(),
            false => format!("no pool has that cluster and model; there are {}", names.join(", ")),
        }
    }

    fn no_such_slices(&self) -> String {
        let sliced = self.pools.iter().filter(|pool| pool.slices().is_some());
        match Vec::from_iter(sliced.take(10).map(ToString::to_string)).join(", ") {
            names if names.is_empty() => {
                "no host reports a MIG slice; gpuherd books those that exist, and makes none".into()
            }
            names => format!("no pool has such MIG slices; there are {names}"),
        }
    }

    pub(super) fn could_run(&self, pool: PoolIndex, shape: &Shape) -> bool {
        self.able_hosts(pool, shape) >= shape.least_parts()
    }

    /// Counted only up to the number that it needs.
    fn able_hosts(&self, pool: PoolIndex, shape: &Shape) -> usize {
        let is_able = |&&index: &&HostIndex| {
            let (host, gpus) = (&self.hosts[index], shape.gpus_per_host);
            let is_linked = shape.topology.nvlink != Some(Strength::Required)
                || gpus == 1
                || host.nvlink_groups.iter().any(|group| group.len() >= gpus);
            host.installed >= gpus
                && is_linked
                && host.holds(shape.resources)
                && shape.allows_host(host)
        };
        let among =
            |hosts: &[HostIndex]| hosts.iter().filter(is_able).take(shape.least_parts()).count();
        match shape.level(Strength::Required) {
            Some(level) => {
                self.domains(pool, level).iter().map(|hosts| among(hosts)).max().unwrap_or(0)
            }
            None if shape.on_hosts.is_empty() => among(self.hosts_in(pool)),
            None => among(&self.hosts_named(pool, &shape.on_hosts)),
        }
    }

    /// Why these quotas, one for each team, cannot all be had in the pool at once.
    pub fn overbooking(&self, pool: PoolIndex, quotas: &[u32]) -> Option<String> {
        let (hosts, name) = (self.installed(pool), &self.pools[pool]);
        let wanted: u64 = quotas.iter().copied().map(u64::from).sum();
        if wanted > hosts.gpus() {
            let has = hosts.gpus();
            return Some(format!("the quotas would come to {wanted} GPUs, and {name} has {has}"));
        }
        let mut cells = Sizes::default();
        for own in quota::cut(quotas, &hosts) {
            own.counts().for_each(|(size, count)| cells.add(size, count));
        }
        let list = |sizes: &Sizes| {
            let each = sizes.counts().rev().map(|(size, count)| format!("{count} of {size}"));
            Vec::from_iter(each).join(", ")
        };
        (!quota::packs(&cells, &hosts)).then(|| {
            format!(
                "each quota stands for whole hosts and one part of a host, and those pieces ({} GPUs) \
                 do not pack into the hosts of {name} ({} GPUs)",
                list(&cells),
                list(&hosts)
            )
        })
    }
}
