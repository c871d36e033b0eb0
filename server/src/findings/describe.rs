//! From the GPUs that a rule found to a finding's subject, owner, tags and saving.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use gpuherd_protocol::Tags;
use serde_json::json;

use super::case::{Case, Member, Subject, Words};
use super::finding::{Description, Owner};
use super::list::Reach;
use super::record::Record;
use super::roster::Roster;
use super::rule::{Grouping, History, Rule};
use super::watch::Watch;
use crate::cost::MICROS;
use crate::fleet::holder_can_set;
use crate::ownership::TEAM;
use crate::telemetry::hosts::Life;
use crate::telemetry::workloads::WorkloadEntry;

const HOURS_IN_A_MONTH: f64 = 730.0;
const MOST_LISTED: usize = 256;

pub struct Describer<'a> {
    pub roster: &'a Roster,
    /// By number.
    workloads: &'a HashMap<i64, WorkloadEntry>,
    held_gpus: HashMap<i64, usize>,
}

/// What is left of each GPU's price for a saving to claim.
pub struct Unclaimed(Vec<f64>);

impl<'a> Describer<'a> {
    pub fn new(
        roster: &'a Roster,
        workloads: &'a HashMap<i64, WorkloadEntry>,
        watch: &Watch,
    ) -> Self {
        let mut held_gpus = HashMap::default();
        watch.holders().for_each(|(_, workload)| *held_gpus.entry(workload).or_default() += 1);
        Self { roster, workloads, held_gpus }
    }

    /// The members of each finding, in the roster's order.
    pub fn group(
        &self,
        grouping: Grouping,
        members: impl IntoIterator<Item = Member>,
    ) -> BTreeMap<String, Vec<Member>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for member in members {
            groups.entry(self.key(grouping, &member)).or_default().push(member);
        }
        groups.values_mut().for_each(|own| own.sort_by_key(|member| (member.gpu, member.workload)));
        groups
    }

    pub fn key(&self, grouping: Grouping, &Member { gpu, workload, .. }: &Member) -> String {
        let own = &self.roster.gpus[gpu];
        let controller = self.workloads.get(&workload).and_then(controller);
        match (grouping, controller) {
            (Grouping::Pool, _) => {
                let team = self.roster.host_of(gpu).team.as_deref().unwrap_or_default();
                json!([own.tag("cluster"), own.tag("model"), team]).to_string()
            }
            _ if workload == 0 => format!("host {}", self.roster.host_of(gpu).number),
            (_, Some(names)) => json!([own.tag("cluster"), names]).to_string(),
            (_, None) => format!("workload {workload}"),
        }
    }

    pub fn may_be_hidden(&self, member: &Member) -> bool {
        let kind = self.workloads.get(&member.workload).and_then(|own| own.kind.as_deref());
        kind.is_some_and(|kind| self.roster.host_of(member.gpu).may_hide(kind))
    }

    /// `None` if, seen whole, it is not the rule's case.
    pub fn words(&self, history: &History, members: &[Member]) -> Option<Words> {
        let numbers = numbers(members);
        let workload = self.workloads.get(&members[0].workload).filter(|_| numbers.len() == 1);
        let held_gpus = numbers.iter().filter_map(|number| self.held_gpus.get(number)).sum();
        (history.words)(&Case { roster: self.roster, members, workload, held_gpus })
    }

    pub fn subject(&self, grouping: Grouping, members: &[Member]) -> Subject {
        let (first, count) = (&members[0], numbers(members).len());
        let gpu = &self.roster.gpus[first.gpu];
        match self.workloads.get(&first.workload) {
            _ if grouping == Grouping::Pool => {
                Subject::of_pool(&gpu.pool(), self.roster.host_of(first.gpu).team.as_deref())
            }
            None => Subject::new("host", &self.roster.host_of(first.gpu).said.name),
            Some(entry) => match controller(entry).filter(|_| count > 1) {
                Some([.., name]) => Subject::new("workloads", format!("{name} ({count} pods)")),
                None => Subject::of_workload(entry),
            },
        }
    }

    /// Fills in all that follows from the record's members. `team` is for advice to a team as such.
    pub fn fill(&self, record: &mut Record, subject: Subject, words: Words, team: Option<String>) {
        let (members, roster) = (&record.members, self.roster);
        let (mut common, mut reach) = (None::<Tags>, BTreeSet::new());
        let is_alike = |a: &Member, b: &Member| {
            a.workload == b.workload
                && Arc::ptr_eq(&roster.gpus[a.gpu].tags, &roster.gpus[b.gpu].tags)
        };
        for alike in members.chunk_by(is_alike) {
            let tags = self.tags(&alike[0]);
            reach.extend(tags.iter().map(|(key, value)| Reach::Tag(key, value).entry()));
            common
                .get_or_insert_with(|| tags.clone())
                .retain(|key, value| tags.get(key) == Some(value));
        }
        record.tags = common.unwrap_or_default();
        record.tags.extend(team.map(|team| (TEAM.to_owned(), team)));

        let gpus = BTreeSet::from_iter(members.iter().map(|member| member.gpu));
        let hosts = BTreeSet::from_iter(gpus.iter().map(|&gpu| roster.gpus[gpu].host));
        let hosts = Vec::from_iter(hosts.into_iter().map(|host| &roster.hosts[host].said));
        let (uuids, numbers) = (gpus.iter().map(|&gpu| &*roster.gpus[gpu].uuid), numbers(members));
        reach.extend(record.tags.iter().map(|(key, value)| Reach::Tag(key, value).entry()));
        reach.extend(hosts.iter().map(|host| Reach::Host(&host.id).entry()));
        reach.extend(uuids.clone().map(|uuid| Reach::Device(uuid).entry()));
        reach.extend(numbers.iter().map(|&number| Reach::Workload(number).entry()));
        record.reach = reach.into_iter().collect();

        let tag = |key: &str| record.tags.get(key).filter(|value| !value.is_empty()).cloned();
        let user = tag("user").filter(|_| !numbers.is_empty());
        let email = tag("email").filter(|_| !numbers.is_empty());
        let email = email.or(user.clone().filter(|user| user.contains('@')));
        record.description = Description {
            hosts: hosts.iter().map(|host| host.name.clone()).collect(),
            host_ids: hosts.iter().map(|host| host.id.clone()).collect(),
            gpu_count: gpus.len(),
            devices: uuids.take(MOST_LISTED).map(str::to_owned).collect(),
            workloads: numbers.iter().copied().take(MOST_LISTED).collect(),
            owner: Owner { team: tag(TEAM), user, email },
            subject,
            words,
            ..Description::default()
        };
    }

    /// As the fleet's pages see that part, and with its workload's name.
    fn tags(&self, member: &Member) -> Tags {
        let mut tags = Tags::clone(&self.roster.gpus[member.gpu].tags);
        let entry = self.workloads.get(&member.workload);
        if let Some(entry) = entry {
            let own = entry.tags.iter().filter(|(key, _)| holder_can_set(key) && *key != "host");
            tags.extend(own.map(|(key, value)| (key.clone(), value.clone())));
            tags.entry("workload".into()).or_insert_with(|| entry.name.clone());
        }
        // A tag on either side beats every rule, and a rule about the holder beats one about the host.
        if !tags.contains_key(TEAM) {
            let of_holder = entry.and_then(|own| self.roster.team_of(&own.tags));
            let team = of_holder.or_else(|| self.roster.team_of(&tags));
            tags.extend(team.map(|team| (TEAM.to_owned(), team)));
        }
        tags
    }
}

