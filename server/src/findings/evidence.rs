//! The graphs behind a finding.

use super::finding::Finding;
use super::rules;
use crate::accounts::Audience;
use crate::clock::from_unix;
use crate::error::Result;
use crate::fleet::{self, Filter, Fleet, Grouping, Question, Series};
use crate::ownership::TEAM;
use crate::telemetry::{DAY, HOUR, Store, Window};

const MOST_LINES: usize = 8;
const LONGEST: i64 = 30 * DAY;

/// From a while before it began until a while after.
pub fn window(store: &Store, finding: &Finding) -> Result<Window> {
    let (first, last) = (finding.first_seen.timestamp(), finding.last_seen.timestamp());
    let margin = ((last - first) / 2).clamp(HOUR, DAY);
    let to = store.clock.unix().max(last).min(last + margin);
    fleet::window(store, Some(from_unix((first - margin).max(to - LONGEST))), Some(from_unix(to)))
}

/// Its GPUs' neighbours are drawn too, since many rules compare them.
pub async fn graphs(
    store: &Store,
    audience: Audience,
    finding: &Finding,
    window: Window,
) -> Result<Series> {
    let own = &finding.description;
    let (mut filter, measures) = (Filter::default(), rules::find(&finding.rule)?.graph);
    match &*own.subject.kind {
        "workload" | "workloads" => filter = filter.of_workloads(own.workloads.iter().copied()),
        "budget" => filter.allow(TEAM, own.owner.team.as_deref())?,
        "host" => filter.hosts.clone_from(&own.host_ids),
        _ => filter.devices.clone_from(&own.devices),
    }
    let fleet = Fleet::open(store, audience).await?;
    if matches!(&*own.subject.kind, "pool" | "team" | "budget") {
        return fleet.trend(window, &filter, measures).await;
    }
    let answer = fleet.answer(window, Question::new(&filter, Grouping::Device, measures)).await?;
    fleet.series_led_by(&answer, measures, MOST_LINES, &own.devices).await
}
