//! With `LD_PRELOAD`, gives a shipped program another clock.
//!
//! `GPUHERD_TEST_CLOCK_AHEAD_SECONDS` sets its wall clock wrong. While the file
//! `GPUHERD_TEST_CLOCK_HURRY_FILE` exists, a sleep returns at once and the clock jumps by its length,
//! so that a day's samples take minutes.
#![allow(unsafe_code)]

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, c_int, clockid_t, timespec};

const NANOS: i64 = 1_000_000_000;

static AHEAD_SECONDS: LazyLock<i64> = LazyLock::new(|| {
    env::var("GPUHERD_TEST_CLOCK_AHEAD_SECONDS")
        .ok()
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
});
/// Not in the process that reads NVML, which has a clock of its own and whose sleeps stand for waits.
static HURRY_FILE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let path = env::var_os("GPUHERD_TEST_CLOCK_HURRY_FILE")?;
    env::args().any(|word| word == "run").then(|| path.into())
});
static SKIPPED_NANOS: AtomicI64 = AtomicI64::new(0);

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: clockid_t, time: &mut timespec) -> c_int {
    // SAFETY: `time` is valid for the write.
    let status = unsafe { libc::syscall(libc::SYS_clock_gettime, clock, &raw mut *time) };
    if status == 0 && [CLOCK_REALTIME, CLOCK_MONOTONIC].contains(&clock) {
        let ahead = if clock == CLOCK_REALTIME { *AHEAD_SECONDS } else { 0 };
        let nanos =
            (time.tv_sec + ahead) * NANOS + time.tv_nsec + SKIPPED_NANOS.load(Ordering::Relaxed);
        *time = timespec { tv_sec: nanos / NANOS, tv_nsec: nanos % NANOS };
    }
    status as c_int
}

#[unsafe(no_mangle)]
extern "C" fn nanosleep(length: &timespec, left: *mut timespec) -> c_int {
    -c_int::from(clock_nanosleep(CLOCK_MONOTONIC, 0, length, left) != 0)
}

#[unsafe(no_mangle)]
extern "C" fn clock_nanosleep(
    clock: clockid_t,
    flags: c_int,
    length: &timespec,
    left: *mut timespec,
) -> c_int {
    if flags == 0 && HURRY_FILE.as_ref().is_some_and(|path| path.exists()) {
        SKIPPED_NANOS.fetch_add(length.tv_sec * NANOS + length.tv_nsec, Ordering::Relaxed);
        return 0;
    }
    // SAFETY: the caller's arguments are passed on as they are, and the kernel checks `left`.
    match unsafe {
        libc::syscall(libc::SYS_clock_nanosleep, clock, flags, &raw const *length, left)
    } {
        0 => 0,
        _ => std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINTR),
    }
}
