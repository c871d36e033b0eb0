//! Jobs wait under an administrator's hold, are released onto the nodes that gpuherd chose, and are reclaimed
//! by a signal and a requeue: `poll` -> `survey` -> gpuherd -> `steps` -> `tools`.

mod ask;
mod custody;
mod hostlist;
mod job;
mod mark;
mod node;
mod poll;
mod settings;
mod steps;
mod survey;
#[cfg(test)]
mod tests;
mod tools;
mod tres;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use chrono::Utc;
use clap::Subcommand;
use futures_util::{StreamExt, stream};
use tokio::time::{sleep, timeout};
use tracing::info;

use self::job::State;
use self::mark::Stage;
use self::poll::{Config, Extras};
use self::settings::Settings;
use self::steps::Step;
use self::survey::{Scene, survey};
use crate::link::{Link, LinkFlags, Trouble};

/// Each takes up to a thousand tasks of every array.
const RELEASE_ROUNDS: usize = 5_000;
const STEPS_AT_ONCE: usize = 8;
/// While other tasks of its array wait, Slurm 22.05 signals a task and then answers that it should be tried
/// again. `scancel` would do so after 5 s, ten times.
const TASK_SIGNAL: Duration = Duration::from_secs(4);

#[derive(Subcommand)]
pub enum Command {
    /// Report the cluster, and schedule the partitions in --manage
    #[command(
        after_help = "Example:\n  gpuherd-connector slurm run --cluster east --server https://gpus.example.com --manage gpu"
    )]
    Run {
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        link: Box<LinkFlags>,
    },
    /// Release every job that waits for gpuherd, and lift its drains. It needs no gpuherd server
    #[command(after_help = "Example:\n  sudo gpuherd-connector slurm release")]
    Release,
}

struct Connector {
    settings: Settings,
    link: Link,
    config: Option<Config>,
    extras: HashMap<u32, Extras>,
}

pub async fn execute(command: Command, stop: impl Future<Output = Result<()>>) -> Result<()> {
    let Command::Run { mut settings, link } = command else { return release().await };
    settings.manage.retain(|name| !name.is_empty());
    let mut connector =
        Connector { link: Link::new(*link)?, settings, config: None, extras: HashMap::new() };
    match &connector.settings.manage[..] {
        [] => info!("observing, and writing nothing"),
        names => info!("managing {}", names.join(", ")),
    }
    tokio::select! {
        () = connector.forever() => Ok(()),
        outcome = stop => outcome,
    }
}

impl Connector {
    async fn forever(&mut self) {
        let (mut trouble, interval) =
            (Trouble::default(), Duration::from_secs(self.settings.interval_seconds.into()));
        loop {
            let began = Instant::now();
            if trouble.note("a pass", self.pass().await).is_none() {
                self.config = None;
            }
            // A slow controller gets at least as long a rest as it took.
            sleep(interval.saturating_sub(began.elapsed()).max(began.elapsed().min(interval)))
                .await;
        }
    }

    async fn pass(&mut self) -> Result<()> {
        let config = match &mut self.config {
            Some(config) => config,
            none => none.insert(poll::config().await?),
        };
        let (nodes, queue) = (poll::nodes().await?, poll::queue(config).await?);
        if !self.settings.manage.is_empty() {
            self.extras = poll::extras(&self.extras).await?;
        }
        let now = Utc::now().timestamp();
        let scene = Scene {
            settings: &self.settings,
            config,
            nodes: &nodes,
            queue: &queue,
            extras: &self.extras,
            now,
        };
        let (report, jobs) = survey(&scene);
        let orders = self.link.exchange(report).await;
        take(steps::plan(&scene, &jobs, orders.as_ref())).await?;
        match self
            .settings
            .manage
            .iter()
            .find(|name| !nodes.iter().any(|node| node.partitions.contains(name)))
        {
            Some(name) => bail!("--manage: no partition {name:?} has GPUs"),
            None => Ok(()),
        }
    }
}

/// One that fails holds up no other.
async fn take(steps: Vec<Step>) -> Result<()> {
    let take = async |Step { news, commands, otherwise }| {
        let outcome = run_all(&commands).await;
        match outcome {
            Ok(()) => news.into_iter().for_each(|news| info!("{news}")),
            Err(_) => _ = run_all(&otherwise).await,
        }
        outcome
    };
    let outcomes: Vec<_> =
        stream::iter(steps).map(take).buffer_unordered(STEPS_AT_ONCE).collect().await;
    outcomes.into_iter().collect()
}

async fn run_all(commands: &[Vec<String>]) -> Result<()> {
    for (program, arguments) in commands.iter().filter_map(|command| command.split_first()) {
        let run = tools::run(program, arguments);
        let outcome = match arguments {
            [flag, .., id] if flag == "--full" && id.contains('_') => {
                timeout(TASK_SIGNAL, run).await.unwrap_or(Ok(String::new()))
            }
            _ => run.await,
        };
        outcome.with_context(|| {
            format!("{program} {}", arguments[..arguments.len().min(2)].join(" "))
        })?;
    }
    Ok(())
}

async fn release() -> Result<()> {
    take(poll::nodes().await?.iter().filter_map(|node| steps::drain(node, None)).collect()).await?;
    let mut released = 0;
    for _ in 0..RELEASE_ROUNDS {
        let queue = poll::queue_of(&Config::default(), |job| {
            job.stage().is_some_and(|stage| stage != Stage::Free)
        })
        .await?;
        let jobs = Vec::from_iter(queue.jobs.iter().filter(|job| job.state == State::Pending));
        if jobs.is_empty() {
            println!(
                "Jobs released: {released}. None waits for gpuherd, and no node has its drain."
            );
            return Ok(());
        }
        take(steps::free(&jobs, Utc::now().timestamp())).await?;
        released += jobs.len();
    }
    bail!("released {released} jobs, but more keep coming; take the job_submit script out first")
}
