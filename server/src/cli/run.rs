//! `gpuherd run`: holds an allocation on this host for as long as a command runs.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use chrono::{DateTime, TimeDelta, Utc};
use clap::Args;
use gpuherd_client::{Client, ConnectionFlags, Error};
use gpuherd_protocol::scheduling::{Allocation, Class, Request, Share, State};
use gpuherd_scheduler::words::duration;
use nix::sys::signal::Signal;
use nix::unistd::{User, gethostname, getuid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::group::Group;
use super::table::say;

const RETRY: Duration = Duration::from_secs(1);
/// A wait's reason can change without the allocation changing, so it is asked again this often.
const LONG_POLL: Duration = Duration::from_secs(15);
/// SIGKILL comes up to this much before the GPUs are another's, since clocks can differ by as much.
const KILL_MARGIN: Duration = Duration::from_secs(1);
/// For what a command leaves behind when it ends by itself, and for a last word with the server.
const LAST_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Flags {
    /// Whose quota to use, as on the Scheduler page
    #[arg(long, env = "GPUHERD_TEAM", value_name = "NAME")]
    team: String,
    /// Whole GPUs, all on this host
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    gpus: u32,
    /// Book only this much of one GPU, and accept neighbours. Nothing confines the command to it
    #[arg(long, value_name = "0.001-0.999", conflicts_with_all = ["gpus", "mig"])]
    fraction: Option<f64>,
    /// GPU memory to book [default: that fraction of the GPU's]
    #[arg(long, value_name = "GIB", requires = "fraction")]
    gpu_memory_gib: Option<f64>,
    /// Accept only neighbours that are likely to slow it by no more than this [default: any]
    #[arg(long, value_name = "PERCENT", requires = "fraction")]
    budget_percent: Option<u32>,
    /// Accept a neighbour only on the evidence of probes, or of having run beside it
    #[arg(long, requires = "budget_percent")]
    latency_critical: bool,
    /// Book an existing MIG slice, such as 1g.10gb
    #[arg(long, value_name = "PROFILE", conflicts_with = "gpus")]
    mig: Option<String>,
    /// reserved waits for quota, elastic always borrows, and auto borrows when the quota is used up
    #[arg(long, default_value = "auto", value_parser = parse_class)]
    class: Class,
    /// After preemption, wait for GPUs and start the command again
    #[arg(long)]
    requeue: bool,
    /// Among the team's own work, from -1000 to 1000
    #[arg(long, value_name = "NUMBER", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// CPUs to book. Nothing confines the command to them
    #[arg(long, value_name = "COUNT")]
    cpus: Option<f64>,
    /// Host memory to book
    #[arg(long, value_name = "GIB")]
    memory_gib: Option<u32>,
    /// For a host with several models of GPU
    #[arg(long)]
    model: Option<String>,
    /// From SIGTERM to SIGKILL [default: the scheduler's maximum]
    #[arg(long, value_name = "SECONDS")]
    grace_seconds: Option<u32>,
    /// End the command after this long
    #[arg(long, value_name = "SECONDS")]
    time_limit_seconds: Option<u32>,
    /// How long the GPUs stay booked if this process dies
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    lease_seconds: u32,
    /// To show in the queue and the funnel. Runs of one name share a profile [default: the program's name]
    #[arg(long)]
    name: Option<String>,
    /// The name or id under which this host's agent reports [default: the host name]
    #[arg(long, env = "GPUHERD_HOST_NAME", value_name = "NAME")]
    host: Option<String>,
    /// The program and its arguments, which go to no shell
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

fn parse_class(text: &str) -> Result<Class, &'static str> {
    Class::ALL.into_iter().find(|class| class.name() == text).ok_or("use auto, reserved or elastic")
}

struct Job {
    client: Client,
    id: u64,
    /// As the server last showed it.
    allocation: watch::Receiver<Allocation>,
    signals: mpsc::Receiver<Signal>,
}

pub async fn run(flags: Flags) -> Result<ExitCode> {
    let (request, mut signals) = (flags.request()?, signals()?);
    let client = flags.connection.client()?;
    let first = tokio::select! {
        first = submit(&client, &request) => first?,
        Some(signal) = signals.recv() => return Ok(ExitCode::from(128 + signal as u8)),
    };
    let id = first.id.parse().context("the allocation's id is not a number")?;
    let (news, allocation) = watch::channel(first);
    let renewal_period = Duration::from_secs(flags.lease_seconds.into()) / 3;
    tokio::spawn(follow(client.clone(), id, news));
    tokio::spawn(renew(client.clone(), id, renewal_period));

    let mut job = Job { client, id, allocation, signals };
    let outcome = job.run(&flags.command, flags.requeue).await;
    if let Err(error) = persist(|| job.client.release(id)).await {
        say(format_args!("allocation {id} stays until its lease ends: {error}"));
    }
    outcome.map(ExitCode::from)
}

impl Flags {
    fn request(&self) -> Result<Request> {
        let own_name = || gethostname().map(|name| name.to_string_lossy().into_owned());
        let host =
            self.host.clone().map_or_else(own_name, Ok).context("no host name; pass --host")?;
        // Arguments can hold secrets, so only the program is named.
        let program = self.command.first().and_then(|path| std::path::Path::new(path).file_name());
        let user = User::from_uid(getuid()).ok().flatten();
        Ok(Request {
            team: self.team.clone(),
            class: self.class,
            gpus_per_host: self.gpus,
            share: self.fraction.map(|fraction| Share {
                fraction,
                memory_bytes: self.gpu_memory_gib.map(|gib| (gib * f64::from(1 << 30)) as u64),
                budget_percent: self.budget_percent,
                latency_critical: self.latency_critical,
            }),
            mig_profile: self.mig.clone(),
            cpus_per_host: self.cpus,
            memory_bytes_per_host: self.memory_gib.map(|gib| u64::from(gib) << 30),
            model: self.model.clone(),
            on_hosts: vec![host],
            priority: self.priority,
            lease_seconds: Some(self.lease_seconds),
            grace_seconds: self.grace_seconds,
            time_limit_seconds: self.time_limit_seconds,
            name: self.name.clone().or(program.map(|name| name.to_string_lossy().into_owned())),
            tags: user.map(|user| ("user".to_owned(), user.name)).into_iter().collect(),
            ..Request::default()
        })
    }
}

fn signals() -> Result<mpsc::Receiver<Signal>> {
    let (sender, receiver) = mpsc::channel(8);
    for kind in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
        if kind == Signal::SIGHUP && ignores_hangup() {
            continue;
        }
        let (mut stream, sender) = (signal(SignalKind::from_raw(kind as i32))?, sender.clone());
        tokio::spawn(async move {
            while stream.recv().await.is_some() && sender.send(kind).await.is_ok() {}
        });
    }
    Ok(receiver)
}

