use gpuherd_protocol::scheduling::{Pool, TeamUse};

use crate::gpus::{GpuSet, WHOLE};
use crate::ledger::{Account, Stay};
use crate::plan::Planner;
use crate::site::{HostIndex, PoolIndex};

impl Planner {
    /// In the site's order.
    pub fn pools(&self) -> Vec<Pool> {
        let site = self.site();
        let mut uses = vec![vec![TeamUse::default(); site.teams.len()]; site.pools.len()];
        for (node, host) in self.ledger.nodes.iter().zip(&site.hosts) {
            for (at, tenant) in node.tenants.iter().enumerate() {
                let Some(alike) = node.alike(at) else { continue };
                let own = &mut uses[host.pool][tenant.team];
                if tenant.borrows() {
                    let booked: u32 = alike.map(|one| one.thousandths).sum();
                    own.borrowed_unbooked_gpus +=
                        f64::from(WHOLE.saturating_sub(booked)) / f64::from(WHOLE);
                }
                *match (tenant.stay, tenant.reserved) {
                    (Stay::Coming, _) => &mut own.waiting_gpus,
                    (_, true) => &mut own.reserved_gpus,
                    (_, false) => &mut own.borrowed_gpus,
                } += tenant.gpus.len();
            }
        }
        for (team, shape, jobs) in self.queue.lines() {
            let mut pools =
                (0..site.pools.len()).filter(|&pool| shape.allows_pool(&site.pools[pool]));
            let has_quota = |&pool: &PoolIndex| self.ledger.pools[pool].accounts[team].quota > 0;
            if let Some(pool) = pools.clone().find(has_quota).or(pools.next()) {
                let waiting = &mut uses[pool][team].waiting_gpus;
                *waiting = waiting.saturating_add(shape.gpus().saturating_mul(jobs as u32));
            }
        }
        uses.into_iter().enumerate().map(|(pool, uses)| self.pool(pool, uses)).collect()
    }

    /// Usable, and neither allocated nor held for a waiting job.
    pub fn free_on(&self, host: HostIndex) -> GpuSet {
        self.ledger.nodes[host].free
    }

    fn pool(&self, index: PoolIndex, mut teams: Vec<TeamUse>) -> Pool {
        let (site, pool) = (self.site(), &self.ledger.pools[index]);
        let hosts = || site.hosts_in(index).iter().map(|&host| &site.hosts[host]);
        let sum = |of: fn(&TeamUse) -> u32| teams.iter().map(of).fold(0, u32::saturating_add);
        let occupied =
            |&host: &HostIndex| self.ledger.nodes[host].gpus(|own| own.stay != Stay::Coming).len();
        let (waiting_gpus, quota_gpus) =
            (sum(|own| own.waiting_gpus), pool.accounts.iter().map(|own| own.quota).sum());
        let usable_gpus: u32 = hosts().map(|host| host.usable.len()).sum();

        // A team borrows its own idle quota first, then what is in nobody's, then other teams'.
        let beyond_own = |account: &Account, own: &TeamUse| {
            own.booked_on_loan() - f64::from(account.quota.saturating_sub(own.reserved_gpus))
        };
        let lendable = |(account, own): (&Account, &TeamUse)| {
            (0.0 - beyond_own(account, own))
                .clamp(0.0, account.lend_limit.map_or(f64::MAX, f64::from))
        };
        let each = || pool.accounts.iter().zip(&teams);
        let borrowed: f64 = each().map(|(account, own)| beyond_own(account, own).max(0.0)).sum();
        let lent = (borrowed - f64::from(usable_gpus.saturating_sub(quota_gpus))).max(0.0);
        let offers = Vec::from_iter(each().map(lendable));
        let share = (lent / offers.iter().sum::<f64>().max(f64::EPSILON)).min(1.0);

        for (team, own) in teams.iter_mut().enumerate() {
            let account = &pool.accounts[team];
            own.team.clone_from(&site.teams[team].name);
            own.quota_gpus = account.quota;
            // Credits are worked out from it, so it is as fine as a booking.
            own.lent_gpus = (offers[team] * share * 1e3).round() / 1e3;
            own.borrowed_unbooked_gpus = (own.borrowed_unbooked_gpus * 1e3).round() / 1e3;
            own.recently_borrowed_gpus = (account.recently_borrowed * 10.0).round() / 10.0;
        }
        teams.retain(|own| {
            [own.quota_gpus, own.reserved_gpus, own.borrowed_gpus, own.waiting_gpus] != [0; 4]
        });
        Pool {
            cluster: site.pools[index].cluster.clone(),
            model: site.pools[index].model.clone(),
            hosts: hosts().filter(|host| host.installed > 0).count() as u32,
            gpus: hosts().map(|host| host.installed).sum(),
            usable_gpus,
            allocated_gpus: site.hosts_in(index).iter().map(occupied).sum(),
            free_gpus: pool.free_gpus,
            quota_gpus,
            shortfall_gpus: self.shortfall(index),
            waiting_gpus,
            teams,
        }
    }

    /// The GPUs that are missing or, if there are enough, that lie in pieces too small for a cell.
    pub(super) fn shortfall(&self, index: PoolIndex) -> u32 {
        let (site, pool) = (self.site(), &self.ledger.pools[index]);
        let owed: u32 = pool.accounts.iter().map(|own| own.quota.max(own.reserved)).sum();
        let can_serve = |&host: &usize| {
            let host_has = site.hosts[host].usable | self.ledger.nodes[host].fixed;
            (host_has - site.hosts[host].lost).len()
        };
        let missing = owed.saturating_sub(site.hosts_in(index).iter().map(can_serve).sum());
        // A bound cell stays where its work is, even if the host cannot give all of it.
        let overlap = |host: &usize| {
            self.ledger.nodes[*host].taken(&site.hosts[*host]).saturating_sub(can_serve(host))
        };
        let unmet = if pool.is_whole() { 0 } else { pool.unbound.unmet_by(&pool.rooms).max(1) };
        missing.max(unmet + site.hosts_in(index).iter().map(overlap).sum::<u32>())
    }
}
