//! Who is on each host, and the sums and indexes that follow from it. A host changes only through
//! [`Ledger::edit`], which takes it out of every sum and puts it back, so they cannot drift.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Millis;
use crate::gpus::{GpuSet, Resources, WHOLE};
use crate::job::{JobId, Shape};
use crate::quota::{self, Sizes};
use crate::site::{Host, HostIndex, PoolIndex, Site, TeamIndex};

#[derive(Clone)]
pub struct Ledger {
    pub site: Arc<Site>,
    pub nodes: Vec<Node>,
    pub pools: Vec<Pool>,
}

/// What is on a host.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub tenants: Vec<Tenant>,
    /// Each team's bound cell, with its size.
    pub cells: Vec<(TeamIndex, u32)>,
    /// Usable, and neither occupied nor claimed.
    pub free: GpuSet,
    pub claimed: GpuSet,
    /// Occupied or claimed by fractions.
    pub shared: GpuSet,
    /// Occupied or claimed by reserved work.
    pub fixed: GpuSet,
    /// Usable GPUs that no cell takes, whoever borrows them.
    pub room: u32,
}

/// One job's part on a host.
#[derive(Clone, Copy, Debug)]
pub struct Tenant {
    pub job: JobId,
    pub team: TeamIndex,
    pub gpus: GpuSet,
    /// Of each.
    pub thousandths: u32,
    pub resources: Resources,
    pub priority: i32,
    pub reserved: bool,
    pub stay: Stay,
    pub promotable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    Coming,
    Staying,
    /// By this time.
    Leaving(Millis),
}

#[derive(Clone, Default)]
pub struct Pool {
    /// By team.
    pub accounts: Vec<Account>,
    /// The teams that have a lend limit.
    pub withholders: Vec<TeamIndex>,
    pub free_gpus: u32,
    /// Hosts that have free GPUs, fullest first.
    pub by_free: BTreeSet<(u32, HostIndex)>,
    /// Hosts that have fractions.
    pub sharing: BTreeSet<HostIndex>,
    /// Hosts that have room for a cell, and for each room the emptiest first.
    pub by_room: BTreeSet<(u32, Reverse<u32>, HostIndex)>,
    pub rooms: Sizes,
    /// Of all teams.
    pub unbound: Sizes,
}

/// A team in a pool. Claims count as use, and a GPU counts once however many of the team's fractions are on it.
#[derive(Clone, Default)]
pub struct Account {
    pub quota: u32,
    pub borrow_limit: Option<u32>,
    pub lend_limit: Option<u32>,
    pub reserved: u32,
    pub borrowed: u32,
    /// Of `borrowed`.
    pub leaving: u32,
    pub recently_borrowed: f64,
    pub unbound: Sizes,
    /// The hosts of its bound cells, by the GPUs still open in the cell.
    pub bound: BTreeSet<(u32, HostIndex)>,
    /// Hosts where it has reserved work and no cell, as after its quota shrank.
    pub uncovered: BTreeSet<HostIndex>,
    /// Hosts where its auto jobs borrow.
    pub promotable: BTreeSet<HostIndex>,
    /// How many of its borrowing parts have each priority.
    pub priorities: BTreeMap<i32, u32>,
}

impl Tenant {
    pub fn is_leaving(&self) -> bool {
        matches!(self.stay, Stay::Leaving(_))
    }

    pub fn is_fraction(&self) -> bool {
        self.thousandths < WHOLE
    }

    pub fn borrows(&self) -> bool {
        !self.reserved && self.stay != Stay::Coming
    }
}

impl Node {
    pub fn cell(&self, team: TeamIndex) -> Option<u32> {
        self.cells.iter().find(|cell| cell.0 == team).map(|cell| cell.1)
    }

    /// A job that is here already keeps its place, since claims are served in this order.
    pub fn seat(&mut self, tenant: Tenant) {
        match self.tenants.iter_mut().find(|own| own.job == tenant.job) {
            Some(own) => *own = tenant,
            None => self.tenants.push(tenant),
        }
    }

    /// The GPUs and the rest that the team's reserved work takes here.
    pub fn reserved_by(&self, team: TeamIndex) -> (u32, Resources) {
        let own = self.tenants.iter().filter(|tenant| tenant.reserved && tenant.team == team);
        let (gpus, resources) = own
            .fold((GpuSet::default(), Resources::default()), |(gpus, resources), tenant| {
                (gpus | tenant.gpus, resources + tenant.resources)
            });
        (gpus.len(), resources)
    }

    pub fn gpus(&self, counts: impl Fn(&Tenant) -> bool) -> GpuSet {
        let counted = self.tenants.iter().filter(|tenant| counts(tenant));
        counted.fold(GpuSet::default(), |gpus, tenant| gpus | tenant.gpus)
    }

