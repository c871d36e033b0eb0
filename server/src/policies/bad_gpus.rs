//! Takes faulty GPUs out of gpuherd's own pools, and returns them when they have been clean.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};

use super::actions::{Action, ActionKind, Hardware, Step, Target};
use super::settings::{BadGpus, Mode};
use crate::clock::from_unix;
use crate::findings::{Fault, Gpu, Record, Roster, rules};
use crate::format;
use crate::telemetry::{DAY, HOUR};

pub const REPEAT_SECONDS: i64 = 7 * DAY;
/// One failure shows in several ways, within moments. Evidence that begins this much later is another.
const SAME_FAULT_SECONDS: i64 = HOUR;

pub struct Scene<'a> {
    pub now: DateTime<Utc>,
    pub policy: &'a BadGpus,
    pub roster: &'a Roster,
    pub findings: &'a [Record],
    /// Oldest first.
    pub actions: &'a [Action],
    /// The ids of the scheduler's.
    pub cordons: &'a BTreeSet<i64>,
}

/// A host's id, and a GPU's UUID unless it is the whole host. Devices sort first, being the smaller step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place<'a> {
    Device(&'a str, &'a str),
    Host(&'a str),
}

#[derive(Clone, Copy)]
struct Trouble<'a> {
    finding: &'a Record,
    gpu: usize,
    began: i64,
    last: i64,
}

impl<'a> Place<'a> {
    fn of(hardware: &'a Hardware) -> Self {
        hardware
            .device
            .as_deref()
            .map_or(Self::Host(&hardware.host_id), |uuid| Self::Device(&hardware.host_id, uuid))
    }
}

pub fn plan(scene: &Scene) -> Vec<Step> {
    let troubles = scene.troubles();
    let (mut steps, mut covered, mut held_back) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    for action in scene.actions.iter().filter(|action| action.is_in_force()) {
        let Some(hardware) = action.hardware() else { continue };
        let place = Place::of(hardware);
        if action.kind == ActionKind::HoldBack {
            held_back.insert(place, action);
        } else if scene.follow(action, hardware, troubles.get(&place), &mut steps) {
            covered.insert(place);
        }
    }
    let counts = |action: &&Action| scene.policy.mode.makes(action.dry_run);
    let mut out = BTreeSet::from_iter(covered.iter().flat_map(|&place| scene.gpus(place)));
    for (&place, trouble) in troubles.iter().filter(|_| scene.policy.mode != Mode::Off) {
        let is_pooled = scene.roster.host_of(trouble.gpu).is_pooled();
        if trouble.finding.is_quiet
            || !is_pooled
            || covered.contains(&place)
            || scene.was_cleared(place, trouble)
        {
            continue;
        }
        let gpus = scene.gpus(place);
        if scene.fits_breaker(&out, &gpus) {
            out.extend(gpus);
            steps.push(Step::Take(scene.cordon(place, trouble)));
        } else if held_back.get(&place).copied().filter(counts).is_some() {
            held_back.remove(&place);
        } else {
            steps.push(Step::Take(scene.hold_back(place, trouble)));
        }
    }
    steps.extend(held_back.into_values().map(|action| Step::Amend(action.ended(scene.now))));
    steps
}

impl<'a> Scene<'a> {
    /// A finding that is heard comes before a quiet one, and then the newest fault.
    fn troubles(&self) -> BTreeMap<Place<'a>, Trouble<'a>> {
        let mut troubles = BTreeMap::<_, Trouble>::new();
        for finding in self.findings.iter().filter(|record| record.opened_at.is_some()) {
            let Some(fault) = rules::find(&finding.rule).ok().and_then(|rule| rule.fault) else {
                continue;
            };
            for member in &finding.members {
                let (gpu, host) =
                    (&self.roster.gpus[member.gpu], &self.roster.host_of(member.gpu).said.id);
                let began = if fault == Fault::Event { member.last } else { member.since };
                let new = Trouble { finding, gpu: member.gpu, began, last: member.last };
                let whole = gpu.needs_reboot().then_some(Place::Host(host));
                for place in whole.into_iter().chain([Place::Device(host, &gpu.uuid)]) {
                    let own = troubles.entry(place).or_insert(new);
                    let rank = |own: &Trouble| (!own.finding.is_quiet, own.began);
                    *own = Trouble {
                        last: own.last.max(new.last),
                        ..std::cmp::max_by_key(new, *own, rank)
                    };
                }
            }
        }
        troubles
    }

    /// Whether the cordon still counts afterwards.
    fn follow(
        &self,
        action: &Action,
        hardware: &Hardware,
        trouble: Option<&Trouble>,
        steps: &mut Vec<Step>,
    ) -> bool {
        let is_current = self.policy.mode.makes(action.dry_run);
        if hardware.cordon.is_some_and(|id| !self.cordons.contains(&id)) {
            steps.push(Step::Amend(Action { undone: true, ..action.ended(self.now) }));
            return true;
        }
        if !is_current {
            steps.extend(action.dry_run.then(|| Step::Amend(action.ended(self.now))));
            return !action.dry_run;
        }
        let known = hardware.last_fault_at.timestamp();
        if let Some(trouble) = trouble {
            let is_another = trouble.began > known + SAME_FAULT_SECONDS;
            let faults = hardware.faults + u32::from(is_another);
            let hardware =
                Hardware { faults, last_fault_at: from_unix(trouble.last), ..hardware.clone() };
            let until = action.until.and(self.until(&hardware));
            let note = if until.is_none() && action.until.is_some() {
                " It failed again, so it stays out until a person clears it."
            } else {
                ""
            };
            let (finding, text, target) =
                (trouble.finding.id, action.text.clone() + note, Target::Hardware(hardware));
            let amended = Action { finding, text, target, until, ..action.clone() };
            steps.extend((trouble.last - known >= 60).then_some(Step::Amend(amended)));
            return true;
        }
        let clean = self.now - hardware.last_fault_at;
        let gpus = self.gpus(Place::of(hardware));
        let is_seen =
            gpus.iter().all(|&gpu| self.roster.host_of(gpu).is_reporting(self.now.timestamp()));
        if action.until.is_none()
            || clean.num_seconds() < self.policy.clean_seconds.into()
            || !is_seen
        {
            return true;
        }
        let (what, clean) = (self.name(hardware), format::duration(clean.num_seconds()));
        let text = format!("Return {what} to its pool, after {clean} with no fault.");
        let back =
            Action::new(ActionKind::Return, action.finding, action.target.clone(), text, self.now);
        steps.push(Step::Take(Action { dry_run: action.dry_run, ..back.ended(self.now) }));
        steps.push(Step::Amend(action.ended(self.now)));
        false
    }

