//! The simulated organisation: 600 GPUs in four clusters, six teams, and what is wrong with it.

use std::collections::BTreeMap;

use gpuherd_protocol::{
    Batch, Cause, Device, DeviceSample, Holder, Host, Metric, Sample, Slice, Tags, Workload, Xid,
};

use super::hardware::{self, A100, H100, L40S, Load, Model, SLICES};
use super::jobs::{Habit, Job, load_of_allocation, mix};
use crate::allocations::bookings::Booking;
use crate::clock::from_unix;
use crate::telemetry::{DAY, HOUR, Window};

/// Something to find in the demo, and the page that shows it.
pub struct Story {
    pub title: &'static str,
    pub text: &'static str,
    pub link: &'static str,
}

pub const STORIES: [Story; 6] = [
    Story {
        title: "A forgotten notebook",
        text: "It holds eight H100s and has run nothing all week.",
        link: "/workloads?tag=service:jupyter&sort=idle_cost",
    },
    Story {
        title: "A starved data loader",
        text: "The CPUs are full while the GPUs wait for input.",
        link: "/fleet?by=host&tag=service:train-video&view=performance&graph=cpu_total_percent",
    },
    Story {
        title: "A hot host",
        text: "east-h100-07 runs far hotter than its neighbours, throttles, and logs Xids.",
        link: "/fleet?by=host&view=performance&graph=temperature_celsius&sort=temperature_celsius",
    },
    Story {
        title: "One team queues, another idles",
        text: "Jobs of llm wait for hours while the H100s of research stand free.",
        link: "/fleet?tag=cluster:east&group=team&graph=usage_percent&sort=usage_percent",
    },
    Story {
        title: "Lent, and taken back",
        text: "In north, llm borrows what research leaves idle, until research needs it.",
        link: "/scheduler?window=6h",
    },
    Story {
        title: "A GPU fails",
        text: "On north-h100-05 it is cordoned, its job moves, and the one on call is told.",
        link: "/recommendations/actions",
    },
];

/// The cluster that runs Kubernetes.
pub const EAST: &str = "east";
const POD: &str = "pod";
const SLURM_JOB: &str = "slurm_job";
const HOT_HOST: &str = "east-h100-07";
/// One of its GPUs lags behind the rest of each job.
const STRAGGLER: (&str, u16) = ("east-h100-03", 5);
/// One of its GPUs logs a hardware fault every four hours.
const FAILING: (&str, u16) = ("north-h100-05", 3);
/// Down for three hours of every two days.
const FLAKY_HOST: &str = "lab-l40s-26";

struct Cluster {
    host_prefix: &'static str,
    model: &'static Model,
    gpus_per_host: u16,
    workload_kind: &'static str,
    tags: [(&'static str, &'static str); 5],
    /// So many hosts of this team, used this way.
    hosts: &'static [(usize, &'static str, Habit)],
}

static CLUSTERS: [Cluster; 4] = [
    Cluster {
        host_prefix: "east-h100",
        model: &H100,
        gpus_per_host: 8,
        workload_kind: POD,
        tags: [
            ("cluster", EAST),
            ("provider", "aws"),
            ("region", "us-east-1"),
            ("instance_type", "p5.48xlarge"),
            ("env", "training"),
        ],
        hosts: &[
            (15, "llm", Habit::Queueing),
            (3, "vision", Habit::Starved),
            (4, "vision", Habit::Training),
            (5, "research", Habit::Hoarded),
            (1, "research", Habit::ForgottenNotebook),
        ],
    },
    Cluster {
        host_prefix: "west-a100",
        model: &A100,
        gpus_per_host: 8,
        workload_kind: SLURM_JOB,
        tags: [
            ("cluster", "west"),
            ("provider", "gcp"),
            ("region", "us-west1"),
            ("instance_type", "a2-ultragpu-8g"),
            ("env", "training"),
        ],
        hosts: &[
            (6, "vision", Habit::Training),
            (7, "speech", Habit::Training),
            (6, "recsys", Habit::Training),
            (1, "recsys", Habit::Sliced),
        ],
    },
    Cluster {
        host_prefix: "lab-l40s",
        model: &L40S,
        gpus_per_host: 4,
        workload_kind: "container",
        tags: [
            ("cluster", "lab"),
            ("provider", "on-premises"),
            ("data_center", "dc-1"),
            ("instance_type", "2U, four cards"),
            ("env", "production"),
        ],
        hosts: &[
            (18, "inference", Habit::Serving),
            (6, "research", Habit::Notebooks),
            (6, "speech", Habit::Training),
        ],
    },
    Cluster {
        host_prefix: "north-h100",
        model: &H100,
        gpus_per_host: 8,
        workload_kind: "allocation",
        tags: [
            ("cluster", super::sharing::CLUSTER),
            ("provider", "azure"),
            ("region", "northeurope"),
            ("instance_type", "ND96isr_H100_v5"),
            ("env", "training"),
        ],
        hosts: &[(12, "", Habit::Scheduled)],
    },
];

