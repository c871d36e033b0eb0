//! Text from other programs and from people.

use gpuherd_protocol::dcgm::{self, Origin};
use gpuherd_sheet::{self as sheet, Limits, Options, TeamFrom};

use crate::exposition;
use crate::kernel_log::{Parser, gravity, record};
use crate::slurm::job::Job;
use crate::slurm::mark::Mark;
use crate::slurm::node::Node;

pub fn cgroup(bytes: &[u8]) {
    crate::cgroup::parse(&String::from_utf8_lossy(bytes));
}

pub fn kernel_log(bytes: &[u8]) {
    let (text, mut parser) = (String::from_utf8_lossy(bytes), Parser::default());
    for fault in text.lines().filter_map(|line| parser.fault(record(line)?.text)) {
        gravity(fault.code, &fault.message);
    }
}

pub fn prometheus(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let rows = exposition::rows(&text).flatten();
    let rows =
        Vec::from_iter(rows.filter_map(|row| Some((Origin::of(&row.name, &row)?, row.value))));
    dcgm::read(rows.iter().map(|(origin, value)| (origin, *value)));
}

/// A row of `squeue` and of `sinfo` at once, with a field on each line.
pub fn slurm(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let field = |at| text.lines().nth(at).unwrap_or_default();
    Node::read(std::array::from_fn(field)).gpu_count();
    let job = Job::read(&Job::fields(bytes.len().is_multiple_of(2)), std::array::from_fn(field));
    if let Some(mut mark) = job.ok().and_then(|job| job.mark) {
        mark.told.reason = Mark::fitted(&mark.told.reason);
        assert_eq!(Mark::read(&mark.to_string()), Some(mark));
    }
}

pub fn tables(bytes: &[u8]) {
    let limits = Limits { bytes: 1 << 20, expanded_bytes: 1 << 22, rows: 1_000 };
    let options = Options { limits, zone: chrono_tz::Europe::Berlin };
    sheet::host_tags(bytes, options).ok();
    sheet::jobs(bytes, options, TeamFrom::Account).ok();
    sheet::ncu(bytes, limits).ok();
    sheet::prices(bytes, options, "USD").ok();
    sheet::quotas(bytes, options).ok();
    sheet::team_rules(bytes, options).ok();
    sheet::teams(bytes, options).ok();
}
