//! Finds hosts for a job, one part at a time. Each part is seated as a claim the moment it is found,
//! so the next one sees it, and all are taken back if the gang cannot be completed.

use std::cmp::Reverse;
use std::sync::Arc;

use gpuherd_protocol::scheduling::Strength;

use super::cells::Binding;
use super::want::{Cost, Found, Want};
use super::{Planner, tenant};
use crate::gpus::{GpuSet, WHOLE};
use crate::job::{Job, Part, Right, Status};
use crate::site::{HostIndex, LEVELS, PoolIndex};

/// A host for one part. The least is the best.
#[derive(Clone, Copy)]
struct Offer {
    host: HostIndex,
    gpus: GpuSet,
    new_cell: Option<u32>,
    rank: OfferRank,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct OfferRank {
    /// By how much the host is too small for the cell.
    deficit: u32,
    cost: Cost,
    splits_nvlink: bool,
    fit: [u32; 3],
}

/// A host, with the cell that would be bound to it.
type Candidate = (HostIndex, Option<u32>);

struct Search<'a> {
    planner: &'a Planner,
    want: &'a Want,
    gpus: u32,
    /// `None` is the whole pool.
    scope: Option<&'a [HostIndex]>,
    effort: isize,
}

impl Planner {
    pub(super) fn want(
        &self,
        job: &Job,
        pool: PoolIndex,
        reserved: bool,
        right: Option<Right>,
    ) -> Want {
        let status = Status { reserved, since: job.status.since, ..Status::default() };
        let borrowed = self.ledger.pools[pool].accounts[job.team].keeps_borrowing();
        Want {
            job: Job { status, shape: Arc::clone(&job.shape), ..*job },
            pool,
            right,
            borrowed,
            spares_free: false,
        }
    }

    pub(super) fn find(&mut self, want: &Want) -> Option<Found> {
        let shape = &want.job.shape;
        let required = shape.level(Strength::Required);
        let tightest = shape.level(Strength::Preferred).filter(|_| shape.least_parts() > 1);
        if let Some(tightest) = tightest.or(required) {
            let on_free = Want { right: None, ..want.clone() };
            let mut levels = tightest..required.map_or(LEVELS.len(), |level| level + 1);
            if let Some(found) = levels.find_map(|level| self.in_fullest_domain(&on_free, level)) {
                return Some(found);
            }
        }
        match required {
            Some(level) => want.right.and_then(|_| self.in_cheapest_domain(want, level)),
            None => self.gather(want, self.named_scope(want).as_deref(), shape.part_sizes()),
        }
    }

    fn named_scope(&self, want: &Want) -> Option<Vec<HostIndex>> {
        let names = &want.job.shape.on_hosts;
        (!names.is_empty()).then(|| self.site().hosts_named(want.pool, names))
    }

    /// A further host for a running gang, in its domain if it has one.
    pub(super) fn find_one_more(&mut self, want: &Want, beside: HostIndex) -> Option<Found> {
        let (site, shape) = (Arc::clone(self.site()), &want.job.shape);
        let required = shape.level(Strength::Required);
        let tightest = shape.level(Strength::Preferred).unwrap_or(LEVELS.len());
        let near = (tightest..required.map_or(LEVELS.len(), |level| level + 1)).find_map(|level| {
            let mut domains = site.domains(want.pool, level).iter();
            let domain = domains.find(|hosts| hosts.binary_search(&beside).is_ok())?;
            self.gather(want, Some(domain), [shape.gpus_per_host])
        });
        near.or_else(|| match required {
            Some(_) => None,
            None => self.gather(want, self.named_scope(want).as_deref(), [shape.gpus_per_host]),
        })
    }

    /// Each domain that has enough hosts, by its free GPUs.
    fn domains_by_free(&mut self, want: &Want, level: usize) -> Vec<(u32, usize)> {
        self.effort -= self.site().hosts_in(want.pool).len() as isize / 4;
        let domains = self.site().domains(want.pool, level).iter().enumerate();
        let free =
            |hosts: &[HostIndex]| hosts.iter().map(|&h| self.ledger.nodes[h].free.len()).sum();
        let large = domains.filter(|(_, hosts)| hosts.len() >= want.job.shape.least_parts());
        let mut ranked = Vec::from_iter(large.map(|(at, hosts)| (free(hosts), at)));
        ranked.sort_unstable();
        ranked
    }

