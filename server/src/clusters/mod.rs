//! Clusters that a connector reports. Their jobs are kept for the queue, for demand and for what-ifs, and the
//! scheduler answers for the work that it manages.

pub mod jobs;
mod load;
pub mod queue;
pub mod registry;
mod validate;

use std::sync::Arc;

use gpuherd_protocol::clusters::{Orders, Report};

use self::load::Models;
use crate::accounts::{Access, OrganisationId, audit};
use crate::allocations::{Answer, Scheduler, State, demand};
use crate::database::BEGIN_LEASE;
use crate::error::Result;
use crate::ownership::{self, RuleBook};
use crate::telemetry::Store;

/// As often as the scheduler samples its own pools.
const SAMPLE_SECONDS: i64 = 15;

/// The cluster's row is locked throughout, so its reports take effect one at a time.
pub async fn accept(
    (store, scheduler): (&Store, &Scheduler),
    organisation: OrganisationId,
    name: &str,
    report: Report,
    now: i64,
) -> Result<Orders> {
    validate::report(name, &report)?;
    let report = Arc::new(report);
    let mut db = store.pool.begin_with(BEGIN_LEASE).await?;
    let before = registry::lock(&mut db, organisation, name, &report, now).await?;
    let rules = match report.units.iter().any(|unit| unit.ask.is_some()) {
        true => ownership::book(&mut *db, organisation).await?,
        false => RuleBook::default(),
    };
    let Answer { orders, nodes } =
        scheduler.answer(organisation, name, Arc::clone(&report), rules).await?;

    let models = Models::new(&nodes);
    let seen = jobs::Seen {
        report: &report,
        orders: &orders,
        models: &models,
        now,
        last_reported: before.reported_at,
    };
    let mut tallies =
        load::of_starts(name, jobs::record(&mut db, organisation, name, &seen).await?, now);
    let is_due = (now - before.sampled_at).abs() >= SAMPLE_SECONDS;
    let pools = load::of_pools(&report, &orders, &models);
    if is_due {
        load::sample(name, &pools, tallies.entry(demand::bucket(now)).or_default());
    }
    for (bucket, tallies) in &tallies {
        demand::add(&mut db, organisation, (*bucket, demand::Source::Connector), tallies).await?;
    }
    let after = before.after(&report, &nodes, pools, now, is_due);
    registry::write(&mut db, organisation, name, &after).await?;
    db.commit().await?;
    after.mark_the_departed_gone(store, organisation).await?;
    Ok(orders)
}

/// Nothing changes in the cluster itself, and the history of its jobs stays.
pub async fn remove(
    (store, scheduler): (&Store, &Scheduler),
    by: &Access,
    name: &str,
) -> Result<()> {
    let organisation = by.organisation;
    let mut db = store.pool.begin_with(BEGIN_LEASE).await?;
    let last_reported = registry::delete(&mut db, organisation, name).await?;
    jobs::end_all(&mut db, organisation, name, last_reported).await?;
    let cluster = name.to_owned();
    let forget = move |state: &mut State| {
        state.forget_cluster(&cluster);
        Ok(())
    };
    scheduler.run(organisation, forget).await?;
    db.commit().await?;
    audit::record(&store.pool, by, "cluster.remove", &serde_json::json!({"name": name})).await;
    Ok(())
}
