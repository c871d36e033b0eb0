//! What callers can change. A command that fails has changed nothing.

use gpuherd_protocol::scheduling::{Reason, Request, Settings};
use gpuherd_scheduler::words::size;
use gpuherd_scheduler::{Job, JobId, Phase, Planner, millis};

use super::events::Event;
use super::record::{Progress, Record, Tie};
use super::state::State;
use super::teams::no_such_team;
use super::terms::{Cordon, Edited, NewCordon, SettingsChange};
use super::{layout, nodes, request};
use crate::error::{Error, Result, check_text, require};
use crate::telemetry::inventory::InventoriedHost;

/// Live allocations are all in memory, and each team's queue is bounded so that none can fill it.
const MOST_LIVE: usize = 200_000;
const MOST_WAITING_IN_A_TEAM: usize = 20_000;
/// Placing a gang takes time with the square of its hosts.
const MOST_HOSTS_IN_A_GANG: u32 = 4_096;
const MOST_CORDONS: usize = 10_000;

impl State {
    /// The record and the job that this request would become.
    pub(super) fn admit(&mut self, request: Request, tie: Option<Tie>) -> Result<(Record, Job)> {
        let (now, name) = (self.now(), request.team.clone());
        let progress = Progress {
            phase: Some(Phase::Waiting),
            submitted: now,
            since: now,
            lease_until: now + millis(request::lease_seconds(&request)),
            submitted_at: self.wall_time(now),
            since_at: self.wall_time(now),
            tie,
            ..Progress::default()
        };
        let id = self.head.last_allocation_id as JobId + 1;
        let record = Record { id, idempotency_key: None, request, progress };
        let site = self.built().planner.site();
        let job = site.team(&name).and_then(|team| layout::job(&record, team, Vec::new()));
        let job = job.ok_or_else(|| {
            Error::Malformed(format!("team: {}", no_such_team(&name, &site.teams)))
        })?;
        site.misfit(&job.shape).map_or(Ok(()), |why| Err(Error::Invalid(why)))?;
        match job.shape.max_hosts {
            ..=MOST_HOSTS_IN_A_GANG => Ok((record, job)),
            hosts => Err(Error::Malformed(format!(
                "hosts or max_hosts: is {hosts}; ask for at most {MOST_HOSTS_IN_A_GANG}"
            ))),
        }
    }

    /// A key that is known gives the allocation that it made.
    pub fn submit(&mut self, request: Request, key: Option<String>) -> Result<JobId> {
        self.enqueue(request, key, None)
    }

    pub(super) fn enqueue(
        &mut self,
        mut request: Request,
        key: Option<String>,
        tie: Option<Tie>,
    ) -> Result<JobId> {
        request::check(&mut request)?;
        key.iter().try_for_each(|key| check_text(format_args!("Idempotency-Key"), key))?;
        // Keys are each team's own, so that one team cannot take or find another's.
        let key = key.map(|key| scoped_key(&request.team, &key));
        if let Some(known) = key.as_ref().and_then(|key| self.records.get(self.keys.get(key)?)) {
            return match known.request == request {
                true => Ok(known.id),
                false => Err(Error::Conflict(format!(
                    "Idempotency-Key: made allocation {}, for another request; use a new key",
                    known.id
                ))),
            };
        }
        let (record, job) = self.admit(request, tie)?;
        if self.records.len() >= MOST_LIVE
            || self.built().planner.waiting(job.team) >= MOST_WAITING_IN_A_TEAM
        {
            return Err(Error::Conflict(format!(
                "the queue is full, at {MOST_WAITING_IN_A_TEAM} waiting for a team or {MOST_LIVE} \
                 live in all; try again when some have ended"
            )));
        }
        let (id, text) =
            (job.id, format!("Asked for {}, as {}.", size(&job.shape), job.shape.class.name()));
        job.shape.fraction.iter().for_each(|own| self.known.ask_about(&own.profile));
        self.built().planner.submit(job);
        self.head.last_allocation_id += 1;
        self.remember(Record { idempotency_key: key, ..record });
        self.edit(id);
        self.log("submitted", None, Some(id), Reason::new("submitted", text));
        self.needs_plan = true;
        Ok(id)
    }

