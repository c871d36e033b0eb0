//! An export's way to its reader, and its turn.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::Response;
use futures_util::stream;
use tokio::sync::SemaphorePermit;
use tokio::sync::mpsc::{Sender, channel};
use tracing::warn;

use crate::accounts::{Access, Audience};
use crate::app::App;
use crate::database::within;
use crate::download::attachment;
use crate::error::{Error, Result};
use crate::fleet::{Answer, Fleet, Question};
use crate::gate::{Gate, Shares, Turn};
use crate::telemetry::{Store, Window};

const CHUNK_BYTES: usize = 64 << 10;
/// A reader may keep it waiting this long, and a second more for each [`SLOWEST_BYTES_A_SECOND`] that it takes.
const PATIENCE: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_A_SECOND: f64 = 1e6;
const LONGEST_QUESTION: Duration = Duration::from_secs(360);
/// Nothing is sent on an older look at the reader's rights.
const RECHECK_AFTER: Duration = Duration::from_secs(5);

static EXPORTS: Gate = Gate::new(3, "exports");
static SHARES: Shares = Shares::new();

pub struct Outlet {
    /// What has been written and not sent.
    pub chunk: Vec<u8>,
    patience: Duration,
    reader: Sender<Result<Vec<u8>>>,
    app: App,
    access: Access,
    checked_at: Instant,
    _turn: (Turn, SemaphorePermit<'static>),
}

impl Outlet {
    /// An organisation has one at a time.
    pub async fn open(
        app: &App,
        access: &Access,
        kind: &str,
        file_name: &str,
    ) -> Result<(Self, Response)> {
        let checked_at = Instant::now();
        let share =
            SHARES.enter(access.organisation.number(), 1).await.ok_or_else(|| EXPORTS.busy())?;
        let (turn, (reader, mut chunks)) = ((share, EXPORTS.enter().await?), channel(2));
        let body = Body::from_stream(stream::poll_fn(move |task| chunks.poll_recv(task)));
        let outlet = Self {
            chunk: Vec::new(),
            patience: PATIENCE,
            reader,
            app: App::clone(app),
            access: access.clone(),
            checked_at,
            _turn: turn,
        };
        Ok((outlet, attachment(file_name, kind, body)))
    }

    /// Once there is enough. It fails if the reader has left, or may no longer read.
    pub async fn send(&mut self) -> Result<()> {
        if self.chunk.len() < CHUNK_BYTES && !self.reader.is_closed() {
            Ok(())
        } else {
            self.flush().await
        }
    }

    /// A failure breaks the connection, so that a part cannot pass for the whole.
    pub async fn close(mut self, outcome: Result<()>) {
        let outcome = if outcome.is_ok() { self.flush().await } else { outcome };
        if let Err(error) = outcome {
            warn!("an export was cut off: {}", error.with_causes());
            _ = self.reader.send_timeout(Err(error), PATIENCE).await;
        }
    }

    async fn flush(&mut self) -> Result<()> {
        if self.checked_at.elapsed() > RECHECK_AFTER {
            let store = &self.app.store;
            within(PATIENCE, self.access.recheck(&store.pool, store.clock.now())).await?;
            self.checked_at = Instant::now();
        }
        self.patience += Duration::from_secs_f64(self.chunk.len() as f64 / SLOWEST_BYTES_A_SECOND);
        let started = Instant::now();
        let sent =
            self.reader.send_timeout(Ok(std::mem::take(&mut self.chunk)), self.patience).await;
        self.patience = self.patience.saturating_sub(started.elapsed());
        sent.map_err(|_| Error::TooSlow("its reader left, or takes under 1 MB a second".into()))
    }
}

/// A busy moment must not waste all that has been sent.
pub async fn ask_patiently(
    store: &Store,
    audience: Audience,
    window: Window,
    question: Question,
) -> Result<Answer> {
    within(LONGEST_QUESTION, ask(store, audience, window, question)).await
}

async fn ask(
    store: &Store,
    audience: Audience,
    window: Window,
    question: Question,
) -> Result<Answer> {
    for _ in 0..20 {
        match Fleet::open(store, audience).await {
            Err(Error::Busy(_)) => tokio::time::sleep(Duration::from_secs(5)).await,
            fleet => return fleet?.answer(window, question).await,
        }
    }
    Fleet::open(store, audience).await?.answer(window, question).await
}
