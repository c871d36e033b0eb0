//! Imports dcgm-exporter's history from Prometheus, as a client of the API.
//!
//! It keeps no state. For each page of time it asks the server what is known and sends the rest, and
//! the server checks that again as it commits.

mod holders;
mod hosts;
mod retry;
mod samples;
mod series;
mod source;
mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use gpuherd_client::Client;
use gpuherd_protocol::history::{CoverageQuestion, CoveredTime, DEVICES_ASKED};
use gpuherd_protocol::{Batch, Sample};

pub use self::hosts::Naming;
use self::hosts::{TELLING_FIELDS, Target};
use self::retry::patiently;
pub use self::samples::STEP_SECONDS;
use self::samples::{Assembled, assemble};
use self::series::LONGEST_INTERVAL_SECONDS;
pub use self::source::{Credentials, Source};
pub use self::summary::{Summary, gpu_hours};
use crate::clock::{from_unix, rfc3339};
use crate::telemetry::coverage::Times;
use crate::telemetry::{Level, Window};

/// All hosts go through one page before the next, so that each rollup is built only a few times.
const PAGE: Level = Level::SixHours;
/// Of the 20 queries that Prometheus runs at once, which its dashboards and alerts need too.
const HOSTS_AT_ONCE: usize = 3;

type Known = BTreeMap<String, Times>;

pub struct Import {
    pub source: Arc<Source>,
    pub server: Client,
    pub naming: Naming,
    pub is_dry_run: bool,
}

impl Import {
    /// The window's edges are on whole steps. `progress` is told the time that has been reached.
    pub async fn run(&self, window: Window, progress: impl Fn(i64, &Summary)) -> Result<Summary> {
        // Without patience, so that a wrong address or selector is told at once.
        let moment = Window { from: window.to, to: window.to };
        self.source.labels(&self.naming.selector_of_all(), moment).await?;

        // Oldest first, since that is what both sides' retention takes next.
        let (mut summary, mut from) = (Summary::default(), window.from);
        while from < window.to {
            let page = Window { from, to: PAGE.ceil(from + 1).min(window.to) };
            self.page(page, &mut summary, &progress).await.with_context(|| {
                format!("stopped after {}, and the same command goes on from there", rfc3339(from))
            })?;
            from = page.to;
            progress(from, &summary);
        }
        ensure!(
            !summary.is_empty(),
            "Prometheus has no DCGM_FI_{} with a UUID label from {} to {}; check that it scrapes \
             dcgm-exporter, its --storage.tsdb.retention.time, and any --selector",
            TELLING_FIELDS.join(" or "),
            rfc3339(window.from),
            rfc3339(window.to)
        );
        Ok(summary)
    }

    async fn page(
        &self,
        page: Window,
        summary: &mut Summary,
        progress: &impl Fn(i64, &Summary),
    ) -> Result<()> {
        // The scrapes around the page's edges say whether those lie in a gap.
        let margin = LONGEST_INTERVAL_SECONDS * 2;
        let around = Window { from: page.from - margin, to: page.to + margin };
        let selector = self.naming.selector_of_all();
        let series = patiently(|| self.source.labels(&selector, around)).await?;
        let targets = self.naming.targets(&series)?;
        let mut known = self.known(&targets, page).await?;
        summary.note_known(&targets, &known, page);
        let is_whole = |uuid| known.get(uuid).is_some_and(|times| times.windows() == [page]);
        let listed = targets.len();
        let targets =
            Vec::from_iter(targets.iter().filter(|own| !own.uuids.iter().all(is_whole)).cloned());
        if targets.len() < listed {
            summary.note_data_from(page.from);
        }

        let count = targets.len() as i64;
        let read = |Target { host, selector, .. }| {
            let source = Arc::clone(&self.source);
            tokio::spawn(async move {
                let series = patiently(|| source.points(&selector, around)).await?;
                anyhow::Ok(tokio::task::block_in_place(|| assemble(&host, &series, page)))
            })
        };
        let mut hosts = stream::iter(targets).map(read).buffered(HOSTS_AT_ONCE).enumerate();
        while let Some((done, host)) = hosts.next().await {
            let Assembled { batches, dropped_readings } = host??;
            summary.receipt.dropped_readings += dropped_readings as usize;
            for batch in batches {
                self.send(batch, &mut known, summary).await?;
            }
            progress(page.from + (page.to - page.from) * (done as i64 + 1) / count, summary);
        }
        Ok(())
    }

    async fn known(&self, targets: &[Target], page: Window) -> Result<Known> {
        let uuids = BTreeSet::from_iter(targets.iter().flat_map(|target| &target.uuids).cloned());
        let window =
            |own: CoveredTime| Window { from: own.from.timestamp(), to: own.to.timestamp() };
        let mut known = Known::new();
        for devices in Vec::from_iter(uuids).chunks(DEVICES_ASKED) {
            let (from, to) = (from_unix(page.from), from_unix(page.to));
            let question = CoverageQuestion { from, to, devices: devices.to_vec() };
            for (uuid, times) in patiently(|| self.server.coverage(&question)).await?.devices {
                known.insert(uuid, times.into_iter().map(window).collect());
            }
        }
        Ok(known)
    }

    async fn send(&self, mut batch: Batch, known: &mut Known, summary: &mut Summary) -> Result<()> {
        if let Some(first) = batch.samples.first() {
            summary.note_data_from(step_of(first).from);
        }
        let gpu_seconds = keep_new(&mut batch, known);
        if gpu_seconds == 0 {
            return Ok(());
        }
        summary.note_new(&batch);
        if self.is_dry_run {
            summary.receipt.added_gpu_seconds += gpu_seconds;
            return Ok(());
        }
        let body = zstd::encode_all(&serde_json::to_vec(&batch)?[..], 1)?;
        summary.receipt += patiently(|| self.server.add_history(body.clone())).await?;
        Ok(())
    }
}

fn step_of(sample: &Sample) -> Window {
    let to = sample.time.timestamp();
    Window { from: to - STEP_SECONDS, to }
}

/// Returns the GPU-seconds that are left. They are known from then on, since two scrapers can give one
/// GPU two hosts.
fn keep_new(batch: &mut Batch, known: &mut Known) -> i64 {
    batch.samples.retain_mut(|sample| {
        let step = step_of(sample);
        sample.devices.retain(|device| {
            let times = known.entry(device.uuid.clone()).or_default();
            let is_new = !times.overlaps(step);
            if is_new {
                times.add(step);
            }
            is_new
        });
        !sample.devices.is_empty()
    });
    batch.samples.iter().map(|sample| sample.devices.len() as i64 * STEP_SECONDS).sum()
}
