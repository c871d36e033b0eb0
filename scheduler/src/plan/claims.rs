//! From a place to a start. Every placement is first a claim: its GPUs are held for the claimant,
//! the work on them gets notice, and it starts when they are clear, which may be at once.

use std::collections::BTreeMap;

use super::Planner;
use super::want::{Found, Want};
use crate::Millis;
use crate::decision::{Action, Cause};
use crate::job::{Job, JobId, Part, Phase, Right, Status};
use crate::ledger::{Stay, Tenant, Undo};
use crate::site::HostIndex;

/// What is in a claim's way.
#[derive(Default)]
pub(crate) struct Obstacles {
    /// Those that have had no notice yet, with the hosts that they must leave.
    pub victims: BTreeMap<JobId, Vec<HostIndex>>,
    /// When the last of the victims has had its minimum runtime. They get notice together, so that
    /// none stops sooner than is of use.
    pub notice_at: Millis,
    /// `None` if the way is clear.
    pub clear_at: Option<Millis>,
}

impl Planner {
    pub(crate) fn obstacles(&self, job: &Job, parts: &[Part]) -> Obstacles {
        let mut found = Obstacles { notice_at: self.now, ..Obstacles::default() };
        for part in parts {
            let (node, host) = (&self.ledger.nodes[part.host], &self.site().hosts[part.host]);
            let present = node.resources(|tenant| tenant.stay != Stay::Coming);
            let is_crowded = !job.shape.resources.is_nothing()
                && !host.holds(present + node.claimed_before(job.id) + job.shape.resources);
            let crowding = (is_crowded && job.status.reserved)
                .then(|| self.crowding(job, part.host, part.gpus))
                .flatten()
                .unwrap_or_default();
            // A fraction leaves the borrowers on its GPU alone if it can share with them all.
            let shares = job.shape.fraction.is_some()
                && !is_crowded
                && self.refusal(job, part.host, node.on(part.gpus)).is_none();
            for tenant in node.tenants.iter().filter(|tenant| tenant.stay != Stay::Coming) {
                let overlaps = tenant.gpus.meets(part.gpus) && !shares && !tenant.reserved;
                if let Stay::Leaving(time) = tenant.stay {
                    found.clear_at = found.clear_at.max((overlaps || is_crowded).then_some(time));
                } else if overlaps || crowding.iter().any(|victim| victim.1 == tenant.job) {
                    found.victims.entry(tenant.job).or_default().push(part.host);
                }
            }
            found.clear_at = found.clear_at.max(is_crowded.then_some(self.now));
        }
        let victims = || found.victims.keys().map(|id| &self.jobs[id]);
        let notice_at = victims().map(|job| self.protected_until(job)).fold(self.now, Millis::max);
        let gone_at = victims().map(|job| notice_at + self.grace(job)).max();
        Obstacles { notice_at, clear_at: found.clear_at.max(gone_at), ..found }
    }

    pub(super) fn commit(&mut self, want: &Want, Found { parts, .. }: Found) {
        let (id, reserved) = (want.job.id, want.job.status.reserved);
        if reserved {
            self.displace_claims(&want.job, &parts);
        }
        let obstacles = want.right.map(|right| (right, self.obstacles(&want.job, &parts)));
        let Some((right, obstacles @ Obstacles { clear_at: Some(ready_at), .. })) = obstacles
        else {
            return self.start(id, reserved, parts);
        };
        self.update(id, |job| {
            job.status = Status { phase: Phase::Claiming(right), reserved, parts, ..job.status };
        });
        let gpus = want.job.shape.gpus();
        self.decide(id, Action::Claimed { right, pool: want.pool, gpus, ready_at });
        self.notify(id, right, obstacles);
    }

    /// The guarantee outranks any other claim.
    fn displace_claims(&mut self, job: &Job, parts: &[Part]) {
        let mut displaced = Vec::new();
        for part in parts {
            let tenants = self.ledger.nodes[part.host].tenants.iter();
            let claims = tenants.filter(|tenant| !tenant.reserved && tenant.stay == Stay::Coming);
            let competes = !job.shape.resources.is_nothing();
            displaced.extend(claims.filter(|c| competes || c.gpus.meets(part.gpus)).map(|c| c.job));
        }
        displaced.sort_unstable();
        displaced.dedup();
        displaced.into_iter().for_each(|id| self.drop_claim(id));
    }

