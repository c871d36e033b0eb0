//! A stressor's process, as `run` sees it.

use std::env;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gpuherd_protocol::sharing::Resource;

use super::group::Group;
use super::site::Site;
use crate::cuda::STALL;
use crate::interrupt;
use crate::rate::{Mark, SETTLE_SECONDS};
use crate::stressors::Intensity;

/// It may have to start an MPS server, and the driver compiles the kernels.
const START: Duration = Duration::from_secs(60);
const ALONE_SECONDS: f64 = 0.5;
/// Far more than a mark, or than the message that it ends with.
const TEXT_BYTES: u64 = 4 << 10;

pub struct Neighbour {
    group: Group,
    latest: Arc<Mutex<Mark>>,
}

impl Neighbour {
    /// Returns once the stressor is at work.
    pub fn start(site: &Site, resource: Resource, intensity: Intensity) -> Result<Self> {
        let mut command = site.unlimited_command(env::current_exe()?);
        command.args(["stress", &site.uuid, resource.name(), &intensity.percent().to_string()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut group = Group::start(&mut command).context("cannot start the stressor")?;
        let mut marks = BufReader::new(group.leader.stdout.take().context("no pipe")?);
        let mut neighbour = Self { group, latest: Arc::default() };
        let latest = Arc::clone(&neighbour.latest);
        thread::spawn(move || {
            let mut line = String::new();
            while marks.by_ref().take(TEXT_BYTES).read_line(&mut line).is_ok_and(|read| read > 0) {
                if let Some(mark) = Mark::from_line(&line) {
                    *latest.lock().unwrap_or_else(PoisonError::into_inner) = mark;
                }
                line.clear();
            }
        });
        neighbour.work_for(SETTLE_SECONDS)?;
        Ok(neighbour)
    }

    pub fn id(&self) -> u32 {
        self.group.leader.id()
    }

    pub fn mark(&self) -> Mark {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Measures it now, which must be while nothing else runs.
    pub fn rounds_per_second_alone(&mut self) -> Result<f64> {
        let start = self.mark();
        let end = self.work_for(ALONE_SECONDS)?;
        end.rounds_per_second_since(start).context("the stressor did no work")
    }

    /// Shows that it neither died nor hung: a run beside a dead stressor would look unharmed.
    pub fn ensure_working(&mut self) -> Result<()> {
        self.work_for(SETTLE_SECONDS).map(drop)
    }

    fn work_for(&mut self, seconds: f64) -> Result<Mark> {
        let until_seconds = self.mark().seconds + seconds;
        let reached = interrupt::wait_for(START, Duration::from_millis(5), || {
            if let Some(status) = self.group.leader.try_wait()? {
                bail!("the stressor ended with {status}: {}", self.last_words());
            }
            Ok(Some(self.mark()).filter(|mark| mark.seconds >= until_seconds))
        })?;
        reached.with_context(|| format!("the stressor stalled for {START:?}"))
    }

    fn last_words(&mut self) -> String {
        let mut words = String::new();
        if let Some(errors) = self.group.leader.stderr.take() {
            _ = errors.take(TEXT_BYTES).read_to_string(&mut words);
        }
        words.trim().trim_start_matches("gpuherd-probe: ").to_owned()
    }
}

impl Drop for Neighbour {
    fn drop(&mut self) {
        drop(self.group.leader.stdin.take());
        self.group.wait(STALL);
    }
}
