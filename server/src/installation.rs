//! What is wrong with the agents' installations, grouped by cause.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use gpuherd_protocol::{Cause, Host, checks};
use serde::Serialize;
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::telemetry::{Store, hosts};

/// Far more than the agent has. Other programs that push can make up their own.
const MOST_CAUSES: usize = 64;

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = InstallationRecommendation)]
pub struct Recommendation {
    /// For programs, such as `old_driver`.
    pub code: String,
    pub title: String,
    /// GPU time goes unreported because of it. Otherwise it costs only detail.
    pub loses_readings: bool,
    pub host_count: usize,
    /// The first by name.
    pub hosts: Vec<AffectedHost>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct AffectedHost {
    pub name: String,
    pub id: String,
    /// What is wrong there, and the fix.
    pub message: String,
}

/// The gravest first, each with up to `most_hosts` hosts.
pub async fn recommendations(
    store: &Store,
    organisation: OrganisationId,
    most_hosts: usize,
) -> Result<Vec<Recommendation>> {
    let mut by_code = BTreeMap::new();
    let mut recent = std::pin::pin!(hosts::recent(store, organisation));
    while let Some(host) = recent.try_next().await? {
        add(&mut by_code, &host, most_hosts);
    }
    let mut all = Vec::from_iter(by_code.into_values());
    all.sort_by_key(|own| {
        (
            !own.loses_readings,
            Cause::from_code(&own.code).map_or(usize::MAX, |cause| cause as usize),
        )
    });
    Ok(all)
}

fn add(by_code: &mut BTreeMap<String, Recommendation>, host: &Host, most_hosts: usize) {
    let described = checks::of_description(host, env!("CARGO_PKG_VERSION"));
    let mut messages = BTreeMap::<&str, Vec<&str>>::new();
    for problem in host.problems.iter().chain(&host.advice).chain(&described) {
        messages.entry(&problem.code).or_default().push(&problem.message);
    }
    for (code, messages) in messages {
        let cause = Cause::from_code(code);
        if cause.is_none() && by_code.len() >= MOST_CAUSES && !by_code.contains_key(code) {
            continue;
        }
        let own = by_code.entry(code.to_owned()).or_insert_with(|| Recommendation {
            code: code.to_owned(),
            title: cause.map_or(code, |cause| cause.title()).to_owned(),
            loses_readings: false,
            host_count: 0,
            hosts: Vec::new(),
        });
        own.loses_readings |= host.problems.iter().any(|problem| problem.code == code);
        own.host_count += 1;
        let affected = AffectedHost {
            name: host.name.clone(),
            id: host.id.clone(),
            message: messages.join(". "),
        };
        own.hosts.insert(own.hosts.partition_point(|other| *other < affected), affected);
        own.hosts.truncate(most_hosts);
    }
}
