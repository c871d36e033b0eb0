//! How simulated clients reach the replicas: by turns, and again until one of them answers.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use gpuherd_tests::{Api, eventually};
use reqwest::StatusCode;
use reqwest::blocking::RequestBuilder;
use serde_json::Value;

/// Short enough to try both replicas, twice, within a lease.
const ANSWER_WITHIN: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_secs(1);
/// A drill that hangs does not load the machine for ever.
const LONGEST_DRILL: Duration = Duration::from_secs(1_200);

#[derive(Clone, Copy, Debug)]
pub enum Tally {
    Pushed,
    Scheduled,
    /// With 503.
    Refused,
    Unanswered,
}

pub struct Traffic {
    replicas: [Api; 2],
    tallies: [[AtomicUsize; 4]; 2],
    started: Instant,
    is_stopped: AtomicBool,
}

impl Traffic {
    pub fn to(replicas: [Api; 2]) -> Self {
        Self {
            replicas,
            tallies: <_>::default(),
            started: Instant::now(),
            is_stopped: <_>::default(),
        }
    }

    pub fn is_flowing(&self) -> bool {
        !self.is_stopped.load(Relaxed) && self.started.elapsed() < LONGEST_DRILL
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
    }

    /// The body of the answer. It is a failure if a fault gives any status but 503.
    pub fn send(&self, success: Tally, mut request: impl FnMut(&Api) -> RequestBuilder) -> Value {
        let mut replica = fastrand::usize(..2);
        let attempt = || {
            replica = 1 - replica;
            let response = request(&self.replicas[replica]).timeout(ANSWER_WITHIN).send();
            let (tally, body) = match response.and_then(|own| Ok((own.status(), own.text()?))) {
                Ok((status, text)) if status.is_success() => (success, Some(text)),
                Ok((StatusCode::SERVICE_UNAVAILABLE, _)) => (Tally::Refused, None),
                Ok((status, text)) => panic!("{status}: {text}"),
                Err(_) => (Tally::Unanswered, None),
            };
            self.tallies[replica][tally as usize].fetch_add(1, Relaxed);
            body.is_none().then(|| sleep(RETRY.mul_f64(fastrand::f64())));
            body
        };
        serde_json::from_str(&eventually(attempt, Option::is_some).unwrap()).unwrap()
    }

    /// Waits for this many more of each tally, at each of these replicas.
    #[track_caller]
    pub fn await_more(&self, more: usize, tallies: &[Tally], replicas: &[usize]) {
        let counts = || {
            let at = |own: usize| {
                let count = move |&tally| (self.tallies[own][tally as usize].load(Relaxed), tally);
                tallies.iter().map(count)
            };
            Vec::from_iter(replicas.iter().copied().flat_map(at))
        };
        let before = counts();
        eventually(counts, |now| now.iter().zip(&before).all(|(now, then)| now.0 >= then.0 + more));
    }
}
