//! Xids from the kernel log and from the driver's events, each told once. The log has the text and
//! the past, and the only word of some faults. The events need no privilege.

mod kernel_log;
mod line;

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use gpuherd_protocol::{Cause, Device, Problem, Xid, limits};
use serde::{Deserialize, Serialize};
use tracing::warn;

use self::kernel_log::{KernelLog, Logged};
use crate::host::{self, HostFiles};
use crate::state::{Kept, State};
use crate::survey::XidEvent;

/// One fault prints many lines, and raises as many events, within this.
const SAME_FAULT: TimeDelta = TimeDelta::seconds(1);
/// The time of boot is known only to the second, and so is a line's.
const LOG_PRECISION: TimeDelta = TimeDelta::seconds(2);

/// A GPU's UUID and a code.
type Kind = (String, u16);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Bookmark {
    boot_id: String,
    /// Of the last line that was told.
    sequence: Option<u64>,
    /// Of the last event that was told without the log, which will have it too once it can be read.
    told_until: Option<DateTime<Utc>>,
    /// Addresses of GPUs that fell off the bus before the agent ever saw them.
    fallen: BTreeSet<String>,
}

/// One GPU's, oldest first.
#[derive(Default)]
pub struct Faults {
    pub xids: Vec<Xid>,
    /// Without what the log held before an agent first ran here.
    pub new: usize,
}

pub struct Journal {
    files: HostFiles,
    wants_log: bool,
    log: Option<KernelLog>,
    problem: Option<Problem>,
    bookmark: Kept<Bookmark>,
    counts_from: Option<DateTime<Utc>>,
    read_at: Option<DateTime<Utc>>,
    /// In the last reading of the log. Their events can come in the next sample.
    just_logged: BTreeSet<Kind>,
    last_told: BTreeMap<Kind, (DateTime<Utc>, String)>,
}

impl Journal {
    pub fn new(files: &HostFiles, state: &State, wants_log: bool) -> Self {
        let mut bookmark = Kept::<Bookmark>::load(state, "xids.json");
        let is_first_run = bookmark.value.boot_id.is_empty();
        let boot_id = files.boot_id();
        if bookmark.value.boot_id != boot_id {
            bookmark.value = Bookmark { boot_id, ..Bookmark::default() };
        }
        Self {
            files: files.clone(),
            wants_log,
            log: None,
            problem: None,
            bookmark,
            counts_from: is_first_run.then(|| Utc::now() - LOG_PRECISION),
            read_at: None,
            just_logged: BTreeSet::new(),
            last_told: BTreeMap::new(),
        }
    }

    pub fn has_log(&self) -> bool {
        self.log.is_some()
    }

    pub fn problems(&self, known: &[Device]) -> Vec<Problem> {
        let is_known = |address: &String| {
            known.iter().any(|own| own.wiring.pci_address.as_ref() == Some(address))
        };
        let fallen =
            self.bookmark.value.fallen.iter().filter(|address| !is_known(address)).map(|address| {
                Cause::GpuLost.problem(format!(
                    "the GPU at {address} fell off the bus before the agent saw it; reboot the host"
                ))
            });
        fallen.chain(self.problem.clone()).collect()
    }

