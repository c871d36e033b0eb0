//! A table of jobs as a trace.

use std::collections::HashMap;

use super::trace::{Job, Trace, Waits};
use super::{MOST_GPUS, sacct, totals};
use crate::schema::{self, Schema};
use crate::table::{Cell, Row, Table};
use crate::{Error, Options, Rows, SACCT_COMMAND, source};

/// No trace runs for 31 years, so a later time counts from 1970.
const LEAST_UNIX_MS: i64 = 1_000_000_000_000;

/// The column that names the team in a file that has no `team` column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TeamFrom {
    #[default]
    Account,
    User,
    Partition,
}

#[derive(Clone, Copy)]
struct Time {
    ms: i64,
    is_dated: bool,
}

pub fn jobs(bytes: &[u8], options: Options, team_from: TeamFrom) -> Result<Trace, Error> {
    let owner = match team_from {
        TeamFrom::Account => "Account",
        TeamFrom::User => "User",
        TeamFrom::Partition => "Partition",
    };
    let team_aliases = format!("teamname {}", schema::key(owner));
    let plain = Schema {
        holds: "jobs",
        columns: &[
            ("job_id", "id job"),
            ("team", &team_aliases),
            ("submit_s", "submit submitted submittime submittedat submitseconds submissiontime"),
            ("start", "starts started starttime startedat"),
            ("end", "ends ended endtime endedat finished finishedat"),
            ("duration_s", "duration durationseconds runtime runtimes elapsed"),
            ("gpus", "gpucount numgpus ngpus"),
        ],
        needs: &[
            &["job_id"],
            &["team"],
            &["submit_s"],
            &["duration_s", "start"],
            &["duration_s", "end"],
            &["gpus"],
        ],
        advice: &format!(
            "begin it with job_id,team,submit_s,duration_s,gpus, or for Slurm run {SACCT_COMMAND}"
        ),
        ..Schema::PLAIN
    };
    let table = sacct::with_schema(owner, |sacct| source::read(bytes, options, &[plain, sacct]))?;
    if table.is_sacct { sacct::trace(&table, owner) } else { trace(&table) }
}

fn trace(table: &Table) -> Result<Trace, Error> {
    let is_in_seconds = table
        .column("submit_s")
        .is_some_and(|column| matches!(&*schema::key(&column.title), "submits" | "submitseconds"));
    let mut ids = HashMap::with_capacity(table.rows().len());
    let (mut clock, mut waits) = (Clock { is_in_seconds, first: None }, Waits::default());
    let jobs = table.map(|row| {
        let id = row.need("job_id")?;
        if let Some(first) = ids.insert(id.text, row.number) {
            return Err(id.error(format!("is in row {first} too; give each job its own id")));
        }
        let team = row.need("team").or_else(|empty| totals::refuse_label(id).and(Err(empty)))?;
        let submitted_ms = clock.read(row.need("submit_s")?)?;
        let start_ms = row.get("start").map(|start| clock.read(start)).transpose()?;
        if let Some(start_ms) = start_ms {
            if start_ms < submitted_ms {
                return Err(row
                    .need("start")?
                    .error("is before the job was submitted; correct it"));
            }
            waits.add(start_ms - submitted_ms);
        }
        let duration_ms = duration_ms(row, start_ms, &mut clock)?;
        let gpus = row.need("gpus")?.whole(1, MOST_GPUS)?;
        Ok(Job { id: id.text.into(), team: team.text.into(), submitted_ms, duration_ms, gpus })
    })?;
    if !is_in_seconds {
        refuse_day_numbers(table, &jobs)?;
    }
    let dated = clock.first.is_some_and(|(_, is_dated)| is_dated);
    Ok(Trace { jobs, dated, observed_mean_wait_seconds: waits.mean_seconds() })
}

/// A date that has lost its format is a count of days since 1900, which would pass for seconds.
fn refuse_day_numbers(table: &Table, jobs: &Rows<Job>) -> Result<(), Error> {
    const YEARS_2000_TO_2100: std::ops::Range<i64> = 36_526..73_051;
    let is_day = |(_, job): &(u64, Job)| YEARS_2000_TO_2100.contains(&(job.submitted_ms / 1_000));
    match table.rows().next() {
        Some(first) if jobs.rows.iter().all(is_day) => Err(first.need("submit_s")?.error(
            "may be seconds or a spreadsheet's number for a date; \
             format the column as dates, or call it submit_s",
        )),
        _ => Ok(()),
    }
}

fn duration_ms(row: Row, start_ms: Option<i64>, clock: &mut Clock) -> Result<i64, Error> {
    match (row.get("duration_s"), start_ms, row.get("end")) {
        (Some(duration), ..) => duration.duration_ms(),
        (None, Some(start_ms), Some(end)) => match clock.read(end)? - start_ms {
            ..0 => Err(end.error("is before the job's start; correct it")),
            duration_ms => Ok(duration_ms),
        },
        (None, start_ms, end) => {
            let empty = match (start_ms, end) {
                (Some(_), _) => "end",
                (_, Some(_)) => "start",
                _ => "duration_s",
            };
            Err(row.error(empty, "is empty; give the job a duration, or a start and an end"))
        }
    }
}

/// Holds a file to one way of telling the time: dates, or seconds from its own zero.
struct Clock {
    is_in_seconds: bool,
    /// The row of the first time, and whether it was dated.
    first: Option<(u64, bool)>,
}

impl Clock {
    fn read(&mut self, cell: Cell) -> Result<i64, Error> {
        let time = self.time(cell)?;
        let &mut (row, is_dated) = self.first.get_or_insert((cell.row, time.is_dated));
        if time.is_dated != is_dated {
            let kind = if is_dated { "a date" } else { "a number of seconds" };
            return Err(cell.error(format!(
                "is not {kind}, as the first time in row {row} is; write all times the same way"
            )));
        }
        Ok(time.ms)
    }

    fn time(&self, cell: Cell) -> Result<Time, Error> {
        let is_seconds = match self.is_in_seconds {
            true => cell.number()?.is_some() || !cell.is_date(),
            false => !cell.text.contains(':') && cell.number()?.is_some(),
        };
        if !is_seconds {
            return Ok(Time { ms: cell.instant()?.timestamp_millis(), is_dated: true });
        }
        let ms = cell.duration_ms()?;
        Ok(Time { ms, is_dated: !self.is_in_seconds && ms >= LEAST_UNIX_MS })
    }
}
