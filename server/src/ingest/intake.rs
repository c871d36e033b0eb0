//! Who may work now. A batch needs a slot to be decoded or to use a connection. Small ones have slots of their
//! own, so that backlogs never keep live samples waiting. A lone sample gives its slot up while it waits for others,
//! with which it shares its statements.

use std::time::Duration;

use gpuherd_protocol::{Batch, Receipt};
use sqlx::PgPool;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;

use super::Encoding;
use crate::accounts::OrganisationId;
use crate::accounts::organisations::Organisation;
use crate::allocations::bookings::{self, Booking};
use crate::error::Result;
use crate::gate::{self, Gate, Shares};
use crate::gather::Gather;
use crate::json;
use crate::telemetry::steady::{self, Steady};
use crate::telemetry::{Store, Window};

/// In each lane. A large batch holds its expanded body in memory.
const AT_ONCE: usize = 4;
/// Of JSON. Eight GPUs and their processes take under half of it.
const SMALL_BYTES: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

/// These come in groups, which are large after a slow commit.
static SMALL: Lane = Lane::new(512, "batches");
static LARGE: Lane = Lane::new(16, "large batches");
/// Each holds a connection.
static GROUPS: Gate = Gate::new(3, "groups of batches");
/// Lone samples that need no slot to stay in memory.
static SHARING: Semaphore = Semaphore::const_new(1_024);

struct Lane {
    shares: Shares,
    all: Gate,
}

impl Lane {
    const fn new(waiting_for_a_slot: usize, work: &'static str) -> Self {
        Self {
            shares: Shares::with_queue(waiting_for_a_slot),
            all: Gate::with_queue(AT_ONCE, (2 * AT_ONCE * waiting_for_a_slot, PATIENCE), work),
        }
    }
}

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
    intake: &'a Intake,
    organisation: OrganisationId,
    /// Of the slots, for its organisation.
    share: usize,
    lane: &'static Lane,
    slot: Option<(gate::Turn, SemaphorePermit<'static>)>,
    sharing: Option<SemaphorePermit<'static>>,
}

impl Intake {
    pub async fn decode(
        &self,
        home: &Organisation,
        body: impl AsRef<[u8]> + Send + 'static,
        encoding: Encoding,
    ) -> Result<(Batch, Turn<'_>)> {
        let share = if home.is_first { AT_ONCE } else { AT_ONCE / 2 };
        let mut turn = Turn {
            intake: self,
            organisation: home.id,
            share,
            lane: &SMALL,
            slot: None,
            sharing: None,
        };
        turn.take_slot().await?;
        // Another thread would take longer to wake than this takes.
        if let Some(text) = encoding.expand_small(body.as_ref(), SMALL_BYTES) {
            let batch = json::parse::<Batch>(&text)?;
            turn.sharing = (batch.samples.len() == 1).then(|| SHARING.try_acquire().ok()).flatten();
            return Ok((batch, turn));
        }
        (turn.lane, turn.slot) = (&LARGE, None);
        turn.take_slot().await?;
        // The slot goes with the work, which runs on even if its client leaves.
        let slot = turn.slot.take();
        let (batch, slot) =
            spawn_blocking(move || (super::decode(body.as_ref(), encoding), slot)).await?;
        turn.slot = slot;
        Ok((batch?, turn))
    }
}

impl Turn<'_> {
    /// As [`accept`](super::accept).
    pub async fn accept(mut self, store: &Store, batch: Batch) -> Result<Receipt> {
        let organisation = self.organisation;
        super::commit(store, organisation, batch, self.sharing.is_some().then_some(&mut self)).await
    }

    async fn take_slot(&mut self) -> Result<()> {
        let Lane { shares, all } = self.lane;
        let share = shares.enter(self.organisation.number(), self.share).await;
        self.slot = Some((share.ok_or_else(|| all.busy())?, all.enter().await?));
        Ok(())
    }

    /// `None` if it must ask alone.
    pub(super) async fn bookings(
        &mut self,
        pool: &PgPool,
        host: &str,
        window: Window,
    ) -> Result<Option<Vec<Booking>>> {
        let (pool, organisation) = (pool.clone(), self.organisation);
        self.slot = None;
        let work = move |all| in_turn(bookings_of_each(pool.clone(), organisation, all));
        let found =
            self.intake.bookings.join(organisation.number(), (host.to_owned(), window), work).await;
        self.take_slot().await?;
        Ok(found)
    }

    /// False if it must be appended alone.
    pub(super) async fn append(&mut self, store: &Store, sample: Steady) -> Result<bool> {
        let (pool, clock, organisation) =
            (store.pool.clone(), store.clock.clone(), self.organisation);
        self.slot = None;
        let work =
            move |all| in_turn(steady::append(pool.clone(), organisation, all, clock.unix()));
        if self.intake.appends.join(organisation.number(), sample, work).await == Some(true) {
            return Ok(true);
        }
        self.take_slot().await.map(|()| false)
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
