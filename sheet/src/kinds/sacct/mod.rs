//! Slurm's accounting records as a trace.

mod gpus;
mod record;

use std::collections::{BTreeMap, HashMap, HashSet};

use self::record::Skip;
use super::trace::{Job, Trace, Waits};
use crate::schema::Schema;
use crate::table::Table;
use crate::wording::counted;
use crate::{Error, Rows, SACCT_COMMAND};

/// `owner` is the column that names the team.
pub(super) fn with_schema<T>(owner: &str, read: impl FnOnce(Schema) -> T) -> T {
    let columns = [
        "JobID",
        "JobIDRaw",
        owner,
        "Submit",
        "Eligible",
        "Start",
        "End",
        "Elapsed",
        "ElapsedRaw",
        "State",
        "AllocTRES",
        "AllocGRES",
        "ReqTRES",
    ];
    read(Schema {
        holds: "jobs",
        columns: &columns.map(|name| (name, "")),
        needs: &[
            &["JobID", "JobIDRaw"],
            &["AllocTRES", "AllocGRES", "ReqTRES"],
            &[owner],
            &["Submit", "Eligible"],
            &["End", "State"],
            &["ElapsedRaw", "Elapsed", "Start"],
            &["ElapsedRaw", "Elapsed", "End"],
        ],
        advice: &format!("run {SACCT_COMMAND}"),
        is_sacct: true,
        ..Schema::PLAIN
    })
}

#[derive(Default)]
struct Tally {
    skipped: BTreeMap<Skip, usize>,
    later_runs: usize,
    components: usize,
    in_repeated_hour: usize,
}

pub(super) fn trace(table: &Table, owner: &str) -> Result<Trace, Error> {
    let (mut rows, mut waits, mut tally) = (Vec::new(), Waits::default(), Tally::default());
    let (mut seen, mut runs_of) = (HashSet::new(), HashMap::<&str, u32>::new());
    for row in table.rows() {
        let run = record::read(row, owner)?.and_then(|run| {
            // Outputs for neighbouring periods both have the jobs that span them.
            let is_new = seen.insert((run.id, run.submitted_ms, run.start_ms));
            if is_new { Ok(run) } else { Err(Skip::Repeat) }
        });
        let run = match run {
            Ok(run) => run,
            Err(skip) => {
                *tally.skipped.entry(skip).or_default() += 1;
                continue;
            }
        };
        let id = match *runs_of.entry(run.id).and_modify(|runs| *runs += 1).or_insert(1) {
            1 => run.id.to_owned(),
            // No job's own id has a point, since those with one are steps.
            nth => format!("{}.run{nth}", run.id),
        };
        tally.later_runs += usize::from(id != run.id);
        tally.components += usize::from(run.id.contains('+'));
        tally.in_repeated_hour += usize::from(run.is_in_repeated_hour);
        if let Some(start_ms) = run.start_ms {
            waits.add((start_ms - run.submitted_ms).max(0));
        }
        let (submitted_ms, duration_ms, gpus) = (run.submitted_ms, run.duration_ms, run.gpus);
        rows.push((row.number, Job { id, team: run.team.into(), submitted_ms, duration_ms, gpus }));
    }
    if rows.is_empty() {
        return Err(Error::of_file(format!(
            "there are no finished jobs with GPUs. {} Check that AccountingStorageTRES in \
             slurm.conf has gres/gpu, and run {SACCT_COMMAND}",
            tally.notes().join(" ")
        )));
    }
    let mut notes = table.notes.clone();
    notes.push(format!("Read Slurm's sacct output, with each job's {owner} as its team."));
    notes.extend(tally.notes());
    let observed_mean_wait_seconds = waits.mean_seconds();
    Ok(Trace { jobs: Rows { rows, notes }, dated: true, observed_mean_wait_seconds })
}

impl Tally {
    fn notes(&self) -> Vec<String> {
        let skipped = self.skipped.iter().map(|(skip, &count)| match skip {
            Skip::Step => {
                ("Skipped", count, "job step", ", since a job's own row covers its steps")
            }
            Skip::NeverStarted => {
                ("Skipped", count, "job", " that never started or ran for no time")
            }
            Skip::NotEnded => ("Skipped", count, "job", " that had not ended"),
            Skip::NoGpu => ("Skipped", count, "job", " with no GPU"),
            Skip::Repeat => ("Skipped", count, "repeat", " of an earlier row"),
        });
        let kept = [
            (
                "Kept",
                self.later_runs,
                "later run",
                " of a requeued job or a reused id, each as a job with an id like 123.run2",
            ),
            (
                "Kept",
                self.components,
                "component",
                " of heterogeneous jobs, each as a job of its own",
            ),
            (
                "Placed",
                self.in_repeated_hour,
                "job",
                " in the first of the two hours that share their times when clocks go back",
            ),
        ];
        let lines = skipped.chain(kept).filter(|&(_, count, ..)| count > 0);
        lines
            .map(|(verb, count, noun, rest)| format!("{verb} {}{rest}.", counted(count, noun)))
            .collect()
    }
}
