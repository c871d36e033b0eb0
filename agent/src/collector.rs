//! The sampling loop: reads every source at the end of each interval and makes a batch of it.

use std::ops::ControlFlow;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuherd_protocol::{Batch, Cause, Problem};
use tracing::{info, warn};

use crate::assembly::{self, Parts};
use crate::cadence::{Moment, Span};
use crate::holders::Attribution;
use crate::host::HostMeter;
use crate::roster::{self, Roster};
use crate::settings::Sampling;
use crate::sources::{Found, Sources};
use crate::survey::XidEvent;
use crate::xids::Journal;

/// How soon a pause, or a driver that has opened, is noticed.
const GLANCE: Duration = Duration::from_millis(500);

/// How long to wait, which is longer for a person than for a heartbeat.
#[derive(Clone, Copy)]
pub struct Pace {
    pub first_interval_seconds: u32,
    pub for_driver: Duration,
    pub for_others: Duration,
}

/// A batch, and how many impossible readings were left out of it.
pub struct Collected {
    pub batch: Batch,
    pub discarded: u64,
}

/// Hands `emit` one batch for each interval until it breaks. Whatever fails, the batches go on, with
/// the host's own readings and the reason. `more_problems` are those of delivery.
pub fn collect<T>(
    sampling: &Sampling,
    pace: Pace,
    more_problems: impl Fn() -> Vec<Problem>,
    mut emit: impl FnMut(Collected) -> ControlFlow<T>,
) -> Result<T> {
    let (files, state, host_id) = (&sampling.files, &sampling.state, &sampling.host.id);
    let mut collector = Collector {
        sampling,
        pace,
        start: Moment::now(),
        sources: Sources::new(sampling)?,
        host: HostMeter::new(&files.proc_dir),
        roster: Roster::load(state, host_id, &files.boot_id()),
        journal: Journal::new(files, state, sampling.reads_kernel_log),
        attribution: Attribution::new(files, host_id, &sampling.attribution),
        events: Vec::new(),
        problems: Vec::new(),
        has_discarded: false,
    };
    collector.tend(pace.for_driver);
    let mut seconds = pace.first_interval_seconds;
    loop {
        let span = collector.wait(seconds);
        let mut found = collector
            .sources
            .read(span.as_ref().map_or(seconds, |span| span.seconds), pace.for_others);
        collector.events.append(&mut found.survey.events);
        seconds = sampling.interval_seconds;
        let Some(span) = span else {
            warn!("the agent stalled; that time is left as a gap");
            continue;
        };
        let flow = emit(collector.sample(span, found, more_problems()));
        // Only now, so that a crash can lose no fault and no error.
        collector.journal.save();
        collector.roster.save();
        if let ControlFlow::Break(result) = flow {
            return Ok(result);
        }
    }
}

struct Collector<'a> {
    sampling: &'a Sampling,
    pace: Pace,
    start: Moment,
    sources: Sources,
    host: HostMeter,
    roster: Roster,
    journal: Journal,
    attribution: Attribution,
    /// Not yet in a sample.
    events: Vec<XidEvent>,
    /// As last logged.
    problems: Vec<Problem>,
    has_discarded: bool,
}

impl Collector<'_> {
    fn tend(&mut self, patience: Duration) {
        if let Some(mut opening) = self.sources.tend(patience) {
            self.roster.meet(&opening.gpus);
            self.events.append(&mut opening.events);
            // Until now no GPU was watched, so the interval begins again.
            self.start = Moment::now();
        }
    }

    fn wait(&mut self, seconds: u32) -> Option<Span> {
        loop {
            let glanced = Instant::now();
            let step = self.start.deadline(seconds).saturating_duration_since(glanced).min(GLANCE);
            self.tend(step);
            let left = self.start.deadline(seconds).saturating_duration_since(Instant::now());
            if left.is_zero() {
                let start = std::mem::replace(&mut self.start, Moment::now());
                return start.span_until(self.start, seconds);
            }
            thread::sleep(left.min(GLANCE.saturating_sub(glanced.elapsed())));
        }
    }

    fn sample(&mut self, span: Span, found: Found, more_problems: Vec<Problem>) -> Collected {
        let Found { mut survey, is_whole, hearsay } = found;
        let host_readings = self.host.read();
        if is_whole {
            self.roster.meet(&survey.gpus);
        }
        survey.gpus.iter_mut().for_each(|gpu| self.roster.count_errors(gpu));
        let devices = self.roster.devices();
        let is_read = |uuid: &str| survey.gpus.iter().any(|gpu| gpu.device.uuid == uuid);
        let lost = devices.iter().filter(|device| is_whole && !is_read(&device.uuid));
        let mut problems = Vec::from_iter(lost.map(roster::lost));
        let names_the_lost = !problems.is_empty();
        survey.problems.retain(|own| !(names_the_lost && own.code == Cause::GpuUnreadable.code()));

        let faults = self.journal.take(&devices, std::mem::take(&mut self.events));
        let mut attributed = self.attribution.attribute(
            &self.roster.devices_of_this_boot(),
            &survey.gpus,
            hearsay,
            self.pace.for_others,
        );
        problems.append(&mut survey.problems);
        problems.append(&mut attributed.problems);
        problems.extend(self.journal.problems(&devices).into_iter().chain(more_problems));
        self.log_changes(&problems);
        let discarded = survey.discarded();
        if discarded > 0 && !std::mem::replace(&mut self.has_discarded, true) {
            warn!(
                "left out {discarded} impossible readings; only --metrics-listen counts any more"
            );
        }
        let mut host = self.sampling.host.clone();
        host.cpu_count = self.host.cpu_count();
        let parts = Parts {
            host,
            detected_tags: self.sampling.detected_tags.clone(),
            span,
            host_readings,
            devices,
            survey,
            is_whole,
            has_kernel_log: self.journal.has_log(),
            faults,
            attributed,
            problems,
        };
        Collected { batch: assembly::batch(parts), discarded }
    }

    fn log_changes(&mut self, problems: &[Problem]) {
        for problem in problems.iter().filter(|problem| !self.problems.contains(problem)) {
            warn!("{}", problem.message);
        }
        let lasts = |old: &&Problem| problems.iter().any(|problem| problem.code == old.code);
        for problem in self.problems.iter().filter(|problem| !lasts(problem)) {
            info!("resolved: {}", problem.code);
        }
        self.problems = problems.to_vec();
    }
}
