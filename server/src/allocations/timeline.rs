//! Each host of a pool, with who has had its GPUs.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use gpuherd_scheduler::PoolName;
use serde::Serialize;
use utoipa::ToSchema;

use super::bookings::{self, Booking};
use super::service::Scheduler;
use super::state::State;
use crate::accounts::OrganisationId;
use crate::clock::from_unix;
use crate::error::{Error, Result};
use crate::telemetry::Window;

pub const HOSTS_ON_A_PAGE: usize = 50;
/// More could not be told apart on a screen.
const MOST_SPANS: usize = 5_000;

#[derive(Debug, Serialize, ToSchema)]
pub struct Timeline {
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    /// By name.
    pub hosts: Vec<HostLine>,
    /// The window holds too many spans, and the oldest are left out.
    pub truncated: bool,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct HostLine {
    pub id: String,
    pub name: String,
    /// UUIDs, in the host's order. A connector's host has numbered slots instead.
    pub devices: Vec<String>,
    /// Now: reporting, not cordoned, and not held by work from outside the scheduler.
    pub usable_gpus: u32,
    /// Now: silent or missing.
    pub lost_gpus: u32,
    pub cordoned: bool,
    pub spans: Vec<Span>,
}

/// An allocation on some of a host's GPUs. Promotion begins a new one.
#[derive(Debug, Serialize, ToSchema)]
pub struct Span {
    pub allocation: String,
    pub team: String,
    pub name: Option<String>,
    pub preemptible: bool,
    /// Places in the host's `devices`.
    pub gpus: Vec<usize>,
    /// Where it has only this much of its GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fraction: Option<f64>,
    pub from: DateTime<Utc>,
    /// Null while it lasts.
    pub to: Option<DateTime<Utc>>,
}

impl State {
    fn host_lines(&mut self, pool: &PoolName, skip: usize) -> Result<Vec<HostLine>> {
        let (cordons, cordoned_nodes) = (self.cordons(), self.cordoned_nodes(&pool.cluster));
        let layout = &self.built().layout;
        let site = Arc::clone(&layout.site);
        let pool =
            site.pools.binary_search(pool).map_err(|_| Error::NotFound(site.no_such_pool()))?;
        let hosts = site.hosts.iter().zip(&layout.uuids);
        let mut hosts =
            Vec::from_iter(hosts.filter(|(host, _)| host.pool == pool && host.installed > 0));
        hosts.sort_unstable_by_key(|(host, _)| (&host.name, &host.id));
        let lines =
            hosts.into_iter().skip(skip).take(HOSTS_ON_A_PAGE + 1).map(|(host, uuids)| HostLine {
                id: host.id.to_string(),
                name: host.name.to_string(),
                devices: uuids.iter().map(ToString::to_string).collect(),
                usable_gpus: host.usable.len(),
                lost_gpus: host.lost.len(),
                cordoned: cordons.iter().any(|cordon| *cordon.host_id == *host.id)
                    || cordoned_nodes.contains_key(&*host.name),
                spans: Vec::new(),
            });
        Ok(lines.collect())
    }
}

impl Scheduler {
    pub async fn timeline(
        &self,
        organisation: OrganisationId,
        pool: PoolName,
        window: Window,
        skip: usize,
    ) -> Result<Timeline> {
        let mut hosts = self.run(organisation, move |state| state.host_lines(&pool, skip)).await?;
        let next = (hosts.len() > HOSTS_ON_A_PAGE).then(|| (skip + HOSTS_ON_A_PAGE).to_string());
        hosts.truncate(HOSTS_ON_A_PAGE);
        let ids = Vec::from_iter(hosts.iter().map(|host| host.id.as_str()));
        let bookings = bookings::on_hosts(&self.pool, organisation, &ids, window).await?;
        let mut truncated = bookings.len() == bookings::MOST_READ;
        let mut spans = BTreeMap::new();
        for booking in bookings {
            let fraction = booking.fraction();
            let Booking {
                host_key,
                uuid,
                allocation_id,
                preemptible,
                since,
                until,
                team,
                name,
                ..
            } = booking;
            let Some(host) = hosts.iter().position(|host| host.id == host_key) else { continue };
            let Some(place) = hosts[host].devices.iter().position(|own| *own == uuid) else {
                continue;
            };
            if spans.len() == MOST_SPANS {
                truncated = true;
                break;
            }
            let span = spans.entry((host, since, until, allocation_id)).or_insert_with(|| Span {
                allocation: allocation_id.to_string(),
                team,
                name,
                preemptible,
                gpus: Vec::new(),
                fraction,
                from: from_unix(since),
                to: (until < i64::MAX).then(|| from_unix(until)),
            });
            span.gpus.insert(span.gpus.partition_point(|&own| own < place), place);
        }
        spans.into_iter().for_each(|((host, ..), span)| hosts[host].spans.push(span));
        Ok(Timeline {
            from: from_unix(window.from),
            to: from_unix(window.to),
            hosts,
            truncated,
            next,
        })
    }
}
