//! `gpuherd simulate`: files in, a replay, and its figures out.

use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::{Args, ValueEnum};
use gpuherd_protocol::scheduling::Settings;
use gpuherd_scheduler::simulate::{
    Fleet, Halt, Options, Policy, Replay, Score, Study, TeamScore, Trace, replay,
};
use gpuherd_scheduler::{Millis, millis};
use serde::Serialize;
use serde_json::json;

use super::progress;
use super::table::{print, print_json, say, table};
use super::trace::{Loaded, TraceFlags};

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    files: TraceFlags,
    /// [default: both, side by side]
    #[arg(long)]
    policy: Option<PolicyName>,
    /// Score only jobs submitted, and time spent, from FROM_S until just before TO_S
    #[arg(long, value_name = "FROM_S..TO_S", value_parser = parse_window)]
    window: Option<Range<Millis>>,
    /// Also find the smallest shared fleet that keeps the mean wait of all jobs to this
    #[arg(long, value_name = "MINUTES", conflicts_with = "window")]
    target_wait_minutes: Option<u32>,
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
    let loaded = flags.files.load()?;
    let (trace, mut outcomes) = (&loaded.trace, Vec::new());
    let options = |policy| Options {
        checkpoint_every: millis(flags.checkpoint_seconds),
        restart: millis(flags.restart_seconds),
        ..Options::usual(policy, Settings::default())
    };
    for name in flags.policy.map_or(vec![PolicyName::Static, PolicyName::Shared], |only| vec![only])
    {
        let policy = if let PolicyName::Static = name { Policy::Static } else { Policy::Shared };
        let bar = progress::bar(name.label(), trace.jobs.len() as u64);
        let replay = replay(trace, options(policy), |own| {
            bar.set_position(own.ended as u64);
            ControlFlow::Continue(())
        });
        drop(bar);
        let replay = match replay.map_err(|halt| explain(halt, &loaded)) {
            Err(why) if flags.policy.is_none() && flags.files.has_no_teams() => {
                say(format_args!("the fleet is too small for each team to have a silo ({why})"));
                continue;
            }
            replay => replay.with_context(|| flags.files.jobs.display().to_string())?,
        };
        if let Some(path) = &flags.runs {
            write_runs(path, &loaded, &replay)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let (score, teams) = replay.score(trace, flags.window.clone());
        outcomes.push(Outcome { policy: name, score, teams });
    }
    let target = flags.target_wait_minutes;
    let smallest =
        target.map(|minutes| smallest_fleet(loaded.trace, options(Policy::Shared), minutes));
    if !flags.json {
        let answer = target.zip(smallest).map(|(minutes, score)| sizing(minutes, score));
        return print(&(compare(&outcomes) + &answer.unwrap_or_default()));
    }
    let mut json = match flags.policy {
        Some(_) => json!(outcomes.first()),
        None => outcomes.iter().map(|own| (own.policy.label(), json!(own))).collect(),
    };
    smallest.into_iter().for_each(|score| json["smallest_fleet"] = json!(score));
    print_json(&json)
}

fn explain(halt: Halt, Loaded { trace, origins }: &Loaded) -> anyhow::Error {
    let Halt::Unfit(at) = halt else { return anyhow!("the replay was stopped") };
    let (job, row) = (trace.jobs[at], origins[at].0);
    let team = &trace.teams[job.team];
    anyhow!(
        "row {row}, column gpus: {} can never run on the {} GPUs that {} has alone",
        job.gpus,
        team.gpus,
        team.name
    )
}

fn smallest_fleet(
    Trace { hosts, gpus_per_host, teams, jobs }: Trace,
    options: Options,
    minutes: u32,
) -> Option<Score> {
    let study = Study { fleet: Fleet { hosts, gpus_per_host }, teams, jobs, options };
    let bar = progress::bar("smallest fleet", 100);
    let found = study.smallest_fleet(100, minutes.into(), |share| {
        bar.set_position((100.0 * share) as u64);
        ControlFlow::Continue(())
    });
    Some(found.continue_value()??.1.score)
}

fn sizing(minutes: u32, smallest: Option<Score>) -> String {
    let Some(Score { gpus, mean_wait_minutes, .. }) = smallest else {
        return format!("\n\nNo fleet keeps the mean wait to {minutes} minutes.");
    };
    let wait = mean_wait_minutes.unwrap_or_default();
    format!(
        "\n\nThe smallest shared fleet that keeps the mean wait to {minutes} minutes has {gpus} GPUs, and waits {wait:.1} minutes."
    )
}

fn write_runs(path: &Path, loaded: &Loaded, replay: &Replay) -> Result<()> {
    let mut file = csv::Writer::from_path(path)?;
    file.write_record(["job_id", "host", "gpus", "start_s", "end_s", "reserved_from_s"])?;
    let seconds = |time: Millis| (time as f64 / 1e3).to_string();
    for attempt in &replay.attempts {
        let id = crate::download::as_text(&loaded.origins[attempt.job].1);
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