    /// These three do nothing to an allocation that is not live.
    pub fn renew(&mut self, id: JobId) -> Result<()> {
        self.check_untied(id)?;
        let now = self.now();
        let Some(Record { request, progress, .. }) = self.edit(id) else { return Ok(()) };
        // Others may be counting on its GPUs by now, so a lease that has run out stays so.
        if progress.phase.is_some_and(|phase| phase != Phase::Ending) {
            let until = now + millis(request::lease_seconds(request));
            progress.lease_until = until;
            self.built().planner.renew(id, until);
        }
        Ok(())
    }

    /// With the version that the client has `seen`, it cannot give up GPUs whose notice it has missed.
    pub fn confirm(&mut self, id: JobId, seen: Option<u64>) -> Result<()> {
        self.check_untied(id)?;
        let version = self.records.get(&id).map(|record| record.progress.version);
        if let Some((version, seen)) = version.zip(seen).filter(|(version, seen)| version != seen) {
            let why =
                format!("version: is {seen}, and the allocation's is now {version}; read it again");
            return Err(Error::Conflict(why));
        }
        self.tell(|planner| planner.confirm(id));
        Ok(())
    }

    /// Its history says who did.
    pub fn release(&mut self, id: JobId, actor: &str) -> Result<()> {
        self.check_untied(id)?;
        self.end(id, format!("It was released by {actor}."));
        Ok(())
    }

