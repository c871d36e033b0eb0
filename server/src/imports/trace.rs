//! Traces of jobs. One replaces the trace of the same name.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Tags;
use gpuherd_scheduler::simulate::TraceJob;
use gpuherd_sheet::{Job, TeamFrom, Trace};
use rustc_hash::FxHashMap;
use sqlx::PgConnection;

use super::in_row;
use super::preview::{Change, Preview};
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::ownership::{self, RuleKey, TEAM};
use crate::what_if::traces::{self, Jobs};
use crate::{format, telemetry};

pub async fn load(
    db: &mut PgConnection,
    organisation: OrganisationId,
    (name, team_from): (&str, TeamFrom),
    trace: Trace,
    now: DateTime<Utc>,
) -> Result<Preview> {
    let (mut preview, rules) =
        (Preview::with_notes(trace.jobs.notes), ownership::book(&mut *db, organisation).await?);
    let key = match team_from {
        TeamFrom::Account => Some(RuleKey::Account),
        TeamFrom::User => Some(RuleKey::User),
        TeamFrom::Partition => None,
    };
    let (mut jobs, mut places) = (Jobs::default(), FxHashMap::default());
    for (number, Job { team: written, submitted_ms, duration_ms, gpus, .. }) in trace.jobs.rows {
        if !places.contains_key(&written) {
            let tags = Tags::from_iter(key.map(|key| (key.tag().to_owned(), written.clone())));
            let mapped = rules.apply(&tags, now.timestamp()).get(TEAM).cloned();
            mapped.iter().for_each(|_| {
                preview.note("Today's team rules give some of the jobs their teams.".into())
            });
            let place = jobs.team(mapped.as_ref().unwrap_or(&written)).map_err(in_row(number))?;
            places.insert(written.clone(), place);
        }
        jobs.jobs.push(TraceJob {
            team: places[&written],
            submitted: submitted_ms,
            duration: duration_ms,
            gpus,
        });
    }
    let submitted = || jobs.jobs.iter().map(|job| job.submitted / 1_000);
    let after = format!(
        "{} of {}, submitted over {}, with {} GPU-hours",
        format::counted(jobs.jobs.len() as f64, "job"),
        format::counted(jobs.teams.len() as f64, "team"),
        format::duration(submitted().max().unwrap_or(0) - submitted().min().unwrap_or(0)),
        format::hours(
            jobs.jobs.iter().map(TraceJob::gpu_time).sum::<f64>() / 1e3 / telemetry::HOUR as f64
        ),
    );
    let old = traces::list(&mut *db, organisation).await?.into_iter().find(|own| own.name == name);
    let before = old.map(|own| format::counted(f64::from(own.job_count), "job"));
    preview.compare(Change { row: None, subject: name.to_owned(), before, after });
    let waited = trace.observed_mean_wait_seconds.map(|seconds| seconds / 60.0);
    traces::save(db, organisation, (name, waited), &jobs, now).await?;
    Ok(preview)
}
