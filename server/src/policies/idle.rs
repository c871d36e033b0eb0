//! Warns the owner of an idle allocation, waits, and takes its GPUs back.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use gpuherd_protocol::scheduling::{Allocation, State as Stage};
use gpuherd_scheduler::JobId;

use super::actions::{Action, ActionKind, Step, Target};
use super::settings::{IdleAllocations, Mode};
use crate::findings::{Member, Record, Roster, rules};
use crate::format;

/// Of the time that must be known to be idle. The rest allows for rounding.
const KNOWN: f32 = 0.999;

pub struct Scene<'a> {
    pub now: DateTime<Utc>,
    pub policy: &'a IdleAllocations,
    pub roster: &'a Roster,
    pub suspects: &'a BTreeMap<JobId, Suspect<'a>>,
    pub actions: &'a [Action],
    pub allocations: &'a BTreeMap<JobId, Allocation>,
    /// The service is just back, so a warning may have had no chance to be heeded.
    pub is_resuming: bool,
}

/// An allocation that has been found idle. A connector's can be several pods, in several findings.
pub struct Suspect<'a> {
    findings: Vec<&'a Record>,
    members: Vec<&'a Member>,
}

pub fn findings(all: &[Record]) -> impl Iterator<Item = &Record> {
    all.iter().filter(|own| own.rule == rules::allocated_idle::RULE.name && !own.is_quiet)
}

/// `tied` has connectors' allocations, by the numbers of their workloads.
pub fn suspects<'a>(
    all: &'a [Record],
    tied: &BTreeMap<i64, JobId>,
) -> BTreeMap<JobId, Suspect<'a>> {
    let mut suspects = BTreeMap::<_, Suspect>::new();
    for finding in findings(all) {
        let own = finding.description.subject.allocation.as_ref().and_then(|id| id.parse().ok());
        for member in &finding.members {
            let Some(id) = own.or(tied.get(&member.workload).copied()) else { continue };
            let suspect = suspects
                .entry(id)
                .or_insert_with(|| Suspect { findings: Vec::new(), members: Vec::new() });
            if suspect.findings.last().is_none_or(|last| last.id != finding.id) {
                suspect.findings.push(finding);
            }
            suspect.members.push(member);
        }
    }
    suspects
}

pub fn plan(scene @ &Scene { now, policy, .. }: &Scene) -> Vec<Step> {
    let running = |(&id, suspect): (&JobId, _)| {
        Some((id, (suspect, scene.allocations.get(&id).filter(|own| own.state == Stage::Running)?)))
    };
    let is_exempt =
        |suspect: &Suspect| suspect.findings.iter().any(|own| policy.exempts(&own.tags));
    let suspects =
        scene.suspects.iter().filter(|(_, own)| policy.mode != Mode::Off && !is_exempt(own));
    let mut suspects = BTreeMap::<_, (&Suspect, _)>::from_iter(suspects.filter_map(running));

    let (mut steps, mut warnings) = (Vec::new(), BTreeMap::new());
    for action in scene.actions.iter().filter(|action| action.is_in_force()) {
        let Some(id) = action.allocation() else { continue };
        let stands = match action.kind {
            ActionKind::Extend => action.until > Some(now),
            _ => {
                policy.mode.makes(action.dry_run)
                    && suspects.get(&id).is_some_and(|own| is_about(action, own.0))
            }
        };
        match action.kind {
            _ if !stands => steps.push(Step::Amend(action.ended(now))),
            ActionKind::Warn => _ = warnings.insert(id, action),
            _ => _ = suspects.remove(&id),
        }
    }
    let mut suspects = Vec::from_iter(suspects);
    suspects.sort_by_key(|(_, (_, allocation))| !allocation.preemptible);
    for (id, (suspect, allocation)) in
        suspects.into_iter().filter(|&(_, (suspect, own))| scene.is_sure(suspect, own))
    {
        let Some(finding) = suspect.findings.iter().max_by_key(|own| own.first_seen) else {
            continue;
        };
        let (gpus, idle) = (
            format::counted(f64::from(allocation.gpus()), "GPU"),
            format::duration(finding.last_seen - finding.first_seen),
        );
        let action = |kind, text| Action {
            dry_run: policy.mode == Mode::DryRun,
            ..Action::new(kind, finding.id, Target::Allocation { allocation: id }, text, now)
        };
        match warnings.get(&id) {
            None => {
                let wait = i64::from(if allocation.preemptible {
                    policy.elastic_wait_seconds
                } else {
                    policy.reserved_wait_seconds
                });
                let text = format!(
                    "Warn that allocation {id} has held {gpus} idle for {idle}, and will be reclaimed in {} unless it is used or extended.",
                    format::duration(wait)
                );
                steps.push(Step::Take(Action {
                    until: Some(now + TimeDelta::seconds(wait)),
                    ..action(ActionKind::Warn, text)
                }));
            }
            Some(warning) if warning.until <= Some(now) && !scene.is_resuming => {
                let text =
                    format!("Reclaim allocation {id}, which has held {gpus} idle for {idle}.");
                steps.push(Step::Take(action(ActionKind::Reclaim, text)));
                steps.push(Step::Amend(warning.ended(now)));
            }
            Some(_) => {}
        }
    }
    steps
}

/// After use or unknown time, a warning no longer says what is so.
fn is_about(action: &Action, suspect: &Suspect) -> bool {
    let is_unbroken = |member: &Member| {
        member.latest.is_none()
            || member.sure_since.is_some_and(|time| time < action.time.timestamp())
    };
    suspect.findings.iter().any(|own| own.id == action.finding)
        && suspect.members.iter().copied().all(is_unbroken)
}

impl Scene<'_> {
    /// Every GPU that it holds is known to have been idle throughout, and up to a moment ago.
    fn is_sure(&self, suspect: &Suspect, allocation: &Allocation) -> bool {
        let is_sure = |member: &Member| {
            let age = self.now.timestamp() - member.last;
            member.sure_since.is_some()
                && member.latest >= Some(KNOWN)
                && member.mean >= KNOWN
                && age < self.roster.host_of(member.gpu).patience_seconds()
        };
        let sure = BTreeSet::from_iter(
            suspect.members.iter().filter(|own| is_sure(own)).map(|own| &*own.uuid),
        );
        let mut named = allocation.placement.iter().flat_map(|place| &place.devices);
        sure.len() >= allocation.gpus() as usize && named.all(|uuid| sure.contains(&**uuid))
    }
}