    /// Those that are on any of these GPUs now.
    pub fn on(&self, gpus: GpuSet) -> impl Iterator<Item = &Tenant> + Clone {
        self.tenants.iter().filter(move |own| own.stay != Stay::Coming && own.gpus.meets(gpus))
    }

    /// Those like the tenant at this place: itself, and its team's other fractions of its class on its GPU.
    /// Only the first of them gets an answer, so that they count once.
    pub fn alike(&self, at: usize) -> Option<impl Iterator<Item = &Tenant>> {
        let own = &self.tenants[at];
        let key = |one: &Tenant| {
            (one.team, one.gpus, one.reserved, one.is_fraction(), one.stay == Stay::Coming)
        };
        let is_alike = move |other: &&Tenant| key(other) == key(own);
        let (before, rest) = match own.is_fraction() {
            true => self.tenants.split_at(at),
            false => (&[][..], &self.tenants[at..=at]),
        };
        before.iter().find(is_alike).is_none().then(|| rest.iter().filter(is_alike))
    }

    pub fn resources(&self, counts: impl Fn(&Tenant) -> bool) -> Resources {
        self.tenants.iter().filter(|tenant| counts(tenant)).map(|tenant| tenant.resources).sum()
    }

    /// What the reserved claims that were made before this job's will take.
    pub fn claimed_before(&self, job: JobId) -> Resources {
        let earlier = self.tenants.iter().take_while(|tenant| tenant.job != job);
        let claims = earlier.filter(|tenant| tenant.reserved && tenant.stay == Stay::Coming);
        claims.map(|tenant| tenant.resources).sum()
    }

    /// Each once.
    pub fn reserving_teams(&self) -> impl Iterator<Item = TeamIndex> {
        let same = |a: &Tenant, b: &Tenant| b.reserved && a.team == b.team;
        let first = move |&(at, tenant): &(usize, &Tenant)| {
            tenant.reserved && !self.tenants[..at].iter().any(|earlier| same(tenant, earlier))
        };
        self.tenants.iter().enumerate().filter(first).map(|(_, tenant)| tenant.team)
    }

    fn settle(&mut self, host: &Host) {
        let tenants = &self.tenants;
        self.cells.retain(|cell| tenants.iter().any(|own| own.reserved && own.team == cell.0));
        self.free = host.usable - self.gpus(|_| true);
        self.claimed = self.gpus(|tenant| tenant.stay == Stay::Coming);
        self.shared = self.gpus(Tenant::is_fraction);
        self.fixed = self.gpus(|tenant| tenant.reserved);
        self.room = host.usable.len().saturating_sub(self.taken(host));
    }

    /// By cells, and by reserved work that is beyond them.
    pub fn taken(&self, host: &Host) -> u32 {
        let each = self.reserving_teams().map(|team| {
            let (gpus, resources) = self.reserved_by(team);
            host.footprint(gpus, resources).max(self.cell(team).unwrap_or(0))
        });
        each.sum()
    }
}

impl Account {
    /// What it will still borrow when the work under notice has left.
    pub fn keeps_borrowing(&self) -> u32 {
        self.borrowed - self.leaving
    }

    /// GPUs of its quota that its lend limit keeps free.
    pub fn withheld(&self) -> u32 {
        let Some(limit) = self.lend_limit else { return 0 };
        self.quota.saturating_sub(limit).saturating_sub(self.reserved + self.keeps_borrowing())
    }
}

impl Pool {
    pub fn withheld_from(&self, team: Option<TeamIndex>) -> u32 {
        let others = self.withholders.iter().filter(|&&other| Some(other) != team);
        others.map(|&other| self.accounts[other].withheld()).sum()
    }

    /// Whether every team could still get all of its quota.
    pub fn is_whole(&self) -> bool {
        quota::packs(&self.unbound, &self.rooms)
    }

    /// Whether its free GPUs, or the rest of a shared one, could be enough.
    pub fn may_hold(&self, shape: &Shape) -> bool {
        self.free_gpus >= shape.gpus() && self.most_free_on_a_host() >= shape.gpus_per_host
            || shape.fraction.is_some() && !self.sharing.is_empty()
    }

    pub fn most_free_on_a_host(&self) -> u32 {
        self.by_free.last().map_or(0, |&(free, _)| free)
    }

