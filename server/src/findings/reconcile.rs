//! Decides which findings open, stay and close. It is pure.
//!
//! A stored GPU that no longer fires stays in its finding until something says that it may leave, since
//! evidence also ages out of what a pass reads.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::case::{Member, Subject, Words};
use super::describe::{Describer, Unclaimed};
use super::finding::Resolution;
use super::hold::Run;
use super::record::{Cleared, Record, gravity};
use super::rule::{
    Failures, Fault, Grouping, History, Kind, Limits, Present, Rule, Severity, Sighting, Source,
};
use super::rules::host_silent;
use super::tuning::Tuned;
use super::watch::{Watch, guarded};
use crate::allocations::Pressure;
use crate::telemetry::HOUR;
use crate::telemetry::hosts::Life;

/// Hardware faults open even beyond it.
pub const MOST_OPEN: usize = 5_000;
/// A finding that has only lasted longer is written this often.
const REWRITE_SECONDS: i64 = 60;
/// A fault that arrives with the clear readings after it is still news for this long.
const LATE_FAULT_SECONDS: i64 = 6 * HOUR;

pub struct Facts<'a> {
    pub now: i64,
    pub rules: &'a [Tuned],
    pub watch: &'a Watch<'a>,
    pub describer: &'a Describer<'a>,
    pub pools: &'a [Pressure],
    /// Latest first.
    pub cleared: &'a [Cleared],
    /// Rules whose thresholds changed since the last pass.
    pub retuned: &'a [&'static str],
    /// Hosts have not had time to report, so none is silent and nothing has ended.
    pub is_resuming: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// With those that still wait out their hold times.
    pub unresolved: Vec<Record>,
    pub closed: Vec<(Record, Resolution)>,
    pub failures: Failures,
    /// Findings beyond [`MOST_OPEN`].
    pub left_out: usize,
}

/// The parts that each rule has found: a GPU, and a workload on it or 0 for all of it.
#[derive(Default)]
pub struct Found(HashMap<&'static str, BTreeSet<(usize, i64)>>);

/// What a rule has to say under one key.
struct Draft {
    members: Vec<Member>,
    seen: (i64, i64),
    subject: Subject,
    words: Words,
    team: Option<String>,
    is_ripe: bool,
}

/// A key in neither is left as it is.
#[derive(Default)]
struct Drafts {
    live: BTreeMap<String, Draft>,
    closing: BTreeMap<String, Resolution>,
}

type Stored = BTreeMap<String, Record>;

pub fn reconcile(facts: &Facts, stored: Vec<Record>) -> Outcome {
    let mut outcome = Outcome { failures: facts.watch.failures.clone(), ..Outcome::default() };
    let mut room = MOST_OPEN.saturating_sub(stored.len());
    let mut by_rule = HashMap::<String, Stored>::default();
    for record in stored {
        by_rule.entry(record.rule.clone()).or_default().insert(record.key.clone(), record);
    }
    let roster = facts.describer.roster;
    let (mut found, mut unclaimed) = (Found::default(), Unclaimed::new(roster));
    for (at, tuned @ Tuned { rule, .. }) in
        facts.rules.iter().enumerate().filter(|own| own.1.enabled)
    {
        let mut old = by_rule.remove(rule.name).unwrap_or_default();
        let draft = || match &rule.source {
            _ if facts.is_resuming && rule.name == host_silent::RULE.name => Drafts::default(),
            Source::History(history) => facts.of_history(at, history, &old, &mut found),
            Source::Present(sight) => facts.of_present(tuned, *sight, &old, &found),
        };
        let Drafts { live, closing } =
            guarded(&mut outcome.failures, rule.name, draft).unwrap_or_default();
        let first = outcome.unresolved.len();
        for (key, draft) in live {
            let before = old.remove(&key);
            if before.is_none() && room == 0 && rule.fault.is_none() {
                outcome.left_out += 1;
                continue;
            }
            room = room.saturating_sub(before.is_none().into());
            outcome.unresolved.push(facts.record(rule, key, draft, before, &mut unclaimed));
        }
        for (key, mut record) in old {
            record
                .members
                .retain_mut(|own| roster.find(&own.uuid).map(|gpu| own.gpu = gpu).is_some());
            match closing.get(&key).filter(|&&why| why != Resolution::Ended || !facts.is_resuming) {
                Some(&resolution) => {
                    // From the next pass on, `causes_ended` keeps its symptoms quiet.
                    found.add(
                        rule,
                        record.members.iter().filter(|_| resolution == Resolution::Cleared),
                    );
                    outcome.closed.push((record, resolution));
                }
                None if record.opened_at.is_some() => {
                    let saving = record.monthly_saving;
                    unclaimed.claim(roster, rule, &mut record);
                    record.is_changed = record.monthly_saving != saving && !facts.is_resuming;
                    outcome.unresolved.push(record);
                }
                None => outcome.unresolved.push(record),
            }
        }
        let opened = outcome.unresolved[first..].iter().filter(|record| record.opened_at.is_some());
        found.add(rule, opened.flat_map(|record| &record.members));
    }
    let of_no_rule = by_rule.into_values().flat_map(Stored::into_values);
    outcome.closed.extend(of_no_rule.map(|record| (record, Resolution::Withdrawn)));
    outcome
}

impl Found {
    pub fn add<'a>(&mut self, rule: &Rule, members: impl IntoIterator<Item = &'a Member>) {
        let parts = members.into_iter().map(|member| (member.gpu, member.workload));
        self.0.entry(rule.name).or_default().extend(parts);
    }

    /// Whether a rule that this one yields to has found the same part.
    pub fn explains(&self, rule: &Rule, &Member { gpu, workload, .. }: &Member) -> bool {
        let superiors = rule.yields_to.iter().filter_map(|other| self.0.get(other.name));
        let mut parts = superiors.flat_map(|parts| parts.range((gpu, 0)..=(gpu, i64::MAX)));
        parts.any(|&(_, holder)| holder == 0 || workload == 0 || holder == workload)
    }
}

