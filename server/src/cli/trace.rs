//! The files of `gpuherd simulate`, as a trace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use chrono_tz::Tz;
use clap::Args;
use gpuherd_protocol::scheduling::Settings;
use gpuherd_scheduler::simulate::{Fleet, Study, Trace, TraceJob, TraceTeam};
use gpuherd_sheet::{Limits, Options, TeamFrom};
use rustc_hash::FxHashMap;

use super::import::read;
use super::table::say;
use crate::imports;
use crate::what_if::traces::MOST_TEAMS;

const LIMITS: Limits = Limits { bytes: 1 << 30, expanded_bytes: 2 << 30, rows: 10_000_000 };

#[derive(Args)]
pub struct TraceFlags {
    /// CSV or XLSX with the columns job_id, team, submit_s, duration_s and gpus, or sacct's output
    #[arg(long, value_name = "FILE")]
    pub jobs: PathBuf,
    /// CSV or XLSX with the columns team, nodes and gpus
    #[arg(long, value_name = "FILE", required_unless_present = "gpus")]
    teams: Option<PathBuf>,
    /// In place of --teams: the fleet's size, which the teams then divide by their use
    #[arg(long, value_name = "COUNT", conflicts_with = "teams", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    gpus: Option<u32>,
    /// The size of every host
    #[arg(long, value_name = "COUNT", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=64))]
    gpus_per_host: u32,
    /// The field of sacct's output that stands for the team: account, user or partition
    #[arg(long, value_name = "FIELD", default_value = "account", value_parser = imports::team_from)]
    team_from: TeamFrom,
    /// Of dates that have no offset, as sacct writes them
    #[arg(long, value_name = "NAME", default_value = "UTC")]
    time_zone: Tz,
}

pub struct Loaded {
    pub trace: Trace,
    /// Each job's row in its file and its id, side by side with the trace's jobs.
    pub origins: Vec<(u64, String)>,
}

impl TraceFlags {
    pub fn has_no_teams(&self) -> bool {
        self.teams.is_none()
    }

    pub fn load(&self) -> Result<Loaded> {
        let options = Options { limits: LIMITS, zone: self.time_zone };
        let in_file = |path: &Path| path.display().to_string();
        let mut teams = Vec::new();
        if let Some(path) = &self.teams {
            teams = self
                .read_teams(&read(path, LIMITS.bytes)?, options)
                .with_context(|| in_file(path))?;
        }
        self.read_jobs(&read(&self.jobs, LIMITS.bytes)?, options, teams)
            .with_context(|| in_file(&self.jobs))
    }

    fn read_teams(&self, file: &[u8], options: Options) -> Result<Vec<TraceTeam>> {
        let team = |(row, gpuherd_sheet::Team { name, nodes, gpus })| {
            let each = self.gpus_per_host;
            ensure!(
                gpus == nodes * each,
                "row {row}, column gpus: {gpus} is not {nodes} nodes of {each} GPUs; correct it, or pass --gpus-per-host"
            );
            Ok(TraceTeam { name, gpus })
        };
        gpuherd_sheet::teams(file, options)?.rows.into_iter().map(team).collect()
    }

    fn read_jobs(
        &self,
        file: &[u8],
        options: Options,
        mut teams: Vec<TraceTeam>,
    ) -> Result<Loaded> {
        let fleet = Fleet::of(
            self.gpus.unwrap_or(teams.iter().map(|team| team.gpus).sum()),
            self.gpus_per_host,
        );
        let gpuherd_sheet::Trace { jobs: mut read, dated, .. } =
            gpuherd_sheet::jobs(file, options, self.team_from)?;
        read.notes.iter().for_each(say);
        read.rows.sort_by_key(|(_, job)| job.submitted_ms);
        let start = read.rows.first().filter(|_| dated).map_or(0, |(_, first)| first.submitted_ms);
        let mut places = FxHashMap::from_iter(teams.iter().map(|team| team.name.clone()).zip(0..));
        let (mut jobs, mut origins) = (Vec::new(), Vec::new());
        for (row, job) in read.rows {
            let (name, gpus, most) = (job.team, job.gpus, fleet.gpus());
            ensure!(gpus <= most, "row {row}, column gpus: {gpus} is more than the fleet's {most}");
            let team = match places.get(&name) {
                Some(&team) => team,
                None if self.teams.is_some() => {
                    bail!("row {row}, column team: {name:.60?} is not in the teams file")
                }
                None => {
                    ensure!(
                        teams.len() < MOST_TEAMS,
                        "row {row}: there are over {MOST_TEAMS} teams; choose another --team-from"
                    );
                    teams.push(TraceTeam { name: name.clone(), gpus: 0 });
                    *places.entry(name).or_insert(teams.len() - 1)
                }
            };
            jobs.push(TraceJob {
                team,
                submitted: job.submitted_ms - start,
                duration: job.duration_ms,
                gpus,
            });
            origins.push((row, job.id));
        }
        let mut study = Study::new(fleet, teams, jobs, Settings::default());
        if self.teams.is_none() {
            let quotas = study.quotas_by_use(fleet);
            study.teams.iter_mut().zip(quotas).for_each(|(team, gpus)| team.gpus = gpus);
        }
        let trace = Trace {
            hosts: fleet.hosts,
            gpus_per_host: fleet.gpus_per_host,
            teams: study.teams,
            jobs: study.jobs,
        };
        Ok(Loaded { trace, origins })
    }
}
