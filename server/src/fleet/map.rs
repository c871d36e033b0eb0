//! One cell for each GPU, by cluster and host.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::filter::Filter;
use super::measure::Measure;
use super::query::{Grouping, Order, Question};
use super::scan::Fleet;
use super::totals::{ACTIVE, IDLE, UNALLOCATED, UNKNOWN};
use crate::error::{Error, Result};
use crate::telemetry::Window;

/// More would not fit a screen or two, and would be slow to draw.
const MOST_CELLS: usize = 20_000;

#[derive(Debug, Serialize, ToSchema)]
pub struct Map {
    pub clusters: Vec<MapCluster>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct MapCluster {
    pub name: Option<String>,
    pub hosts: Vec<MapHost>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct MapHost {
    pub id: String,
    pub name: String,
    pub devices: Vec<MapCell>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct MapCell {
    pub uuid: String,
    pub index: i32,
    /// The one that it was in longest: `active`, `idle`, `unknown` or `unallocated`.
    pub state: &'static str,
    /// Of the metric, if one was asked for and is known.
    pub value: Option<f64>,
    pub estimated: bool,
}

impl Fleet<'_> {
    pub async fn map(
        &self,
        window: Window,
        filter: &Filter,
        measure: Option<Measure>,
    ) -> Result<Map> {
        let answer = self
            .answer(window, Question::new(filter, Grouping::Device, measure.as_slice()))
            .await?;
        if answer.groups.len() > MOST_CELLS {
            return Err(Error::Malformed(format!(
                "tag: a map has at most {MOST_CELLS} GPUs, and these are {}; filter by cluster",
                answer.groups.len()
            )));
        }
        let mut clusters: BTreeMap<(bool, Option<&String>), Vec<MapHost>> = BTreeMap::new();
        for group in answer.sorted(Order::default()) {
            let (entry, host) = (&group.device.entry, &group.device.host);
            let states = [
                (UNALLOCATED, "unallocated"),
                (UNKNOWN, "unknown"),
                (IDLE, "idle"),
                (ACTIVE, "active"),
            ];
            let share = |state| group.totals.share(state).unwrap_or(0.0);
            let longest = states.into_iter().max_by(|a, b| share(a.0).total_cmp(&share(b.0)));
            let value = measure.and_then(|measure| measure.of(&group.totals));
            let cell = MapCell {
                uuid: entry.uuid.clone(),
                index: entry.index,
                state: longest.unwrap_or_default().1,
                value: value.map(|value| value.number),
                estimated: value.is_some_and(|value| value.estimated),
            };
            let cluster = entry.tags.get("cluster");
            let hosts = clusters.entry((cluster.is_none(), cluster)).or_default();
            match hosts.last_mut().filter(|last| last.id == host.id) {
                Some(last) => last.devices.push(cell),
                None => hosts.push(MapHost {
                    id: host.id.clone(),
                    name: host.name.clone(),
                    devices: vec![cell],
                }),
            }
        }
        let clusters = clusters
            .into_iter()
            .map(|((_, name), hosts)| MapCluster { name: name.cloned(), hosts });
        Ok(Map { clusters: clusters.collect() })
    }
}
