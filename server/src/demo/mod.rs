//! A simulated fleet in an organisation of its own, fed through the same ingest code as a real one.

mod connector;
pub mod hardware;
mod jobs;
mod sharing;
mod site;

use std::time::Duration;

use gpuherd_protocol::Tags;
use tracing::{info, warn};

pub use self::site::{STORIES, Story};
use crate::accounts::OrganisationId;
use crate::allocations::{Scheduler, bookings};
use crate::clock::from_unix;
use crate::cost::budgets::{self, BudgetTerms};
use crate::cost::carbon::{self, Factor};
use crate::cost::commitments::{self, NewCommitment};
use crate::cost::prices::{self, NewPrice};
use crate::cost::settings::{self, CostSettingsChange};
use crate::error::Result;
use crate::money::Cents;
use crate::ownership::{self, NewRule, RuleKey};
use crate::telemetry::{DAY, HOUR, Level, Store, Window, rebuild};
use crate::{clusters, ingest};

const LIVE_SECONDS: i64 = 10;
const HISTORY_SECONDS: i64 = 300;
const HISTORY: i64 = 7 * DAY;

/// Loads the last hour, and returns the time that it covers.
pub async fn prepare(store: &Store, organisation: OrganisationId) -> Result<Window> {
    let now = store.clock.now();
    // The lab keeps its built-in estimate, to show how one is marked.
    if prices::list(&store.pool, organisation).await?.is_empty() {
        for (cluster, per_gpu_hour) in [("east", 4.2), (sharing::CLUSTER, 3.4), ("west", 2.6)] {
            let tags = Tags::from([("cluster".into(), cluster.into())]);
            let price = NewPrice { tags, per_gpu_hour: Some(per_gpu_hour), ..NewPrice::default() };
            prices::create(&store.pool, organisation, price, now).await?;
        }
        for team in ["vision", "speech", "recsys"] {
            let (value, team) = (format!("{team}-*"), team.to_owned());
            ownership::create(
                &store.pool,
                organisation,
                NewRule { key: RuleKey::Account, value, team, from: None },
            )
            .await?;
        }
        commit_and_budget(store, organisation).await?;
        let lab = Factor {
            id: None,
            provider: None,
            region: Some("dc-1".into()),
            pue: 1.5,
            grams_per_kwh: 350.0,
        };
        carbon::set(&store.pool, organisation, lab).await?;
    }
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

/// More H100s are committed than east has, and llm's budget is less than its week costs.
async fn commit_and_budget(store: &Store, organisation: OrganisationId) -> Result<()> {
    let from = Level::Hour.ceil(store.clock.unix() - HISTORY);
    let commitment = NewCommitment {
        name: Some("East capacity block".into()),
        model: None,
        tags: Tags::from([("cluster".into(), "east".into())]),
        gpus: 240,
        per_gpu_hour: 3.9,
        currency: None,
        from: from_unix(from),
        to: from_unix((from / DAY + 180) * DAY),
    };
    commitments::create(&store.pool, organisation, commitment).await?;
    for (team, monthly, borrow_limit_when_spent) in
        [("llm", 60_000.0, None), ("vision", 400_000.0, Some(8))]
    {
        let terms = BudgetTerms {
            monthly: Cents::nearest(monthly),
            borrow_limit_when_spent,
            currency: None,
        };
        budgets::set(&store.pool, organisation, team.into(), terms).await?;
    }
    let discount =
        CostSettingsChange { borrow_discount_percent: Some(25.0), ..CostSettingsChange::default() };
    settings::change(&store.pool, organisation, discount).await.map(drop)
}

/// Carries on live from `loaded`, and fills in the week before it, newest first.
pub async fn feed_forever(
    store: &Store,
    scheduler: &Scheduler,
    organisation: OrganisationId,
    loaded: Window,
) {
    let history = async {
        let mut to = loaded.from;
        while to > loaded.to - HISTORY {
            let from = Level::SixHours.bucket_of(to);
            feed_patiently(store, organisation, Window { from, to }, HISTORY_SECONDS).await;
            to = from;
        }
        info!("the simulated week is loaded");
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
                report_queue((store, scheduler), organisation, to).await;
                from = to.max(last_tick(store) - DAY);
            }
        }
    };
    tokio::join!(history, live);
}

async fn report_queue(services: (&Store, &Scheduler), organisation: OrganisationId, now: i64) {
    let report = connector::report(now);
    if let Err(error) = clusters::accept(services, organisation, connector::CLUSTER, report).await {
        warn!("the simulated connector cannot report: {}", error.with_causes());
    }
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
