//! Every agent returns at once with an hour in its spool.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use gpuherd::telemetry::{HOUR, Level, Window};
use tokio::time::sleep;

use crate::fleet::{Fleet, INTERVAL_SECONDS};
use crate::load::{Agents, RETRY_AFTER, last_tick};
use crate::site::Site;
use crate::telemetry::MOST_LAG_SECONDS;
use crate::{Flags, Report, usage};

const MOST_SECONDS: f64 = 300.0;
/// What an agent sends at once.
const SECONDS_IN_A_PUSH: i64 = 200 * INTERVAL_SECONDS;
/// Agents that have long been turned away try again within this.
const RETURNING: Duration = Duration::from_secs(30);

pub fn measure(flags: &Flags, report: &mut Report) -> Result<()> {
    let mut site = Site::start(Fleet::of(flags.gpus), 0)?;
    let to = Level::Minute.floor(last_tick());
    let missed = Window { from: to - HOUR, to };
    // The server knew them before.
    site.runtime.block_on(
        site.agents.send_backlog(Window { from: missed.from - 60, to: missed.from }, 60),
    )?;
    let parts = [
        Window { from: to - SECONDS_IN_A_PUSH, to },
        Window { to: to - SECONDS_IN_A_PUSH, ..missed },
    ];
    let spool =
        |host| parts.iter().map(|&part| site.agents.body(host, part, INTERVAL_SECONDS)).collect();
    let spools: Vec<Vec<_>> = (0..site.fleet.hosts).map(spool).collect::<Result<_>>()?;
    site.known = Window { from: missed.from - 60, to };
    site.catch_up()?;

    println!("Outage: each returns with an hour of samples, and goes on with live ones");
    let started = Instant::now();
    let ((sent, lag), pushes) = site.while_pushing(|site| {
        let returns = (0..).zip(spools).map(|(host, spool)| send_spool(&site.agents, host, spool));
        std::thread::scope(|scope| {
            let sending = scope
                .spawn(|| site.runtime.block_on(try_join_all(returns)).map(|_| started.elapsed()));
            let mut longest = 0.0_f64;
            while !sending.is_finished()
                || site.rollup_lag_seconds() > MOST_LAG_SECONDS / 2.0
                || has_backlog(site, missed)
            {
                longest = longest.max(live_lag_seconds(site));
                std::thread::sleep(Duration::from_secs(1));
            }
            let sent = sending.join().map_err(|_| anyhow::anyhow!("the agents panicked"))??;
            report.line(
                "Until all of it shows",
                started.elapsed().as_secs_f64(),
                "s",
                Some(MOST_SECONDS),
            );
            Ok((sent, longest))
        })
    })?;
    report.line("Until all of it is stored", sent.as_secs_f64(), "s", None);
    let slowest = pushes.iter().max().map_or(0.0, Duration::as_secs_f64);
    report.latency("A live push", pushes, None);
    report.line("The slowest live push", slowest, "s", Some(MOST_LAG_SECONDS));
    report.line("A live sample until it shows, at worst", lag, "s", Some(MOST_LAG_SECONDS));
    report.line("Server's peak resident memory", usage::peak_megabytes(&site.server)?, "MB", None);
    site.wait_until_counted(site.known.from)
}

async fn send_spool(agents: &Agents, host: u64, spool: Vec<Vec<u8>>) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(host);
    sleep(RETURNING.mul_f64(rng.f64())).await;
    for body in spool {
        while agents.try_push(host, body.clone()).await?.is_none() {
            sleep(RETRY_AFTER + Duration::from_millis(rng.u64(..500))).await;
        }
    }
    Ok(())
}

/// Of the marks that a rebuild has not taken.
fn has_backlog(site: &Site, missed: Window) -> bool {
    let sql = format!(
        "SELECT '' FROM dirty WHERE minutes <> 0 AND bucket + level <= {} LIMIT 1",
        missed.to
    );
    !site.server.select(&sql).is_empty()
}

/// Of the newest quarter-hour, and of the one before while live samples can be in it.
fn live_lag_seconds(site: &Site) -> f64 {
    let sql = format!(
        "SELECT coalesce(extract(epoch FROM now() - min(marked_at)), 0)::text FROM dirty WHERE minutes <> 0 AND bucket >= {}",
        Level::Quarter.floor(last_tick() - 60)
    );
    site.server.select(&sql)[0].parse().unwrap_or(f64::MAX)
}
