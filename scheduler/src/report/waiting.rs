//! Why a job waits. It is worked out when somebody asks, so a pass spends nothing on it.

use gpuherd_protocol::scheduling::{Class, Reason, Strength};
use gpuherd_protocol::sharing::Verdict;

use super::words::{self, counted, duration, size};
use crate::job::{Job, JobId, Phase};
use crate::plan::{Planner, Refusal};
use crate::site::{HostIndex, LEVELS, PoolIndex};

impl Planner {
    /// From 1, among its team's queued jobs. Those that have GPUs held for them come first.
    pub fn queue_position(&self, id: JobId) -> Option<usize> {
        let job = self.job(id).filter(|job| job.status.phase.is_queued())?;
        let claimants = self.claimants.iter().filter(|other| self.jobs[other].team == job.team);
        Some(match job.status.phase {
            Phase::Waiting => 1 + claimants.count() + self.queue.ahead_of(job),
            _ => 1 + claimants.filter(|&&other| other < id).count(),
        })
    }

    /// `None` unless it is queued.
    pub fn why_waiting(&self, id: JobId) -> Option<Reason> {
        let job = self.job(id).filter(|job| job.status.phase.is_queued())?;
        if let Phase::Claiming(right) = job.status.phase {
            let (code, why) = words::right(right);
            let wait = duration(self.clear_at(id).unwrap_or(self.now) - self.now);
            let gpus = counted(job.gpus(), "GPU");
            let text =
                format!("{why}. It starts within {wait}, when borrowers have left its {gpus}.");
            return Some(Reason::new(code, text));
        }
        if let Some(why) = self.site().misfit(&job.shape) {
            return Some(Reason::new("no_hardware", format!("The hardware has changed: {why}.")));
        }
        let pool = self.likeliest_pool(job)?;
        let alone = self.why_not_alone(job, pool);
        Some(match self.why_not_sharing(job, pool) {
            Some((code, why)) => {
                Reason::new(code.unwrap_or(&alone.code), format!("{} {why}", alone.message))
            }
            None => alone,
        })
    }

    /// Of the shared GPU that comes closest, with a code if it is the advisor that stands in the way.
    fn why_not_sharing(
        &self,
        job: &Job,
        pool: PoolIndex,
    ) -> Option<(Option<&'static str>, &'static str)> {
        job.shape.fraction.as_ref()?;
        let hosts = self.ledger.pools[pool].sharing.iter().copied();
        let hosts = hosts.filter(|&index| job.shape.allows_host(&self.site().hosts[index]));
        let places = hosts.flat_map(|index| {
            self.joinable(index).map(move |gpu| (index, self.ledger.nodes[index].on(gpu)))
        });
        let refusals = places.filter_map(|(index, there)| {
            let is_own = there.clone().any(|own| own.reserved && own.team == job.team);
            (is_own || job.shape.class != Class::Reserved)
                .then(|| self.refusal(job, index, there))?
        });
        Some(match refusals.max()? {
            Refusal::Full => (None, "No shared GPU has that fraction left."),
            Refusal::Memory => {
                (Some("gpu_memory"), "A shared GPU has that fraction left, but not the memory.")
            }
            Refusal::Advisor(Verdict::DoNotShare) => (
                Some("interference"),
                "A shared GPU has room, but a slowdown budget there would be broken.",
            ),
            Refusal::Advisor(_) => (
                Some("measure_first"),
                "A shared GPU has room, but too little is known to keep the slowdown budgets there. A run alone or a probe would tell.",
            ),
        })
    }

    fn why_not_alone(&self, job: &Job, pool: PoolIndex) -> Reason {
        match job.shape.class {
            Class::Reserved => self.why_not_in_quota(job, pool),
            Class::Elastic => self.why_not_borrowing(job, pool),
            Class::Auto => {
                let (first, then) =
                    (self.why_not_in_quota(job, pool), self.why_not_borrowing(job, pool));
                Reason::new(&then.code, format!("{} {}", then.message, first.message))
            }
        }
    }

    /// Where a waiting job has the best chance.
    pub fn likeliest_pool(&self, job: &Job) -> Option<PoolIndex> {
        let promise = |&pool: &PoolIndex| {
            let (own, fits) = (&self.ledger.pools[pool], self.site().could_run(pool, &job.shape));
            let account = &own.accounts[job.team];
            let open = account.quota.saturating_sub(account.reserved);
            match job.shape.class {
                Class::Reserved => (fits, open, account.quota),
                _ => (fits, own.free_gpus, open),
            }
        };
        self.pools_for(job).into_iter().rev().max_by_key(promise)
    }