    pub(super) fn drop_claim(&mut self, id: JobId) {
        self.update(id, |Job { status, .. }| {
            *status =
                Status { since: status.since, evictions: status.evictions, ..Status::default() };
        });
        self.decide(id, Action::ClaimDropped);
    }

    fn start(&mut self, id: JobId, reserved: bool, parts: Vec<Part>) {
        let (job, since) = (&self.jobs[&id], self.now);
        let (gpus, thousandths, waited) =
            (job.shape.gpus(), job.shape.thousandths(), since - job.status.since);
        let pool = parts.first().map_or(0, |part| self.site().hosts[part.host].pool);
        self.update(id, |job| {
            job.status = Status { phase: Phase::Running, reserved, since, parts, ..job.status };
        });
        self.decide(id, Action::Started { reserved, pool, gpus, thousandths, waited });
    }

    fn notify(&mut self, by: JobId, right: Right, Obstacles { victims, notice_at, .. }: Obstacles) {
        if notice_at > self.now {
            return self.wake_for_notice(notice_at);
        }
        let cause = Cause::Preempted { right, by, team: self.jobs[&by].team };
        victims.into_iter().for_each(|(id, hosts)| self.give_notice(id, cause, Some(&hosts)));
    }

    pub(super) fn wake_for_notice(&mut self, time: Millis) {
        self.next_notice = Some(self.next_notice.map_or(time, |next| next.min(time)));
    }

    pub(super) fn advance_claims(&mut self) {
        self.next_notice = None;
        for id in self.claimants.clone() {
            let job = &self.jobs[&id];
            let Phase::Claiming(right) = job.status.phase else { continue };
            let obstacles = self.obstacles(job, &job.status.parts);
            if self.is_in_vain(job) {
                self.drop_claim(id);
            } else if obstacles.clear_at.is_none() {
                self.start(id, job.status.reserved, job.status.parts.clone());
            } else if !self.start_elsewhere(id) {
                self.notify(id, right, obstacles);
            }
        }
    }

    /// Whether work that is in its way cannot be evicted, or is long past its notice.
    fn is_in_vain(&self, claimant: &Job) -> bool {
        let stays = |own: &&Tenant| {
            self.is_stuck(own) || own.stay == Stay::Staying && self.jobs[&own.job].is_shielded
        };
        // What is known of a fraction's reserved neighbours may have changed since it claimed.
        let is_refused = |host: HostIndex, gpus| {
            let mut fixed = self.ledger.nodes[host].on(gpus).filter(|own| own.reserved);
            claimant.shape.fraction.is_some()
                && self.refusal(claimant, host, fixed.clone()).is_some()
                && fixed.next().is_some()
        };
        claimant.status.parts.iter().any(|&Part { host, gpus, .. }| {
            is_refused(host, gpus)
                || self.ledger.nodes[host].tenants.iter().filter(stays).any(|tenant| match claimant
                    .status
                    .reserved
                {
                    _ if tenant.gpus.meets(gpus) => true,
                    true => self.crowding(claimant, host, gpus).is_none(),
                    false => !self.has_room_after_victims(claimant, host, gpus),
                })
        })
    }

    /// If GPUs have come free meanwhile, the claimant takes those and its victims are spared.
    fn start_elsewhere(&mut self, id: JobId) -> bool {
        if self.effort <= 0 {
            return false;
        }
        let job = &self.jobs[&id];
        let (parts, reserved) = (job.status.parts.clone(), job.status.reserved);
        let Some(pool) = parts.first().map(|part| self.site().hosts[part.host].pool) else {
            return false;
        };
        if self.ledger.pools[pool].free_gpus == 0 {
            return false;
        }
        let (want, mut undo) = (self.want(job, pool, reserved, None), Undo::default());
        for part in parts {
            self.effort -= 50;
            self.ledger.try_edit(&mut undo, part.host, |node| node.tenants.retain(|t| t.job != id));
        }
        let found = if reserved { self.find(&want) } else { self.find_within_limits(&want) };
        let Some(found) = found else {
            self.ledger.undo(undo);
            return false;
        };
        self.commit(&want, found);
        true
    }
}