    fn in_fullest_domain(&mut self, want: &Want, level: usize) -> Option<Found> {
        let (site, shape) = (Arc::clone(self.site()), &want.job.shape);
        if self.ledger.pools[want.pool].free_gpus < shape.gpus() {
            return None;
        }
        let domains = self.domains_by_free(want, level).into_iter();
        domains.filter(|&(free, _)| free >= shape.gpus()).find_map(|(_, at)| {
            self.gather(want, Some(&site.domains(want.pool, level)[at]), shape.part_sizes())
        })
    }

    fn in_cheapest_domain(&mut self, want: &Want, level: usize) -> Option<Found> {
        let site = Arc::clone(self.site());
        let try_in = |planner: &mut Self, at: usize| {
            let domain = &site.domains(want.pool, level)[at];
            planner.gather(want, Some(domain), want.job.shape.part_sizes())
        };
        let mut best: Option<(Cost, usize)> = None;
        for (_, at) in self.domains_by_free(want, level).into_iter().rev() {
            if let Some(Found { cost, undo, .. }) = try_in(self, at) {
                self.ledger.undo(undo);
                best = best.filter(|&(least, _)| least <= cost).or(Some((cost, at)));
            }
            if best.is_some() && self.effort <= 0 {
                break;
            }
        }
        try_in(self, best?.1)
    }

    fn gather(
        &mut self,
        want: &Want,
        scope: Option<&[HostIndex]>,
        sizes: impl IntoIterator<Item = u32>,
    ) -> Option<Found> {
        let mut found = Found::default();
        for gpus in sizes {
            let mut search = Search { planner: self, want, gpus, scope, effort: self.effort };
            let offer = match (want.job.status.reserved, &want.job.shape.fraction) {
                (true, None) => search.in_quota(),
                (true, Some(_)) => search.fraction_in_quota(),
                (false, _) => search.borrowed(),
            };
            self.effort = search.effort;
            let Some(Offer { host, gpus, new_cell, rank }) = offer else {
                self.ledger.undo(found.undo);
                return None;
            };
            let part = Part { host, gpus, release_by: None };
            self.ledger.try_edit(&mut found.undo, host, |node| {
                node.cells.extend(new_cell.map(|cell| (want.job.team, cell)));
                node.seat(tenant(&want.job, &part));
            });
            found.parts.push(part);
            found.cost = found.cost + rank.cost;
        }
        Some(found)
    }
}