    /// By UUID. Call [`Self::save`] once they are safe.
    pub fn take(&mut self, known: &[Device], events: Vec<XidEvent>) -> BTreeMap<String, Faults> {
        let mut all = self.read_log(known);
        let logged = BTreeSet::from_iter(all.iter().map(|(uuid, xid)| (uuid.clone(), xid.code)));
        let before = std::mem::replace(&mut self.just_logged, logged);
        for XidEvent { uuid, time, code } in events {
            let kind = (uuid, code);
            if !before.contains(&kind) && !self.just_logged.contains(&kind) {
                if self.log.is_none() {
                    self.bookmark.value.told_until = Some(time);
                }
                all.push((kind.0, Xid { time, code, message: String::new() }));
            }
        }
        all.sort_by_key(|(_, xid)| xid.time);

        let mut faults = BTreeMap::<String, Faults>::new();
        for (uuid, xid) in all {
            let kind = (uuid.clone(), xid.code);
            let gravity = line::gravity(xid.code, &xid.message).to_owned();
            let is_same = |(time, told): &(DateTime<Utc>, String)| {
                (xid.time - *time).abs() < SAME_FAULT && *told == gravity
            };
            if self.last_told.get(&kind).is_some_and(is_same) {
                continue;
            }
            self.last_told.insert(kind, (xid.time, gravity));
            let own = faults.entry(uuid).or_default();
            own.new += usize::from(self.counts_from.is_none_or(|from| xid.time >= from));
            own.xids.push(xid);
        }
        for own in faults.values_mut() {
            // The first of each code stays, so that a storm of one cannot push out another.
            let (mut excess, mut codes) =
                (own.xids.len().saturating_sub(limits::XIDS), BTreeSet::new());
            own.xids.retain(|xid| {
                let is_kept = codes.insert(xid.code) || excess == 0;
                excess -= usize::from(!is_kept);
                is_kept
            });
            own.xids.truncate(limits::XIDS);
        }
        faults
    }

    pub fn save(&mut self) {
        self.bookmark.save();
    }

    fn read_log(&mut self, known: &[Device]) -> Vec<(String, Xid)> {
        self.open_log();
        // Until a GPU is known, no line could be matched to one.
        let Some(log) = self.log.as_mut().filter(|_| !known.is_empty()) else { return Vec::new() };
        let mut lines = log.read();
        let (now, bookmark) = (Utc::now(), &mut self.bookmark.value);
        let since = self.read_at.replace(now);
        lines.retain(|line| Some(line.sequence) > bookmark.sequence);
        let Some(last) = lines.last() else { return Vec::new() };
        bookmark.sequence = Some(last.sequence);

        let booted = boot_time(&self.files).unwrap_or(now);
        let stamp = |line: &Logged| {
            let time = booted.checked_add_signed(TimeDelta::microseconds(line.micros_since_boot));
            time.unwrap_or(now)
        };
        // The log's clock drifts over months of uptime, but these lines came since the last reading.
        let earliest =
            since.map_or(DateTime::<Utc>::MIN_UTC, |since| since - LOG_PRECISION).min(now);
        let drift = stamp(last).clamp(earliest, now) - stamp(last);
        let told_until = bookmark.told_until.filter(|_| since.is_none());
        let xid = |line: &Logged| {
            let (fault, time) = (&line.fault, stamp(line).checked_add_signed(drift)?.min(now));
            let mut devices = known.iter();
            let Some(device) =
                devices.find(|own| own.wiring.pci_address.as_ref() == Some(&fault.pci_address))
            else {
                warn!(
                    "Xid {} at {}, which is no GPU that the agent has seen",
                    fault.code, fault.pci_address
                );
                if fault.code == line::FALLEN_OFF_THE_BUS {
                    bookmark.fallen.insert(fault.pci_address.clone());
                }
                return None;
            };
            let xid = Xid { time, code: fault.code, message: limits::fitted(&fault.message) };
            told_until
                .is_none_or(|until| time > until + LOG_PRECISION)
                .then(|| (device.uuid.clone(), xid))
        };
        lines.iter().filter_map(xid).collect()
    }

    fn open_log(&mut self) {
        if self.wants_log && self.log.is_none() {
            let path = self.files.root.join("dev/kmsg");
            let opened = KernelLog::open(&path);
            self.problem = opened.as_ref().err().map(|error| {
                Cause::KernelLogUnreadable.problem(format!(
                    "cannot read {} ({error}), so Xids have no text and some, such as 79 and 119, \
                     can be missed; run the agent as root, or with CAP_SYSLOG and that device",
                    path.display()
                ))
            });
            self.log = opened.ok();
        }
    }
}

fn boot_time(files: &HostFiles) -> Option<DateTime<Utc>> {
    let stat = host::text(&files.proc_dir.join("stat"));
    let seconds = stat.lines().find_map(|line| line.strip_prefix("btime "))?;
    DateTime::from_timestamp(seconds.trim().parse().ok()?, 0)
}
