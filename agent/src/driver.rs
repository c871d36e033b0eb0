//! Keeps NVML at arm's length: in a child process that has deadlines, and that can be ended.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use gpuherd_protocol::{Cause, Problem};

use crate::nvml::{Answer, Message};
use crate::pause::Gate;
use crate::stuck::StuckGpus;
use crate::survey::Survey;

/// Sixteen GPUs answer in under a second. One call to stuck firmware takes six.
pub const READ_PATIENCE: Duration = Duration::from_secs(5);
/// Without persistence mode, opening the driver starts every GPU.
pub const OPEN_PATIENCE: Duration = Duration::from_secs(60);
/// For any one of them.
const OPEN_GPU_PATIENCE: Duration = Duration::from_secs(15);
/// A killed process is gone in far less, unless the kernel cannot interrupt it.
const KILL_PATIENCE: Duration = Duration::from_millis(200);
/// Thousands of processes on each of sixteen GPUs.
const ANSWER_BYTES: u64 = 16 << 20;

pub struct Driver {
    library: PathBuf,
    host_root: PathBuf,
    gate: Gate,
    reader: Option<Reader>,
    /// Why there is no survey, while no reader is ready.
    problem: Problem,
    /// The GPUs as the last reader found them, if it ended at once.
    first_survey: Option<Survey>,
    may_start: bool,
    stuck: StuckGpus,
}

struct Reader {
    child: Child,
    socket: BufReader<UnixStream>,
    line: Vec<u8>,
    stage: Stage,
    /// The GPU that it is asking about, and since when.
    asking: Option<(u32, Instant)>,
    _hold: Option<File>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Opening(Instant),
    Ready,
    /// No other starts until it has gone, so that stuck ones cannot pile up.
    Killed,
}

impl Driver {
    pub fn new(library: PathBuf, host_root: PathBuf, gate: Gate) -> Self {
        let problem = Cause::DriverHung.problem(
            "the NVIDIA driver is slow to open; if this lasts, see the kernel log, and turn on \
             persistence mode",
        );
        Self {
            library,
            host_root,
            gate,
            reader: None,
            problem,
            first_survey: None,
            may_start: true,
            stuck: StuckGpus::default(),
        }
    }

    /// Opens the driver if it is not open, once in each interval, and waits for that no longer than
    /// `patience`. When the GPUs come under watch it returns them, as the start of the next survey.
    pub fn tend(&mut self, patience: Duration) -> Option<Survey> {
        if let Some(problem) = self.gate.pause() {
            self.let_go(problem);
            (self.may_start, self.stuck) = (true, StuckGpus::default());
            return None;
        }
        if self.may_start && self.stuck.retry(Instant::now()) {
            self.let_go(reopening());
        }
        self.reap(Duration::ZERO);
        if self.reader.is_none() && std::mem::take(&mut self.may_start) {
            self.start();
        }
        let Stage::Opening(since) = self.reader.as_ref()?.stage else { return None };
        let survey = self.receive(patience);
        let asking = self.reader.as_ref().and_then(|reader| reader.asking);
        let is_overdue = since.elapsed() >= OPEN_PATIENCE
            || asking.is_some_and(|(_, at)| at.elapsed() >= OPEN_GPU_PATIENCE);
        match survey {
            Some(survey) if self.stage() == Some(Stage::Ready) => return Some(survey),
            Some(survey) => self.first_survey = Some(survey),
            None if is_overdue && self.stage() == Some(Stage::Opening(since)) => self.give_up(),
            None => {}
        }
        None
    }

    /// Ends one interval and starts the next.
    pub fn read(&mut self) -> Result<Survey, Problem> {
        self.may_start = true;
        let mut survey = self.first_survey.take().filter(|survey| survey.gpus.is_empty());
        if let Some(reader) = self.reader.as_mut().filter(|reader| reader.stage == Stage::Ready) {
            // If the reader has died, the missing answer says so.
            drop(reader.socket.get_mut().write_all(b"?"));
            survey = self.receive(READ_PATIENCE);
            if survey.is_none() && self.stage() == Some(Stage::Ready) {
                self.give_up();
            }
        }
        let mut survey = survey.ok_or_else(|| self.problem.clone())?;
        self.stuck.answered();
        survey.problems.extend(self.stuck.problems());
        Ok(survey)
    }

