//! An unruly little fleet: clocks step, samples overlap, readings go missing, holders share, tags
//! change, and batches arrive twice and out of order.

use fastrand::Rng;
use gpuherd::clock::from_unix;
use gpuherd_protocol::{
    Batch, Device, DeviceSample, Holder, Host, Metric, Readings, Sample, Slice, Tags, Workload,
};

const WORKLOADS: [&str; 3] = ["w0", "w1", "w2"];

/// In the order of arrival.
pub fn deliveries(rng: &mut Rng, from: i64, to: i64) -> Vec<Batch> {
    let mut due = Vec::new();
    for host in 0..3 {
        let mut time = from;
        while time < to {
            let mut spans = Vec::new();
            for _ in 0..rng.u8(1..8) {
                let seconds = rng.choice([1, 10, 60, 137, 300, 300]).unwrap();
                time += match rng.u8(..10) {
                    0 => rng.i64(-200..seconds.into()),
                    1 => rng.i64(300..1_200),
                    2 => 60 - time % 60,
                    _ => seconds.into(),
                };
                spans.push((time, seconds));
            }
            rng.shuffle(&mut spans);
            // A second copy has other readings, which must lose to whichever arrives first.
            for _ in 0..if rng.u8(..5) == 0 { 2 } else { 1 } {
                let delay = rng.choice([0, 0, 400, 3_000, 20_000]).unwrap();
                due.push((time + rng.i64(0..=delay), batch(rng, host, &spans)));
            }
        }
    }
    due.sort_by_key(|&(arrival, _)| arrival);
    due.into_iter().map(|(_, batch)| batch).collect()
}

fn batch(rng: &mut Rng, host: u8, spans: &[(i64, u32)]) -> Batch {
    let name = format!("host-{host}");
    // The second GPU now and then turns out to be one that moves between hosts.
    let uuids =
        [format!("{name}/0"), if rng.u8(..6) == 0 { "roving".into() } else { format!("{name}/1") }];
    let device = |(index, uuid): (u16, &String)| Device {
        uuid: uuid.clone(),
        index,
        model: "X".into(),
        ..Device::default()
    };
    let samples = spans.iter().map(|&(time, interval_seconds)| Sample {
        unread: Vec::new(),
        time: from_unix(time),
        interval_seconds,
        metrics: readings(rng, &[Metric::CpuTotal]),
        devices: uuids[..rng.usize(1..6).min(2)].iter().map(|id| device_sample(rng, id)).collect(),
    });
    let samples = samples.collect();
    // The last workload is named by holders and never described.
    let workloads = WORKLOADS[..2].iter().map(|&id| Workload {
        id: id.into(),
        kind: "pod".into(),
        name: id.into(),
        tags: tags(rng),
    });
    Batch {
        workloads: workloads.collect(),
        host: Host { id: name.clone(), name, tags: tags(rng), ..Host::default() },
        devices: (0..).zip(&uuids).map(device).collect(),
        samples,
    }
}

fn tags(rng: &mut Rng) -> Tags {
    let choices = [("team", ["a", "b"]), ("cluster", ["east", "west"])];
    let some = |(key, values): (&str, [&str; 2])| {
        Some((key.into(), (*values.get(rng.usize(..3))?).into()))
    };
    choices.into_iter().filter_map(some).collect()
}

const ENGINES: [Metric; 3] =
    [Metric::GraphicsActivity, Metric::EncoderActivity, Metric::SmActivity];

fn device_sample(rng: &mut Rng, uuid: &str) -> DeviceSample {
    let slice = |rng: &mut Rng, sevenths: f64| Slice {
        share: sevenths / 7.0,
        holders: holders(rng, false),
        metrics: readings(rng, &ENGINES),
        ..Slice::default()
    };
    DeviceSample {
        uuid: uuid.into(),
        slices: if rng.u8(..6) == 0 { vec![slice(rng, 3.0), slice(rng, 2.0)] } else { Vec::new() },
        holders: holders(rng, true),
        metrics: readings(rng, &[&ENGINES[..], &[Metric::Power]].concat()),
        ..DeviceSample::default()
    }
}

fn holders(rng: &mut Rng, with_shares: bool) -> Vec<Holder> {
    let mut holders = Vec::new();
    for workload in WORKLOADS {
        let share = rng.choice([None, Some(0.125), Some(0.25), Some(0.5)]).unwrap();
        let holder = Holder {
            workload: workload.into(),
            share: share.filter(|_| with_shares),
            ..Holder::default()
        };
        holders.extend((rng.u8(..5) < 2).then_some(holder));
    }
    holders
}

/// Values are whole tenths, so that storing them rounds nothing.
fn readings(rng: &mut Rng, metrics: &[Metric]) -> Readings {
    let mut reading = |&metric: &Metric| {
        let value = match rng.u8(..10) {
            0 | 1 => return None,
            2 => -1.0,
            3..=5 => 0.0,
            6 => rng.choice([0.9, 1.0]).unwrap(),
            _ => f64::from(rng.u32(..=1_000)) / 10.0,
        };
        Some((metric, value))
    };
    metrics.iter().filter_map(&mut reading).collect()
}
