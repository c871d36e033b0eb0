//! A simulated fleet in an organisation of its own, fed through the same ingest code as a real one.

mod connector;
pub mod hardware;
mod jobs;
mod office;
mod sharing;
mod site;

use std::time::Duration;

use tracing::{info, warn};

pub use self::site::{STORIES, Story};
use crate::accounts::OrganisationId;
use crate::allocations::{Scheduler, bookings};
use crate::error::Result;
use crate::ingest;
use crate::notify::Courier;
use crate::telemetry::{DAY, HOUR, Level, Store, Window, rebuild};

const LIVE_SECONDS: i64 = 10;
const HISTORY_SECONDS: i64 = 300;
const WEEK: i64 = 7 * DAY;
/// Enough to reach last month from the end of a long one.
pub const SAMPLE_DAYS: u16 = 33;

/// Loads the last hour, and returns the time that it covers.
pub async fn prepare(
    store: &Store,
    courier: &Courier,
    organisation: OrganisationId,
) -> Result<Window> {
    let now = store.clock.now();
    // A longer commitment would show as unused until its history had loaded.
    let committed_from = Level::Hour.ceil(now.timestamp() - WEEK);
    office::furnish(store, courier, organisation, committed_from).await?;
    let recent =
        Window { from: Level::Quarter.floor(now.timestamp() - HOUR), to: last_tick(store) };
    // The scheduler must know its hosts before it can replay their day.
    let newest = Window { from: recent.to - LIVE_SECONDS, ..recent };
    for host in site::hosts().iter().filter(|host| host.is_scheduled()) {
        ingest::accept(store, organisation, host.batch(newest, LIVE_SECONDS, &[])).await?;
    }
    sharing::replay(store, organisation).await?;
    feed(store, organisation, recent, LIVE_SECONDS).await?;
    rebuild::catch_up(store).await?;
    Ok(recent)
}

/// History has a week at least, and a day of last month, so that there is a month to close.
fn first_moment(now: i64) -> i64 {
    Level::SixHours.floor(now - WEEK).min(office::last_month(now).1.to - DAY)
}

/// Carries on live from `loaded`, and fills in the history before it, newest first.
pub async fn feed_forever(
    store: &Store,
    scheduler: &Scheduler,
    organisation: OrganisationId,
    loaded: Window,
) {
    let history = async {
        let mut to = loaded.from;
        for (first, what) in [(loaded.to - WEEK, "week"), (first_moment(loaded.to), "month")] {
            while to > first {
                let from = Level::SixHours.bucket_of(to);
                feed_patiently(store, organisation, Window { from, to }, HISTORY_SECONDS).await;
                to = from;
            }
            info!("the simulated {what} is loaded");
        }
        office::close_last_month(store, organisation).await;
    };
    let live = async {
        let mut from = loaded.to;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            // After the machine has slept, it catches up an hour at a time.
            let to = last_tick(store).min(from + HOUR);
            if to > from {
                if to / sharing::STEP > from / sharing::STEP {
                    sharing::ask(scheduler, organisation, to - to % sharing::STEP).await;
                }
                feed_patiently(store, organisation, Window { from, to }, LIVE_SECONDS).await;
                from = to.max(last_tick(store) - DAY);
            }
        }
    };
    tokio::join!(history, live, connector::report_forever((store, scheduler), organisation));
}

fn last_tick(store: &Store) -> i64 {
    store.clock.unix() / LIVE_SECONDS * LIVE_SECONDS
}

async fn feed_patiently(
    store: &Store,
    organisation: OrganisationId,
    window: Window,
    interval: i64,
) {
    while let Err(error) = feed(store, organisation, window, interval).await {
        warn!("the simulated fleet cannot report: {}", error.with_causes());
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

async fn feed(
    store: &Store,
    organisation: OrganisationId,
    window: Window,
    interval: i64,
) -> Result<()> {
    for host in site::hosts() {
        let (mut window, mut booked) = (window, Vec::new());
        if host.is_scheduled() {
            window.from = window.from.max(Level::Quarter.floor(store.clock.unix() - sharing::AGE));
            booked = bookings::on_hosts(&store.pool, organisation, &[&host.id()], window).await?;
        }
        ingest::accept(store, organisation, host.batch(window, interval, &booked)).await?;
    }
    Ok(())
}

#[cfg(test)]
#[test]
fn history_reaches_last_month_and_is_never_too_old_to_be_taken() {
    for now in (1_797_984_000..).step_by(7 * HOUR as usize).take(1_500) {
        let first = first_moment(now);
        assert!(first <= now - WEEK && first <= office::last_month(now).1.to - DAY);
        assert!(first > now - i64::from(SAMPLE_DAYS) * DAY + DAY / 2);
    }
}
