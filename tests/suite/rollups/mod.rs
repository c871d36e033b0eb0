//! The property that everything rests on: whatever the order of arrival, the rollups give what a
//! naive sum of the samples gives.

mod naive;
mod random;

use std::cell::Cell;
use std::collections::BTreeSet;

use fastrand::Rng;
use gpuherd::accounts::OrganisationId;
use gpuherd::clock::from_unix;
use gpuherd::cost::prices::{self, NewPrice};
use gpuherd::fleet::{self, Derived, Figures, Filter, Fleet, Grouping, Measure, Page, Question};
use gpuherd::ingest;
use gpuherd::telemetry::{DAY, Entry, HOUR, Store, Window, compaction, rebuild, samples};
use gpuherd_protocol::{Batch, Metric};

use self::naive::{Part, Sums};
use crate::fixtures::{Lab, block_on, close};

/// 2026-03-01T06:00:00Z, where buckets of all levels meet. The samples lie around it.
const EDGE: i64 = 1_772_344_800;
const PRICE_CHANGE: i64 = EDGE + HOUR;
const SEEDS: std::ops::Range<u64> = 0..16;

#[test]
fn rollups_equal_a_naive_sum_of_the_samples() {
    block_on(async {
        let lab = Lab::open(EDGE).await;
        for seed in SEEDS {
            // Earlier seeds' data stays, so this also shows that organisations are kept apart.
            scenario(&lab, lab.new_organisation().await, seed).await;
        }
        lab.close().await;
    });
}

#[test]
fn two_replicas_that_compact_while_samples_come_late_and_twice_keep_each_once() {
    block_on(async {
        let lab = Lab::open(EDGE + 7 * HOUR).await;
        let other =
            Store::open(lab.store.pool.clone(), lab.store.clock.clone(), lab.store.retention)
                .await
                .unwrap();
        for seed in 0..3 {
            let (rng, organisation) = (&mut Rng::with_seed(seed), lab.new_organisation().await);
            let price = NewPrice { per_gpu_hour: Some(2.0), ..NewPrice::default() };
            prices::create(&lab.store.pool, organisation, price, from_unix(0)).await.unwrap();
            let (batches, sending) =
                (random::deliveries(rng, EDGE - HOUR, EDGE + HOUR / 2), Cell::new(2));
            let send = async |store| {
                let mut accepted = 0;
                for batch in &batches {
                    accepted += ingest::accept(store, organisation, batch.clone())
                        .await
                        .unwrap()
                        .accepted_samples;
                }
                sending.set(sending.get() - 1);
                accepted
            };
            let tidy = async |store| {
                rebuild::catch_up(store).await.unwrap();
                compaction::catch_up(store).await.unwrap();
            };
            let keep_tidying = async |store| {
                while sending.get() > 0 {
                    tidy(store).await;
                }
            };
            let (first, second, (), ()) = tokio::join!(
                send(&lab.store),
                send(&other),
                keep_tidying(&lab.store),
                keep_tidying(&other)
            );
            let stored = stored(&other, organisation).await;
            tidy(&other).await;

            let each = batches
                .iter()
                .flat_map(|batch| batch.samples.iter().map(|own| (&batch.host.id, own.time)));
            assert_eq!(
                [first + second, stored.len()],
                [BTreeSet::from_iter(each).len(); 2],
                "seed {seed}"
            );
            let logged =
                sqlx::query_scalar::<_, i64>("SELECT count(*) FROM samples").fetch_one(&other.pool);
            assert_eq!(
                (logged.await.unwrap(), self::stored(&other, organisation).await),
                (0, stored)
            );
            for _ in 0..4 {
                compare(&lab.store, organisation, &batches, rng).await;
            }
        }
        lab.close().await;
    });
}

async fn stored(store: &Store, organisation: OrganisationId) -> Vec<(Entry, u32)> {
    let mut all = Vec::new();
    for (host, hour) in
        samples::host_hours(store, organisation, 0, Window { from: 0, to: i64::MAX }).await.unwrap()
    {
        all.extend(samples::of_host(store, organisation, host, hour).await.unwrap());
    }
    all
}

async fn scenario(lab: &Lab, organisation: OrganisationId, seed: u64) {
    println!("seed {seed}");
    let (store, rng) = (&lab.store, &mut Rng::with_seed(seed));
    for (per_gpu_hour, from) in [(2.0, None), (3.0, Some(from_unix(PRICE_CHANGE)))] {
        let price = NewPrice { per_gpu_hour: Some(per_gpu_hour), from, ..NewPrice::default() };
        prices::create(&store.pool, organisation, price, from_unix(0)).await.unwrap();
    }
    let batches = random::deliveries(rng, EDGE - HOUR, EDGE + 3 * HOUR / 2);
    // The last tenth comes late: after the buckets have closed, or after their minutes are gone.
    let late_from = batches.len() * 9 / 10;
    let lateness = [HOUR, 7 * HOUR, 5 * DAY][seed as usize % 3];
    let mut now = EDGE - HOUR;
    for (at, batch) in batches.iter().enumerate() {
        now = batch.samples.iter().map(|sample| sample.time.timestamp()).fold(now, i64::max);
        now += if at == late_from { lateness } else { 0 };
        lab.set_time(now);
        ingest::accept(store, organisation, batch.clone()).await.unwrap();
        if rng.u8(..8) == 0 {
            rebuild::catch_up(store).await.unwrap();
            compaction::catch_up(store).await.unwrap();
            compare(store, organisation, &batches[..=at], rng).await;
        }
    }
    rebuild::catch_up(store).await.unwrap();
    for _ in 0..8 {
        compare(store, organisation, &batches, rng).await;
    }
}

