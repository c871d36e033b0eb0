//! Checks a request, and turns it into the planner's terms.

use std::collections::BTreeMap;

use gpuherd_protocol::scheduling::{Class, Request, Share};
use gpuherd_scheduler::{Fraction, JobId, Resources, Shape, WHOLE};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::{Error, Result, check_tags, check_text, require};
use crate::json;
use crate::ownership::TEAM;
use crate::sharing::{self, MOST_BUDGET_PERCENT};
use crate::telemetry::tags;

const DEFAULT_LEASE_SECONDS: u32 = 300;
/// A forgotten allocation must end some day.
const MOST_LEASE_SECONDS: u32 = 30 * 86_400;
const MOST_PRIORITY: i32 = 1_000;
const MOST_CPUS: f64 = 1e6;
const MOST_NAMED_HOSTS: usize = 1_000;

/// A misspelt field is refused, or the work would quietly land where it should not.
pub fn parse(body: &[u8]) -> Result<Request> {
    #[derive(Deserialize)]
    struct Rest {
        #[serde(flatten)]
        _known: Request,
        #[serde(flatten)]
        unknown: BTreeMap<String, IgnoredAny>,
    }
    let read = || {
        let request = json::parse(body)?;
        if let Some(name) = json::parse::<Rest>(body)?.unknown.keys().next() {
            let name = &name[..name.floor_char_boundary(100)];
            require!(false, "{name}: is not a field of a request; see /api/v1/openapi.json");
        }
        Ok(request)
    };
    read().map_err(as_malformed)
}

/// Here 422 means only that no hardware could fit the request.
fn as_malformed(error: Error) -> Error {
    if let Error::Invalid(why) = error { Error::Malformed(why) } else { error }
}

pub(super) fn check(request: &mut Request) -> Result<()> {
    tags::make_filterable(&mut request.tags);
    tags::make_filterable(&mut request.selector);
    [check_texts, check_numbers, check_part]
        .iter()
        .try_for_each(|check| check(request))
        .map_err(as_malformed)
}

fn check_texts(request: &Request) -> Result<()> {
    let Request { team, name, cluster, model, on_hosts, mig_profile, .. } = request;
    check_text(format_args!("team"), team)?;
    let cluster = cluster.clone().filter(|cluster| !cluster.is_empty());
    for (field, text) in
        [("name", name), ("cluster", &cluster), ("model", model), ("mig_profile", mig_profile)]
    {
        text.iter().try_for_each(|text| check_text(format_args!("{field}"), text))?;
    }
    let named = on_hosts.len();
    require!(named <= MOST_NAMED_HOSTS, "on_hosts: has {named}; name at most {MOST_NAMED_HOSTS}");
    on_hosts.iter().try_for_each(|host| check_text(format_args!("on_hosts"), host))?;
    check_tags(format_args!("selector"), &request.selector)?;
    check_tags(format_args!("tags"), &request.tags)
}

fn check_numbers(request: &Request) -> Result<()> {
    let Shape { min_hosts, max_hosts, .. } = shape(request);
    for (field, number) in [
        ("gpus_per_host", Some(request.gpus_per_host)),
        ("hosts", request.hosts),
        ("min_hosts", request.min_hosts),
        ("time_limit_seconds", request.time_limit_seconds),
    ] {
        require!(number != Some(0), "{field}: is 0; give 1 or more");
    }
    let hosts = request.hosts.unwrap_or(min_hosts);
    require!(
        min_hosts <= hosts && hosts <= max_hosts,
        "min_hosts, hosts and max_hosts: are {min_hosts}, {hosts} and {max_hosts}; put them in order"
    );
    require!(
        min_hosts == max_hosts || request.class == Class::Elastic,
        "min_hosts and max_hosts: only an elastic allocation changes size; use class elastic"
    );
    let (lease, priority) = (lease_seconds(request), request.priority);
    require!(
        (1..=MOST_LEASE_SECONDS).contains(&lease),
        "lease_seconds: is {lease}; use 1 to {MOST_LEASE_SECONDS}"
    );
    require!(
        (-MOST_PRIORITY..=MOST_PRIORITY).contains(&priority),
        "priority: is {priority}; use -{MOST_PRIORITY} to {MOST_PRIORITY}"
    );
    let cpus = request.cpus_per_host.unwrap_or(0.0);
    require!((0.0..=MOST_CPUS).contains(&cpus), "cpus_per_host: is {cpus}; use 0 to {MOST_CPUS}");
    Ok(())
}

