//! The scheduler's simulated clients, and the audit of its history.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use gpuherd::allocations::events::Event;
use gpuherd_protocol::scheduling::{Allocation, State};
use reqwest::Method;
use serde_json::{Value, json};
use sqlx::types::Json;

use super::postgres::Postgres;
use super::traffic::{Tally, Traffic};
use crate::scheduler::{ALLOCATIONS, request};

pub const LEASE_SECONDS: u64 = 15;
const RENEW_EVERY: Duration = Duration::from_secs(1);

/// What the clients saw.
#[derive(Default)]
pub struct Jobs(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    made: BTreeSet<String>,
    /// Each GPU that a client is using now, with its allocation.
    in_use: BTreeMap<String, String>,
    ever_used: BTreeSet<(String, String)>,
}

impl Jobs {
    /// Has the same GPUs from before the first fault until after the last.
    pub fn run_long(&self, traffic: &Traffic) {
        let job = self.submit(traffic, "owner", "reserved", 2, LEASE_SECONDS);
        while traffic.is_flowing() {
            let now = self.renew(traffic, &job);
            assert_eq!((now.state, &now.placement), (State::Running, &job.placement), "{now:?}");
        }
        self.release(traffic, &job);
    }

    /// One after another, each for a few seconds or until it gets notice.
    pub fn run_short(&self, traffic: &Traffic, team: &str, class: &str) {
        while traffic.is_flowing() {
            let job = self.submit(traffic, team, class, fastrand::u32(1..=8), LEASE_SECONDS);
            for _ in 0..fastrand::u32(1..=5) {
                if self.renew(traffic, &job).state == State::Releasing {
                    break;
                }
            }
            self.release(traffic, &job);
        }
    }

    /// Under one key, so that a lost reply makes no second allocation.
    pub fn submit(
        &self,
        traffic: &Traffic,
        team: &str,
        class: &str,
        gpus: u32,
        lease_seconds: u64,
    ) -> Allocation {
        let terms = json!({"cluster": "east", "lease_seconds": lease_seconds});
        let (body, key) = (request(team, class, gpus, terms), fastrand::u64(..));
        self.note(traffic.send(Tally::Scheduled, |api| {
            api.request(Method::POST, ALLOCATIONS).header("Idempotency-Key", key).json(&body)
        }))
    }

    fn renew(&self, traffic: &Traffic, job: &Allocation) -> Allocation {
        sleep(RENEW_EVERY);
        let path = format!("{ALLOCATIONS}/{}/renew", job.id);
        self.note(traffic.send(Tally::Scheduled, |api| api.request(Method::POST, &path)))
    }

    fn release(&self, traffic: &Traffic, job: &Allocation) {
        self.0.lock().unwrap().in_use.retain(|_, id| *id != job.id);
        let path = format!("{ALLOCATIONS}/{}", job.id);
        traffic.send(Tally::Scheduled, |api| api.request(Method::DELETE, &path));
    }

    /// A client uses its GPUs from when it hears of them until it is about to give them back.
    fn note(&self, reply: Value) -> Allocation {
        let job: Allocation = serde_json::from_value(reply).unwrap();
        let mut seen = self.0.lock().unwrap();
        seen.made.insert(job.id.clone());
        for uuid in job.placement.iter().flat_map(|place| &place.devices) {
            let user = seen.in_use.entry(uuid.clone()).or_insert(job.id.clone());
            assert_eq!(*user, job.id, "two clients were given {uuid}");
            seen.ever_used.insert((uuid.clone(), job.id.clone()));
        }
        job
    }

    /// Returns how many allocations were made, and how many of them were preempted.
    pub fn audit(&self, postgres: &Postgres, abandoned: &Allocation) -> (usize, usize) {
        let seen = self.0.lock().unwrap();
        let stored = postgres.query("SELECT id::text FROM allocations").unwrap();
        let stored = BTreeSet::from_iter(stored.into_iter().map(|(id,)| id));
        assert_eq!(stored, seen.made, "an allocation was lost, or made twice");

        let booked = postgres.query("SELECT uuid, allocation_id::text FROM bookings").unwrap();
        let booked = BTreeSet::from_iter(booked);
        assert_eq!(seen.ever_used.difference(&booked).next(), None, "a booking was lost");
        let overlaps = postgres.query::<(String, i64, i64)>(
            "SELECT uuid, a.allocation_id, b.allocation_id FROM bookings a JOIN bookings b USING (uuid)
             WHERE a.ctid < b.ctid AND a.since < b.until AND b.since < a.until",
        );
        assert_eq!(overlaps.unwrap(), [], "a GPU was booked twice");

        let events = postgres.query("SELECT event FROM events ORDER BY id").unwrap();
        let events = Vec::from_iter(events.into_iter().map(|(Json(event),)| event));
        replay(&events);
        let because = |code: &str| {
            let with_code = events.iter().filter(|event| event.reason.code == code);
            BTreeSet::from_iter(with_code.filter_map(|event| event.allocation.as_ref()))
        };
        assert_eq!(because("lease_expired"), [&abandoned.id].into(), "a renewed lease expired");
        let preempted = events.iter().filter(|event| event.kind == "notice").count();
        assert!(preempted > 1, "the clients did not compete");
        (stored.len(), preempted)
    }
}

/// Bookings are in whole seconds. Events show the placements after each pass, however close.
fn replay(events: &[Event]) {
    assert!(events.iter().zip(1..).all(|(event, id)| event.id == id), "the events have a gap");
    let mut placements = BTreeMap::new();
    for pass in events.chunk_by(|a, b| a.time == b.time) {
        placements.extend(pass.iter().map(|event| (&event.allocation, &event.placement)));
        let mut held = BTreeSet::new();
        for uuid in placements.values().copied().flatten().flat_map(|place| &place.devices) {
            assert!(held.insert(uuid), "{uuid} has two holders after event {}", pass[0].id);
        }
    }
}
