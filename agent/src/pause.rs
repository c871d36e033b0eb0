//! `pause` and `resume`, which speak to the running agent through two files in its folder: one says
//! until when, and the other is locked for as long as the driver is open.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use gpuherd_protocol::{Cause, Problem};

use crate::spool;
use crate::state::State;

const UNTIL: &str = "paused.json";
const HOLD: &str = "driver.lock";
/// Several times the longest that a sample can take.
const PATIENCE: Duration = Duration::from_secs(30);

/// The running agent's side.
pub struct Gate(pub State);

impl Gate {
    pub fn pause(&self) -> Option<Problem> {
        let until = self.0.load::<DateTime<Utc>>(UNTIL).filter(|&until| until > Utc::now())?;
        Some(Cause::Paused.problem(format!(
            "the agent has let go of the driver until {until}; `gpuherd-agent resume` ends that now"
        )))
    }

    /// Keep it for as long as the driver is open.
    pub fn hold(&self) -> Option<File> {
        File::create(self.0.writable(HOLD)?).ok().filter(|file| file.lock_shared().is_ok())
    }
}

/// Returns once the driver is free, with the time at which the agent takes it back.
pub fn pause(dir: &Path, seconds: u32) -> Result<DateTime<Utc>> {
    spool::check_in_use(dir)?;
    let until = (Utc::now() + TimeDelta::seconds(i64::from(seconds) + 1)).trunc_subsecs(0);
    State::writing(dir).try_save(UNTIL, &until).with_context(|| cannot_write(dir))?;
    let started = Instant::now();
    while File::open(dir.join(HOLD)).is_ok_and(|file| file.try_lock().is_err()) {
        ensure!(
            started.elapsed() < PATIENCE,
            "the agent is paused, but its reader is stuck inside the driver and cannot be ended; \
             reboot the host"
        );
        thread::sleep(Duration::from_millis(50));
    }
    Ok(until)
}

/// Says whether it was paused.
pub fn resume(dir: &Path) -> Result<bool> {
    match fs::remove_file(dir.join(UNTIL)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            spool::check_in_use(dir).map(|()| false)
        }
        removed => removed.map(|()| true).with_context(|| cannot_write(dir)),
    }
}

fn cannot_write(dir: &Path) -> String {
    format!("cannot write to {}; run this as the agent's user, or as root", dir.display())
}
