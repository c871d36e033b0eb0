//! `gpuherd simulate`: files in, a replay, and its figures out.

use std::fs::File;
use std::io::{IsTerminal, Read, Write, stderr};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use gpuherd_protocol::scheduling::Settings;
use gpuherd_scheduler::simulate::{Options, Policy, Replay, Score, TeamScore, Trace, replay};
use gpuherd_scheduler::{Millis, millis};
use serde::Serialize;

use super::table::{print, print_json, table};

/// About thirty million jobs.
const MOST_FILE_BYTES: u64 = 1 << 30;
const BAR_WIDTH: usize = 40;

#[derive(Args)]
pub struct Flags {
    /// With the columns job_id, team, submit_s, duration_s and gpus
    #[arg(long, value_name = "CSV")]
    jobs: PathBuf,
    /// With the columns team, nodes and gpus
    #[arg(long, value_name = "CSV")]
    teams: PathBuf,
    /// [default: both, side by side]
    #[arg(long)]
    policy: Option<PolicyName>,
    /// Score only jobs submitted, and time spent, from FROM_S until just before TO_S
    #[arg(long, value_name = "FROM_S..TO_S", value_parser = parse_window)]
    window: Option<Range<Millis>>,
    #[arg(long, value_name = "COUNT", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=64))]
    gpus_per_host: u32,
    /// A preempted job keeps its work up to the last one. 0 is never
    #[arg(long, value_name = "SECONDS", default_value_t = 1_800)]
    checkpoint_seconds: u32,
    /// What a preempted job takes to start again
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    restart_seconds: u32,
    /// Write a row for each host of each attempt, to audit the result
    #[arg(long, value_name = "FILE", requires = "policy")]
    runs: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum PolicyName {
    /// Each team keeps to its own hosts
    Static,
    /// One pool, in which each team's hosts are its quota
    Shared,
}

#[derive(Serialize)]
struct Outcome {
    policy: PolicyName,
    #[serde(flatten)]
    score: Score,
    teams: Vec<TeamScore>,
}

fn parse_window(text: &str) -> Result<Range<Millis>, &'static str> {
    let time =
        |text: &str| text.trim().parse().ok().filter(|seconds| (0.0..1e12).contains(seconds));
    let time = |text| time(text).map(|seconds: f64| (seconds * 1e3).round() as Millis);
    let window = text.split_once("..").and_then(|(from, to)| Some(time(from)?..time(to)?));
    window
        .filter(|window| !window.is_empty())
        .ok_or("give two times in seconds, the earlier first, as in 0..86400")
}

pub fn run(flags: &Flags) -> Result<()> {
    let in_file = |path: &Path| path.display().to_string();
    let teams = Trace::of_teams(&read(&flags.teams)?, flags.gpus_per_host);
    let trace = teams.with_context(|| in_file(&flags.teams))?.with_jobs(&read(&flags.jobs)?);
    let trace = trace.with_context(|| in_file(&flags.jobs))?;
    let mut outcomes = Vec::new();
    for name in flags.policy.map_or(vec![PolicyName::Static, PolicyName::Shared], |only| vec![only])
    {
        let options = Options {
            policy: if let PolicyName::Static = name { Policy::Static } else { Policy::Shared },
            checkpoint_every: millis(flags.checkpoint_seconds),
            restart: millis(flags.restart_seconds),
            settings: Settings::default(),
        };
        let mut bar = Bar { label: name.label(), jobs: trace.jobs.len(), percent: None };
        let replay = replay(&trace, options, |ended| bar.show(ended));
        drop(bar);
        let replay = replay.with_context(|| in_file(&flags.jobs))?;
        if let Some(path) = &flags.runs {
            write_runs(path, &trace, &replay)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let (score, teams) = replay.score(&trace, flags.window.clone());
        outcomes.push(Outcome { policy: name, score, teams });
    }
    match (flags.json, &outcomes[..]) {
        (true, [only]) => print_json(only),
        (true, [own, shared]) => print_json(&serde_json::json!({"static": own, "shared": shared})),
        _ => print(&compare(&outcomes)),
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MOST_FILE_BYTES,
        "{} is over 1 GiB; cut it shorter",
        path.display()
    );
    Ok(bytes)
}

fn write_runs(path: &Path, trace: &Trace, replay: &Replay) -> Result<()> {
    let mut file = csv::Writer::from_path(path)?;
    file.write_record(["job_id", "host", "gpus", "start_s", "end_s", "reserved_from_s"])?;
    let seconds = |time: Millis| (time as f64 / 1e3).to_string();
    for attempt in &replay.attempts {
        let id = crate::download::as_text(&trace.jobs[attempt.job].id);
        let reserved_from = attempt.reserved_from.map(seconds).unwrap_or_default();
        for (host, gpus) in &attempt.parts {
            let (start, end) = (seconds(attempt.start), seconds(attempt.end));
            file.write_record([
                &*id,
                &host.to_string(),
                &gpus.to_string(),
                &start,
                &end,
                &reserved_from,
            ])?;
        }
    }
    Ok(file.flush()?)
}

fn compare(outcomes: &[Outcome]) -> String {
    let figure = |value: Option<f64>, digits: usize| {
        value.map_or("-".into(), |value| format!("{value:.digits$}"))
    };
    let row = |team: &str, at: usize, policy: PolicyName, score: &Score| {
        let once = |text: String| if at == 0 { text } else { String::new() };
        [
            once(team.to_owned()),
            once(score.gpus.to_string()),
            once(score.jobs.to_string()),
            policy.label().to_owned(),
            figure(score.utilization_percent, 1),
            figure(score.mean_wait_minutes, 1),
            figure(score.p95_wait_minutes, 1),
            figure(score.lost_work_percent, 2),
            score.preemptions.to_string(),
            score.guarantee_breaches.to_string(),
        ]
    };
    let each = || outcomes.iter().enumerate();
    let of_team = |team: usize| {
        each().map(move |(at, own)| {
            row(&own.teams[team].team, at, own.policy, &own.teams[team].score)
        })
    };
    let teams = (0..outcomes.first().map_or(0, |first| first.teams.len())).flat_map(of_team);
    let all = each().map(|(at, own)| row("All teams", at, own.policy, &own.score));
    let headings = [
        "TEAM",
        ">GPUS",
        ">JOBS",
        "POLICY",
        ">USED %",
        ">MEAN WAIT",
        ">P95 WAIT",
        ">LOST %",
        ">PREEMPTIONS",
        ">BREACHES",
    ];
    format!(
        "{}\n\nWaits are in minutes. Used is allocated time whose work was kept, not device activity, \
         over the\nteam's own GPUs, so a borrower's can pass 100%.",
        table(headings, teams.chain(all))
    )
}

impl PolicyName {
    fn label(self) -> &'static str {
        match self {
            Self::Static => "static",
            Self::Shared => "shared",
        }
    }
}

/// Drawn only on a terminal, and wiped at the end.
struct Bar {
    label: &'static str,
    jobs: usize,
    percent: Option<usize>,
}

impl Bar {
    fn show(&mut self, ended: usize) {
        let percent = 100 * ended / self.jobs;
        if self.percent.replace(percent) != Some(percent) && stderr().is_terminal() {
            let (label, done) = (self.label, "#".repeat(percent * BAR_WIDTH / 100));
            write!(stderr(), "\r{label} [{done:BAR_WIDTH$}] {percent:3}% of {} jobs", self.jobs)
                .ok();
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if stderr().is_terminal() {
            write!(stderr(), "\r\x1b[K").ok();
        }
    }
}