/// As under `nohup`, which a handler would undo.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & 1 == 1)
}

/// Waits out an outage, under one key so that a lost reply makes no second allocation.
async fn submit(client: &Client, request: &Request) -> Result<Allocation> {
    let (key, mut has_warned) = (format!("run-{:032x}", fastrand::u128(..)), false);
    loop {
        match client.submit(request, &key).await {
            Err(Error::Unavailable(why)) if !has_warned => say(format_args!("{why}; trying again")),
            Err(Error::Unavailable(_)) => {}
            answer => return Ok(answer?),
        }
        has_warned = true;
        sleep(RETRY).await;
    }
}

async fn follow(client: Client, id: u64, news: watch::Sender<Allocation>) {
    let mut is_cut_off = false;
    while news.borrow().state != State::Ended {
        let version = news.borrow().version;
        let wait = if is_cut_off { Duration::ZERO } else { LONG_POLL };
        let answer = client.watch(id, version, wait).await;
        if let Err(Error::Refused(why)) = answer {
            return news.send_modify(|last| disown(last, &why, client.server_time()));
        }
        match (std::mem::replace(&mut is_cut_off, answer.is_err()), &answer) {
            (false, Err(error)) => say(format_args!("{error}; carrying on meanwhile")),
            (true, Ok(_)) => say("the server is back"),
            _ => {}
        }
        match answer {
            Ok(allocation) => _ = news.send_replace(allocation),
            Err(_) => sleep(RETRY).await,
        }
    }
}

/// It cannot be renewed any more, as when its token is revoked, so its GPUs will go to another.
fn disown(last: &mut Allocation, why: &str, now: DateTime<Utc>) {
    let by = now + TimeDelta::seconds(last.request.grace_seconds.unwrap_or(0).into());
    last.placement.iter_mut().for_each(|place| _ = place.release_by.get_or_insert(by));
    (last.state, last.lease_expires_at) = (State::Ended, None);
    last.reason.message = format!("The server refuses to renew it: {why}.");
}

async fn renew(client: Client, id: u64, period: Duration) {
    loop {
        sleep(period).await;
        while client.renew(id).await.is_err() {
            sleep(RETRY.min(period)).await;
        }
    }
}

async fn persist<F: Future<Output = Result<Allocation, Error>>>(
    call: impl Fn() -> F,
) -> Result<Allocation> {
    let trying = async {
        loop {
            match call().await {
                Err(Error::Unavailable(_)) => sleep(RETRY).await,
                answer => return answer,
            }
        }
    };
    Ok(timeout(LAST_PATIENCE, trying).await.context("the server does not answer")??)
}

