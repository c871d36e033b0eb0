//! Each organisation's rate of requests on this replica.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::organisations::Organisation;
use super::{Access, OrganisationId, Permission, limits, secret};
use crate::error::Result;

/// So long a rest may be spent at once.
const BURST: Duration = Duration::from_secs(10);
const MOST_REFUSED_SECRETS: usize = 10_000;

/// Callers of an organisation, by the first of [`CLASSES`] that they have.
type Class = (OrganisationId, Option<Permission>);

const CLASSES: [Permission; 3] = [Permission::Admin, Permission::Ingest, Permission::Schedule];

#[derive(Default)]
pub struct Rates(Mutex<State>);

#[derive(Default)]
struct State {
    paces: HashMap<Class, Pace>,
    /// By hash: whose are the secrets that were refused.
    refused: HashMap<Vec<u8>, Class>,
}

#[derive(Clone, Copy)]
pub struct Pace {
    per_second: u32,
    /// Each request moves it on by its share of a second. It may run ahead of now by the burst.
    paid_until: Instant,
}

impl Pace {
    pub fn new(per_second: u32, now: Instant) -> Self {
        Self { per_second: per_second.max(1), paid_until: now }
    }

    pub fn take(&mut self, now: Instant) -> bool {
        let paid_until = self.paid_until.max(now) + Duration::from_secs(1) / self.per_second;
        let fits = paid_until <= now + BURST;
        if fits {
            self.paid_until = paid_until;
        }
        fits
    }

    fn check(&mut self, now: Instant) -> Result<()> {
        match self.take(now) {
            true => Ok(()),
            false => Err(limits::reached("requests_per_second", self.per_second, "send fewer", 1)),
        }
    }
}

impl Rates {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Before the secret is looked up, so that a flood costs the database nothing.
    pub fn precheck(&self, secret: &str) -> Result<()> {
        let (hash, state) = (secret::hash(secret), self.state());
        let pace = state.refused.get(&hash).and_then(|class| state.paces.get(class));
        pace.copied().map_or(Ok(()), |mut pace| pace.check(Instant::now()))
    }

    pub fn count(&self, organisation: &Organisation, caller: &Access, secret: &str) -> Result<()> {
        let class = (organisation.id, CLASSES.into_iter().find(|&own| caller.may(own)));
        let (mut state, now) = (self.state(), Instant::now());
        let Some(per_second) = organisation.limits.requests_per_second else {
            state.paces.remove(&class);
            return Ok(());
        };
        let fresh = Pace::new(per_second.unsigned_abs(), now);
        let pace = state.paces.entry(class).or_insert(fresh);
        if pace.per_second != fresh.per_second {
            *pace = fresh;
        }
        pace.check(now).inspect_err(|_| {
            if state.refused.len() >= MOST_REFUSED_SECRETS {
                state.refused.clear();
            }
            state.refused.insert(secret::hash(secret), class);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_ten_seconds_worth_and_refusals_cost_nothing() {
        let start = Instant::now();
        let mut pace = Pace::new(5, start);
        let mut taken =
            |seconds| (0..100).filter(|_| pace.take(start + Duration::from_secs(seconds))).count();
        assert_eq!([taken(0), taken(0), taken(2), taken(3_600)], [50, 0, 10, 50]);
    }
}