    fn give_up(&mut self) {
        if let Some((index, _)) = self.reader.as_ref().and_then(|reader| reader.asking) {
            self.stuck.hung_on(index, Instant::now());
        }
        self.let_go(hung());
    }

    fn stage(&self) -> Option<Stage> {
        self.reader.as_ref().map(|reader| reader.stage)
    }

    fn start(&mut self) {
        // The hold comes first, so that `pause` either waits for this reader or is seen here.
        let hold = self.gate.hold();
        if self.gate.pause().is_some() {
            return;
        }
        match self.spawn(hold) {
            Ok(reader) => self.reader = Some(reader),
            Err(error) => {
                self.problem = Cause::NoDriver.problem(format!(
                    "cannot start the process that reads the driver ({error}); mount /proc, and \
                     check the agent's limits on processes and memory"
                ));
            }
        }
    }

    fn spawn(&self, hold: Option<File>) -> io::Result<Reader> {
        let (mut ours, theirs) = UnixStream::pair()?;
        ours.write_all(b"?")?;
        // This path is the running program even after an upgrade has replaced the file.
        let child = (Command::new("/proc/self/exe").arg0("gpuherd-agent").arg("read-nvml"))
            .args([&self.library, &self.host_root])
            .args(self.stuck.skipped().map(|index| index.to_string()))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        let stage = Stage::Opening(Instant::now());
        Ok(Reader {
            child,
            socket: BufReader::new(ours),
            line: Vec::new(),
            stage,
            asking: None,
            _hold: hold,
        })
    }

    /// `None` if no answer came in time, or if it was a problem.
    fn receive(&mut self, patience: Duration) -> Option<Survey> {
        let reader = self.reader.as_mut()?;
        let answer = match reader.answer(patience) {
            Ok(answer) => answer,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock) => return None,
            Err(_) => Answer { survey: Err(crashed()), is_last: true },
        };
        reader.stage = Stage::Ready;
        if answer.is_last {
            self.let_go(answer.survey.as_ref().err().cloned().unwrap_or_else(reopening));
        }
        answer.survey.ok()
    }

    fn let_go(&mut self, problem: Problem) {
        (self.problem, self.first_survey) = (problem, None);
        let Some(reader) = &mut self.reader else { return };
        let is_new = std::mem::replace(&mut reader.stage, Stage::Killed) != Stage::Killed;
        drop(reader.child.kill());
        self.reap(if is_new { KILL_PATIENCE } else { Duration::ZERO });
    }

    fn reap(&mut self, patience: Duration) {
        let started = Instant::now();
        while let Some(reader) = self.reader.as_mut().filter(|own| own.stage == Stage::Killed) {
            if !matches!(reader.child.try_wait(), Ok(None)) {
                self.reader = None;
            } else if started.elapsed() >= patience {
                return;
            } else {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
}

impl Reader {
    fn answer(&mut self, patience: Duration) -> io::Result<Answer> {
        let deadline = Instant::now() + patience;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            self.socket.get_ref().set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
            (&mut self.socket).take(ANSWER_BYTES).read_until(b'\n', &mut self.line)?;
            match serde_json::from_slice(&std::mem::take(&mut self.line))? {
                Message::Asking(index) => self.asking = index.map(|index| (index, Instant::now())),
                Message::Answer(answer) => return Ok(answer),
            }
        }
    }
}

fn reopening() -> Problem {
    Cause::DriverHung.problem("the NVIDIA driver is being opened again")
}

fn hung() -> Problem {
    Cause::DriverHung.problem(
        "the NVIDIA driver does not answer, so the GPUs' time is left as a gap; look for Xids 119 \
         and 120 in the kernel log, and reset the GPU or reboot",
    )
}

fn crashed() -> Problem {
    Cause::NoDriver.problem(
        "the process that reads the NVIDIA driver crashed or was killed; if this repeats, check \
         that the driver's library and its kernel module have the same version",
    )
}
