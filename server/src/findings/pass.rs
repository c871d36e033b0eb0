//! One pass of all rules over one organisation: read, reconcile, write.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::describe::Describer;
use super::history::Reader;
use super::reconcile::{Facts, Outcome, reconcile};
use super::roster::Roster;
use super::tuning::{Tuned, Tunings};
use super::watch::Watch;
use super::{list, record};
use crate::accounts::OrganisationId;
use crate::allocations::Pressure;
use crate::error::Result;
use crate::telemetry::Store;
use crate::telemetry::workloads::{self, WorkloadEntry};

pub struct Circumstances<'a> {
    pub roster: &'a Roster,
    pub pools: &'a [Pressure],
    pub tunings: &'a Tunings,
    pub last_tunings: &'a Tunings,
    /// The service is just back, and hosts have not had time to report to it.
    pub is_resuming: bool,
}

/// The caller holds the organisation's lock.
pub async fn judge(
    store: &Store,
    organisation: OrganisationId,
    Circumstances { roster, pools, tunings, last_tunings, is_resuming }: Circumstances<'_>,
) -> Result<Outcome> {
    let rules = Tuned::all(tunings);
    let mut watch = Watch::new(roster, &rules, false);
    Reader::new(store, organisation, roster).await?.catch_up(&mut watch).await?;

    let now = store.clock.unix();
    let stored = record::unresolved(&store.pool, organisation).await?;
    let cleared = record::cleared(&store.pool, organisation, now).await?;
    let firing = (0..rules.len()).flat_map(|at| watch.firing(at)).map(|member| member.workload);
    let known = stored.iter().flat_map(|record| &record.members).map(|member| member.workload);
    let numbers = firing.chain(known).collect();
    let workloads = entries(store, organisation, numbers).await?;

    let names = rules.iter().map(|tuned| tuned.rule.name);
    let facts = Facts {
        describer: &Describer::new(roster, &workloads, &watch),
        retuned: &Vec::from_iter(names.filter(|&name| tunings.get(name) != last_tunings.get(name))),
        is_resuming,
        rules: &rules,
        watch: &watch,
        cleared: &cleared,
        now,
        pools,
    };
    let mut outcome = reconcile(&facts, stored);
    let mut db = store.pool.begin().await?;
    record::resolve(&mut db, &outcome.closed, now).await?;
    record::save(&mut db, organisation, &mut outcome.unresolved).await?;
    let quiet = list::quiet_ids(&mut db, organisation, store.clock.now()).await?;
    db.commit().await?;
    outcome.unresolved.iter_mut().for_each(|record| record.is_quiet = quiet.contains(&record.id));
    Ok(outcome)
}

/// By number.
pub(super) async fn entries(
    store: &Store,
    organisation: OrganisationId,
    mut numbers: BTreeSet<i64>,
) -> Result<HashMap<i64, WorkloadEntry>> {
    numbers.remove(&0);
    if numbers.is_empty() {
        return Ok(HashMap::default());
    }
    let entries = workloads::entries(store, organisation, &Vec::from_iter(numbers)).await?;
    Ok(entries.into_iter().map(|entry| (entry.number, entry)).collect())
}

/// Brings the next pass forward, for a batch with word of a hardware fault.
pub async fn hurry(store: &Store, organisation: OrganisationId) -> Result<()> {
    // The few seconds keep a storm of faults from running passes back to back.
    let query = sqlx::query(
        "UPDATE advisors SET due_at = $2 + 3 WHERE organisation_id = $1 AND due_at > $2 + 3",
    );
    query.bind(organisation).bind(store.clock.unix()).execute(&store.pool).await?;
    Ok(())
}
