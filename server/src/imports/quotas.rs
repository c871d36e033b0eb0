//! Quotas. A row sets one team's quota in one pool, and leaves all else as it is.

use std::collections::BTreeMap;

use gpuherd_protocol::scheduling::{Quota, Team};
use gpuherd_scheduler::PoolName;
use gpuherd_scheduler::words::counted;
use gpuherd_sheet::{Quota as Row, Rows};

use super::preview::{Change, Preview};
use super::{in_row, models};
use crate::accounts::{Access, OrganisationId, audit};
use crate::allocations::{Misfit, Scheduler, State, TeamTerms};
use crate::error::{Error, Result, require};
use crate::telemetry::Store;
use crate::what_if::runs;

pub(super) async fn load(
    scheduler: &Scheduler,
    organisation: OrganisationId,
    Rows { rows, notes }: Rows<Row>,
    apply: bool,
) -> Result<Preview> {
    let rows = rows.into_iter().map(|(number, row)| (Some(number), row)).collect();
    scheduler
        .run(organisation, move |state| set(state, rows, Preview::with_notes(notes), apply))
        .await
}

/// The quotas that a what-if suggests.
pub async fn suggested(
    (store, scheduler): (&Store, &Scheduler),
    by: &Access,
    id: i64,
    apply: bool,
) -> Result<Preview> {
    let outcome =
        runs::get(&store.pool, by.audience(), id).await?.outcome.filter(|own| own.model.is_some());
    let outcome = outcome.ok_or_else(|| {
        Error::Conflict(format!(
            "id: what-if {id} is not done, or is about no pool; ask one that names a pool"
        ))
    })?;
    let rows = Vec::from_iter(outcome.suggested_quotas.into_iter().map(|own| {
        let (cluster, model) = (outcome.cluster.clone(), outcome.model.clone());
        (
            None,
            Row {
                team: own.team,
                gpus: own.gpus,
                cluster,
                model,
                borrow_limit: None,
                lend_limit: None,
                weight: None,
            },
        )
    }));
    let preview = scheduler
        .run(by.organisation, move |state| set(state, rows, Preview::default(), apply))
        .await?;
    if apply {
        audit::record(&store.pool, by, "quotas.apply", &preview).await;
    }
    Ok(preview)
}

fn set(
    state: &mut State,
    rows: Vec<(Option<u64>, Row)>,
    mut preview: Preview,
    apply: bool,
) -> Result<Preview> {
    let pools = Vec::from_iter(
        state.pools().into_iter().map(|pool| PoolName { cluster: pool.cluster, model: pool.model }),
    );
    let (mut teams, mut origins) = (BTreeMap::<String, Team>::new(), BTreeMap::new());
    let placed = |number: Option<u64>, error| {
        number.into_iter().fold(error, |error, row| in_row(row)(error))
    };
    for (number, row) in rows {
        let pool = find_pool(&pools, &row, &mut preview).map_err(|error| placed(number, error))?;
        let stored = state.team(&row.team).ok();
        let old = stored
            .as_ref()
            .and_then(|team| Some((team.quotas.iter().find(|own| pool.is_of(own))?, team.weight)));
        let quota = Quota {
            cluster: pool.cluster.clone(),
            model: pool.model.clone(),
            gpus: row.gpus,
            borrow_limit: row.borrow_limit.or(old.and_then(|own| own.0.borrow_limit)),
            lend_limit: row.lend_limit.or(old.and_then(|own| own.0.lend_limit)),
        };
        let so_far = teams.remove(&row.team).or(stored.clone());
        let (mut quotas, weight) =
            so_far.map_or((Vec::new(), None), |team| (team.quotas, Some(team.weight)));
        let at = quotas.iter().position(|own| pool.is_of(own)).unwrap_or(quotas.len());
        quotas.splice(at..quotas.len().min(at + 1), [quota.clone()]);
        let team = TeamTerms { quotas, weight: row.weight.or(weight) }
            .checked(row.team.clone())
            .map_err(|error| placed(number, error))?;
        if let Some(Some(twin)) = origins.insert((row.team.clone(), at), number) {
            return Err(placed(
                number,
                Error::Invalid(format!(
                    "team: has a quota in that pool in row {twin} too; delete one"
                )),
            ));
        }
        let (before, after) =
            (old.map(|(quota, weight)| terms(quota, weight)), terms(&quota, team.weight));
        preview.compare(Change {
            row: number,
            subject: format!("{}: {pool}", row.team),
            before,
            after,
        });
        teams.insert(row.team, team);
    }
    let teams = Vec::from_iter(teams.into_values());
    state.check_room(&teams)?;
    state.check_fit(&teams).map_err(|Misfit { team, at, why, .. }| {
        placed(origins.get(&(team, at)).copied().flatten(), Error::Invalid(format!("gpus: {why}")))
    })?;
    if apply {
        state.put_teams(teams)?;
    }
    Ok(Preview { applied: apply, ..preview })
}

/// A row may leave out the cluster or the model, where only one pool fits.
fn find_pool<'a>(pools: &'a [PoolName], row: &Row, preview: &mut Preview) -> Result<&'a PoolName> {
    let in_cluster = Vec::from_iter(
        pools.iter().filter(|pool| row.cluster.as_ref().is_none_or(|name| *name == pool.cluster)),
    );
    let mut known = Vec::from_iter(in_cluster.iter().map(|pool| pool.model.clone()));
    known.sort_unstable();
    known.dedup();
    let model = row.model.clone().map(|name| models::resolve(name, &known, preview)).transpose()?;
    let fitting = Vec::from_iter(
        in_cluster.into_iter().filter(|pool| model.as_ref().is_none_or(|name| *name == pool.model)),
    );
    let names = Vec::from_iter(pools.iter().take(10).map(PoolName::to_string)).join(", ");
    require!(
        !pools.is_empty(),
        "model: gpuherd schedules no GPUs yet; hosts that Kubernetes or Slurm manages join a pool only through a connector"
    );
    require!(
        !fitting.is_empty(),
        "cluster: gpuherd schedules no such pool there, so it can set no quota; it schedules {names}"
    );
    require!(
        fitting.len() == 1,
        "cluster and model: match {} of gpuherd's pools; name one of {names}",
        fitting.len()
    );
    Ok(fitting[0])
}

fn terms(quota: &Quota, weight: u32) -> String {
    let limits = [("borrows", quota.borrow_limit), ("lends", quota.lend_limit)];
    let limits =
        limits.into_iter().filter_map(|(verb, limit)| Some(format!(", {verb} up to {}", limit?)));
    let weight = (weight != 1).then(|| format!(", weight {weight}"));
    format!("{}{}", counted(quota.gpus, "GPU"), String::from_iter(limits.chain(weight)))
}
