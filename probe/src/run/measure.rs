//! The order of the runs: alone, beside each stressor at each intensity, and alone again.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuherd_protocol::sharing::{Curve, Point, Resource};

use super::curves::{self, Marks, Timing};
use super::mps::Daemon;
use super::neighbour::Neighbour;
use super::report::Findings;
use super::site::Site;
use super::workload::Workload;
use crate::gpu::Gpu;
use crate::progress::Progress;
use crate::stressors::Intensity;
use crate::{interrupt, terminal};

/// Between questions to the daemon. A command that is attached for less can be missed.
const WATCH_PAUSE: Duration = Duration::from_millis(100);

pub struct Plan<'a> {
    pub workload: Workload<'a>,
    pub resources: Vec<Resource>,
    pub intensities: Vec<Intensity>,
    pub repeats: usize,
    pub wants_mps: bool,
}

struct Bench<'a> {
    plan: &'a Plan<'a>,
    gpu: &'a Gpu,
    site: &'a Site,
    daemon: Option<Daemon<'a>>,
    progress: Progress,
}

/// After an error, `findings` has the curves that were finished. No child is left either way.
pub fn measure(plan: &Plan, gpu: &Gpu, findings: &mut Findings) -> Result<()> {
    let site = Site::new(&gpu.uuid)?;
    let daemon = match working_daemon(plan, &site) {
        Ok(daemon) => Some(daemon),
        Err(error) => {
            interrupt::check()?;
            // A fault of the driver should show before the command has run for minutes.
            lightest_stressor(&site)?;
            terminal::say(&format!("Measuring time-slicing: {error:#}."));
            findings.without_mps = Some(format!("{error:#}"));
            None
        }
    };
    let points = plan.resources.len() * plan.intensities.len();
    let progress = Progress::new((1 + points) * plan.repeats + 2);
    let mut bench = Bench { plan, gpu, site: &site, daemon, progress };

    bench.alone("warming up")?;
    for _ in 0..plan.repeats {
        findings.alone.push(bench.alone("alone")?);
    }
    let alone = Timing::median_of(&findings.alone).context("no runs")?;
    for &resource in &plan.resources {
        let (mut points, mut unconfirmed) = (Vec::new(), 0);
        for &intensity in &plan.intensities {
            let what =
                format!("beside the {} stressor at {}%", resource.label(), intensity.percent());
            let (point, attached) = bench.point(resource, intensity, alone, &what).context(what)?;
            points.push(point);
            unconfirmed += usize::from(!attached);
        }
        findings.curves.push(Curve { resource, points });
        findings.unconfirmed_points += unconfirmed;
    }
    // Shows in the spread whether the GPU has changed since, as a hot one does.
    findings.alone.push(bench.alone("alone again")?);
    Ok(())
}

fn lightest_stressor(site: &Site) -> Result<Neighbour> {
    Neighbour::start(site, Resource::BlockScheduler, Intensity::WEAKEST)
}

/// A client that cannot reach the daemon runs without it and says nothing, so one is tried.
fn working_daemon<'a>(plan: &Plan, site: &'a Site) -> Result<Daemon<'a>> {
    ensure!(plan.wants_mps, "--no-mps was given");
    let daemon = Daemon::start(site)?;
    let trial = lightest_stressor(site).context("under MPS")?;
    ensure!(daemon.clients_beside(trial.id())?.is_some(), "the stressor did not attach to MPS");
    Ok(daemon)
}

impl Bench<'_> {
    fn ensure_gpu_is_ours(&self) -> Result<()> {
        // The daemon's server stays on the GPU between its clients.
        self.gpu.ensure_still_unused(self.daemon.is_some().into())
    }

    fn alone(&mut self, what: &'static str) -> Result<Timing> {
        self.progress.begin(what);
        let timing = self.plan.workload.run(self.site, || {}).context(what)?;
        self.ensure_gpu_is_ours()?;
        Ok(timing)
    }

    /// Also says whether both processes were seen attached to the daemon, in any of the runs.
    fn point(
        &mut self,
        resource: Resource,
        intensity: Intensity,
        alone: Timing,
        what: &str,
    ) -> Result<(Point, bool)> {
        let mut neighbour = Neighbour::start(self.site, resource, intensity)?;
        let rate_alone = neighbour.rounds_per_second_alone()?;
        let (mut timings, mut stressor_slowdowns, mut attached) = (Vec::new(), Vec::new(), false);
        for _ in 0..self.plan.repeats {
            self.progress.begin(what);
            let run = || run_beside(&self.plan.workload, self.site, &neighbour);
            let (ran, seen) = match &self.daemon {
                Some(daemon) => watching(daemon, neighbour.id(), run),
                None => (run(), false),
            };
            let (timing, marks) = ran?;
            neighbour.ensure_working()?;
            timings.push(timing);
            stressor_slowdowns.push(marks.rounds_per_second().map(|rate| rate_alone / rate));
            attached |= seen;
        }
        drop(neighbour);
        self.ensure_gpu_is_ours()?;
        let beside = Timing::median_of(&timings).context("no runs")?;
        Ok((curves::point(intensity, alone, beside, &stressor_slowdowns), attached))
    }
}

fn run_beside(workload: &Workload, site: &Site, neighbour: &Neighbour) -> Result<(Timing, Marks)> {
    let (start, mut serving) = (neighbour.mark(), None);
    let timing = workload.run(site, || {
        let now = neighbour.mark();
        serving.get_or_insert((now, now)).1 = now;
    })?;
    Ok((timing, Marks { start, end: neighbour.mark(), serving }))
}

/// Says whether the stressor's server had another client during `run`. Only the command and its
/// children know the daemon's folder, so that is one of them.
fn watching<T>(daemon: &Daemon, stressor: u32, run: impl FnOnce() -> T) -> (T, bool) {
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            while ended.recv_timeout(WATCH_PAUSE) == Err(RecvTimeoutError::Timeout) {
                if matches!(daemon.clients_beside(stressor), Ok(Some(1..))) {
                    return true;
                }
            }
            false
        });
        let ran = run();
        drop(running);
        (ran, watcher.join().unwrap_or(false))
    })
}