    /// Its GPUs would be given out while its job still had them.
    fn check_untied(&self, id: JobId) -> Result<()> {
        match self.records.get(&id).filter(|record| record.progress.tie.is_some()) {
            Some(Record { request, .. }) => Err(Error::Conflict(format!(
                "id: allocation {id} follows a job in the cluster {}; end that job there",
                request.cluster.as_deref().unwrap_or_default()
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn end(&mut self, id: JobId, why: String) {
        let logged = self.changes.events.len();
        self.tell(|planner| planner.release(id));
        let own = |event: &&mut Event| event.allocation == Some(id.to_string());
        if let Some(event) = self.changes.events[logged..].iter_mut().rfind(own) {
            event.reason.message = why;
            let reason = event.reason.clone();
            self.edit(id).into_iter().for_each(|record| record.progress.reason = reason.clone());
        }
    }

    /// Gives it notice for being idle.
    pub fn reclaim(&mut self, id: JobId) {
        self.tell(|planner| planner.reclaim(id));
    }

    /// Puts something that a policy did into a live allocation's history.
    pub fn note(&mut self, id: JobId, kind: &str, text: String) {
        if let Some(Record { progress, .. }) = self.edit(id) {
            let note = Reason::new(kind, text);
            progress.tie.iter_mut().for_each(|tie| tie.note = Some(note.clone()));
            self.log(kind, None, Some(id), note);
        }
    }

    pub(super) fn tell(&mut self, news: impl FnOnce(&mut Planner)) {
        let built = self.built();
        news(&mut built.planner);
        let (decisions, has_strays) = (built.planner.take_decisions(), built.layout.has_strays);
        self.needs_plan |= !decisions.is_empty();
        self.follow(decisions);
        if has_strays {
            self.rebuild();
        }
    }

    pub fn change_settings(&mut self, change: SettingsChange) -> Result<Settings> {
        let settings = change.applied_to(self.terms.settings)?;
        if std::mem::replace(&mut self.terms.settings, settings) != settings {
            let text = format!("The settings are now {}.", serde_json::json!(settings));
            self.changed(Edited::Settings, Reason::new("settings_set", text));
        }
        Ok(settings)
    }

    /// It replaces any cordon of just the same host or device.
    pub fn cordon(&mut self, new: NewCordon) -> Result<Cordon> {
        self.cordon_for(None, new)
    }

    /// A policy's cordon stands beside a person's, so that lifting one never lifts the other.
    pub fn cordon_for(
        &mut self,
        finding: Option<i64>,
        NewCordon { host, device, drain, reason }: NewCordon,
    ) -> Result<Cordon> {
        reason.iter().try_for_each(|text| check_text(format_args!("reason"), text))?;
        require!(
            self.terms.cordons.len() < MOST_CORDONS,
            "there are {MOST_CORDONS} cordons; lift some"
        );
        let (host_id, host) = match self.find_node(&host).filter(|_| device.is_none()) {
            Some(node) => node,
            None => self.find_host(&host).and_then(|found| {
                let has_it =
                    |uuid: &String| found.inventory.gpus.iter().any(|gpu| *gpu.uuid == **uuid);
                require!(
                    device.iter().all(has_it),
                    "device: {} has no GPU with that UUID; leave it out for all",
                    found.name
                );
                Ok((found.id.to_string(), found.name.to_string()))
            })?,
        };
        let cordon = Cordon {
            id: self.head.last_event_id + 1,
            host,
            host_id,
            created_at: self.wall_time(self.now()),
            device,
            drain,
            reason,
            finding,
        };
        let is_same = |own: &mut Cordon| {
            (&own.host_id, &own.device) == (&cordon.host_id, &cordon.device)
                && own.finding.is_some() == finding.is_some()
        };
        let replaced = self.terms.cordons.extract_if(.., |_, own| is_same(own));
        self.changes.terms.extend(replaced.map(|(id, _)| Edited::Cordon(id)));
        self.terms.cordons.insert(cordon.id, cordon.clone());
        let (code, why) = (if drain { "draining" } else { "cordoned" }, cordon.reason.as_deref());
        let text = format!(
            "{} is {code}{}.",
            subject(&cordon),
            why.map(|why| format!(": {why}")).unwrap_or_default()
        );
        self.changed(Edited::Cordon(cordon.id), Reason::new(code, text));
        Ok(cordon)
    }

    pub fn uncordon(&mut self, id: i64) -> Result<()> {
        let missing =
            || Error::NotFound(format!("id: there is no cordon {id}; list them to find it"));
        let cordon = self.terms.cordons.remove(&id).ok_or_else(missing)?;
        let text = format!("The cordon on {} was lifted.", subject(&cordon));
        self.changed(Edited::Cordon(id), Reason::new("uncordoned", text));
        Ok(())
    }

    /// The id and the name of a connector's node: by that id, or by a name that nothing else has.
    fn find_node(&self, text: &str) -> Option<(String, String)> {
        let each = self.terms.clusters.iter().flat_map(|(cluster, nodes)| {
            nodes.iter().map(move |node| {
                (nodes::host_id(cluster, &node.identity.name), node.identity.name.clone())
            })
        });
        let is_an_agents = self.hosts.values().any(|host| &*host.id == text || &*host.name == text);
        let mut found = each.filter(|(id, name)| id == text || name == text && !is_an_agents);
        found.next().filter(|_| found.next().is_none())
    }

    /// By id, or else by a name that only one host has, or only one that reports.
    fn find_host(&self, text: &str) -> Result<&InventoriedHost> {
        if let Some(host) = self.hosts.values().find(|host| &*host.id == text) {
            return Ok(host);
        }
        let mut named = Vec::from_iter(self.hosts.iter().filter(|(_, host)| &*host.name == text));
        let count = named.len();
        named.retain(|(number, _)| count == 1 || self.standings.present.contains(number));
        match named[..] {
            [(_, only)] => Ok(only),
            _ if count == 0 => {
                Err(Error::Invalid("host: none with GPUs has that name or id".into()))
            }
            _ => Err(Error::Invalid(format!("host: {count} hosts have that name; give an id"))),
        }
    }

    pub(super) fn changed(&mut self, edited: Edited, reason: Reason) {
        match &edited {
            Edited::Settings => self.log("settings", None, None, reason),
            Edited::Team(name) => self.log("team", Some(name), None, reason),
            Edited::Cordon(_) => self.log("cordon", None, None, reason),
            Edited::Cluster(_) => {}
        }
        self.changes.terms.insert(edited);
        self.rebuild();
        (self.pace, self.forecast) = Default::default();
    }
}

pub(super) fn scoped_key(team: &str, key: &str) -> String {
    format!("{}:{team}:{key}", team.len())
}

fn subject(cordon: &Cordon) -> String {
    cordon.device.as_ref().map_or(cordon.host.clone(), |uuid| format!("{uuid} on {}", cordon.host))
}
