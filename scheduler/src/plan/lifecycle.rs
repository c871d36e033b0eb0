//! Arrivals, leases, notice and endings.

use super::Planner;
use crate::Millis;
use crate::decision::{Action, Cause};
use crate::job::{Job, JobId, Part, Phase, Status};
use crate::site::HostIndex;

impl Planner {
    /// The job must be waiting, and its id new.
    pub fn submit(&mut self, job: Job) {
        self.file(job);
    }

    pub fn renew(&mut self, id: JobId, until: Millis) {
        self.update(id, |job| job.lease_until = Some(until));
    }

    /// Ends it at once, in any phase.
    pub fn release(&mut self, id: JobId) {
        self.end(id, Some(Cause::Released));
    }

    /// Gives it notice for being idle, after which it ends. Only running work gets that.
    pub fn reclaim(&mut self, id: JobId) {
        if self.job(id).is_some_and(|job| job.status.phase == Phase::Running) {
            self.give_notice(id, Cause::Idle, None);
        }
    }

    /// Its client has left what is under notice. Without a notice, nothing changes.
    pub fn confirm(&mut self, id: JobId) {
        self.take_back(id, Millis::MAX);
    }

    fn end(&mut self, id: JobId, cause: Option<Cause>) {
        let Some(job) = self.unfile(id) else { return };
        for part in &job.status.parts {
            self.ledger.edit(part.host, |node| node.tenants.retain(|tenant| tenant.job != id));
        }
        self.decide(id, Action::Ended(cause));
    }

    /// Frees the parts whose notice runs out by `time`.
    fn take_back(&mut self, id: JobId, time: Millis) {
        let Some(Job { status, .. }) = self.job(id) else { return };
        let stays = |part: &Part| part.release_by.is_none_or(|by| by > time);
        let hosts = status.parts.iter().filter(|part| stays(part)).count();
        if hosts == status.parts.len() {
            return;
        }
        if hosts > 0 {
            self.update(id, |job| job.status.parts.retain(stays));
            self.decide(id, Action::Shrank { hosts });
        } else if status.phase == Phase::Ending {
            self.end(id, None);
        } else {
            let waiting =
                Status { since: self.now, evictions: status.evictions, ..Status::default() };
            self.update(id, |job| job.status = waiting);
            self.decide(id, Action::Requeued);
        }
    }

    pub(super) fn expire(&mut self) {
        while let Some(&(time, id)) = self.deadlines.first()
            && time <= self.now
        {
            let job = &self.jobs[&id];
            let lapsed = job.lease_until == Some(time) && job.status.phase != Phase::Ending;
            if lapsed && job.status.phase.is_queued() {
                self.end(id, Some(Cause::LeaseExpired));
            } else if lapsed {
                self.give_notice(id, Cause::LeaseExpired, None);
            } else if job.time_is_up_at() == Some(time) {
                self.give_notice(id, Cause::TimeLimit, None);
            } else {
                self.take_back(id, self.now);
            }
        }
    }

    /// Whether it would still be whole without its parts on these hosts.
    pub(crate) fn can_shrink(job: &Job, hosts: &[HostIndex]) -> bool {
        let stays = |part: &&Part| part.release_by.is_none() && !hosts.contains(&part.host);
        job.status.parts.iter().filter(stays).count() >= job.shape.least_parts()
    }

    /// To its parts on these hosts if it can do without them, and otherwise to all of it. A part
    /// that is under notice already keeps its deadline.
    pub(super) fn give_notice(&mut self, id: JobId, cause: Cause, hosts: Option<&[HostIndex]>) {
        let job = &self.jobs[&id];
        let only = hosts.filter(|hosts| Self::can_shrink(job, hosts));
        let (grace, now) = (self.grace(job), self.now);
        let mut keeps_hosts = 0;
        self.update(id, |Job { status, .. }| {
            for part in status.parts.iter_mut().filter(|part| part.release_by.is_none()) {
                match only.is_none_or(|hosts| hosts.contains(&part.host)) {
                    true => part.release_by = Some(now + grace),
                    false => keeps_hosts += 1,
                }
            }
            match cause {
                _ if only.is_some() => {}
                Cause::LeaseExpired | Cause::TimeLimit | Cause::Idle => {
                    status.phase = Phase::Ending
                }
                Cause::Preempted { .. } | Cause::LendLimit => {
                    (status.phase, status.evictions) = (Phase::Yielding, status.evictions + 1);
                }
                _ => status.phase = Phase::Yielding,
            }
        });
        self.decide(id, Action::Notice { cause, keeps_hosts, grace });
    }

    /// Moves work off GPUs that are lost or draining, and drops claims that can no longer be met.
    pub(super) fn check_against_site(&mut self) {
        let (mut faults, mut void) = (Vec::new(), Vec::new());
        for Job { id, team, status, shape, .. } in self.jobs.values() {
            for part in &status.parts {
                let (index, host) = (part.host, &self.site().hosts[part.host]);
                if status.phase.is_queued() {
                    let account = self.ledger.account(index, *team);
                    let is_in_quota =
                        account.reserved <= account.quota && !account.uncovered.contains(&index);
                    let is_usable = (part.gpus - host.usable).is_empty()
                        && shape.allows_host(host)
                        && host.holds(shape.resources);
                    void.extend((!is_usable || status.reserved && !is_in_quota).then_some(*id));
                } else if part.release_by.is_none() && part.gpus.meets(host.lost | host.draining) {
                    faults.push((*id, !part.gpus.meets(host.lost), index));
                }
            }
        }
        void.sort_unstable();
        void.dedup();
        void.into_iter().for_each(|id| self.drop_claim(id));
        faults.sort_unstable();
        for of_job in faults.chunk_by(|a, b| a.0 == b.0) {
            let hosts = Vec::from_iter(of_job.iter().map(|&(.., host)| host));
            match of_job[0] {
                (id, true, host) => self.give_notice(id, Cause::Drained(host), Some(&hosts)),
                // Its other ranks are probably stuck on the missing one, so a gang does not shrink.
                (id, false, host) => self.give_notice(id, Cause::Lost(host), None),
            }
        }
    }
}
