//! A command and all that it starts, as one process group.

use std::io::{self, stdin};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::sync::watch;

use super::table::say;

pub struct Group {
    leader: Pid,
    has_terminal: bool,
    /// The leader's exit status as a shell would give it. It closes when the whole group has ended.
    status: watch::Receiver<Option<u8>>,
}

impl Group {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        // Orphans come to this process, so it can tell when the last of them has left the GPUs.
        nix::sys::prctl::set_child_subreaper(true)?;
        let leader = Pid::from_raw(command.process_group(0).spawn()?.id().cast_signed());
        let has_terminal = tcgetpgrp(stdin()) == Ok(getpgrp());
        let (sender, status) = watch::channel(None);
        let group = Self { leader, has_terminal, status };
        if has_terminal {
            give_terminal(leader);
            // It may have read the terminal, and been stopped, before it had it.
            group.signal(Signal::SIGCONT);
        }
        std::thread::spawn(move || reap(leader, &sender));
        Ok(group)
    }

    pub fn signal(&self, signal: Signal) {
        // Once the group has ended, its number can be another's.
        if self.status.has_changed().is_ok() {
            killpg(self.leader, signal).ok();
        }
    }

    pub async fn leader_ended(&mut self) -> u8 {
        let status = self.status.wait_for(Option::is_some).await;
        status.ok().and_then(|status| *status).unwrap_or(1)
    }

    pub async fn all_ended(&mut self) {
        while self.status.changed().await.is_ok() {}
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.has_terminal {
            give_terminal(getpgrp());
        }
    }
}

fn give_terminal(group: Pid) {
    // Asking from the background would otherwise stop this process.
    let stop = SigSet::from(Signal::SIGTTOU);
    stop.thread_block().and_then(|()| tcsetpgrp(stdin(), group)).ok();
    stop.thread_unblock().ok();
}

fn reap(leader: Pid, status: &watch::Sender<Option<u8>>) {
    // Any child, since orphans that have left the group come here too.
    while status.borrow().is_none() || killpg(leader, None) != Err(Errno::ESRCH) {
        match waitpid(None, Some(WaitPidFlag::WUNTRACED)) {
            Ok(WaitStatus::Exited(id, code)) if id == leader => _ = status.send(Some(code as u8)),
            Ok(WaitStatus::Signaled(id, signal, _)) if id == leader => {
                status.send_replace(Some(128 + signal as u8));
            }
            Ok(WaitStatus::Stopped(id, Signal::SIGTSTP)) if id == leader => {
                say("a suspended job would keep its GPUs, so it carries on; Ctrl-C ends it");
                killpg(leader, Signal::SIGCONT).ok();
            }
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => return,
        }
    }
}
