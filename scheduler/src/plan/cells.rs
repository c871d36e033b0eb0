//! Binding a quota's cells to hosts without taking any other team's room.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::want::{Found, Want};
use super::{Planner, tenant};
use crate::decision::Action;
use crate::gpus::Resources;
use crate::job::{Job, JobId};
use crate::ledger::Undo;
use crate::quota;
use crate::site::{HostIndex, PoolIndex, TeamIndex};

/// A team with many hosts could otherwise search again for each of them.
const MOST_TRADES: usize = 4;

/// A cell of this size may be bound to a host with just this much room.
#[derive(Clone, Copy)]
pub(super) struct Binding {
    pub cell: u32,
    pub room: u32,
}

impl Planner {
    /// The ways to open one of the team's cells for `gpus` that leave room for every other cell. Once
    /// the pool is short no way does, and then any is allowed: first come, first served.
    pub(super) fn bindings(&self, pool: PoolIndex, team: TeamIndex, gpus: u32) -> Vec<Binding> {
        let pool = &self.ledger.pools[pool];
        let (mut bindings, mut is_whole) = (Vec::new(), None);
        for cell in pool.accounts[team].unbound.at_least(gpus) {
            for room in pool.rooms.at_least(gpus) {
                let keeps_whole = || {
                    let (mut cells, mut rooms) = (pool.unbound.clone(), pool.rooms.clone());
                    cells.take(cell, 1);
                    rooms.fill(room, cell);
                    quota::packs(&cells, &rooms)
                };
                if room == cell
                    || room > cell && keeps_whole()
                    || !*is_whole.get_or_insert_with(|| pool.is_whole())
                {
                    bindings.push(Binding { cell, room });
                }
            }
        }
        bindings
    }

    /// Whether the team's cell on this host, at this size, has room for more.
    pub(super) fn cell_takes(
        &self,
        (index, team, cell): (HostIndex, TeamIndex, u32),
        gpus: u32,
        resources: Resources,
    ) -> bool {
        let (node, host) = (&self.ledger.nodes[index], &self.site().hosts[index]);
        let (used_gpus, used) = node.reserved_by(team);
        // Cells overlap when a quota grows on a shared host. The smaller one keeps its room.
        let overlaps = node.cell(team) == Some(cell) && node.taken(host) > host.installed;
        let others = node.cells.iter().filter(|own| own.0 != team && (own.1 < cell || !overlaps));
        let others = others.map(|own| own.1);
        host.footprint(used_gpus + gpus, used + resources) <= cell
            && used_gpus + gpus + others.sum::<u32>() <= host.installed
    }

    /// Gives cells to reserved work that has none: all of it in a new planner, and later whatever a
    /// smaller quota left out. Bindings are not stored, since the work itself shows them.
    pub(super) fn cover(&mut self) {
        let mut open = Vec::new();
        for pool in self.ledger.pools.iter().filter(|pool| !pool.unbound.is_empty()) {
            let accounts = pool.accounts.iter().enumerate();
            for (team, account) in accounts.filter(|(_, account)| !account.unbound.is_empty()) {
                for &index in &account.uncovered {
                    let (node, host) = (&self.ledger.nodes[index], &self.site().hosts[index]);
                    let (gpus, resources) = node.reserved_by(team);
                    let is_alone = node.reserving_teams().count() == 1;
                    open.push((is_alone, Reverse(host.footprint(gpus, resources)), index, team));
                }
            }
        }
        open.sort_unstable();
        let covered = open.clone();
        // Cells that fit go first, so that none is squeezed in where another host would take it.
        for must_fit in [true, false] {
            open.retain(|&(is_alone, Reverse(used), index, team)| {
                let cells = &self.ledger.account(index, team).unbound;
                let room = used + self.ledger.nodes[index].room;
                let fitting = || cells.at_least(used).filter(|&cell| cell <= room);
                // On a host of its own, the largest cell leaves the easiest ones still to pack.
                let cell = if is_alone { fitting().next_back() } else { fitting().next() };
                let nearest = || cells.at_least(used).next().or(cells.at_least(0).next_back());
                let cell = if must_fit { cell } else { cell.or_else(nearest) };
                cell.map(|cell| self.ledger.edit(index, |node| node.cells.push((team, cell))))
                    .is_none()
            });
        }
        self.trade_down(
            covered.into_iter().map(|(_, Reverse(used), index, team)| (index, team, used)),
        );
    }

    /// A remainder is bound before a whole host if it can be, so a new planner must find it so too.
    fn trade_down(&mut self, covered: impl Iterator<Item = (HostIndex, TeamIndex, u32)>) {
        let mut tried = BTreeSet::new();
        for (index, team, used) in covered {
            let (pool, own) = (self.site().hosts[index].pool, self.ledger.nodes[index].cell(team));
            let smallest = self.ledger.account(index, team).unbound.at_least(used).next();
            if let Some(cell) = smallest.filter(|&cell| Some(cell) < own)
                && tried.insert((pool, team))
            {
                let undo = self.trade(index, team, cell);
                if !self.ledger.pools[pool].is_whole() {
                    self.ledger.undo(undo);
                }
            }
        }
    }

