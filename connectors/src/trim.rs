//! Keeps a report within what the server takes, so that no job or flood of jobs can block the rest.

use std::collections::HashSet;

use gpuherd_protocol::clusters::{Job, JobState, MOST_JOBS, Report};
use gpuherd_protocol::{Tags, limits};

/// Those that have a value.
pub fn tags<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Tags {
    let given = pairs.into_iter().filter_map(|(key, value)| Some((key, value?)));
    let given = given.filter(|(_, value)| !value.is_empty());
    given.map(|(key, value)| (key.to_owned(), limits::fitted(value))).collect()
}

pub fn to_limits(report: &mut Report) {
    to_at_most(report, MOST_JOBS);
    let name = |text: &str, id: &str| limits::fitted(if text.is_empty() { id } else { text });
    for job in &mut report.jobs {
        job.name = name(&job.name, &job.id);
        job.reason =
            job.reason.take().filter(|why| !why.is_empty()).map(|why| limits::fitted(&why));
    }
    for unit in &mut report.units {
        unit.name = name(&unit.name, &unit.key);
        unit.shielded_by = unit.shielded_by.as_deref().map(limits::fitted);
    }
    while !report.jobs.is_empty()
        && serde_json::to_vec(report).is_ok_and(|body| body.len() > limits::BODY_BYTES)
    {
        to_at_most(report, report.jobs.len() * 3 / 4);
    }
}

/// Work that holds GPUs comes first, and then what has waited longest.
fn to_at_most(report: &mut Report, most: usize) {
    if report.jobs.len() <= most {
        return;
    }
    let rank = |job: &Job| {
        let is_idle = job.holdings().next().is_none();
        (is_idle, job.state != JobState::Waiting, job.submitted_at)
    };
    report.jobs.sort_by_key(rank);
    report.omitted_jobs += (report.jobs.len() - most) as u32;
    report.jobs.truncate(most);
    let kept = HashSet::<&String>::from_iter(report.jobs.iter().map(|job| &job.id));
    report.units.retain_mut(|unit| {
        let listed = unit.jobs.len();
        unit.jobs.retain(|id| kept.contains(id));
        !unit.jobs.is_empty() && (unit.ask.is_none() || unit.jobs.len() == listed)
    });
    let asked = HashSet::<&String>::from_iter(
        report.units.iter().filter_map(|unit| Some(&unit.ask.as_ref()?.group)),
    );
    report.nodes.iter_mut().for_each(|node| node.groups.retain(|group| asked.contains(group)));
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;
    use gpuherd_protocol::clusters::{Ask, System, Unit};

    use super::*;

    #[test]
    fn a_flood_loses_its_newest_waiting_jobs_and_never_a_running_one() {
        let job = |second: i64, nodes: &[&str]| Job {
            id: second.to_string(),
            submitted_at: DateTime::from_timestamp(second, 0).unwrap(),
            nodes: nodes.iter().map(ToString::to_string).collect(),
            ..Job::default()
        };
        let unit = |jobs: &[&str], waits: bool| Unit {
            key: jobs.concat(),
            jobs: jobs.iter().map(ToString::to_string).collect(),
            ask: waits.then(Ask::default),
            ..Unit::default()
        };
        let mut report = Report {
            system: System::Slurm,
            instance: String::new(),
            reclaims_idle: false,
            nodes: Vec::new(),
            jobs: vec![job(3, &[]), job(2, &[]), job(1, &[]), job(9, &["n"])],
            omitted_jobs: 0,
            units: vec![unit(&["1"], true), unit(&["2", "3"], true), unit(&["9"], false)],
        };
        to_at_most(&mut report, 3);
        assert_eq!(Vec::from_iter(report.jobs.iter().map(|job| &*job.id)), ["9", "1", "2"]);
        assert_eq!(Vec::from_iter(report.units.iter().map(|unit| &*unit.key)), ["1", "9"]);
        assert_eq!(report.omitted_jobs, 1);

        let wordy = |second| Job {
            tags: [("note".into(), "x".repeat(1 << 20))].into(),
            ..job(second, &[])
        };
        report.jobs.extend((10..45).map(wordy));
        to_limits(&mut report);
        assert_eq!((report.jobs.len(), report.units.len()), (28, 2));
    }
}