    fn past(&self, place: Place) -> impl Iterator<Item = (&Action, &Hardware)> {
        let cordons =
            self.actions.iter().rev().filter(|own| {
                own.kind == ActionKind::Cordon && self.policy.mode.makes(own.dry_run)
            });
        cordons
            .filter_map(|own| Some((own, own.hardware()?)))
            .filter(move |own| Place::of(own.1) == place)
    }

    /// Whether a person lifted its cordon after this fault began.
    fn was_cleared(&self, place: Place, trouble: &Trouble) -> bool {
        self.past(place)
            .any(|(own, _)| own.undone && own.ended_at >= Some(from_unix(trouble.began)))
    }

    /// `None` for a repeat offender.
    fn until(&self, hardware: &Hardware) -> Option<DateTime<Utc>> {
        let clean = TimeDelta::seconds(self.policy.clean_seconds.into());
        // It is the GPU that offends, and not the rest of its host.
        let stays_out = hardware.device.is_some() && hardware.faults >= self.policy.repeat_faults;
        (!stays_out).then(|| hardware.last_fault_at + clean)
    }

    fn gpus(&self, place: Place) -> Vec<usize> {
        match place {
            Place::Device(_, uuid) => self.roster.find(uuid).into_iter().collect(),
            Place::Host(id) => self
                .roster
                .hosts
                .iter()
                .filter(|host| host.said.id == id)
                .flat_map(|host| host.gpus.clone())
                .collect(),
        }
    }

    fn fits_breaker(&self, out: &BTreeSet<usize>, more: &[usize]) -> bool {
        let pool = |gpu: &'a Gpu| (gpu.tag("cluster"), gpu.tag("model"));
        let roster = self.roster;
        BTreeSet::from_iter(more.iter().map(|&gpu| pool(&roster.gpus[gpu]))).into_iter().all(
            |own| {
                let members = roster
                    .each_gpu()
                    .filter(|(_, gpu)| pool(gpu) == own && roster.hosts[gpu.host].is_pooled());
                let (all, taken) = members.fold((0, 0), |(all, taken), (at, _)| {
                    (all + 1, taken + u32::from(out.contains(&at) || more.contains(&at)))
                });
                taken <= (all * self.policy.breaker_percent / 100).max(1)
            },
        )
    }

    fn hardware(&self, place: Place, trouble: &Trouble) -> Hardware {
        let host = &self.roster.host_of(trouble.gpu).said;
        let is_recent =
            |own: &Hardware| trouble.began - own.last_fault_at.timestamp() < REPEAT_SECONDS;
        let before =
            self.past(place).next().filter(|(own, hardware)| !own.undone && is_recent(hardware));
        Hardware {
            host: host.name.clone(),
            host_id: host.id.clone(),
            device: if let Place::Device(_, uuid) = place { Some(uuid.into()) } else { None },
            cordon: None,
            faults: 1 + before.map_or(0, |(_, hardware)| hardware.faults),
            last_fault_at: from_unix(trouble.last),
        }
    }

    fn name(&self, Hardware { host, device, .. }: &Hardware) -> String {
        let Some(uuid) = device else { return format!("all of {host}") };
        let index =
            self.roster.find(uuid).map(|gpu| format!("GPU {}", self.roster.gpus[gpu].index));
        format!("{} on {host}", index.as_ref().unwrap_or(uuid))
    }

    fn cordon(&self, place: Place, trouble: &Trouble) -> Action {
        let hardware = self.hardware(place, trouble);
        let (until, what) = (self.until(&hardware), self.name(&hardware));
        let back = match until {
            Some(_) => format!(
                "It returns after {} with no fault.",
                format::duration(self.policy.clean_seconds.into())
            ),
            None => format!(
                "With {} this week, it stays out until a person clears it.",
                format::counted(f64::from(hardware.faults), "fault")
            ),
        };
        let text = format!("Cordon {what}, and move its work to healthy GPUs. {back}");
        Action { until, ..self.action(ActionKind::Cordon, hardware, trouble, text) }
    }

    fn hold_back(&self, place: Place, trouble: &Trouble) -> Action {
        let (hardware, most) = (self.hardware(place, trouble), self.policy.breaker_percent);
        let text = format!(
            "Leave {} in service, since a cordon would take out over {most}% of its pool. A person must decide.",
            self.name(&hardware)
        );
        self.action(ActionKind::HoldBack, hardware, trouble, text)
    }

    fn action(
        &self,
        kind: ActionKind,
        hardware: Hardware,
        trouble: &Trouble,
        text: String,
    ) -> Action {
        let action =
            Action::new(kind, trouble.finding.id, Target::Hardware(hardware), text, self.now);
        Action { dry_run: self.policy.mode == Mode::DryRun, ..action }
    }
}