/// One random query, against the naive answer.
async fn compare(store: &Store, organisation: OrganisationId, sent: &[Batch], rng: &mut Rng) {
    let mut edge = |sign: i64| match rng.u8(..3) {
        0 => EDGE + sign * 7 * HOUR,
        1 => EDGE + sign * HOUR,
        _ => EDGE + sign * rng.i64(1..2 * HOUR),
    };
    let (from, to) = (Some(from_unix(edge(-1))), Some(from_unix(edge(1))));
    let window = fleet::window(store, from, to).unwrap();
    let tags = ["team:a", "team:b", "cluster:east"].into_iter().filter(|_| rng.u8(..4) == 0);
    let tags = Vec::from_iter(tags);
    let filter = Filter::parse(tags.iter().copied()).unwrap();
    let groupings =
        [Grouping::Host, Grouping::Device, Grouping::tag("team"), Grouping::tag("cluster")];
    let grouping = rng.choice(groupings).unwrap();
    let query = Question { filter, grouping, measures: Measure::all().collect() };
    let context = format!("{window:?}, {tags:?}, {:?}", query.grouping);

    let mut parts = naive::parts(sent);
    parts.retain(|part| window.from < part.time && part.time <= window.to && part.matches(&tags));
    let fleet = Fleet::open(store, organisation.admins()).await.unwrap();
    let answer = fleet.answer(window, query.clone()).await.unwrap();
    assert_figures(&answer.figures(), &Sums::of(&parts), &context);

    let measures = [Metric::Power.into(), Derived::ActiveDevices.into()];
    let series = fleet.trend(window, &query.filter, &measures).await.unwrap();
    // Without a count of devices, it is drawn from the merged rows.
    let merged = fleet.trend(window, &query.filter, &measures[..1]).await.unwrap();
    assert_eq!(merged.graphs[0].lines[0].values, series.graphs[0].lines[0].values, "{context}");
    let mut start = window.from;
    for (point, end) in series.times.iter().map(|time| time.timestamp()).enumerate() {
        let own = Vec::from_iter(parts.iter().filter(|p| start < p.time && p.time <= end).cloned());
        let active = (!own.is_empty()).then(|| Sums::of(&own).devices[2].into());
        for (graph, expected) in
            series.graphs.iter().zip([naive::mean(&own, Metric::Power), active])
        {
            let drawn = graph.lines[0].values[point];
            let agree =
                drawn.zip(expected).map_or(drawn == expected, |(a, b)| (a - b).abs() < 1e-3);
            assert!(agree, "{} at {end} is {drawn:?}, not {expected:?}: {context}", graph.metric);
        }
        start = end;
    }
    assert_eq!(start, window.to, "{context}");

    let name = |part: &Part| match &query.grouping {
        Grouping::Host => Some(part.host.clone()),
        Grouping::Device => Some(part.uuid.clone()),
        Grouping::Tag(key) => part.tags.get(key).cloned(),
        Grouping::Whole | Grouping::Workload => unreachable!(),
    };
    for row in answer.table(&Page::first(100)).unwrap().rows {
        let own = Vec::from_iter(parts.extract_if(.., |part| name(part) == row.name));
        let context = format!("{context}, row {:?}", row.name);
        assert!(!own.is_empty(), "{context}");
        assert_figures(&row.figures, &Sums::of(&own), &context);
        for metric in [Metric::GraphicsActivity, Metric::Power, Metric::CpuTotal] {
            let (mean, expected) = (row.figures.metrics.get(metric), naive::mean(&own, metric));
            let agree = mean.zip(expected).map_or(mean == expected, |(a, b)| close(a, b));
            assert!(agree, "{metric:?} is {mean:?}, not {expected:?}: {context}");
        }
    }
    assert!(parts.is_empty(), "some parts are in no row: {context}");
}

fn assert_figures(figures: &Figures, expected: &Sums, context: &str) {
    let Figures { gpu_hours: hours, cost, devices, .. } = figures;
    let by_state = [hours.active, hours.idle, hours.unknown, hours.unallocated];
    let costs = [cost.active, cost.idle, cost.unknown, cost.unallocated].map(Option::unwrap);
    let pairs = (by_state
        .into_iter()
        .zip(expected.hours)
        .chain(costs.into_iter().zip(expected.cost)))
    .chain([(hours.effective, expected.effective), (hours.total, expected.hours.iter().sum())]);
    for (actual, wanted) in pairs {
        assert!(close(actual, wanted), "{figures:?} is not {expected:?}: {context}");
    }
    let counts = [devices.total, devices.allocated, devices.active, devices.effective];
    assert_eq!(counts, expected.devices, "{context}");
}
