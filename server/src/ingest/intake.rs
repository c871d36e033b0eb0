//! Who may work now. A batch needs a slot to use a connection, and a large one to be decoded too. Small ones have
//! slots of their own, so that backlogs never keep live samples waiting. Most of those need none: they say nothing
//! new of their host, and share their statements with others.

use std::time::Duration;

use gpuherd_protocol::{Batch, Receipt};
use sqlx::PgPool;
use tokio::task::spawn_blocking;

use super::Encoding;
use crate::accounts::OrganisationId;
use crate::accounts::organisations::Organisation;
use crate::allocations::bookings::{self, Booking};
use crate::error::Result;
use crate::gate::{Gate, LONGEST_WAIT, Lane, Slot};
use crate::gather::Gather;
use crate::json;
use crate::telemetry::steady::{self, Steady};
use crate::telemetry::{Store, Window};

/// Of JSON. Eight GPUs and their processes take under half of it.
const SMALL_BYTES: usize = 64 << 10;
/// An agent that is turned away keeps its sample, so a longer wait would only tie up memory.
const SHORT_WAIT: Duration = Duration::from_secs(4);

/// For small batches, once they are decoded.
static MEMORY: Lane = Lane::new(2_048, (4, SHORT_WAIT), "batches");
/// Those that wait here take at most half of the memory, so that the others still pass.
static SMALL: Lane = Lane::new(4, (256, SHORT_WAIT), "batches");
static LARGE: Lane = Lane::new(4, (16, LONGEST_WAIT), "large batches");
/// Each holds a connection.
static GROUPS: Gate = Gate::new(3, "groups of batches");

pub struct Intake {
    /// For a host's id.
    bookings: Gather<(String, Window), Vec<Booking>>,
    appends: Gather<Steady, bool>,
}

impl Default for Intake {
    fn default() -> Self {
        Self { bookings: Gather::for_agents(), appends: Gather::for_agents() }
    }
}

/// One batch's way through the intake.
pub struct Turn<'a> {
    organisation: OrganisationId,
    /// Only for a small batch of one sample.
    company: Option<&'a Intake>,
    pub slot: Slot,
    _memory: Slot,
}

impl Intake {
    pub async fn decode(
        &self,
        home: &Organisation,
        body: impl AsRef<[u8]> + Send + 'static,
        encoding: Encoding,
    ) -> Result<(Batch, Turn<'_>)> {
        let (organisation, slot_in) =
            (home.id, |lane: &'static Lane| lane.slot(home.id.number(), home.is_first));
        let (mut memory, mut slot) = (slot_in(&MEMORY), slot_in(&LARGE));
        memory.take().await?;
        // Another thread would take longer to wake than this takes.
        if let Some(text) = encoding.expand_small(body.as_ref(), SMALL_BYTES) {
            let batch = json::parse::<Batch>(&text)?;
            let company = (batch.samples.len() == 1).then_some(self);
            return Ok((
                batch,
                Turn { organisation, company, slot: slot_in(&SMALL), _memory: memory },
            ));
        }
        drop(memory);
        slot.take().await?;
        // The slot goes with the work, which runs on even if its client leaves.
        let (batch, slot) =
            spawn_blocking(move || (super::decode(body.as_ref(), encoding), slot)).await?;
        Ok((batch?, Turn { organisation, company: None, slot, _memory: Slot::default() }))
    }

    /// `None` if it must ask alone.
    pub(super) async fn bookings(
        &self,
        store: &Store,
        organisation: OrganisationId,
        (host, window): (&str, Window),
    ) -> Option<Vec<Booking>> {
        let pool = store.pool.clone();
        let work = move |all| in_turn(bookings_of_each(pool.clone(), organisation, all));
        self.bookings.join(organisation.number(), (host.to_owned(), window), work).await
    }

    /// False if it must be appended alone.
    pub(super) async fn append(
        &self,
        store: &Store,
        organisation: OrganisationId,
        sample: Steady,
    ) -> bool {
        let (pool, clock) = (store.pool.clone(), store.clock.clone());
        let work =
            move |all| in_turn(steady::append(pool.clone(), organisation, all, clock.unix()));
        self.appends.join(organisation.number(), sample, work).await == Some(true)
    }
}

impl Turn<'_> {
    /// As [`accept`](super::accept).
    pub async fn accept(mut self, store: &Store, batch: Batch) -> Result<Receipt> {
        super::commit(store, self.organisation, batch, (&mut self.slot, self.company)).await
    }
}

async fn in_turn<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let _slot = GROUPS.enter().await?;
    work.await
}

async fn bookings_of_each(
    pool: PgPool,
    organisation: OrganisationId,
    asked: Vec<(String, Window)>,
) -> Result<Vec<Vec<Booking>>> {
    let Some(window) = asked.iter().map(|own| own.1).reduce(Window::hull) else {
        return Ok(Vec::new());
    };
    let hosts = Vec::from_iter(asked.iter().map(|own| own.0.as_str()));
    let all = bookings::on_hosts(&pool, organisation, &hosts, window).await?;
    let of_one = |(host, window): &(String, Window)| {
        all.iter().filter(|own| own.host_key == *host && own.meets(*window)).cloned().collect()
    };
    Ok(asked.iter().map(of_one).collect())
}
