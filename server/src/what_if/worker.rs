//! Works on one what-if at a time, so that they never take more than two of a server's cores.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::comparison::compare;
use super::history;
use super::outcome::Outcome;
use super::runs::Claim;
use crate::database::{ROUND_TRIP, within};
use crate::error::{Error, Result, require};
use crate::telemetry::Store;

const BEAT: Duration = Duration::from_millis(500);
const LONGEST_RUN: Duration = Duration::from_secs(900);
/// One that keeps stopping its server must not go round them all.
const MOST_ATTEMPTS: i32 = 3;

pub async fn forever(store: &Store) {
    loop {
        // The rollups log a database that is away.
        match within(ROUND_TRIP, Claim::next(&store.pool)).await {
            Ok(Some(claim)) => work_on(store, &claim).await,
            _ => sleep(BEAT).await,
        }
    }
}

async fn work_on(store: &Store, claim: &Claim) {
    let percent = Arc::new(AtomicU8::new(0));
    let keep_claim = async {
        while within(ROUND_TRIP, claim.renew(&store.pool, percent.load(Ordering::Relaxed)))
            .await
            .unwrap_or(true)
        {
            sleep(BEAT).await;
        }
    };
    let result = tokio::select! {
        result = timeout(LONGEST_RUN, answer(store, claim, &percent)) => result,
        () = keep_claim => return,
    };
    let result = match result {
        Err(_) => {
            Err("it took over 15 minutes; ask about fewer days, less demand or fewer scenarios"
                .into())
        }
        // The claim runs out, and it is tried again.
        Ok(Err(Error::Busy(_) | Error::DatabaseAway(_))) => return,
        Ok(result) => result.inspect_err(Error::log).map_err(|error| error.to_string()),
    };
    if let Err(error) = within(10 * ROUND_TRIP, claim.finish(&store.pool, result)).await {
        warn!("a what-if was not saved: {}", error.with_causes());
    }
}

async fn answer(store: &Store, claim: &Claim, percent: &Arc<AtomicU8>) -> Result<Outcome> {
    require!(claim.attempts <= MOST_ATTEMPTS, "it was cut off {MOST_ATTEMPTS} times; ask again");
    let (study, outcome) = history::gather(store, claim.organisation_id, &claim.question).await?;
    // The thread cannot be aborted, so it stops by itself when nobody is left to hear of its progress.
    let (question, listener) = (claim.question.clone(), Arc::downgrade(percent));
    let progress = move |share: f64| match listener.upgrade() {
        Some(percent) => {
            percent.store((99.0 * share) as u8, Ordering::Relaxed);
            ControlFlow::Continue(())
        }
        None => ControlFlow::Break(()),
    };
    let outcome = spawn_blocking(move || compare(&study, &question, outcome, progress)).await??;
    outcome.ok_or_else(|| Error::Conflict("it was stopped".into()))
}
