//! Alibaba's openb trace through the planner, by the protocol of Weng et al. (USENIX ATC 2023): pods arrive
//! one at a time and never leave, until they have asked for 130% of the GPUs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use gpuherd_protocol::scheduling::{Class, Settings, Team};
use gpuherd_scheduler::{
    Fraction, GpuSet, Host, Job, Knowledge, Mix, Planner, PoolName, Resources, Shape, Site,
    Snapshot, WHOLE,
};

use crate::Report;

const SEEDS: std::ops::RangeInclusive<u64> = 42..=51;
const DEMAND_PERCENT: u64 = 130;
const LISTS: [(&str, Option<f64>); 3] =
    [("default", Some(95.3)), ("gpushare60", None), ("multigpu30", None)];

/// What a host has left, by books kept apart from the planner's.
struct Left {
    gpus: Vec<u32>,
    resources: Resources,
}

pub fn measure(folder: &Path, report: &mut Report) -> Result<()> {
    println!("Packing the openb trace, over {} seeds", SEEDS.count());
    let hosts = Vec::from_iter(
        rows(&folder.join("openb_node_list_gpu_node.csv"), ["cpu_milli", "memory_mib", "gpu"])?
            .into_iter()
            .map(host),
    );
    for (list, least) in LISTS {
        let columns = ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli"];
        let pods = Vec::from_iter(
            rows(&folder.join(format!("openb_pod_list_{list}.csv")), columns)?.into_iter().map(pod),
        );
        let started = Instant::now();
        let each = SEEDS.map(|seed| replay(&hosts, &pods, seed)).collect::<Result<Vec<_>>>()?;
        let (percents, arrivals) =
            (each.iter().map(|own| own.0), each.iter().map(|own| own.1).sum::<usize>());
        report.at_least(
            &format!("{list}: allocated, mean"),
            percents.clone().sum::<f64>() / each.len() as f64,
            "%",
            least,
        );
        report.at_least(
            &format!("{list}: allocated, worst seed"),
            percents.fold(100.0, f64::min),
            "%",
            None,
        );
        report.line(
            &format!("{list}: a pod"),
            started.elapsed().as_secs_f64() * 1e3 / arrivals as f64,
            "ms",
            None,
        );
    }
    Ok(())
}

fn rows<const N: usize>(path: &Path, columns: [&str; N]) -> Result<Vec<[u64; N]>> {
    let mut reader =
        csv::Reader::from_path(path).with_context(|| format!("cannot read {}", path.display()))?;
    let read = |row: csv::Result<BTreeMap<String, String>>| {
        let (row, mut numbers) = (row?, [0; N]);
        for (number, column) in numbers.iter_mut().zip(columns) {
            *number = row.get(column).with_context(|| format!("no column {column}"))?.parse()?;
        }
        Ok(numbers)
    };
    reader.deserialize().map(read).collect()
}

fn host([milli_cpus, memory_mib, gpus]: [u64; 3]) -> Host {
    let (installed, memory_bytes) = (gpus as u32, Some(memory_mib << 20));
    Host {
        installed,
        usable: GpuSet::first(installed),
        milli_cpus: Some(milli_cpus),
        memory_bytes,
        ..Host::default()
    }
}

fn pod([milli_cpus, memory_mib, gpus, thousandths]: [u64; 4]) -> Arc<Shape> {
    let fraction = Fraction { thousandths: thousandths as u32, ..Fraction::default() };
    Arc::new(Shape {
        resources: Resources { milli_cpus, memory_bytes: memory_mib << 20 },
        fraction: (gpus == 1 && fraction.thousandths < WHOLE).then_some(fraction),
        ..Shape::new(Class::Elastic, 1, gpus as u32)
    })
}

fn size(pod: &Shape) -> u64 {
    u64::from(pod.gpus_per_host * pod.thousandths())
}

/// The percentage of the GPUs that is allocated in the end, and how many pods arrived.
fn replay(hosts: &[Host], pods: &[Arc<Shape>], seed: u64) -> Result<(f64, usize)> {
    let (mut rng, mut hosts, mut shuffled) = (Rng::with_seed(seed), hosts.to_vec(), pods.to_vec());
    rng.shuffle(&mut hosts);
    rng.shuffle(&mut shuffled);
    let capacity: u64 = hosts.iter().map(|host| u64::from(host.installed * WHOLE)).sum();
    let mut books = Vec::from_iter(hosts.iter().map(Left::of));
    // No pod in these lists names a model, so all hosts are one pool.
    let team = Team { weight: 1, ..Team::default() };
    let site =
        Arc::new(Site::new(Settings::default(), vec![PoolName::default()], hosts, vec![team]));
    let mut planner =
        Planner::new(Snapshot { site, jobs: Vec::new(), recent_use: Vec::new(), time: 0 });
    planner.knowledge =
        Arc::new(Knowledge { mix: Mix::of(pods.iter().map(|pod| &**pod)), ..Knowledge::default() });

    let draws = std::iter::repeat_with(|| Arc::clone(&pods[rng.usize(..pods.len())]));
    let (mut asked, mut allocated, mut arrivals) = (0, 0, 0);
    for (id, pod) in (1..).zip(shuffled.into_iter().chain(draws)) {
        asked += size(&pod);
        if asked * 100 > capacity * DEMAND_PERCENT {
            break;
        }
        arrivals += 1;
        planner.submit(Job::new(id, 0, Arc::clone(&pod), 0));
        planner.plan(0);
        match planner.job(id).and_then(|job| job.status.parts.first()) {
            Some(part) => {
                books[part.host].take(&pod, part.gpus).context("a host is overbooked")?;
                allocated += size(&pod);
            }
            None => {
                ensure!(
                    !books.iter().any(|left| left.holds(&pod)),
                    "a pod that fits was turned away: {pod:?}"
                );
                planner.release(id);
            }
        }
    }
    Ok((100.0 * allocated as f64 / capacity as f64, arrivals))
}

impl Left {
    fn of(host: &Host) -> Self {
        let resources = Resources {
            milli_cpus: host.milli_cpus.unwrap_or(0),
            memory_bytes: host.memory_bytes.unwrap_or(0),
        };
        Self { gpus: vec![WHOLE; host.installed as usize], resources }
    }

    fn holds(&self, pod: &Shape) -> bool {
        self.gpus.iter().filter(|&&left| left >= pod.thousandths()).count()
            >= pod.gpus_per_host as usize
            && pod.resources.milli_cpus <= self.resources.milli_cpus
            && pod.resources.memory_bytes <= self.resources.memory_bytes
    }

    fn take(&mut self, pod: &Shape, gpus: GpuSet) -> Option<()> {
        for place in gpus.places() {
            self.gpus[place] = self.gpus[place].checked_sub(pod.thousandths())?;
        }
        self.resources = Resources {
            milli_cpus: self.resources.milli_cpus.checked_sub(pod.resources.milli_cpus)?,
            memory_bytes: self.resources.memory_bytes.checked_sub(pod.resources.memory_bytes)?,
        };
        (gpus.len() == pod.gpus_per_host).then_some(())
    }
}
