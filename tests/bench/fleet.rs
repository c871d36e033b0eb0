//! A simulated fleet of any size, with jobs that come and go, and shared GPUs on a tenth of its hosts. A batch is a function of its host and
//! its times alone.

use std::collections::BTreeMap;

use fastrand::Rng;
use gpuherd::clock::from_unix;
use gpuherd::demo::hardware::{self, A100, H100, Load};
use gpuherd::telemetry::HOUR;
use gpuherd_protocol::{Batch, Holder, Host, Metric, Sample, Tags, Workload};

pub const GPUS_PER_HOST: u64 = 8;
pub const INTERVAL_SECONDS: i64 = 10;
const CLUSTERS: u64 = 10;
const TEAMS: u64 = 50;
const USERS: u64 = 5_000;

#[derive(Clone, Copy)]
pub struct Fleet {
    pub hosts: u64,
}

impl Fleet {
    pub fn of(gpus: u64) -> Self {
        Self { hosts: gpus.div_ceil(GPUS_PER_HOST) }
    }

    pub fn gpus(self) -> u64 {
        self.hosts * GPUS_PER_HOST
    }
}

fn rng(keys: [u64; 3]) -> Rng {
    let stir = |seed: u64, key: u64| Rng::with_seed(seed ^ key).u64(..);
    Rng::with_seed(keys.into_iter().fold(0, stir))
}

/// A host misses one period of five minutes in a hundred.
pub fn is_silent(host: u64, time: i64) -> bool {
    rng([host, ((time - 1) / 300).cast_unsigned(), 3]).u8(..100) == 0
}

/// Each span is a sample's end and its length.
pub fn batch(host: u64, spans: impl IntoIterator<Item = (i64, u32)>) -> Batch {
    let model = if host.is_multiple_of(3) { &A100 } else { &H100 };
    let device = |index: u64| {
        model.device(format!("GPU-be9c0000-0000-4000-8000-{host:08x}{index:04x}"), index as u16)
    };
    let devices = Vec::from_iter((0..GPUS_PER_HOST).map(device));
    let (mut workloads, mut samples) = (BTreeMap::new(), Vec::new());
    for (time, interval_seconds) in spans {
        let mut noise = rng([host, time.cast_unsigned(), 0]);
        let metrics = hardware::host_readings(0.3, &mut noise);
        let readings = devices.iter().map(|device| {
            let (number, load) = job(host, device.index.into(), time).unzip();
            let shares: &[_] = if host % 10 == 4 { &[Some(0.75), Some(0.25)] } else { &[None] };
            let holder = |(number, &share): (u64, &Option<f64>)| Holder {
                workload: workloads.entry(number).or_insert_with(|| workload(number)).id.clone(),
                share,
                ..Holder::default()
            };
            let numbers = std::iter::successors(number, |own| Some(own.wrapping_add(1)));
            let (holders, load) =
                (numbers.zip(shares).map(holder).collect(), load.unwrap_or_default());
            let mut own = model.sample(&device.uuid, holders, load, interval_seconds, &mut noise);
            // A GPU counts its energy apart from its power, so the one does not give the other away.
            let joules = own
                .metrics
                .get(Metric::Energy)
                .map(|joules| (joules * (0.98 + 0.04 * noise.f64())).round());
            own.metrics.set(Metric::Energy, joules);
            own.metrics.set(Metric::RetiredPages, 0.0);
            own
        });
        samples.push(Sample {
            unread: Vec::new(),
            time: from_unix(time),
            interval_seconds,
            metrics,
            devices: readings.collect(),
        });
    }
    let tags = tags([
        ("cluster", format!("cluster-{}", host % CLUSTERS)),
        ("provider", "aws".into()),
        ("rack", format!("rack-{}", host / 8)),
    ]);
    let name = format!("simulated-{host:05}");
    let host = Host { id: name.clone(), name, tags, ..Host::default() };
    Batch { host, devices, workloads: workloads.into_values().collect(), samples }
}

/// Jobs take 1 to 8 GPUs for 10 minutes to 8 hours. A fifth of the time is free, and jobs are idle
/// for a sixth of theirs.
fn job(host: u64, gpu: u64, time: i64) -> Option<(u64, Load)> {
    let slot = gpu >> (host % 4);
    let mut of_slot = rng([host, slot, 1]);
    let turn = (time + of_slot.i64(0..8 * HOUR)) / of_slot.i64(600..8 * HOUR);
    let mut of_job = rng([host, slot, turn.cast_unsigned()]);
    let number = of_job.u64(..);
    let waiting = rng([number, (time / 300).cast_unsigned(), 2]).u8(..6) == 0;
    let busy = 0.3 + 0.7 * of_job.f64();
    let busy = if waiting { 0.0 } else { busy };
    let load = Load { busy, sm_share: of_job.f64(), memory: of_job.f64(), badly_cooled: false };
    (of_job.u8(..5) > 0).then_some((number, load))
}

fn workload(number: u64) -> Workload {
    let user = number % USERS;
    Workload {
        id: format!("{number:016x}"),
        kind: "pod".into(),
        name: format!("job-{:06x}", number >> 40),
        tags: tags([("team", format!("team-{}", user % TEAMS)), ("user", format!("user-{user}"))]),
    }
}

fn tags<const N: usize>(pairs: [(&str, String); N]) -> Tags {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