pub struct SimulatedHost {
    pub name: String,
    seed: u64,
    rack: usize,
    cluster: &'static Cluster,
    team: &'static str,
    habit: Habit,
}

pub fn hosts() -> Vec<SimulatedHost> {
    let mut hosts = Vec::new();
    for cluster in &CLUSTERS {
        let uses =
            cluster.hosts.iter().flat_map(|&(count, team, habit)| vec![(team, habit); count]);
        for (at, (team, habit)) in uses.enumerate() {
            let name = format!("{}-{:02}", cluster.host_prefix, at + 1);
            let seed = mix(1, hosts.len() as u64);
            hosts.push(SimulatedHost { name, seed, rack: at / 4 + 1, cluster, team, habit });
        }
    }
    hosts
}

impl SimulatedHost {
    pub fn id(&self) -> String {
        format!("simulated-{}", self.name)
    }

    pub fn is_scheduled(&self) -> bool {
        self.habit == Habit::Scheduled
    }

    pub fn runs_pods(&self) -> bool {
        self.cluster.workload_kind == POD
    }

    pub fn gpus(&self) -> u16 {
        self.cluster.gpus_per_host
    }

    /// One for each GPU that is held then.
    pub fn jobs(&self, time: i64) -> impl Iterator<Item = (Job, Workload)> {
        let jobs = (0..self.gpus()).filter_map(move |gpu| self.habit.job(self.seed, gpu, time));
        jobs.map(|job| {
            let workload = self.workload(&job, job.number);
            (job, workload)
        })
    }

    /// The window's edges must be multiples of the interval.
    pub fn batch(&self, window: Window, interval_seconds: i64, booked: &[Booking]) -> Batch {
        let rack = format!("r{}", self.rack);
        // The Slurm cluster is shared, so its jobs get their teams from the rules.
        let owned = self.cluster.workload_kind != SLURM_JOB && !self.is_scheduled();
        let own = [("rack", &*rack)].into_iter().chain(owned.then_some(("team", self.team)));
        let is_neglected = self.habit == Habit::Notebooks;
        let host = Host {
            id: self.id(),
            managed_by: match self.cluster.workload_kind {
                POD => Some("kubernetes".into()),
                SLURM_JOB => Some("slurm".into()),
                _ => None,
            },
            name: self.name.clone(),
            tags: tags(self.cluster.tags.into_iter().chain(own)),
            driver_version: Some(if is_neglected { "525.147.05" } else { "580.95.05" }.into()),
            advice: Vec::from_iter(is_neglected.then(|| {
                Cause::KernelLogUnreadable.problem(
                    "cannot read /dev/kmsg (simulated), so Xids have no text; run the agent as root",
                )
            })),
            agent_version: Some(env!("CARGO_PKG_VERSION").into()),
            ..Host::default()
        };
        let device = |index| {
            let uuid = format!("GPU-51a00000-0000-4000-8000-{:012x}", mix(self.seed, index) >> 16);
            self.cluster.model.device(uuid, index as u16)
        };
        let devices = (0..self.cluster.gpus_per_host.into()).map(device).collect();
        let mut batch = Batch { host, devices, ..Batch::default() };
        let mut workloads = BTreeMap::new();
        for time in (window.from..=window.to).step_by(interval_seconds as usize).skip(1) {
            if self.name != FLAKY_HOST || (time - 1) % (2 * DAY) >= 3 * HOUR {
                let sample =
                    self.sample(&batch, booked, time, interval_seconds as u32, &mut workloads);
                batch.samples.push(sample);
            }
        }
        batch.workloads = workloads.into_values().collect();
        batch
    }

