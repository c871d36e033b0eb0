//! What a rule would have found in the last week, as it is set and as it could be.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use foldhash::HashMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::case::{Member, Subject};
use super::describe::Describer;
use super::history::{Reader, Stretch};
use super::reconcile::Found;
use super::roster::Roster;
use super::rule::{Grouping, History, Limits, Present, Rule, Sighting, Source};
use super::tuning::{self, Tuned, Tuning};
use super::watch::Watch;
use super::{pass, rules};
use crate::accounts::OrganisationId;
use crate::allocations::Pressure;
use crate::clock::from_unix;
use crate::error::Result;
use crate::gate::Gate;
use crate::telemetry::hosts::{self, Life};
use crate::telemetry::{DAY, HOUR, Level, Store, Window};

static PREVIEWS: Gate = Gate::new(1, "previews");
const MOST_EXAMPLES: usize = 20;
const MOST_EPISODES: usize = 20_000;
/// A larger fleet's week is judged by the hour.
const MOST_GPUS_IN_QUARTERS: usize = 1_000;

#[derive(Debug, Serialize, ToSchema)]
pub struct RulePreview {
    /// Null for a rule about how things stand, which has no history: its lists are of this moment,
    /// whatever the hold time.
    pub from: Option<DateTime<Utc>>,
    pub to: DateTime<Utc>,
    pub current: Catch,
    pub proposed: Catch,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = RuleCatch)]
pub struct Catch {
    /// It stops counting at about 20,000.
    pub count: usize,
    /// Up to 20, beginning with those that the other setting does not find.
    pub examples: Vec<Example>,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = RuleExample)]
pub struct Example {
    pub subject: Subject,
    pub gpu_count: usize,
    pub first_seen: DateTime<Utc>,
    pub last_seen: DateTime<Utc>,
    pub only_here: bool,
}

/// One finding, from its opening to its closing.
struct Episode {
    key: String,
    subject: Subject,
    gpu_count: usize,
    seen: Window,
    /// At its last step. Only a rule that reads history has them.
    members: Vec<Member>,
}

pub async fn last_week(
    store: &Store,
    organisation: OrganisationId,
    pools: &[Pressure],
    rule: &'static Rule,
    proposed: &Tuning,
) -> Result<RulePreview> {
    proposed.check(rule)?;
    let _slot = PREVIEWS.enter().await?;
    let (now, roster) = (store.clock.unix(), &Roster::load(store, organisation, pools).await?);
    let week = Window { from: Level::Hour.floor(now) - 7 * DAY, to: Level::Hour.ceil(now) };
    let mut rules = Tuned::all(&tuning::load(&store.pool, organisation).await?);
    rules.retain(|own| {
        rule.yields_to.iter().chain([&rule]).any(|other| other.name == own.rule.name)
    });
    rules.push(Tuned::new(rule, proposed));
    let sides = [&rules[rules.len() - 2], &rules[rules.len() - 1]];

    let (from, [current, proposed]) = match &rule.source {
        Source::History(history) => {
            (Some(week.from), replay(store, organisation, roster, &rules, history, week).await?)
        }
        Source::Present(_) if rule.name == rules::host_silent::RULE.name => {
            let silences = hosts::silences(store, organisation, week).await?;
            (Some(week.from), sides.map(|tuned| silent(roster, &silences, tuned)))
        }
        Source::Present(sight) => {
            (None, sides.map(|tuned| sighted(&Present { now, roster, pools }, *sight, tuned)))
        }
    };
    let [current, proposed] = [catch(&current, &proposed), catch(&proposed, &current)];
    Ok(RulePreview { from: from.map(from_unix), to: from_unix(now), current, proposed })
}