impl Facts<'_> {
    fn of_history(&self, at: usize, history: &History, old: &Stored, found: &mut Found) -> Drafts {
        let (rule, describer) = (self.rules[at].rule, self.describer);
        let holder = |member: &Member| {
            if history.subject == Grouping::Workload { member.workload } else { 0 }
        };
        let firing = self.watch.firing(at).chain(self.late_faults(at, history, old));
        let firing = firing.map(|member| ((member.gpu, holder(&member)), member));
        let (mut members, mut drafts) = (BTreeMap::from_iter(firing), Drafts::default());
        for (key, record) in old {
            // If none of its GPUs leaves for a reason of its own, they have gone to another finding.
            let mut reasons = BTreeSet::from([Resolution::Withdrawn]);
            for member in &record.members {
                let Some(gpu) = describer.roster.find(&member.uuid) else {
                    reasons.insert(Resolution::Ended);
                    continue;
                };
                let place = (gpu, holder(member));
                match members.get_mut(&place) {
                    Some(firing) => {
                        firing.since = firing.since.min(member.since);
                        // A holder that came later in the same step does not share the blame.
                        if firing.last == member.last {
                            firing.workload = member.workload;
                        }
                    }
                    None => match self.follow(at, record, Member { gpu, ..member.clone() }) {
                        Ok(member) => _ = members.insert(place, member),
                        Err(reason) => _ = reasons.insert(reason),
                    },
                }
            }
            drafts.closing.extend(reasons.first().map(|&reason| (key.clone(), reason)));
        }
        let causes_ended = self.causes_ended(rule);
        for (key, mut members) in describer.group(history.subject, members.into_values()) {
            let is_explained = |own: &mut Member| {
                found.explains(rule, own)
                    || causes_ended
                        .get(&*own.uuid)
                        .is_some_and(|cause| cause.resolved_at >= own.last)
            };
            let explained = Vec::from_iter(members.extract_if(.., is_explained));
            found.add(rule, &explained);
            if members.is_empty() {
                drafts.closing.insert(key, Resolution::Superseded);
                continue;
            }
            let edges = |(since, last): (i64, i64), own: &Member| {
                (since.min(own.since), last.max(own.last))
            };
            let seen = members.iter().fold((i64::MAX, 0), edges);
            let is_spent = !old.contains_key(&key) && self.has_cleared(rule, &key, seen);
            if let Some(words) = describer.words(history, &members).filter(|_| !is_spent) {
                let subject = describer.subject(history.subject, &members);
                drafts.live.insert(
                    key,
                    Draft { members, seen, subject, words, team: None, is_ripe: true },
                );
            }
        }
        drafts
    }

    /// Those that fired and cleared within one backlog, so that no pass has seen them.
    fn late_faults(&self, at: usize, history: &History, old: &Stored) -> Vec<Member> {
        let rule = self.rules[at].rule;
        if rule.fault != Some(Fault::Event) {
            return Vec::new();
        }
        let is_news = |member: &Member| {
            let key = self.describer.key(history.subject, member);
            let covers = |own: &Cleared| {
                own.rule == rule.name && own.key == key && own.resolved_at >= member.last
            };
            self.watch.read_to(member.gpu) < Some(member.last + LATE_FAULT_SECONDS)
                && !old.contains_key(&key)
                && !self.cleared.iter().any(covers)
        };
        self.watch.past(at).filter(is_news).collect()
    }

    /// A stored member that does not fire now: as it stays, or why it leaves.
    fn follow(&self, at: usize, record: &Record, mut member: Member) -> Result<Member, Resolution> {
        let (Tuned { rule, holds, .. }, host) =
            (&self.rules[at], self.describer.roster.host_of(member.gpu));
        if rule.kind == Kind::Provisioning && host.life == Life::Personal {
            return Err(Resolution::Withdrawn);
        }
        if self.watch.read_to(member.gpu).is_none() {
            return Ok(member);
        }
        let clear_seconds = i64::from(holds.clear_seconds);
        // A late fault stays in sight for as long as any other.
        let is_fresh =
            rule.fault == Some(Fault::Event) && record.opened_at > Some(self.now - clear_seconds);
        // The step that cleared it may have been evidence while it was still filling.
        let has_cleared = |run: &Run| {
            run.cleared_to - member.last >= clear_seconds
                || (member.last + 1..run.last).contains(&run.cleared_to)
        };
        match self.watch.run(at, member.gpu, member.workload) {
            None if self.describer.may_be_hidden(&member) => Ok(member),
            None => Err(Resolution::Ended),
            Some(run) if has_cleared(&run) && !is_fresh => Err(Resolution::Cleared),
            Some(run) if run.excused || self.retuned.contains(&rule.name) => {
                Err(Resolution::Withdrawn)
            }
            Some(run) => {
                member.last = member.last.max(run.last);
                Ok(member)
            }
        }
    }

    /// By GPU, the last finding to clear of those that this rule yields to. A symptom can take longer to clear
    /// than its cause, and must not then come out as news.
    fn causes_ended(&self, rule: &Rule) -> HashMap<&str, &Cleared> {
        let is_cause = |own: &&Cleared| rule.yields_to.iter().any(|other| other.name == own.rule);
        let oldest_first = self.cleared.iter().rev().filter(is_cause);
        oldest_first.flat_map(|own| own.devices.iter().map(move |uuid| (&**uuid, own))).collect()
    }

    /// Steps grow coarser with age, and one can then swallow the clear readings that closed a finding.
    fn has_cleared(&self, rule: &Rule, key: &str, (since, last): (i64, i64)) -> bool {
        let step = if rule.hold_seconds.is_some() { HOUR } else { 0 };
        let mut own = self.cleared.iter().filter(|own| own.rule == rule.name && own.key == key);
        own.any(|own| since <= own.last_seen && last <= own.resolved_at + step)
    }

    fn of_present(
        &self,
        tuned @ Tuned { rule, holds, .. }: &Tuned,
        sight: fn(&Present, Limits) -> Vec<Sighting>,
        old: &Stored,
        found: &Found,
    ) -> Drafts {
        let (now, roster, mut drafts) = (self.now, self.describer.roster, Drafts::default());
        let present = Present { now, roster, pools: self.pools };
        // A fault that comes out from behind its cause is no new one.
        let mut causes = self.causes_ended(rule);
        causes.retain(|_, cause| rule.fault.is_some() && now - cause.resolved_at < HOUR);
        for Sighting { key, subject, mut gpus, since, team, words } in
            sight(&present, tuned.limits())
        {
            let before = old.get(&key);
            let known = before.iter().flat_map(|record| &record.members);
            let known = HashMap::from_iter(known.map(|member| (&member.uuid, member.since)));
            let member = |&gpu: &usize| {
                let uuid = roster.gpus[gpu].uuid.clone();
                let caused = causes.get(&*uuid).map(|cause| cause.last_seen);
                let since = known.get(&uuid).copied().or(since).or(caused).unwrap_or(now);
                Member { uuid, share: 1.0, since, last: now, gpu, ..Member::default() }
            };
            gpus.sort_unstable();
            let members =
                Vec::from_iter(gpus.iter().map(member).filter(|own| !found.explains(rule, own)));
            if members.is_empty() && !gpus.is_empty() {
                drafts.closing.insert(key, Resolution::Superseded);
                continue;
            }
            let since = since.or(members.iter().map(|own| own.since).min());
            let since = before.map(|record| record.first_seen).or(since).unwrap_or(now);
            let is_ripe = now - since >= holds.open_seconds.into();
            drafts
                .live
                .insert(key, Draft { members, seen: (since, now), subject, words, team, is_ripe });
        }
        for (key, Record { members, opened_at, last_seen, .. }) in old {
            let resolution = if opened_at.is_none() || self.retuned.contains(&rule.name) {
                Resolution::Withdrawn
            } else if !members.is_empty()
                && members.iter().all(|own| roster.find(&own.uuid).is_none())
            {
                Resolution::Ended
            } else if now - last_seen >= holds.clear_seconds.into() {
                Resolution::Cleared
            } else {
                continue;
            };
            drafts.closing.entry(key.clone()).or_insert(resolution);
        }
        drafts
    }

    fn record(
        &self,
        rule: &Rule,
        key: String,
        Draft { members, seen: (first_seen, last_seen), subject, words, team, is_ripe }: Draft,
        before: Option<Record>,
        unclaimed: &mut Unclaimed,
    ) -> Record {
        let before = before.unwrap_or(Record { first_seen, ..Record::default() });
        let known = HashSet::from_iter(before.members.iter().map(|member| &member.uuid));
        let has_spread = members.iter().any(|member| !known.contains(&member.uuid));
        let is_news = has_spread && before.id != 0 && rule.severity == Severity::Critical;
        let mut record = Record {
            id: before.id,
            rule: rule.name.into(),
            first_seen: first_seen.min(before.first_seen),
            last_seen: last_seen.max(before.last_seen),
            opened_at: before.opened_at.or(is_ripe.then_some(self.now)),
            revision: before.revision + i32::from(is_news),
            gravity: gravity(rule.severity),
            key,
            members,
            ..Record::default()
        };
        self.describer.fill(&mut record, subject, words, team);
        if record.opened_at.is_some() {
            unclaimed.claim(self.describer.roster, rule, &mut record);
        }
        let is_event = rule.hold_seconds.is_none() && rule.history().is_some();
        record.is_changed = before.id == 0
            || has_spread
            || record.last_seen - before.last_seen >= if is_event { 1 } else { REWRITE_SECONDS }
            || (record.opened_at, record.monthly_saving)
                != (before.opened_at, before.monthly_saving)
            || (&record.description, &record.tags) != (&before.description, &before.tags);
        record
    }
}