    /// Adds the node to every sum and index, or takes it out.
    fn post(&mut self, index: HostIndex, node: &Node, add: bool) {
        fn count(sum: &mut u32, amount: u32, add: bool) {
            *sum = if add { *sum + amount } else { *sum - amount };
        }
        fn list<T: Ord>(set: &mut BTreeSet<T>, entry: T, add: bool) {
            _ = if add { set.insert(entry) } else { set.remove(&entry) };
        }
        fn tally(sizes: &mut Sizes, size: u32, add: bool) {
            if add { sizes.add(size, 1) } else { _ = sizes.take(size, 1) }
        }
        let free = node.free.len();
        count(&mut self.free_gpus, free, add);
        if free > 0 {
            list(&mut self.by_free, (free, index), add);
        }
        if !node.shared.is_empty() {
            list(&mut self.sharing, index, add);
        }
        if node.room > 0 {
            list(&mut self.by_room, (node.room, Reverse(free), index), add);
            tally(&mut self.rooms, node.room, add);
        }
        for team in node.reserving_teams() {
            let (account, (gpus, _)) = (&mut self.accounts[team], node.reserved_by(team));
            count(&mut account.reserved, gpus, add);
            let Some(cell) = node.cell(team) else {
                list(&mut account.uncovered, index, add);
                continue;
            };
            list(&mut account.bound, (cell.saturating_sub(gpus), index), add);
            tally(&mut account.unbound, cell, !add);
            tally(&mut self.unbound, cell, !add);
        }
        for (at, tenant) in node.tenants.iter().enumerate().filter(|(_, own)| !own.reserved) {
            let account = &mut self.accounts[tenant.team];
            if let Some(mut alike) = node.alike(at) {
                count(&mut account.borrowed, tenant.gpus.len(), add);
                if alike.all(Tenant::is_leaving) {
                    count(&mut account.leaving, tenant.gpus.len(), add);
                }
            }
            count(account.priorities.entry(tenant.priority).or_default(), 1, add);
            if account.priorities[&tenant.priority] == 0 {
                account.priorities.remove(&tenant.priority);
            }
            if tenant.promotable {
                list(&mut account.promotable, index, add);
            }
        }
    }

    fn open(site: &Site, pool: PoolIndex) -> Self {
        let terms = Vec::from_iter(
            site.teams.iter().map(|team| team.quotas.iter().find(|q| site.pools[pool].is_of(q))),
        );
        let quotas = Vec::from_iter(terms.iter().map(|terms| terms.map_or(0, |terms| terms.gpus)));
        let mut opened = Self::default();
        for (team, unbound) in quota::cut(&quotas, &site.installed(pool)).into_iter().enumerate() {
            unbound.counts().for_each(|(size, count)| opened.unbound.add(size, count));
            let lend_limit = terms[team].and_then(|terms| terms.lend_limit);
            let borrow_limits = [
                terms[team].and_then(|terms| terms.borrow_limit),
                site.teams[team].budget_borrow_limit,
            ];
            opened.withholders.extend(lend_limit.map(|_| team));
            opened.accounts.push(Account {
                quota: quotas[team],
                borrow_limit: borrow_limits.into_iter().flatten().min(),
                lend_limit,
                unbound,
                ..Account::default()
            });
        }
        opened
    }
}

impl Ledger {
    /// No cell is bound yet.
    pub fn new(site: Arc<Site>, mut nodes: Vec<Node>) -> Self {
        let mut pools = Vec::from_iter((0..site.pools.len()).map(|pool| Pool::open(&site, pool)));
        for (index, (node, host)) in nodes.iter_mut().zip(&site.hosts).enumerate() {
            node.settle(host);
            pools[host.pool].post(index, node, true);
        }
        Self { site, nodes, pools }
    }

    /// A cell that the change leaves with no reserved work in it is unbound.
    pub fn edit(&mut self, index: HostIndex, change: impl FnOnce(&mut Node)) {
        let (host, node) = (&self.site.hosts[index], &mut self.nodes[index]);
        let pool = &mut self.pools[host.pool];
        pool.post(index, node, false);
        change(node);
        node.settle(host);
        pool.post(index, node, true);
    }

    /// Like [`Self::edit`], for a change that may be taken back.
    pub fn try_edit(&mut self, undo: &mut Undo, index: HostIndex, change: impl FnOnce(&mut Node)) {
        undo.0.push((index, self.nodes[index].clone()));
        self.edit(index, change);
    }

    pub fn undo(&mut self, undo: Undo) {
        for (index, before) in undo.0.into_iter().rev() {
            self.edit(index, |node| *node = before);
        }
    }

    pub fn account(&self, host: HostIndex, team: TeamIndex) -> &Account {
        &self.pools[self.site.hosts[host].pool].accounts[team]
    }
}

/// The nodes as they were.
#[derive(Default)]
pub struct Undo(Vec<(HostIndex, Node)>);

impl Undo {
    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}
