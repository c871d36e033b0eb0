//! Reads the whole cluster, with the same few commands however many jobs there are.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};

use super::hostlist;
use super::job::{Job, State};
use super::node::{self, Node};
use super::tools;

/// An array can have millions. The rest are seen as these start.
const MOST_PENDING_TASKS: u32 = 1_000;
const MOST_PENDING: usize = 100_000;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub cluster_name: String,
    /// Between the SIGTERM of a requeue and its SIGKILL.
    pub kill_wait_seconds: u32,
    pub books_memory: bool,
    /// Whether `squeue` has a field of that name.
    pub has_exclusive: bool,
}

#[derive(Debug, Default)]
pub struct Queue {
    /// Oldest first.
    pub jobs: Vec<Job>,
    pub omitted: u32,
}

/// What `squeue` has no named field for, of a pending job or array.
#[derive(Clone, Debug, Default)]
pub struct Extras {
    pub excluded_nodes: Vec<String>,
    /// How many of its tasks may run at once.
    pub throttle: Option<usize>,
}

pub async fn config() -> Result<Config> {
    let text = tools::run("scontrol", &["show".into(), "config".into()]).await?;
    let pairs = || text.lines().filter_map(|line| line.split_once('='));
    let value = |name: &str| {
        pairs().find(|pair| pair.0.trim() == name).and_then(|pair| pair.1.split_whitespace().next())
    };
    let header = tools::run("squeue", &["--me".into(), "--Format=Exclusive".into()]).await;
    Ok(Config {
        has_exclusive: header.is_ok_and(|text| text.contains("EXCLUSIVE")),
        cluster_name: value("ClusterName")
            .context("`scontrol show config` has no ClusterName")?
            .to_owned(),
        kill_wait_seconds: value("KillWait").and_then(|text| text.parse().ok()).unwrap_or(30),
        books_memory: value("SelectTypeParameters")
            .is_some_and(|text| text.to_uppercase().contains("MEMORY")),
    })
}

/// Those with GPUs, by name.
pub async fn nodes() -> Result<Vec<Node>> {
    let mut nodes = BTreeMap::<String, Node>::new();
    let take = |row: [&str; _]| {
        let new = Node::read(row);
        match nodes.get_mut(&new.name) {
            Some(known) => {
                known.is_open |= new.is_open;
                known.partitions.extend(new.partitions);
            }
            None if new.gpu_count() > 0 => _ = nodes.insert(new.name.clone(), new),
            None => {}
        }
        Ok(())
    };
    tools::rows("sinfo", &["--Node", "--local"], node::FIELDS, take).await?;
    Ok(nodes.into_values().collect())
}

/// One with no GPUs matters only if it takes room from others, or has a mark.
pub async fn queue(config: &Config) -> Result<Queue> {
    queue_of(config, |job| job.gpus > 0 || job.mark.is_some() || job.holds_nodes()).await
}

pub async fn queue_of(config: &Config, matters: impl Fn(&Job) -> bool) -> Result<Queue> {
    let (mut queue, mut tasks, mut pending) = (Queue::default(), HashMap::<u32, u32>::new(), 0);
    let fields = Job::fields(config.has_exclusive);
    let take = |row: [&str; _]| {
        let job = Job::read(&fields, row)?;
        if !matters(&job) {
            return Ok(());
        }
        if job.state == State::Pending && !job.is_pinned() {
            let seen = tasks.entry(job.array).or_default();
            if *seen == MOST_PENDING_TASKS || pending == MOST_PENDING {
                queue.omitted += 1;
                return Ok(());
            }
            (*seen, pending) = (*seen + 1, pending + 1);
        }
        queue.jobs.push(job);
        Ok(())
    };
    tools::rows("squeue", &["--array", "--local", "--states=all", "--sort=i"], fields, take)
        .await?;
    queue.jobs.sort_by_key(|job| (job.array, job.task));
    Ok(queue)
}

/// By the job's or the array's number. `squeue` can leave out a throttle once tasks have been split off, so
/// one that is `known` stands.
pub async fn extras(known: &HashMap<u32, Extras>) -> Result<HashMap<u32, Extras>> {
    let flags = ["--all", "--local", "--noheader", "--states=PENDING", "--format=%F %K %x"];
    let mut all = HashMap::<u32, Extras>::new();
    for line in tools::run("squeue", &flags.map(str::to_owned)).await?.lines() {
        let mut words = line.split_whitespace();
        let Some(Ok(array)) = words.next().map(str::parse) else { continue };
        let throttle = words.next().and_then(|tasks| tasks.split_once('%')?.1.parse().ok());
        let own = all.entry(array).or_default();
        own.throttle = throttle.or(own.throttle).or(known.get(&array).and_then(|own| own.throttle));
        own.excluded_nodes = hostlist::expand(words.next().unwrap_or_default());
    }
    Ok(all)
}

/// As few arguments as name these jobs, each of a length that a command takes.
pub fn id_lists(jobs: &[&Job]) -> Vec<String> {
    let item = |tasks: &[&Job]| match tasks {
        [only] => only.id.clone(),
        _ => {
            let numbers =
                Vec::from_iter(tasks.iter().filter_map(|job| Some(job.task?.to_string())));
            format!("{}_[{}]", tasks[0].array, numbers.join(","))
        }
    };
    let list = |jobs: &[&Job]| {
        Vec::from_iter(jobs.chunk_by(|a, b| a.array == b.array).map(item)).join(",")
    };
    jobs.chunks(MOST_PENDING_TASKS as usize).map(list).collect()
}