#[cfg(test)]
mod tests {
    use super::super::rule::Judge;
    use super::super::rules::testing::{self, Trial};
    use super::super::rules::{allocated_idle, stalled};
    use super::super::tuning::Tuning;
    use super::*;

    static FAILS_ON_READINGS: Rule = Rule {
        name: "first",
        source: Source::history(Grouping::Host, &[], Judge::Each(|_, _| panic!("a bug")), |_| None),
        ..Rule::of(Kind::Hardware)
    };
    static FAILS_ON_SIGHT: Rule = Rule {
        name: "second",
        source: Source::Present(|_, _| panic!("another")),
        ..Rule::of(Kind::Hardware)
    };

    fn outcome(rules: &[&'static Rule], stored: Vec<Record>) -> Outcome {
        let rules = &Vec::from_iter(rules.iter().map(|rule| Tuned::new(rule, &Tuning::default())));
        let (roster, workloads) = (testing::roster("graphics=0", i64::MAX), HashMap::default());
        let mut trial = Trial::new(&roster, rules);
        trial.play(11 * 3_600, "graphics=0");
        let (watch, describer) = (&trial.watch, &Describer::new(&roster, &workloads, &trial.watch));
        reconcile(
            &Facts {
                now: trial.now,
                rules,
                watch,
                describer,
                pools: &[],
                cleared: &[],
                retuned: &[],
                is_resuming: false,
            },
            stored,
        )
    }

    fn stored(rule: &str, key: usize) -> Record {
        Record {
            id: 1,
            rule: rule.into(),
            key: key.to_string(),
            opened_at: Some(0),
            ..Record::default()
        }
    }

    #[test]
    fn a_rule_that_fails_keeps_its_findings_and_stops_no_other() {
        let rules = [&FAILS_ON_READINGS, &FAILS_ON_SIGHT, &allocated_idle::RULE];
        let Outcome { unresolved, closed, failures, .. } =
            outcome(&rules, vec![stored("first", 0), stored("second", 0)]);
        assert_eq!(
            Vec::from_iter(unresolved.iter().map(|own| &*own.rule)),
            ["first", "second", "allocated_idle"]
        );
        assert_eq!(Vec::from_iter(failures.values()), ["a bug", "another"]);
        assert!(closed.is_empty());
    }

    #[test]
    fn findings_beyond_the_limit_are_counted() {
        let full = (0..MOST_OPEN).map(|key| stored(stalled::RULE.name, key)).collect();
        assert_eq!(outcome(&[&allocated_idle::RULE], full).left_out, 1);
    }
}