    fn trade(&mut self, index: HostIndex, team: TeamIndex, cell: u32) -> Undo {
        let mut undo = Undo::default();
        self.ledger.try_edit(&mut undo, index, |node| {
            node.cells.retain(|own| own.0 != team);
            node.cells.push((team, cell));
        });
        undo
    }

    /// Looks again after swapping a bound cell for an unbound one of another size. A little work in
    /// a whole host's cell must not keep out a job that needs a whole host.
    pub(super) fn find_after_trade(&mut self, want: &Want) -> Option<Found> {
        let (team, pool) = (want.job.team, &self.ledger.pools[want.pool]);
        let account = &pool.accounts[team];
        let trades = account.unbound.at_least(0).flat_map(|cell| {
            let hosts = account.bound.iter().map(move |&(_, index)| (index, cell));
            hosts.filter(|&(index, cell)| {
                let node = &self.ledger.nodes[index];
                node.cell(team).is_some_and(|own| own != cell && own + node.room >= cell)
                    && self.cell_takes((index, team, cell), 0, Resources::default())
            })
        });
        let trades = Vec::from_iter(trades.take(MOST_TRADES));
        let was_whole = !trades.is_empty() && pool.is_whole();
        for (index, cell) in trades {
            let mut undo = self.trade(index, team, cell);
            if (!was_whole || self.ledger.pools[want.pool].is_whole())
                && let Some(found) = self.find(want)
            {
                undo.append(found.undo);
                return Some(Found { undo, ..found });
            }
            self.ledger.undo(undo);
        }
        None
    }

    /// Makes borrowing auto jobs reserved where they are, if their team's cells can cover them.
    pub(super) fn promote(&mut self) {
        for pool in 0..self.ledger.pools.len() {
            for team in 0..self.site().teams.len() {
                let account = &self.ledger.pools[pool].accounts[team];
                if account.reserved < account.quota && !account.promotable.is_empty() {
                    self.promotion_order(pool, team)
                        .into_iter()
                        .for_each(|id| self.try_promoting(id));
                }
            }
        }
    }

    /// Hosts that have a cell come first, then those where a new one would cover most.
    fn promotion_order(&self, pool: PoolIndex, team: TeamIndex) -> Vec<JobId> {
        let account = &self.ledger.pools[pool].accounts[team];
        let open_cells = account.bound.range((1, 0)..).map(|&(_, index)| index);
        let could_bind = account.unbound.at_least(0).next().into_iter().flat_map(|smallest| {
            let hosts = account.promotable.iter().copied();
            hosts.filter(move |&index| self.ledger.nodes[index].room >= smallest)
        });
        let mut jobs = Vec::new();
        for index in open_cells.chain(could_bind) {
            let node = &self.ledger.nodes[index];
            let own = || node.tenants.iter().filter(|own| own.promotable && own.team == team);
            let covers = Reverse(own().map(|own| own.gpus.len()).sum::<u32>());
            let is_new = node.cell(team).is_none();
            jobs.extend(own().map(|own| (is_new, covers, index, Reverse(own.priority), own.job)));
        }
        jobs.sort_unstable();
        let gang = if jobs.is_empty() { None } else { self.quota_held_for(pool, team) };
        let ids = jobs.into_iter().map(|(.., id)| id);
        ids.filter(|id| gang.is_none_or(|gang| !Self::yields_quota(&self.jobs[id], gang))).collect()
    }

    fn try_promoting(&mut self, id: JobId) {
        let Job { team, status, shape, .. } = &self.jobs[&id];
        let (team, resources, mut undo) = (*team, shape.resources, Undo::default());
        if status.reserved {
            return;
        }
        for at in 0..status.parts.len() {
            let job = &self.jobs[&id];
            let part = job.status.parts[at];
            let node = &self.ledger.nodes[part.host];
            // Two teams' quotas cannot both stand on one GPU.
            let is_anothers = node.on(part.gpus).any(|own| own.reserved && own.team != team);
            let gpus = (part.gpus - node.fixed).len();
            let takes = |&cell: &u32| self.cell_takes((part.host, team, cell), gpus, resources);
            let account = self.ledger.account(part.host, team);
            let bound = node.cell(team);
            let cell = match bound {
                _ if is_anothers || part.gpus.meets(node.claimed) => None,
                _ if account.reserved + gpus > account.quota => None,
                Some(_) => bound.filter(takes),
                None => (self.bindings(self.site().hosts[part.host].pool, team, gpus).into_iter())
                    .filter(|binding| binding.room == node.room && binding.cell <= node.room)
                    .map(|binding| binding.cell)
                    .find(takes),
            };
            let Some(cell) = cell else { return self.ledger.undo(undo) };
            let mut promoted = tenant(job, &part);
            (promoted.reserved, promoted.promotable) = (true, false);
            self.ledger.try_edit(&mut undo, part.host, |node| {
                node.cells.extend(bound.is_none().then_some((team, cell)));
                node.seat(promoted);
            });
        }
        self.update(id, |job| job.status.reserved = true);
        self.decide(id, Action::Promoted);
    }
}
