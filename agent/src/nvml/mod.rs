//! NVIDIA GPUs, through NVML. All of this runs in a child process, which `crate::driver` can end
//! when the driver hangs or must be let go of.
//!
//! The child's standard input is a socket. Each byte on it asks for a survey of the time since the
//! last, and gets lines of JSON. Standard output will not do: the library prints there.

mod buffered;
mod card;
mod events;
mod gpm;
mod health;
mod mig;
mod processes;
mod raw;
mod topology;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use gpuherd_protocol::{Cause, Problem};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::{prctl, signal::Signal};
use nix::unistd::getppid;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use self::card::Card;
use self::events::Events;
use crate::survey::Survey;

/// The driver's utilization buffers wrap after some seconds, so they are drained this often.
const BUFFER_SPAN: Duration = Duration::from_secs(11);

pub const NO_LIBRARY_FIX: &str = "install the NVIDIA driver, or pass --nvml-library PATH";

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The index of the GPU that the next calls are about, so that a hang can be pinned on it.
    Asking(Option<u32>),
    Answer(Answer),
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub survey: Result<Survey, Problem>,
    /// Only a new process can see what has changed, so this one ends.
    pub is_last: bool,
}

/// The GPUs with the `skipped` indexes are never touched.
pub fn serve(library: &Path, host_root: &Path, skipped: &[u32]) -> Result<()> {
    // Stuck in the driver, it would never notice that the socket has closed.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    prctl::set_name(c"gpuherd-nvml")?;
    let parent = Parent(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    // An agent that died before that signal was asked for has sent none.
    if getsockopt(&parent.0, PeerCredentials)?.pid() != getppid().as_raw() {
        return Ok(());
    }
    parent.0.set_read_timeout(Some(BUFFER_SPAN))?;
    let mut gpus =
        Gpus::open(library, host_root, skipped, &parent).map_err(|error| driver_problem(&error));
    loop {
        match (&parent.0).read(&mut [0]) {
            Ok(0) => return Ok(()),
            Ok(_) => {}
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                gpus.iter_mut().for_each(|gpus| gpus.drain_buffers(&parent));
                continue;
            }
            Err(error) => return Err(error.into()),
        }
        let read =
            gpus.as_mut().map_err(|problem| problem.clone()).and_then(|gpus| gpus.read(&parent));
        let is_last = read.as_ref().map_or(true, |&(_, is_last)| is_last);
        parent
            .tell(&Message::Answer(Answer { survey: read.map(|(survey, _)| survey), is_last }))?;
        if is_last {
            return Ok(());
        }
    }
}

struct Parent(UnixStream);

impl Parent {
    fn tell(&self, message: &Message) -> io::Result<()> {
        (&self.0).write_all(&[serde_json::to_vec(message)?, vec![b'\n']].concat())
    }

    fn asking<T>(&self, index: u32, ask: impl FnOnce() -> T) -> T {
        // If the parent has gone, the next read says so.
        drop(self.tell(&Message::Asking(Some(index))));
        let answer = ask();
        drop(self.tell(&Message::Asking(None)));
        answer
    }
}

struct Gpus {
    nvml: &'static Nvml,
    /// It includes GPUs that cannot be opened.
    count: u32,
    /// By index.
    cards: BTreeMap<u32, Result<Card, NvmlError>>,
    events: Events,
}

impl Gpus {
    fn open(
        library: &Path,
        host_root: &Path,
        skipped: &[u32],
        parent: &Parent,
    ) -> Result<Self, NvmlError> {
        // The end of the process lets go of the driver, so nothing is ever shut down.
        let nvml: &Nvml =
            Box::leak(Box::new(Nvml::builder().lib_path(library.as_os_str()).init()?));
        let count = nvml.device_count()?;
        let indexes = (0..count).filter(|index| !skipped.contains(index));
        let mut cards =
            BTreeMap::from_iter(indexes.map(|at| (at, parent.asking(at, || Card::open(nvml, at)))));
        let mut opened = Vec::from_iter(cards.values_mut().flatten());
        topology::describe(&mut opened, host_root);
        let events = Events::watch(nvml, &opened);
        Ok(Self { nvml, count, cards, events })
    }

