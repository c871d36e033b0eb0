//! Takes faulty GPUs out of gpuherd's own pools, and returns them when they have been clean.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};

use super::actions::{Action, ActionKind, Hardware, Step, Target};
use super::breaker::Breaker;
use super::settings::{BadGpus, Mode};
use crate::clock::from_unix;
use crate::findings::{Fault, Record, Roster, rules};
use crate::format;
use crate::telemetry::{DAY, HOUR};

pub const REPEAT_SECONDS: i64 = 7 * DAY;
/// One failure shows in several ways, within moments. Evidence that begins this much later is another.
const SAME_FAULT_SECONDS: i64 = HOUR;
const GONE_SECONDS: i64 = 30 * DAY;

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
    if troubles.is_empty() && !scene.actions.iter().any(Action::is_in_force) {
        return Vec::new();
    }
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
    let out = covered.iter().flat_map(|&place| scene.gpus(place)).collect();
    let (mut breaker, past) =
        (Breaker::new(scene.roster, scene.policy.breaker_percent, out), scene.past());
    for (&place, trouble) in troubles.iter().filter(|_| scene.policy.mode != Mode::Off) {
        let (is_pooled, before) =
            (scene.roster.host_of(trouble.gpu).is_pooled(), past.get(&place).copied());
        // A person lifted its cordon after this fault began.
        let was_cleared =
            before.is_some_and(|own| own.undone && own.ended_at >= Some(from_unix(trouble.began)));
        if trouble.finding.is_quiet || !is_pooled || covered.contains(&place) || was_cleared {
            continue;
        }
        let hardware = || scene.hardware(place, trouble, before);
        if breaker.take_out(&scene.gpus(place)) {
            steps.push(Step::Take(scene.cordon(hardware(), trouble)));
        } else if held_back.get(&place).copied().filter(counts).is_some() {
            held_back.remove(&place);
        } else {
            steps.push(Step::Take(scene.hold_back(hardware(), trouble)));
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
            let is_return = |own: &Action| {
                own.kind == ActionKind::Return
                    && own.hardware().is_some_and(|own| own.cordon == hardware.cordon)
            };
            let undone = !self.actions.iter().any(is_return);
            steps.push(Step::Amend(Action { undone, ..action.ended(self.now) }));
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
        let is_well = |&gpu: &usize| {
            self.roster.gpus[gpu].is_well()
                && self.roster.host_of(gpu).is_reporting(self.now.timestamp())
        };
        // What has left the fleet cannot show that it is well, and must not leave a cordon for ever.
        let wait = if gpus.is_empty() { GONE_SECONDS } else { 0 };
        if action.until.is_none()
            || clean.num_seconds() < wait.max(self.policy.clean_seconds.into())
            || !gpus.iter().all(is_well)
        {
            return true;
        }
        let (what, clean) = (self.name(hardware), format::duration(clean.num_seconds()));
        let text = match gpus.is_empty() {
            true => format!("Lift the cordon on {what}, which is gone, {clean} after its fault."),
            false => format!("Return {what} to its pool, after {clean} with no fault."),
        };
        let back =
            Action::new(ActionKind::Return, action.finding, action.target.clone(), text, self.now);
        steps.push(Step::Take(Action { dry_run: action.dry_run, ..back.ended(self.now) }));
        steps.push(Step::Amend(action.ended(self.now)));
        false
    }

    /// The latest cordon at each place.
    fn past(&self) -> BTreeMap<Place<'a>, &'a Action> {
        let counts =
            |own: &&Action| own.kind == ActionKind::Cordon && self.policy.mode.makes(own.dry_run);
        let placed = |own: &'a Action| Some((Place::of(own.hardware()?), own));
        self.actions.iter().filter(counts).filter_map(placed).collect()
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
            Place::Device(_, uuid) => match self.roster.find(uuid) {
                Some(gpu) if self.roster.host_of(gpu).is_connected => {
                    self.roster.host_of(gpu).gpus.clone().collect()
                }
                gpu => gpu.into_iter().collect(),
            },
            Place::Host(id) => self
                .roster
                .hosts
                .iter()
                .filter(|host| host.said.id == id)
                .flat_map(|host| host.gpus.clone())
                .collect(),
        }
    }

    fn hardware(&self, place: Place, trouble: &Trouble, before: Option<&Action>) -> Hardware {
        let host = &self.roster.host_of(trouble.gpu).said;
        let is_recent =
            |own: &&Hardware| trouble.began - own.last_fault_at.timestamp() < REPEAT_SECONDS;
        let before = before.filter(|own| !own.undone).and_then(Action::hardware).filter(is_recent);
        Hardware {
            host: host.name.clone(),
            host_id: host.id.clone(),
            device: if let Place::Device(_, uuid) = place { Some(uuid.into()) } else { None },
            cordon: None,
            allocations: Vec::new(),
            faults: 1 + before.map_or(0, |own| own.faults),
            last_fault_at: from_unix(trouble.last),
        }
    }

    fn name(&self, Hardware { host, device, .. }: &Hardware) -> String {
        let Some(uuid) = device else { return format!("all of {host}") };
        let index =
            self.roster.find(uuid).map(|gpu| format!("GPU {}", self.roster.gpus[gpu].index));
        let gpu = index.as_ref().unwrap_or(uuid);
        match self.roster.find(uuid).is_some_and(|gpu| self.roster.host_of(gpu).is_connected) {
            true => format!("{host} (for its {gpu})"),
            false => format!("{gpu} on {host}"),
        }
    }

    fn cordon(&self, hardware: Hardware, trouble: &Trouble) -> Action {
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

    fn hold_back(&self, hardware: Hardware, trouble: &Trouble) -> Action {
        let most = self.policy.breaker_percent;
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
