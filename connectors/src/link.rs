//! The way to gpuherd, and a log that says each trouble once.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use chrono::{DateTime, TimeDelta, Utc};
use clap::Args;
use clap::builder::BoolishValueParser;
use gpuherd_client::{Client, ConnectionFlags};
use gpuherd_protocol::clusters::{JobState, Orders, Report};
use tracing::{info, warn};

use crate::trim;

/// A job that has ended is reported for this long, which covers clocks that differ.
const OVERLAP: TimeDelta = TimeDelta::minutes(2);

#[derive(Args)]
pub struct LinkFlags {
    /// Its name in gpuherd: the `cluster` tag of its agents
    #[arg(long, env = "GPUHERD_CLUSTER", value_name = "NAME")]
    cluster: String,
    /// Let gpuherd's policy on idle allocations warn and then stop managed work
    #[arg(long, env = "GPUHERD_RECLAIM_IDLE", value_parser = BoolishValueParser::new())]
    reclaim_idle: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

pub struct Link {
    client: Client,
    cluster: String,
    reclaims_idle: bool,
    heard_at: Option<DateTime<Utc>>,
    trouble: Trouble,
}

/// Something that can be failing for a long time.
#[derive(Default)]
pub struct Trouble(Option<String>);

impl Link {
    pub fn new(LinkFlags { cluster, reclaim_idle, connection }: LinkFlags) -> Result<Self> {
        ensure!(!cluster.trim().is_empty(), "--cluster is empty; give the cluster's name");
        let (client, trouble) = (connection.client()?, Trouble::default());
        Ok(Self { client, cluster, reclaims_idle: reclaim_idle, heard_at: None, trouble })
    }

    /// Without orders, nothing is started and nothing is stopped.
    pub async fn exchange(&mut self, mut report: Report) -> Option<Orders> {
        let now = Utc::now();
        let news_from = self.heard_at.map(|time| time - OVERLAP);
        let in_units =
            HashSet::<&String>::from_iter(report.units.iter().flat_map(|unit| &unit.jobs));
        report.jobs.retain(|job| {
            job.state != JobState::Ended || job.ended_at >= news_from || in_units.contains(&job.id)
        });
        report.reclaims_idle = self.reclaims_idle;
        trim::to_limits(&mut report);
        let orders = self.client.report(&self.cluster, &report).await.map_err(Into::into);
        let orders = self.trouble.note("reporting to gpuherd", orders)?;
        if self.heard_at.replace(now).is_none() {
            info!("reported {} nodes and {} jobs", report.nodes.len(), report.jobs.len());
        }
        Some(orders)
    }
}

impl Trouble {
    pub fn note<T>(&mut self, what: &str, outcome: Result<T>) -> Option<T> {
        let why = outcome.as_ref().err().map(|error| format!("{error:#}"));
        match &why {
            _ if why == self.0 => {}
            Some(why) => warn!("{what} fails, and will be tried again: {why}"),
            None => info!("{what} works again"),
        }
        self.0 = why;
        outcome.ok()
    }
}
