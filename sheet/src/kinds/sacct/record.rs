//! Reads one row of `sacct` output as a run of a job, or says why it is not one.

use super::gpus;
use crate::kinds::MOST_GPUS;
use crate::table::{Cell, Row};
use crate::value::Moment;
use crate::{Error, SACCT_COMMAND};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    Step,
    NeverStarted,
    NotEnded,
    NoGpu,
    Repeat,
}

pub struct Run<'a> {
    pub id: &'a str,
    pub team: &'a str,
    pub submitted_ms: i64,
    pub start_ms: Option<i64>,
    pub duration_ms: i64,
    pub gpus: u32,
    /// One of its times is in the hour that comes twice when clocks go back.
    pub is_in_repeated_hour: bool,
}

pub fn read<'a>(row: Row<'a>, owner: &str) -> Result<Result<Run<'a>, Skip>, Error> {
    let id =
        row.get("JobID").or_else(|| row.get("JobIDRaw")).map_or_else(|| row.need("JobID"), Ok)?;
    if !id.text.starts_with(|letter: char| letter.is_ascii_digit()) {
        return Err(id.error("is not a Slurm job id; delete the row"));
    }
    if id.text.contains('.') {
        return Ok(Err(Skip::Step));
    }
    if let Some(skip) = unfinished(row) {
        return Ok(Err(skip));
    }
    let gpus = gpus(row)?;
    let mut is_in_repeated_hour = false;
    let mut time_ms = |cell| match whole(cell)?.moment()? {
        Moment::Instant(instant) => Ok(instant.timestamp_millis()),
        Moment::Twice(first) => {
            is_in_repeated_hour = true;
            Ok(first.timestamp_millis())
        }
        Moment::Date(_) => Err(cell.error(format!("has no time of day; run {SACCT_COMMAND}"))),
    };
    let start_ms = known(row, "Start").map(&mut time_ms).transpose()?;
    let duration_ms = duration_ms(row)?;
    // Older versions give a job that was cancelled in the queue a start equal to its end.
    if duration_ms == 0 {
        return Ok(Err(Skip::NeverStarted));
    }
    if gpus == 0 {
        return Ok(Err(Skip::NoGpu));
    }
    // Until it is eligible, a job waits for a dependency or a hold, and not for GPUs.
    let submitted = known(row, "Eligible").map_or_else(|| row.need("Submit"), Ok)?;
    let submitted_ms = time_ms(submitted)?;
    let (id, team) = (whole(id)?.text, whole(row.need(owner)?)?.text);
    Ok(Ok(Run { id, team, submitted_ms, start_ms, duration_ms, gpus, is_in_repeated_hour }))
}

fn unfinished(row: Row) -> Option<Skip> {
    let is_unknown = |name| row.has_column(name) && known(row, name).is_none();
    let state = row.get("State").map_or("", |state| state.text);
    if is_unknown("Start") || state == "PENDING" {
        Some(Skip::NeverStarted)
    } else {
        (is_unknown("End") || matches!(state, "RUNNING" | "SUSPENDED")).then_some(Skip::NotEnded)
    }
}

/// Elapsed leaves out the time that a job was suspended, and does not depend on the zone.
fn duration_ms(row: Row) -> Result<i64, Error> {
    if let Some(elapsed) = row.get("ElapsedRaw").or_else(|| row.get("Elapsed")) {
        return whole(elapsed)?.duration_ms();
    }
    let (start, end) = (row.need("Start")?, whole(row.need("End")?)?);
    match (end.instant()? - start.instant()?).num_milliseconds() {
        ..0 => Err(end.error(format!("is before the job's start; run {SACCT_COMMAND}"))),
        duration_ms => Ok(duration_ms),
    }
}

/// What was allocated, or what was asked for if the row does not say.
fn gpus(row: Row) -> Result<u32, Error> {
    let count = |name, read: fn(&str) -> Option<u32>| {
        let Some(cell) = row.get(name) else { return Ok(None) };
        match read(whole(cell)?.text) {
            Some(gpus @ ..=MOST_GPUS) => Ok(Some(gpus)),
            _ => Err(cell.error(format!("is not a list of resources; run {SACCT_COMMAND}"))),
        }
    };
    // A site that does not track GPUs in TRES still has them in AllocGRES.
    let allocated = match count("AllocTRES", gpus::in_tres)? {
        none @ (None | Some(0)) => count("AllocGRES", gpus::in_gres)?.or(none),
        some => some,
    };
    match allocated {
        Some(gpus) => Ok(gpus),
        None => Ok(count("ReqTRES", gpus::in_tres)?.unwrap_or(0)),
    }
}

fn known<'a>(row: Row<'a>, name: &str) -> Option<Cell<'a>> {
    row.get(name).filter(|cell| !matches!(cell.text, "Unknown" | "None"))
}

/// The padded form ends a value that does not fit with a plus sign.
fn whole(cell: Cell<'_>) -> Result<Cell<'_>, Error> {
    if cell.text.ends_with('+') {
        return Err(cell.error(format!("is cut off; run {SACCT_COMMAND}")));
    }
    Ok(cell)
}
