//! Empties the spool into the server.

mod client;
mod enrolment;

use std::thread;
use std::time::Duration;

use gpuherd_protocol::Batch;
use tracing::{error, info, warn};

pub use self::client::{Client, Outcome};
use crate::spool::Spool;

/// Small enough that one push of backlog holds up a live sample for well under an interval.
const SAMPLES_PER_PUSH: usize = 200;
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A mistaken Retry-After must not silence the agent for days.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3_600);
/// How long a sample that the server fails on stands back for the others.
const POSTPONEMENT: Duration = Duration::from_secs(60);

pub fn forever(client: &Client, spool: &Spool) -> ! {
    let mut courier = Courier::new(fastrand::Rng::new());
    loop {
        spool.wait(POSTPONEMENT);
        let has_backlog = spool.waiting() > 1;
        let pause = courier.push(spool, |batch| client.send(batch));
        if has_backlog {
            return_freed_memory();
        }
        thread::sleep(pause);
    }
}

/// A push of backlog takes megabytes, which glibc would otherwise keep for good.
#[allow(unsafe_code)]
fn return_freed_memory() {
    // SAFETY: it touches only memory that is already free, under the allocator's own locks.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

/// Decides what to send and when, from how the last pushes went.
struct Courier {
    most_samples: usize,
    failures: u32,
    delivering: bool,
    /// The newest sample then goes first, alone. A server that is swamped with backlogs still takes that.
    was_turned_away: bool,
    jitter: fastrand::Rng,
}

impl Courier {
    fn new(jitter: fastrand::Rng) -> Self {
        Self {
            most_samples: SAMPLES_PER_PUSH,
            failures: 0,
            delivering: false,
            was_turned_away: false,
            jitter,
        }
    }

    /// Makes one push, and returns how long to wait before the next.
    fn push(&mut self, spool: &Spool, send: impl FnOnce(&Batch) -> Outcome) -> Duration {
        let most_samples =
            if std::mem::take(&mut self.was_turned_away) { 1 } else { self.most_samples };
        let Some(parcel) = spool.newest(most_samples) else { return Duration::ZERO };
        let samples = parcel.batch.samples.len();
        match send(&parcel.batch) {
            Outcome::Delivered(receipt) => {
                spool.delivered(&parcel);
                if !self.delivering {
                    info!("the server is taking samples; {} still wait", spool.waiting());
                }
                if receipt.dropped_samples + receipt.dropped_readings > 0 {
                    warn!(
                        "the server dropped {} samples as too old and {} readings as out of range",
                        receipt.dropped_samples, receipt.dropped_readings
                    );
                }
                (self.failures, self.delivering) = (0, true);
                self.most_samples = SAMPLES_PER_PUSH.min(self.most_samples * 2);
                Duration::ZERO
            }
            // Halving finds the sample at fault, and lets the others through.
            Outcome::Refused(_) if samples > 1 => {
                self.most_samples = samples / 2;
                Duration::ZERO
            }
            Outcome::Refused(reason) => {
                error!("the server refused a sample, which is set aside in the spool: {reason}");
                spool.set_aside(&parcel);
                Duration::ZERO
            }
            Outcome::Failed(reason) => {
                self.most_samples = (samples / 2).max(1);
                if samples == 1 {
                    spool.postpone(&parcel, POSTPONEMENT);
                }
                self.back_off(spool, &reason, None)
            }
            Outcome::Unavailable { reason, retry_after } => {
                self.was_turned_away = true;
                self.back_off(spool, &reason, retry_after)
            }
        }
    }

    fn back_off(&mut self, spool: &Spool, reason: &str, retry_after: Option<Duration>) -> Duration {
        let ceiling = LONGEST_BACKOFF.min(Duration::from_secs(1 << self.failures.min(8)));
        (self.failures, self.delivering) = (self.failures.saturating_add(1), false);
        // The random half keeps a fleet from returning all at once.
        let least = (ceiling / 2).max(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER));
        let pause = least + (ceiling / 2).mul_f64(self.jitter.f64());
        warn!("{reason}; the next try is in {pause:.0?}; samples that wait: {}", spool.waiting());
        pause
    }
}

#[cfg(test)]
mod tests {
    use gpuherd_protocol::Receipt;

    use super::*;
    use crate::spool::tests::{fill, times};

    fn setup(samples: i64) -> (tempfile::TempDir, Spool, Courier) {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::open(dir.path(), 1 << 24).unwrap();
        fill(&spool, 1..=samples);
        (dir, spool, Courier::new(fastrand::Rng::with_seed(1)))
    }

    fn away(retry_after: Option<Duration>) -> Outcome {
        Outcome::Unavailable { reason: "away".into(), retry_after }
    }

    #[test]
    fn one_bad_sample_never_blocks_the_rest() {
        for (answer, kept) in [(Outcome::Refused as fn(String) -> Outcome, 0), (Outcome::Failed, 1)]
        {
            let (_dir, spool, mut courier) = setup(40);
            let mut delivered = Vec::new();
            for _ in 0..30 {
                courier.push(&spool, |batch| {
                    if times(batch).contains(&23) {
                        return answer("no".into());
                    }
                    delivered.extend(times(batch));
                    Outcome::Delivered(Receipt::default())
                });
            }
            delivered.sort_unstable();
            assert_eq!(delivered, Vec::from_iter((1..=40).filter(|&time| time != 23)));
            assert_eq!(spool.waiting(), kept);
        }
    }

    #[test]
    fn a_live_sample_overtakes_the_backlog() {
        let (_dir, spool, mut courier) = setup(SAMPLES_PER_PUSH as i64 + 50);
        courier.push(&spool, |_| Outcome::Delivered(Receipt::default()));
        fill(&spool, [9_999]);
        courier.most_samples = 1;
        courier.push(&spool, |batch| {
            assert_eq!(times(batch), [9_999]);
            Outcome::Delivered(Receipt::default())
        });
        assert_eq!(spool.waiting(), 50);
    }

    #[test]
    fn after_being_turned_away_it_sends_the_newest_alone_and_then_the_rest() {
        let (_dir, spool, mut courier) = setup(30);
        courier.push(&spool, |_| away(None));
        for expected in [30..=30, 1..=29] {
            courier.push(&spool, |batch| {
                assert_eq!(times(batch), Vec::from_iter(expected));
                Outcome::Delivered(Receipt::default())
            });
        }
        assert_eq!(spool.waiting(), 0);
    }

    #[test]
    fn pauses_double_up_to_a_ceiling_with_jitter_and_nothing_is_dropped() {
        let (_dir, spool, mut courier) = setup(3);
        let pauses = [(); 8].map(|()| courier.push(&spool, |_| away(None)).as_secs_f64());
        for (pause, ceiling) in pauses.iter().zip([1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0, 30.0]) {
            assert!((ceiling / 2.0..=ceiling).contains(pause), "{pauses:?}");
        }
        assert_ne!(pauses[6], pauses[7]);
        assert_eq!(spool.waiting(), 3);
    }

    #[test]
    fn retry_after_is_honoured_within_reason() {
        let (_dir, spool, mut courier) = setup(1);
        let mut pause =
            |seconds| courier.push(&spool, |_| away(Some(Duration::from_secs(seconds))));
        assert_eq!(pause(120).as_secs(), 120);
        assert_eq!(pause(u64::MAX).as_secs(), 3_600);
    }
}