/// The last two of `rules` are the rule as it is and as proposed. The rest are those that it yields to.
async fn replay(
    store: &Store,
    organisation: OrganisationId,
    roster: &Roster,
    rules: &[Tuned],
    history: &History,
    week: Window,
) -> Result<[Vec<Episode>; 2]> {
    let (first_side, unnamed) = (rules.len() - 2, HashMap::default());
    let mut sides: [(Vec<Episode>, BTreeMap<String, Episode>); 2] = Default::default();
    let note = |watch: &Watch, step: Window| {
        if step.to <= week.from {
            return;
        }
        let (describer, mut found) = (Describer::new(roster, &unnamed, watch), Found::default());
        (0..first_side).for_each(|at| found.add(rules[at].rule, &Vec::from_iter(watch.firing(at))));
        for (at, (ended, open)) in (first_side..).zip(&mut sides) {
            let firing = watch.firing(at).filter(|member| !found.explains(rules[at].rule, member));
            let mut before = std::mem::take(open);
            for (key, members) in describer.group(history.subject, firing) {
                if describer.words(history, &members).is_some() {
                    let mut episode = Episode::of(key.clone(), members);
                    episode.seen =
                        before.remove(&key).map_or(episode.seen, |own| own.seen.hull(episode.seen));
                    open.insert(key, episode);
                }
            }
            ended.extend(before.into_values().take(MOST_EPISODES.saturating_sub(ended.len())));
        }
    };
    // Evidence from before the week can open a finding in it, and a day and a half shows a habit.
    let longest_hold = rules.iter().map(|own| i64::from(own.holds.open_seconds)).max().unwrap_or(0);
    let window =
        Window { from: Level::Hour.floor(week.from - longest_hold.max(36 * HOUR)), ..week };
    let step =
        if roster.gpus.len() <= MOST_GPUS_IN_QUARTERS { Level::Quarter } else { Level::Hour };
    let (mut watch, mut reader) =
        (Watch::new(roster, rules, true), Reader::new(store, organisation, roster).await?);
    reader.read(&mut watch, Stretch { window, step, has_metrics: true }, |_| true, note).await?;
    if let Some((rule, why)) = watch.failures.pop_first() {
        return Err(anyhow::anyhow!("the rule {rule} failed: {why}").into());
    }

    let sides =
        sides.map(|(ended, open)| Vec::from_iter(ended.into_iter().chain(open.into_values())));
    let numbers =
        sides.iter().flatten().flat_map(|own| &own.members).map(|own| own.workload).collect();
    let workloads = pass::entries(store, organisation, numbers).await?;
    let describer = Describer::new(roster, &workloads, &watch);
    Ok(sides.map(|episodes| named(episodes, &describer, history.subject)))
}

/// Only now is it known which workloads are one Job's pods, and those that overlap become one.
fn named(mut episodes: Vec<Episode>, describer: &Describer, grouping: Grouping) -> Vec<Episode> {
    episodes.iter_mut().for_each(|own| own.key = describer.key(grouping, &own.members[0]));
    episodes.sort_by(|a, b| (&a.key, a.seen.from).cmp(&(&b.key, b.seen.from)));
    episodes.dedup_by(|later, first| {
        let overlaps = later.key == first.key && later.seen.from < first.seen.to;
        if overlaps {
            first.seen = first.seen.hull(later.seen);
            first.members.append(&mut later.members);
        }
        overlaps
    });
    for own in &mut episodes {
        own.subject = describer.subject(grouping, &own.members);
        own.gpu_count = BTreeSet::from_iter(own.members.iter().map(|member| member.gpu)).len();
    }
    episodes
}

impl Episode {
    fn of(key: String, members: Vec<Member>) -> Self {
        let seen = members.iter().map(|own| Window { from: own.since, to: own.last });
        let seen = seen.fold(Window { from: i64::MAX, to: 0 }, Window::hull);
        Self { key, subject: Subject::default(), gpu_count: members.len(), members, seen }
    }
}

fn silent(roster: &Roster, silences: &[hosts::Silence], tuned: &Tuned) -> Vec<Episode> {
    let permanent =
        roster.hosts.iter().filter(|host| host.life == Life::Permanent && tuned.enabled);
    let (hosts, mut episodes) =
        (HashMap::from_iter(permanent.map(|host| (host.number, host))), BTreeMap::new());
    let long = silences
        .iter()
        .filter(|own| own.window.to - own.window.from >= tuned.holds.open_seconds.into());
    for (seen, host) in long.filter_map(|own| Some((own.window, *hosts.get(&own.host_id)?))) {
        let (key, subject) =
            (rules::host_silent::key(host, seen.from), Subject::new("host", &host.said.name));
        let episode = episodes.entry(key.clone()).or_insert(Episode {
            key,
            subject,
            gpu_count: 0,
            seen,
            members: Vec::new(),
        });
        episode.gpu_count += host.gpus.len();
        episode.seen = episode.seen.hull(seen);
    }
    episodes.into_values().collect()
}

fn sighted(
    present: &Present,
    sight: fn(&Present, Limits) -> Vec<Sighting>,
    tuned: &Tuned,
) -> Vec<Episode> {
    let seen = Window { from: present.now, to: present.now };
    let episode = |Sighting { key, subject, gpus, .. }| Episode {
        key,
        subject,
        gpu_count: gpus.len(),
        seen,
        members: Vec::new(),
    };
    sight(present, tuned.limits()).into_iter().filter(|_| tuned.enabled).map(episode).collect()
}

fn catch(own: &[Episode], other: &[Episode]) -> Catch {
    let other_keys = BTreeSet::from_iter(other.iter().map(|episode| &episode.key));
    let example = |episode: &Episode| Example {
        subject: episode.subject.clone(),
        gpu_count: episode.gpu_count,
        first_seen: from_unix(episode.seen.from),
        last_seen: from_unix(episode.seen.to),
        only_here: !other_keys.contains(&episode.key),
    };
    let mut examples = Vec::from_iter(own.iter().map(example));
    examples.sort_by_key(|own| std::cmp::Reverse((own.only_here, own.gpu_count, own.last_seen)));
    examples.truncate(MOST_EXAMPLES);
    Catch { count: own.len(), examples }
}
