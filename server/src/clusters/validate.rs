//! A fault here is the connector's. What a job's owner can get wrong is answered for that job alone.

use foldhash::HashSet;
use gpuherd_protocol::clusters::{Job, MOST_GROUPS, MOST_JOBS, MOST_NODES, Node, Report, Unit};

use crate::error::{Result, check_tags, check_text, require};

const MOST_GPUS_ON_A_NODE: u32 = 100_000;

pub fn report(name: &str, report: &Report) -> Result<()> {
    check_text(format_args!("name"), name)?;
    check_text(format_args!("instance"), &report.instance)?;
    unique("nodes", report.nodes.iter().map(|node| &node.name), MOST_NODES)?;
    let mut ids = unique("jobs", report.jobs.iter().map(|job| &job.id), MOST_JOBS)?;
    unique("units", report.units.iter().map(|unit| &unit.key), MOST_JOBS)?;
    report.nodes.iter().enumerate().try_for_each(node)?;
    report.jobs.iter().enumerate().try_for_each(job)?;
    for (at, Unit { name, jobs, ask, shielded_by, .. }) in report.units.iter().enumerate() {
        let group = ask.as_ref().map(|ask| &ask.group);
        texts(
            "units",
            at,
            [("name", Some(name)), ("ask.group", group), ("shielded_by", shielded_by.as_ref())],
        )?;
        require!(
            !jobs.is_empty() && jobs.iter().all(|id| ids.remove(id)),
            "units[{at}].jobs: must name jobs that are in the report, and in no other unit"
        );
    }
    Ok(())
}

fn unique<'a>(
    field: &str,
    names: impl ExactSizeIterator<Item = &'a String>,
    most: usize,
) -> Result<HashSet<&'a String>> {
    require!(names.len() <= most, "{field}: has {}; send at most {most}", names.len());
    let mut seen = HashSet::default();
    for (at, name) in names.enumerate() {
        check_text(format_args!("{field}[{at}]"), name)?;
        require!(seen.insert(name), "{field}[{at}]: repeats {name:?}; list each once");
    }
    Ok(seen)
}

fn node(
    (at, Node { name, hostname, gpus, model, tags, groups, .. }): (usize, &Node),
) -> Result<()> {
    require!(!name.contains('/'), "nodes[{at}].name: has a slash; remove it");
    require!(
        *gpus <= MOST_GPUS_ON_A_NODE,
        "nodes[{at}].gpus: is {gpus}; use at most {MOST_GPUS_ON_A_NODE}"
    );
    require!(
        groups.len() <= MOST_GROUPS,
        "nodes[{at}].groups: has {}; send at most {MOST_GROUPS}",
        groups.len()
    );
    texts("nodes", at, [("hostname", hostname.as_ref()), ("model", model.as_ref())])?;
    texts("nodes", at, groups.iter().map(|group| ("groups", Some(group))))?;
    check_tags(format_args!("nodes[{at}].tags"), tags)
}

fn job((at, Job { workload, name, nodes, tags, reason, .. }): (usize, &Job)) -> Result<()> {
    texts(
        "jobs",
        at,
        [("name", Some(name)), ("workload", workload.as_ref()), ("reason", reason.as_ref())],
    )?;
    texts("jobs", at, nodes.iter().map(|node| ("nodes", Some(node))))?;
    check_tags(format_args!("jobs[{at}].tags"), tags)
}

fn texts<'a>(
    list: &str,
    at: usize,
    fields: impl IntoIterator<Item = (&'a str, Option<&'a String>)>,
) -> Result<()> {
    let mut given = fields.into_iter().filter_map(|(field, text)| Some((field, text?)));
    given.try_for_each(|(field, text)| check_text(format_args!("{list}[{at}].{field}"), text))
}
