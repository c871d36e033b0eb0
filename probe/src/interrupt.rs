//! Turns Ctrl-C into an error, so that everything is dropped in order, and waits that heed it.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static CAUGHT: AtomicU8 = AtomicU8::new(0);

extern "C" fn note(signal: c_int) {
    CAUGHT.store(signal as u8, Ordering::Relaxed);
}

pub fn catch() -> Result<()> {
    let action = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESTART, SigSet::empty());
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        let before = unsafe { sigaction(signal, &action) }.context("cannot catch signals")?;
        if signal == Signal::SIGHUP && matches!(before.handler(), SigHandler::SigIgn) {
            // SAFETY: this installs no handler. It keeps what `nohup` asked for.
            unsafe { sigaction(signal, &before) }.context("cannot catch signals")?;
        }
    }
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(exit_code().is_none(), "interrupted");
    Ok(())
}

/// As a shell reports a death by that signal.
pub fn exit_code() -> Option<ExitCode> {
    let signal = CAUGHT.load(Ordering::Relaxed);
    (signal != 0).then(|| ExitCode::from(128 + signal))
}

/// Asks until there is an answer, or gives `None` once the time is up.
pub fn wait_for<T>(
    limit: Duration,
    pause: Duration,
    mut ask: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    wait_regardless(limit, pause, || check().and_then(|()| ask()))
}

/// The same for cleaning up, which Ctrl-C must not cut short.
pub fn wait_regardless<T>(
    limit: Duration,
    pause: Duration,
    mut ask: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let answer = ask()?;
        if answer.is_some() || started.elapsed() >= limit {
            return Ok(answer);
        }
        thread::sleep(pause);
    }
}
