//! Samples that another system recorded.

use gpuherd_protocol::history::{
    Coverage, CoverageQuestion, CoveredTime, DEVICES_ASKED, HistoryLimits, HistoryReceipt,
    SECONDS_ASKED,
};
use gpuherd_protocol::{Batch, Sample};

use super::validate;
use crate::accounts::OrganisationId;
use crate::clock::from_unix;
use crate::error::{Result, check_text, require};
use crate::gate::Slot;
use crate::telemetry::coverage::{self, LIVE_SECONDS, Sources};
use crate::telemetry::{Store, Window, history};

pub fn limits(store: &Store) -> HistoryLimits {
    let now = store.clock.unix();
    HistoryLimits {
        oldest: from_unix(now - store.retention.sample_seconds()),
        newest: from_unix(now - LIVE_SECONDS),
        sample_retention_days: store.retention.sample_days,
    }
}

pub async fn coverage(
    store: &Store,
    organisation: OrganisationId,
    CoverageQuestion { from, to, devices }: CoverageQuestion,
) -> Result<Coverage> {
    let window = Window { from: from.timestamp(), to: to.timestamp() };
    require!(
        (0..=SECONDS_ASKED).contains(&(window.to - window.from)),
        "to: is before `from`, or over a day after it; ask for a day at a time"
    );
    require!(
        devices.len() <= DEVICES_ASKED,
        "devices: are too many; ask for {DEVICES_ASKED} at a time"
    );
    for (at, uuid) in devices.iter().enumerate() {
        check_text(format_args!("devices[{at}]"), uuid)?;
    }
    let known =
        coverage::of_uuids(&store.pool, organisation, &devices, window, Sources::AgentsAndImports);
    let covered = |own: &Window| CoveredTime { from: from_unix(own.from), to: from_unix(own.to) };
    let devices = known.await?.into_iter();
    let devices =
        devices.map(|(uuid, times)| (uuid, times.windows().iter().map(covered).collect()));
    Ok(Coverage { devices: devices.collect() })
}

/// Returns only once what was not known yet is committed.
pub async fn accept(
    store: &Store,
    organisation: OrganisationId,
    mut batch: Batch,
) -> Result<HistoryReceipt> {
    validate::batch(&batch, store.clock.unix())?;
    batch.samples.sort_by_key(|sample| sample.time);
    let start = |sample: &Sample| sample.time.timestamp() - i64::from(sample.interval_seconds);
    require!(
        batch.samples.windows(2).all(|pair| pair[0].time.timestamp() <= start(&pair[1])),
        "samples: some overlap; in history, each must begin no sooner than the last has ended"
    );
    super::make_tags_filterable(&mut batch);

    let timely = store.oldest_kept()..=store.clock.unix() - LIVE_SECONDS;
    let untimely =
        batch.samples.extract_if(.., |sample| !timely.contains(&sample.time.timestamp()));
    let untimely_gpu_seconds =
        untimely.map(|own| i64::from(own.interval_seconds) * own.devices.len() as i64).sum();
    if batch.samples.is_empty() {
        return Ok(HistoryReceipt { untimely_gpu_seconds, ..HistoryReceipt::default() });
    }
    let place = history::place(store, organisation, &batch.host.id).await?;
    let (entries, dropped_readings) =
        super::entries(store, organisation, &batch, place, &mut Slot::default()).await?;
    let receipt = history::append(store, organisation, place, &batch.host, entries).await?;
    Ok(HistoryReceipt { untimely_gpu_seconds, dropped_readings, ..receipt })
}