    fn why_not_in_quota(&self, job: &Job, index: PoolIndex) -> Reason {
        let (site, shape) = (self.site(), &job.shape);
        let (account, pool) = (&self.ledger.pools[index].accounts[job.team], &site.pools[index]);
        let (team, quota, used) = (&site.teams[job.team].name, account.quota, account.reserved);
        if quota == 0 {
            return Reason::new("no_quota", format!("Team {team} has no quota of {pool}."));
        }
        if used.saturating_add(shape.gpus()) > quota {
            let (quota, more) = (counted(quota, "GPU"), shape.gpus());
            let text =
                format!("Team {team} uses {used} of its quota of {quota}, and this needs {more}.");
            return Reason::new("over_quota", text);
        }
        let unbound = account.unbound.counts().filter(|&(size, _)| size >= shape.gpus_per_host);
        let roomy = account.bound.range((shape.gpus_per_host, 0)..).count()
            + unbound.map(|(_, count)| count as usize).sum::<usize>();
        let (open, missing) = (counted(quota - used, "GPU"), self.shortfall(index));
        if roomy < shape.least_parts() {
            let most =
                account.bound.last().map(|cell| cell.0).max(account.unbound.at_least(0).last());
            let text = format!(
                "Team {team} has {open} of quota left, but it needs {}: {roomy} of the quota's hosts \
                 have that room, and the most on one is {}.",
                size(shape),
                most.unwrap_or(0)
            );
            Reason::new("quota_fragmented", text)
        } else if missing > 0 {
            let missing = counted(missing, "usable GPU");
            let text = format!(
                "It fits the quota of {team}, but the quotas in {pool} are {missing} short."
            );
            Reason::new("shortfall", text)
        } else {
            let text = format!(
                "Team {team} has {open} of quota left, but no host that the quota can use has {}.",
                Self::needs(job)
            );
            Reason::new("constraints", text)
        }
    }

    fn why_not_borrowing(&self, job: &Job, index: PoolIndex) -> Reason {
        let (site, shape) = (self.site(), &job.shape);
        let (pool, name, gpus) = (&self.ledger.pools[index], &site.pools[index], shape.gpus());
        let (account, team) = (&pool.accounts[job.team], &site.teams[job.team].name);
        let (free, borrowed) = (pool.free_gpus, account.keeps_borrowing());
        if let Some(limit) =
            account.borrow_limit.filter(|&limit| borrowed.saturating_add(gpus) > limit)
        {
            let is_by_budget = site.teams[job.team].budget_borrow_limit == Some(limit);
            let limit = counted(limit, "GPU");
            if is_by_budget {
                let text = format!(
                    "Team {team} has spent this month's budget, and may borrow {limit}. It borrows {borrowed}, \
                     and this needs {gpus}. Reserved work within its quota still starts."
                );
                return Reason::new("budget_spent", text);
            }
            let text = format!(
                "Team {team} borrows {borrowed} of its limit of {limit}, and this needs {gpus}."
            );
            return Reason::new("borrow_limit", text);
        }
        let named = site.hosts_named(index, &shape.on_hosts);
        let free_on = |&host: &HostIndex| self.ledger.nodes[host].free.len();
        let (place, hosts) = match named[..] {
            [] => (name.to_string(), site.hosts_in(index)),
            [only] => (site.hosts[only].name.to_string(), &named[..]),
            _ => ("the named hosts".into(), &named[..]),
        };
        let free_there = if named.is_empty() { free } else { named.iter().map(free_on).sum() };
        let withheld = pool.withheld_from(Some(job.team));
        let roomy = pool.by_free.range((shape.gpus_per_host, 0)..).count();
        if free_there < gpus {
            let each = hosts.iter().map(|&host| &site.hosts[host]);
            let (all, usable) = each.fold((0, 0), |(all, usable), host| {
                (all + host.installed, usable + host.usable.len())
            });
            let mut text = format!(
                "It needs {}, and {place} has {free_there} of {all} free.",
                counted(gpus, "GPU")
            );
            if usable < all {
                let out = counted(all - usable, "GPU");
                text += &format!(" Silent, cordoned or held from outside the scheduler: {out}.");
            }
            Reason::new("no_free_gpus", text)
        } else if free < gpus + withheld {
            let text = format!(
                "It needs {gpus} of the {free} free in {name}, and other teams' lend limits keep {withheld} free."
            );
            Reason::new("lend_limit", text)
        } else if roomy < shape.least_parts() {
            let (size, free) = (size(shape), counted(free, "GPU"));
            let text = format!(
                "It needs {size}; {name} has {free} free, but {} with that many.",
                counted(roomy, "host")
            );
            Reason::new("fragmented", text)
        } else {
            let (roomy, needs) = (counted(roomy, "host"), Self::needs(job));
            Reason::new(
                "constraints",
                format!("{name} has {roomy} with enough free GPUs, but not {needs}."),
            )
        }
    }

    fn needs(Job { shape, .. }: &Job) -> String {
        let (cpus, bytes) = (shape.resources.milli_cpus, shape.resources.memory_bytes);
        let tags = shape.selector.iter().map(|(key, value)| format!("the tag {key}:{value}"));
        let more = [
            (cpus > 0).then(|| format!("{} CPUs", cpus as f64 / 1e3)),
            (bytes > 0).then(|| format!("{:.1} GiB of memory", bytes as f64 / f64::from(1 << 30))),
            shape.on_hosts.first().map(|first| match shape.on_hosts.len() {
                1 => format!("the name {first}"),
                count => format!("one of {count} names"),
            }),
            shape.group.as_ref().map(|_| "a node that it may use".into()),
            (shape.topology.nvlink == Some(Strength::Required)).then(|| "one NVLink group".into()),
            shape.level(Strength::Required).map(|level| format!("one {}", LEVELS[level])),
        ];
        let more = Vec::from_iter(more.into_iter().flatten().chain(tags)).join(", ");
        let gpus = counted(shape.gpus_per_host, "usable GPU");
        if more.is_empty() {
            format!("room for {gpus}")
        } else {
            format!("room for {gpus} with {more}")
        }
    }
}