    fn drain_buffers(&mut self, parent: &Parent) {
        for card in self.cards.values_mut().flatten() {
            parent.asking(card.device.index.into(), || card.drain_buffers());
        }
    }

    /// Ends one interval and starts the next. Also says whether the set of GPUs has changed.
    fn read(&mut self, parent: &Parent) -> Result<(Survey, bool), Problem> {
        let count = self.nvml.device_count().map_err(|error| driver_problem(&error))?;
        let mut survey = Survey {
            driver_version: self.nvml.sys_driver_version().ok(),
            problems: missing_symbols(self.nvml).into_iter().collect(),
            ..Survey::default()
        };
        let mut has_changed = count != self.count;
        for (&index, slot) in &mut self.cards {
            let read = parent.asking(index, || match slot {
                Ok(card) => card.read(&mut survey.problems).map_err(|error| error.to_string()),
                Err(error) => {
                    has_changed |= Card::open(self.nvml, index).is_ok();
                    Err(error.to_string())
                }
            });
            match read {
                Ok(mut gpu) => {
                    gpu.is_watched = self.events.covers(&gpu.device.uuid);
                    survey.gpus.push(gpu);
                }
                Err(error) => {
                    survey.problems.push(Cause::GpuUnreadable.problem(format!(
                        "GPU {index} cannot be read: {error}; see the kernel log"
                    )))
                }
            }
        }
        if count == 0 {
            survey.problems.push(Cause::NoGpus.problem(
                "the NVIDIA driver is loaded but shows no GPU; check that `nvidia-smi` lists one",
            ));
        }
        survey.events = self.events.take();
        // With no GPU answering there is nothing to lose, and a reloaded driver needs opening again.
        let is_last = has_changed || survey.gpus.is_empty();
        Ok((survey, is_last))
    }
}

fn missing_symbols(nvml: &Nvml) -> Option<Problem> {
    let lib = nvml.lib();
    let wanted = [
        (lib.nvmlDeviceGetSamples.is_ok(), "nvmlDeviceGetSamples"),
        (lib.nvmlDeviceGetFieldValues.is_ok(), "nvmlDeviceGetFieldValues"),
        (lib.nvmlDeviceGetMemoryInfo_v2.is_ok(), "nvmlDeviceGetMemoryInfo_v2"),
        (lib.nvmlDeviceGetProcessUtilization.is_ok(), "nvmlDeviceGetProcessUtilization"),
        (lib.nvmlEventSetWait_v2.is_ok(), "nvmlEventSetWait_v2"),
        (lib.nvmlGpmMetricsGet.is_ok(), "nvmlGpmMetricsGet"),
    ];
    let missing = Vec::from_iter(wanted.iter().filter(|(found, _)| !found).map(|&(_, name)| name));
    (!missing.is_empty()).then(|| {
        Cause::MissingSymbol.problem(format!(
            "the driver's library lacks {}, so some readings are absent or rough; upgrade the driver",
            missing.join(", ")
        ))
    })
}

fn driver_problem(error: &NvmlError) -> Problem {
    let fix = match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => NO_LIBRARY_FIX,
        NvmlError::DriverNotLoaded => "load it with `modprobe nvidia`, or reboot",
        NvmlError::LibRmVersionMismatch => "reboot to finish the driver's upgrade",
        NvmlError::NoPermission => "give the agent's user access to /dev/nvidia*",
        NvmlError::Unknown => {
            "check that `nvidia-smi` works; a container that has lost its devices needs a restart"
        }
        _ => "check that `nvidia-smi` works",
    };
    Cause::NoDriver.problem(format!("cannot use the NVIDIA driver ({error}); {fix}"))
}

/// A running total, read as its growth.
#[derive(Default)]
struct Counter(Option<u64>);

impl Counter {
    /// Absent across a failed read or a reset, when the growth cannot be known.
    fn advance(&mut self, total: Option<u64>) -> Option<f64> {
        let before = std::mem::replace(&mut self.0, total);
        Some(total?.checked_sub(before?)? as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_is_absent_across_resets_and_failures() {
        let mut counter = Counter::default();
        let growth = [Some(10), Some(25), Some(3), Some(4), None, Some(9), Some(9)]
            .map(|total| counter.advance(total));
        assert_eq!(growth, [None, Some(15.0), None, Some(1.0), None, None, Some(0.0)]);
    }
}
