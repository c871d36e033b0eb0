//! The largest fleet that two cores are rated for.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::fleet::Fleet;
use crate::site::{
    DAY_PAGE, FACETS, FUNNEL, HOUR_PAGE, OVERVIEW, RECOMMENDATIONS, Site, TEAM_PAGE, WORKLOADS,
};
use crate::telemetry::MOST_LAG_SECONDS;
use crate::usage::{self, Usage};
use crate::{Flags, Report, rules};

const GPUS: u64 = 100_000;
const MOST_MEGABYTES: f64 = 2_000.0;
/// Before the run. Both ends of each handshake are on these cores.
const JOINING: Duration = Duration::from_secs(100);
/// Of the run. The rest has only the pushes and the server's own work.
const SHARE_OF_QUERIES: f64 = 0.4;

pub fn measure(flags: &Flags, report: &mut Report) -> Result<()> {
    let (mut site, length) =
        (Site::start(Fleet::of(GPUS), 7)?, Duration::from_secs(60 * flags.minutes));
    let from = site.known.to;
    site.send_backlog(60)?;
    site.wait_until_counted(from)?;
    site.send_backlog(60)?;
    site.agents.joining = JOINING;

    println!("Live for {} minutes, with queries towards the end", flags.minutes);
    let run = |site: &Site, report: &mut Report| {
        sleep(JOINING + Duration::from_secs(20));
        let (started, before) = (Instant::now(), Usage::of(&site.server)?);
        sleep(length.mul_f64(1.0 - SHARE_OF_QUERIES));
        let [own, postgres] = Usage::of(&site.server)?.cores_since(&before);
        report.line("Server CPU", own, "cores", None);
        report.line("Postgres CPU", postgres, "cores", None);
        for (query, most) in [(HOUR_PAGE, 1_000.0), (DAY_PAGE, 2_000.0)] {
            site.time(query, length.mul_f64(SHARE_OF_QUERIES / 4.0), Some(most), report)?;
        }
        for query in [FUNNEL, TEAM_PAGE, FACETS, OVERVIEW, RECOMMENDATIONS, WORKLOADS] {
            site.time(query, Duration::ZERO, None, report)?;
        }
        rules::measure_pass(&site.server, None, report);
        sleep(length.saturating_sub(started.elapsed()));
        Ok(())
    };
    let (((), lag), pushes) = site.while_pushing(|site| site.with_lag(|| run(site, report)))?;
    let slowest = pushes.iter().max().map_or(0.0, Duration::as_secs_f64);
    report.latency("Push", pushes, None);
    report.line("The slowest push", slowest, "s", None);
    report.line("Stored until it shows, at worst", lag, "s", None);
    report.line("Both", slowest + lag, "s", Some(MOST_LAG_SECONDS));
    report.line(
        "Server's peak resident memory",
        usage::peak_megabytes(&site.server)?,
        "MB",
        Some(MOST_MEGABYTES),
    );
    site.wait_until_counted(site.known.from)
}