/// The pods of one Job or Deployment are one cause.
fn controller(entry: &WorkloadEntry) -> Option<[&str; 3]> {
    let tag = |key| entry.tags.get(key).map(String::as_str);
    Some([tag("namespace")?, tag("owner_kind")?, tag("owner")?])
}

fn numbers(members: &[Member]) -> BTreeSet<i64> {
    members.iter().map(|member| member.workload).filter(|&number| number != 0).collect()
}

impl Unclaimed {
    pub fn new(roster: &Roster) -> Self {
        Self(vec![1.0; roster.gpus.len()])
    }

    pub fn claim(&mut self, roster: &Roster, rule: &Rule, record: &mut Record) {
        let (mut saving, mut estimated, mut partial) = (None, false, false);
        for member in &record.members {
            let (gpu, left) = (&roster.gpus[member.gpu], &mut self.0[member.gpu]);
            let share = rule.saves.and_then(|saves| saves(gpu, member)).unwrap_or(0.0);
            let share = left.min(share * f64::from(member.share));
            if share <= 0.0 || roster.host_of(member.gpu).life == Life::Personal {
                continue;
            }
            *left -= share;
            partial |= gpu.rate.is_none();
            if let Some(rate) = gpu.rate {
                let per_hour = rate.micros_per_gpu_hour as f64 / MICROS;
                *saving.get_or_insert(0.0) += share * per_hour * HOURS_IN_A_MONTH;
                estimated |= rate.estimated;
            }
        }
        record.monthly_saving = saving.map(|amount: f64| (amount * 100.0).round() / 100.0);
        record.description.saving_estimated = estimated;
        record.description.saving_partial = partial && saving.is_some();
    }
}

#[cfg(test)]
mod tests {
    use super::super::rules::testing;
    use super::*;
    use crate::clock::from_unix;
    use crate::ownership::{NewRule, RuleBook, RuleKey};

    /// Under a rule that gives each user the team `ruled`.
    fn team(of_host: (&str, &str), of_holder: (&str, &str)) -> Option<String> {
        let tags = |(key, value): (&str, &str)| Tags::from([(key.to_owned(), value.to_owned())]);
        let rule =
            NewRule { key: RuleKey::User, value: "*".into(), team: "ruled".into(), from: None };
        let mut roster = testing::roster("graphics=0", i64::MAX);
        roster.team_rules = RuleBook::default().with(rule);
        roster.gpus[0].tags = Arc::new(tags(of_host));
        let entry = WorkloadEntry {
            number: 1,
            id: "1".into(),
            cluster: None,
            kind: None,
            name: "job".into(),
            tags: tags(of_holder),
            started_at: from_unix(0),
            ended_at: None,
            blocks: Vec::new(),
        };
        let workloads = HashMap::from_iter([(1, entry)]);
        let describer =
            Describer { roster: &roster, workloads: &workloads, held_gpus: HashMap::default() };
        describer.tags(&Member { workload: 1, ..Member::default() }).remove(TEAM)
    }

    #[test]
    fn a_team_tag_beats_the_rules_which_reach_hosts_and_holders() {
        let (user, other) = (("user", "ada"), ("env", "test"));
        assert_eq!(team((TEAM, "infra"), user).as_deref(), Some("infra"));
        assert_eq!(team((TEAM, "infra"), (TEAM, "vision")).as_deref(), Some("vision"));
        assert_eq!(team(other, user).as_deref(), Some("ruled"));
        assert_eq!(team(user, other).as_deref(), Some("ruled"));
        assert_eq!(team(other, other), None);
    }
}