    fn sample(
        &self,
        batch: &Batch,
        booked: &[Booking],
        time: i64,
        interval_seconds: u32,
        workloads: &mut BTreeMap<u64, Workload>,
    ) -> Sample {
        let mut rng = fastrand::Rng::with_seed(mix(self.seed, time.cast_unsigned()));
        let shares: &[_] =
            if self.habit == Habit::Serving { &[Some(0.75), Some(0.25)] } else { &[None] };
        let mut busy = 0.0;
        let mut devices = Vec::new();
        for device in &batch.devices {
            if self.habit == Habit::Sliced {
                let (slices, load) = self.slices(device, time, workloads);
                let whole = A100.sample(&device.uuid, Vec::new(), load, interval_seconds, &mut rng);
                devices.push(DeviceSample { slices, ..whole });
                continue;
            }
            let job = self.habit.job(self.seed, device.index, time);
            let mut holders = Vec::new();
            for (job, (part, &share)) in job.iter().cycle().zip((0..).zip(shares)) {
                let number = job.number ^ part;
                let workload =
                    workloads.entry(number).or_insert_with(|| self.workload(job, number));
                holders.push(Holder { workload: workload.id.clone(), share, ..Holder::default() });
            }
            // Ingest names an allocation as the holder, so here it has only a load.
            let booking = booked.iter().find(|own| own.covers(&device.uuid, time));
            let load = booking.map(|own| load_of_allocation(own.allocation_id));
            let load = job.map(|job| job.load).or(load).unwrap_or_default();
            let pace = if (&*self.name, device.index) == STRAGGLER { 0.55 } else { 1.0 };
            let load = Load {
                badly_cooled: self.name == HOT_HOST,
                sm_share: load.sm_share * pace,
                ..load
            };
            busy += load.busy / batch.devices.len() as f64;
            let model = self.cluster.model;
            let mut sample = model.sample(&device.uuid, holders, load, interval_seconds, &mut rng);
            if load.badly_cooled && device.index == 2 {
                add_memory_faults(&mut sample, time, interval_seconds);
            }
            if (&*self.name, device.index) == FAILING {
                let fault = (119, "Timeout waiting for RPC from GSP (simulated)");
                log_every(4 * HOUR, fault, &mut sample, time, interval_seconds);
            }
            devices.push(sample);
        }
        let cpu = if self.habit == Habit::Starved { 0.99 } else { 0.02 + 0.35 * busy };
        let metrics = hardware::host_readings(cpu, &mut rng);
        Sample { time: from_unix(time), interval_seconds, metrics, devices, unread: Vec::new() }
    }

    /// With their load together.
    fn slices(
        &self,
        gpu: &Device,
        time: i64,
        workloads: &mut BTreeMap<u64, Workload>,
    ) -> (Vec<Slice>, Load) {
        let mut all = Load::default();
        let slices = Vec::from_iter((0..SLICES.len()).map(|at| {
            let job = self.habit.job(self.seed, gpu.index * SLICES.len() as u16 + at as u16, time);
            let holder = job.as_ref().map(|job| {
                let known = workloads.entry(job.number);
                let workload = known.or_insert_with(|| self.workload(job, job.number));
                Holder { workload: workload.id.clone(), ..Holder::default() }
            });
            let (slice, own) =
                hardware::slice(&gpu.uuid, at, holder, job.map(|job| job.load).unwrap_or_default());
            (all.busy, all.memory) = (all.busy + own.busy, all.memory + own.memory);
            all.sm_share = all.sm_share.max(own.sm_share);
            slice
        }));
        (slices, all)
    }