impl Job {
    async fn run(&mut self, command: &[OsString], requeue: bool) -> Result<u8> {
        let ([program, arguments @ ..], mut last_start) = (command, None) else {
            bail!("no command")
        };
        loop {
            let running = match self.wait_for_turn(last_start).await? {
                Ok(running) => running,
                Err(signal) => return Ok(128 + signal as u8),
            };
            let devices = running.placement.iter().flat_map(|place| &place.devices);
            let mut command = Command::new(program);
            command.args(arguments).env("GPUHERD_ALLOCATION_ID", &running.id);
            command
                .env("CUDA_VISIBLE_DEVICES", Vec::from_iter(devices.map(String::as_str)).join(","));
            let group = match Group::start(&mut command) {
                Ok(group) => group,
                Err(error) => {
                    say(format_args!("cannot run {}: {error}", program.display()));
                    return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
                }
            };
            let (status, was_preempted) = self.supervise(group, &running).await;
            // Without a lease it is ending, and will not be queued again.
            if !(requeue && was_preempted) || self.allocation.borrow().lease_expires_at.is_none() {
                return Ok(status);
            }
            // If this is not heard, the grace runs out to the same effect.
            persist(|| self.client.confirm(self.id)).await.ok();
            last_start = Some(running.since);
        }
    }

    /// The allocation once it runs, or the signal that ended the wait.
    async fn wait_for_turn(
        &mut self,
        last_start: Option<DateTime<Utc>>,
    ) -> Result<Result<Allocation, Signal>> {
        let mut told = None;
        loop {
            let seen = self.allocation.borrow_and_update().clone();
            let (id, why) = (self.id, &seen.reason.message);
            let news = Some((seen.reason.code.clone(), seen.queue_position, seen.estimated_start));
            match seen.state {
                State::Ended => bail!("allocation {id} ended before its turn. {why}"),
                State::Running if Some(seen.since) != last_start => {
                    say(format_args!("allocation {id}: {why}"));
                    return Ok(Ok(seen));
                }
                State::Queued if news != told => {
                    let left = seen.estimated_start.map(|time| time - self.client.server_time());
                    let left = left.map(|left| {
                        format!(", to start in about {}", duration(left.num_milliseconds()))
                    });
                    let place = seen.queue_position.unwrap_or(1);
                    say(format_args!(
                        "allocation {id} is number {place} in its team's queue{}. {why}",
                        left.unwrap_or_default()
                    ));
                    told = news;
                }
                _ => {}
            }
            tokio::select! {
                _ = self.allocation.changed() => {}
                Some(signal) = self.signals.recv() => return Ok(Err(signal)),
            }
        }
    }

    /// Returns once the whole group has ended: the command's status, and whether notice alone ended it.
    async fn supervise(&mut self, mut group: Group, running: &Allocation) -> (u8, bool) {
        let grace = Duration::from_secs(running.request.grace_seconds.unwrap_or(0).into());
        let is_over =
            |seen: &Allocation| seen.state != State::Running || seen.since != running.since;
        let mut was_told = false;
        let notice = loop {
            tokio::select! {
                _ = group.leader_ended() => break None,
                Some(signal) = self.signals.recv() => {
                    // A second one means now.
                    group.signal(if was_told { Signal::SIGKILL } else { signal });
                    was_told = true;
                }
                Ok(seen) = self.allocation.wait_for(is_over) => break Some(seen.clone()),
            }
        };
        let patience = match &notice {
            None => LAST_PATIENCE,
            Some(seen) => {
                say(format_args!("allocation {}: {}", self.id, seen.reason.message));
                let deadline = seen.placement.iter().filter_map(|place| place.release_by).min();
                let left =
                    deadline.and_then(|time| (time - self.client.server_time()).to_std().ok());
                // Without a deadline the GPUs are free already, as after a cancel.
                left.map_or(LAST_PATIENCE.min(grace), |left| left - KILL_MARGIN.min(left / 10))
            }
        };
        group.signal(Signal::SIGTERM);
        group.signal(Signal::SIGCONT);
        tokio::select! {
            _ = timeout(patience, group.all_ended()) => {}
            Some(_) = self.signals.recv() => was_told = true,
        }
        group.signal(Signal::SIGKILL);
        // A process that is stuck in the driver outlives even that.
        timeout(LAST_PATIENCE, group.all_ended()).await.ok();
        let status = timeout(LAST_PATIENCE, group.leader_ended()).await;
        (status.unwrap_or(128 + Signal::SIGKILL as u8), notice.is_some() && !was_told)
    }
}
