//! What the rules are written with.

pub use std::collections::BTreeMap;

pub use gpuherd_protocol::Cause;
pub use gpuherd_protocol::Metric::{self, *};
pub use gpuherd_protocol::scheduling::{Class, TeamUse};
use gpuherd_scheduler::PoolName;

pub use super::super::case::{Case, Subject, Words, drain, nvidia_smi, which};
pub use super::super::hold::{Run, Verdict, when};
pub use super::super::roster::{Gpu, Host, Roster};
pub use super::super::rule::Judge::{Each, Together};
pub use super::super::rule::Kind::{Hardware, Performance, Provisioning};
pub use super::super::rule::{
    Fault, Grouping, HOUR, History, Limits, MINUTE, Present, Rule, Severity, Sighting, Source,
    Threshold, full_price,
};
pub use super::super::seen::{Seen, median};
pub use crate::allocations::{Pressure, Waiting};
pub use crate::cost::estimates;
pub use crate::fleet::Derived;
pub use crate::fleet::Measure::{self, Metric as Of};
pub use crate::telemetry::hosts::Life;
pub use crate::telemetry::inventory::Condition;
pub use crate::telemetry::xid_codes::{self, XidClass, XidMeaning};

/// The figure is its code.
pub fn newest_xid(seen: &Seen, classes: &[XidClass]) -> Option<Verdict> {
    let newest = seen.xids.iter().rfind(|xid| classes.contains(&xid.class));
    Some(newest.map_or(Verdict::Clear, |xid| Verdict::Happened(xid.code.into(), xid.time)))
}

/// `said` stands for the driver's message, where that decides what a code means.
pub fn describe_xid(case: &Case, said: &str) -> (String, XidMeaning) {
    let code = case.newest() as u16;
    let own = xid_codes::explain(code, said);
    (format!("Xid {code} on {}: {}.", case.which(), own.meaning), own)
}

/// The median over the host's other GPUs of its model that work at least as hard, if there are three.
pub fn among_peers(host: &[Seen], own: &Seen, metric: Metric) -> Option<f32> {
    const NEARLY: f32 = 0.9;
    let load = if own.get(Power).is_some() { Power } else { GraphicsActivity };
    let least = NEARLY * own.get(load)?;
    let is_peer = |other: &&Seen| {
        std::sync::Arc::ptr_eq(&other.gpu.tags, &own.gpu.tags)
            && other.gpu.index != own.gpu.index
            && other.get(load).is_some_and(|load| load >= least)
    };
    let values = Vec::from_iter(host.iter().filter(is_peer).filter_map(|other| other.get(metric)));
    if values.len() >= 3 { median(values) } else { None }
}

/// One for each host that has such GPUs.
pub fn by_host(
    roster: &Roster,
    is_such: impl Fn(&Gpu) -> bool,
    words: impl Fn(&Host, &[usize]) -> Words,
) -> Vec<Sighting> {
    let found = roster
        .gpus
        .iter()
        .enumerate()
        .filter(|(at, gpu)| is_such(gpu) && roster.find(&gpu.uuid) == Some(*at));
    let found = Vec::from_iter(found.map(|(at, _)| at));
    let sighting = |gpus: &[usize]| {
        let host = roster.host_of(gpus[0]);
        Sighting {
            key: host.said.id.clone(),
            subject: Subject::new("host", &host.said.name),
            gpus: gpus.to_vec(),
            since: None,
            team: None,
            words: words(host, gpus),
        }
    };
    found.chunk_by(|&a, &b| roster.gpus[a].host == roster.gpus[b].host).map(sighting).collect()
}

pub fn waiting_for<'a>(pool: &'a Pressure, codes: &'a [&str]) -> impl Iterator<Item = &'a Waiting> {
    pool.waiting.iter().filter(|job| codes.contains(&&*job.reason.code))
}

/// About a pool, or a team in it, with those of its free GPUs that the advice would put to work. They are
/// counted round and round.
pub fn in_pool(
    present: &Present,
    own: &Pressure,
    gpus: std::ops::Range<u32>,
    team: Option<&String>,
    words: Words,
) -> Sighting {
    let pool = PoolName { cluster: own.pool.cluster.clone(), model: own.pool.model.clone() };
    let free = own.free.iter().filter_map(|uuid| present.roster.find(uuid));
    Sighting {
        key: serde_json::json!([pool.cluster, pool.model, team]).to_string(),
        subject: Subject::of_pool(&pool, team.map(String::as_str)),
        gpus: free.cycle().skip(gpus.start as usize).take(gpus.len().min(own.free.len())).collect(),
        since: None,
        team: team.cloned(),
        words,
    }
}