    fn workload(&self, job: &Job, number: u64) -> Workload {
        let user = format!("{}-{}", self.team, 1 + job.number % 5);
        let (kind, account) = (self.cluster.workload_kind, format!("{}-projects", self.team));
        let owner = match kind {
            SLURM_JOB => vec![("account", &*account)],
            POD => vec![("team", self.team), ("namespace", self.team)],
            _ => vec![("team", self.team)],
        };
        let mut tags = tags(owner.into_iter().chain([("service", job.name), ("user", &user)]));
        tags.extend(job.queued_hours.map(|hours| ("queued_hours".into(), hours.to_string())));
        Workload {
            id: if kind == SLURM_JOB {
                (number >> 34).to_string()
            } else {
                format!("{number:016x}")
            },
            kind: kind.to_owned(),
            name: format!("{}-{:04x}", job.name, number as u16),
            tags,
        }
    }
}

fn add_memory_faults(sample: &mut DeviceSample, time: i64, interval_seconds: u32) {
    sample.metrics.set(Metric::RemappedRows, 3.0);
    sample.metrics.set(Metric::RepairPending, 1.0);
    log_every(5 * HOUR, (94, "Contained ECC error (simulated)"), sample, time, interval_seconds);
    sample.metrics.set(Metric::EccUncorrected, sample.xids.len() as f64);
}

fn log_every(
    seconds: i64,
    (code, message): (u16, &str),
    sample: &mut DeviceSample,
    time: i64,
    interval_seconds: u32,
) {
    let last = time - time % seconds;
    if last > time - i64::from(interval_seconds) {
        sample.xids.push(Xid { time: from_unix(last), code, message: message.into() });
        sample.metrics.set(Metric::XidErrors, 1.0);
    }
}

fn tags<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Tags {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEEK: Window = Window { from: 1_797_984_000, to: 1_797_984_000 + 7 * DAY };

    fn week_of(name: &str) -> Batch {
        hosts().iter().find(|host| host.name == name).unwrap().batch(WEEK, HOUR, &[])
    }

    fn mean(batch: &Batch, metric: Metric) -> f64 {
        let value =
            |sample: &Sample| sample.metrics.get(metric).or(sample.devices[0].metrics.get(metric));
        batch.samples.iter().filter_map(value).sum::<f64>() / batch.samples.len() as f64
    }

    fn held_share(batch: &Batch) -> f64 {
        let held = batch.samples.iter().filter(|sample| !sample.devices[0].holders.is_empty());
        held.count() as f64 / batch.samples.len() as f64
    }

    #[test]
    fn the_stories_are_in_the_data() {
        let notebook = week_of("east-h100-28");
        assert_eq!((notebook.workloads.len(), held_share(&notebook)), (1, 1.0));
        assert_eq!(mean(&notebook, Metric::GraphicsActivity), 0.0);

        let starved = week_of("east-h100-16");
        assert!(mean(&starved, Metric::CpuTotal) > 95.0);
        assert!(mean(&starved, Metric::GraphicsActivity) < 25.0);

        let (hot, neighbour) = (week_of(HOT_HOST), week_of("east-h100-08"));
        assert!(mean(&hot, Metric::Temperature) > mean(&neighbour, Metric::Temperature) + 20.0);
        assert!(mean(&hot, Metric::ThrottledByHeat) > 90.0);

        assert_eq!(held_share(&neighbour), 1.0);
        assert!(neighbour.workloads.iter().all(|job| job.tags.contains_key("queued_hours")));
        assert!(held_share(&week_of("east-h100-23")) < 0.4);
    }

    #[test]
    fn a_sample_is_the_same_in_whichever_batch_it_is_made() {
        let host = &hosts()[20];
        let last_hour = host.batch(Window { from: WEEK.to - HOUR, ..WEEK }, HOUR, &[]);
        assert_eq!(last_hour.samples.last(), host.batch(WEEK, HOUR, &[]).samples.last());
    }
}