impl Search<'_> {
    /// Best fit, which keeps whole hosts free. Among hosts in use it avoids those where another
    /// team has a cell, since that team may want the GPUs back.
    fn borrowed(&mut self) -> Option<Offer> {
        let Self { planner, want, gpus, scope, .. } = *self;
        let packs = want.job.shape.fraction.is_some() || !planner.knowledge.mix.is_empty();
        if packs && want.right.is_none() {
            return self.packed();
        }
        let fit = |(index, _): Candidate| {
            let node = &planner.ledger.nodes[index];
            let is_exposed = node.cells.iter().any(|cell| cell.0 != want.job.team);
            [node.tenants.is_empty().into(), is_exposed.into(), node.free.len()]
        };
        match scope.or(want.right.map(|_| planner.site().hosts_in(want.pool))) {
            Some(hosts) => self.best(hosts.iter().map(|&index| (index, None)), want.right, fit),
            None => {
                let fitting = planner.ledger.pools[want.pool].by_free.range((gpus, 0)..);
                self.best(fitting.map(|&(_, index)| (index, None)), None, fit)
            }
        }
    }

    /// Free GPUs or the rest of a shared one, wherever least is stranded. Without a mix to judge that
    /// by, a fraction takes the fullest GPU.
    fn packed(&mut self) -> Option<Offer> {
        let Self { planner, want, scope, .. } = *self;
        let mut best: Option<Offer> = None;
        for &index in scope.unwrap_or(planner.site().hosts_in(want.pool)) {
            let node = &planner.ledger.nodes[index];
            let is_exposed = node.cells.iter().any(|cell| cell.0 != want.job.team);
            let fresh = self.offer((index, None), None, |_| [0, 0, u32::MAX]);
            let joined = planner.joinable(index).filter_map(|gpu| self.join(index, gpu, None));
            let mut weighed = 0;
            for mut offer in joined.chain(fresh) {
                let stranding = planner.stranding(&want.job.shape, index, offer.gpus);
                let rest = offer.rank.fit[2];
                offer.rank.fit = match planner.knowledge.mix.is_empty() {
                    true => [rest, is_exposed.into(), node.free.len()],
                    false => [stranding, u32::from(is_exposed) << 31 | index as u32, rest],
                };
                best = best.filter(|best| best.rank <= offer.rank).or(Some(offer));
                weighed += 1;
            }
            // Weighing a place takes about as long as looking at four hosts.
            self.effort -= 1 + 4 * weighed;
            if best.is_some() && self.effort <= 0 {
                break;
            }
        }
        best
    }

    /// Beside the team's own reserved fractions, on the fullest GPU, unless a further GPU of its quota costs
    /// others less.
    fn fraction_in_quota(&mut self) -> Option<Offer> {
        let Self { planner, want, scope, .. } = *self;
        let account = &planner.ledger.pools[want.pool].accounts[want.job.team];
        let hosts = account.bound.iter().map(|&(_, index)| index);
        let hosts =
            hosts.filter(|index| scope.is_none_or(|hosts| hosts.binary_search(index).is_ok()));
        let places = hosts.flat_map(|index| planner.joinable(index).map(move |gpu| (index, gpu)));
        let joined = places
            .filter_map(|(index, gpu)| self.join(index, gpu, want.right))
            .min_by_key(|offer| offer.rank);
        self.effort -= account.bound.len() as isize;
        if account.reserved >= account.quota
            || joined.is_some_and(|offer| offer.rank.cost == Cost::default())
        {
            return joined;
        }
        joined
            .into_iter()
            .chain(self.in_quota())
            .min_by_key(|offer| (offer.rank.deficit, offer.rank.cost))
    }

    /// A fraction on a shared GPU. With a right, the borrowers there go if it cannot share with them.
    fn join(&self, index: HostIndex, gpu: GpuSet, right: Option<Right>) -> Option<Offer> {
        let Self { planner, want: want @ Want { job, .. }, .. } = *self;
        let (node, host) = (&planner.ledger.nodes[index], &planner.site().hosts[index]);
        job.shape.fraction.as_ref().filter(|_| job.shape.allows_host(host))?;
        let fixed = node.on(gpu).filter(|own| own.reserved);
        if job.status.reserved {
            fixed.clone().next().filter(|own| own.team == job.team)?;
            planner
                .cell_takes((index, job.team, node.cell(job.team)?), 0, job.shape.resources)
                .then_some(())?;
        }
        let fits = host.holds(node.resources(|_| true) + job.shape.resources)
            && planner.refusal(job, index, node.on(gpu)).is_none();
        let mut cost = Cost::default();
        if !fits {
            let right = right.filter(|_| planner.refusal(job, index, fixed).is_none())?;
            cost = planner.cost_of_clearing(want, right, index, gpu)?;
            cost = planner
                .crowding(job, index, gpu)?
                .into_iter()
                .fold(cost, |sum, (more, _)| sum + more);
        }
        let rest = WHOLE.saturating_sub(node.on(gpu).map(|own| own.thousandths).sum());
        let rank = OfferRank { deficit: 0, cost, splits_nvlink: false, fit: [0, 0, rest] };
        Some(Offer { host: index, gpus: gpu, new_cell: None, rank })
    }

    /// In order: free GPUs in a bound cell, a new cell that is all free, borrowed GPUs in a bound
    /// cell, and any new cell. The third comes before the fourth, or the crumbs that borrowers leave
    /// would scatter a team over all of its cells and keep out its own large jobs.
    fn in_quota(&mut self) -> Option<Offer> {
        let Self { planner, want, gpus, scope, .. } = *self;
        let (team, nodes) = (want.job.team, &planner.ledger.nodes);
        let pool = &planner.ledger.pools[want.pool];
        let in_scope = move |&(index, _): &Candidate| {
            scope.is_none_or(|hosts| hosts.binary_search(&index).is_ok())
        };
        let open_cells = || pool.accounts[team].bound.range((gpus, 0)..);
        let bound = || open_cells().map(|&(_, index)| (index, None)).filter(in_scope);
        let fullest_cell = |(index, _): Candidate| {
            let node = &nodes[index];
            [node.cell(team).unwrap_or(0) - node.reserved_by(team).0, node.free.len(), 0]
        };
        if pool.most_free_on_a_host() >= gpus
            && let Some(offer) = self.best(bound(), None, fullest_cell)
        {
            return Some(offer);
        }

        let bindings = planner.bindings(want.pool, team, gpus);
        let unbound = |all_free: bool| {
            let hosts = bindings.iter().flat_map(move |&Binding { cell, room }| {
                let least_free = if all_free { cell } else { 0 };
                let range = (room, Reverse(u32::MAX), 0)..=(room, Reverse(least_free), usize::MAX);
                let of_pool = scope.is_none().then(|| pool.by_room.range(range));
                let of_scope = scope.into_iter().flatten().copied().filter(move |&index| {
                    nodes[index].room == room && nodes[index].free.len() >= least_free
                });
                let hosts = of_pool.into_iter().flatten().map(|&(.., index)| index).chain(of_scope);
                hosts.map(move |index| (index, Some(cell)))
            });
            // A cell that is squeezed in beside another would stay so after the shortage.
            hosts.filter(move |&(index, cell)| {
                let node = &nodes[index];
                node.cell(team).is_none() && (cell <= Some(node.room) || node.fixed.is_empty())
            })
        };
        let snug = |(index, cell): Candidate| {
            [cell.unwrap_or(0), nodes[index].free.len(), nodes[index].room]
        };
        let emptiest = |(index, cell): Candidate| {
            [cell.unwrap_or(0), u32::MAX - nodes[index].free.len(), nodes[index].room]
        };
        self.best(unbound(true), None, snug).or_else(|| match want.right {
            None if bound().next().is_some() => None,
            None => self.best(unbound(false), None, emptiest),
            right => (self.best(bound(), right, fullest_cell))
                .or_else(|| self.best(unbound(false), right, emptiest)),
        })
    }

    fn best(
        &mut self,
        candidates: impl Iterator<Item = Candidate>,
        right: Option<Right>,
        fit: impl Fn(Candidate) -> [u32; 3],
    ) -> Option<Offer> {
        let mut best: Option<Offer> = None;
        for candidate in candidates {
            self.effort -= 1;
            if let Some(offer) = self.offer(candidate, right, &fit) {
                best = best.filter(|best| best.rank <= offer.rank).or(Some(offer));
            }
            if best.is_some() && self.effort <= 0 {
                break;
            }
        }
        best
    }

    fn offer(
        &mut self,
        (index, new_cell): Candidate,
        right: Option<Right>,
        fit: impl Fn(Candidate) -> [u32; 3],
    ) -> Option<Offer> {
        let Self { planner, want: Want { job, .. }, gpus, .. } = *self;
        let (node, host) = (&planner.ledger.nodes[index], &planner.site().hosts[index]);
        let within_reach = if right.is_some() { host.usable - node.fixed } else { node.free };
        if within_reach.len() < gpus
            || node.tenants.iter().any(|tenant| tenant.job == job.id)
            || !job.shape.allows_host(host)
        {
            return None;
        }
        if job.status.reserved {
            let cell = new_cell.or(node.cell(job.team))?;
            planner.cell_takes((index, job.team, cell), gpus, job.shape.resources).then_some(())?;
        }
        let mut choose = |among: GpuSet| match right {
            _ if among.len() < gpus => None,
            None => (host.holds(node.resources(|_| true) + job.shape.resources))
                .then(|| (Cost::default(), among.lowest(gpus))),
            Some(right) => planner.vacate(self.want, right, index, among, gpus, &mut self.effort),
        };
        // Even unasked, GPUs come from the tightest NVLink group if that costs no more.
        let groups = host.nvlink_groups.iter().filter_map(|&group| {
            choose(group & within_reach).map(|(cost, gpus)| (cost, (group & node.free).len(), gpus))
        });
        let linked = groups.min_by_key(|&(cost, free, _)| (cost, free));
        let linked = linked.map(|(cost, _, gpus)| (cost, false, gpus));
        let nvlink = job.shape.topology.nvlink.filter(|_| gpus > 1);
        let split = (nvlink != Some(Strength::Required)).then(|| choose(within_reach)).flatten();
        let split = split.map(|(cost, gpus)| (cost, true, gpus));
        let (cost, is_split, gpus) = match (linked, split) {
            (Some(linked), Some(split)) if split.0 < linked.0 => split,
            _ => linked.or(split)?,
        };
        let rank = OfferRank {
            deficit: new_cell.map_or(0, |cell| cell.saturating_sub(node.room)),
            cost,
            splits_nvlink: is_split && nvlink.is_some(),
            fit: fit((index, new_cell)),
        };
        Some(Offer { host: index, gpus, new_cell, rank })
    }
}
