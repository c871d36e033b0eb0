//! Checks a request, and turns it into the planner's terms.

use std::collections::BTreeMap;

use gpuherd_protocol::scheduling::{Class, Request};
use gpuherd_scheduler::{Resources, Shape};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::{Error, Result, check_tags, check_text, require};
use crate::json;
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
    check_texts(request).and_then(|()| check_numbers(request)).map_err(as_malformed)
}

fn check_texts(request: &Request) -> Result<()> {
    let Request { team, name, cluster, model, on_hosts, .. } = request;
    check_text(format_args!("team"), team)?;
    let cluster = cluster.clone().filter(|cluster| !cluster.is_empty());
    for (field, text) in [("name", name), ("cluster", &cluster), ("model", model)] {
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
    }
}