fn check_part(request: &Request) -> Result<()> {
    let Request { share, mig_profile, gpus_per_host, .. } = request;
    let field = match (share, mig_profile) {
        (None, None) => return Ok(()),
        (Some(_), _) => "share",
        (None, Some(_)) => "mig_profile",
    };
    require!(
        share.is_none() || mig_profile.is_none(),
        "share and mig_profile: are both given; keep one"
    );
    require!(
        *gpus_per_host == 1 && shape(request).max_hosts == 1,
        "{field}: is a part of one GPU; ask for 1 GPU on 1 host"
    );
    let Some(Share { fraction, memory_bytes, budget_percent, latency_critical }) = *share else {
        return Ok(());
    };
    require!(
        (0.001..=0.999).contains(&fraction),
        "share.fraction: is {fraction}; use 0.001 to 0.999, or no share for a whole GPU"
    );
    require!(memory_bytes != Some(0), "share.memory_bytes: is 0; give 1 or more");
    let budget = budget_percent.unwrap_or(0);
    require!(
        budget <= MOST_BUDGET_PERCENT,
        "share.budget_percent: is {budget}; use 0 to {MOST_BUDGET_PERCENT}"
    );
    require!(
        !latency_critical || budget_percent.is_some(),
        "share.budget_percent: is missing; latency-critical work needs one"
    );
    Ok(())
}

/// Its id as the holder of its GPUs.
pub fn workload_id(id: impl std::fmt::Display) -> String {
    format!("allocation-{id}")
}

/// The same as its telemetry gives it.
pub(super) fn profile_name(id: JobId, request: &Request) -> String {
    let (id, mut tags) = (workload_id(id), request.tags.clone());
    tags.insert(TEAM.into(), request.team.clone());
    sharing::profile_name(&id, request.name.as_deref().unwrap_or(&id), &tags)
}

/// Of each of its GPUs.
pub(super) fn thousandths(request: &Request) -> u32 {
    request.share.map_or(WHOLE, |share| (share.fraction * f64::from(WHOLE)).round() as u32)
}

pub(super) fn lease_seconds(request: &Request) -> u32 {
    request.lease_seconds.unwrap_or(DEFAULT_LEASE_SECONDS)
}

pub(super) fn shape(request: &Request) -> Shape {
    let min_hosts = request.min_hosts.or(request.hosts).unwrap_or(1);
    Shape {
        class: request.class,
        gpus_per_host: request.gpus_per_host,
        min_hosts,
        max_hosts: request.max_hosts.or(request.hosts).unwrap_or(min_hosts),
        extra_gpus: 0,
        resources: Resources {
            milli_cpus: (request.cpus_per_host.unwrap_or(0.0) * 1e3).round() as u64,
            memory_bytes: request.memory_bytes_per_host.unwrap_or(0),
        },
        cluster: request.cluster.clone(),
        model: request.model.clone(),
        on_hosts: request.on_hosts.clone(),
        selector: request.selector.clone(),
        topology: request.topology.unwrap_or_default(),
        group: None,
        fraction: request.share.map(|share| Fraction {
            thousandths: thousandths(request),
            memory_bytes: share.memory_bytes,
            budget_percent: share.budget_percent,
            is_latency_critical: share.latency_critical,
            profile: String::new(),
        }),
        mig_profile: request.mig_profile.clone(),
    }
}
