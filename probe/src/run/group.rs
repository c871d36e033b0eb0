//! A child in a process group of its own, which Ctrl-C does not reach and a drop ends.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::interrupt::wait_regardless;

/// Between SIGTERM and SIGKILL, and again after that.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(2);

pub struct Group {
    pub leader: Child,
}

impl Group {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        // So that the child also ends if this process is killed outright.
        #[cfg(target_os = "linux")]
        // SAFETY: between fork and exec this makes one system call, and allocates nothing.
        unsafe {
            command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?));
        }
        Ok(Self { leader: command.process_group(0).spawn()? })
    }

    /// `None` if the leader is still running after that long.
    pub fn wait(&mut self, limit: Duration) -> Option<ExitStatus> {
        wait_regardless(limit, POLL, || Ok(self.leader.try_wait()?)).ok().flatten()
    }

    fn signal(&self, signal: Option<Signal>) -> nix::Result<()> {
        killpg(Pid::from_raw(self.leader.id().cast_signed()), signal)
    }

    fn empties_within(&mut self, limit: Duration) -> bool {
        let empty = wait_regardless(limit, POLL, || {
            Ok((self.leader.try_wait()?.is_some() && self.signal(None).is_err()).then_some(()))
        });
        matches!(empty, Ok(Some(())))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.signal(Some(Signal::SIGTERM)).is_ok() && !self.empties_within(GRACE) {
            _ = self.signal(Some(Signal::SIGKILL));
            self.wait(GRACE);
        }
    }
}
