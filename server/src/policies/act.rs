//! Carries out the policies' steps, and people's answers to them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::TimeDelta;
use gpuherd_protocol::scheduling::Allocation;
use gpuherd_scheduler::JobId;
use sqlx::{Postgres, Transaction};

use super::actions::{self, Action, ActionKind, Hardware, Step, Target};
use super::settings::{self, Mode};
use super::{bad_gpus, idle};
use crate::accounts::{OrganisationId, Teams, secret};
use crate::allocations::{NewCordon, Scheduler, State};
use crate::database::{BEGIN_LEASE, Lock};
use crate::error::{Error, Result};
use crate::findings::{Record, Roster};
use crate::format;
use crate::gate::Gate;
use crate::telemetry::{Store, workloads};

/// Each takes a turn of the scheduler. The rest wait for the next pass.
const MOST_TAKEN_IN_A_PASS: usize = 100;

/// Each holds a connection while it waits for its turn.
static ANSWERS: Gate = Gate::new(2, "answers to policies");

/// Returns why some step failed, if one did. The others are still taken.
pub async fn act(
    (store, scheduler): (&Store, &Scheduler),
    organisation: OrganisationId,
    roster: &Roster,
    findings: &[Record],
    is_resuming: bool,
) -> Result<Option<String>> {
    let _turn = turn(store, organisation).await?;
    let (now, policies) = (store.clock.now(), settings::load(&store.pool, organisation).await?);
    let since = now - TimeDelta::seconds(bad_gpus::REPEAT_SECONDS);
    let actions = &actions::recent(&store.pool, organisation, since).await?;
    let idle = if policies.idle_allocations.mode == Mode::Off { &[] } else { findings };
    let suspects =
        &idle::suspects(idle, &tied((store, scheduler), organisation, roster, idle).await?);
    let ids = Vec::from_iter(suspects.keys().copied());
    let (cordons, allocations) = match ids.is_empty() && !actions.iter().any(Action::is_in_force) {
        true => Default::default(),
        false => {
            let read = |state: &mut State| {
                let cordons = BTreeSet::from_iter(state.cordons().iter().map(|cordon| cordon.id));
                Ok((
                    cordons,
                    BTreeMap::from_iter(
                        ids.into_iter().filter_map(|id| Some((id, state.allocation(id)?))),
                    ),
                ))
            };
            scheduler.read(organisation, read).await?
        }
    };
    let (cordons, allocations) = (&cordons, &allocations);
    let steps = [
        bad_gpus::plan(&bad_gpus::Scene {
            now,
            policy: &policies.bad_gpus,
            roster,
            findings,
            actions,
            cordons,
        }),
        idle::plan(&idle::Scene {
            now,
            policy: &policies.idle_allocations,
            roster,
            suspects,
            actions,
            allocations,
            is_resuming,
        }),
    ];
    let (mut failure, mut taken) = (None, 0);
    let mut steps = Vec::from_iter(steps.into_iter().flatten());
    // A flood of them must not delay a cordon elsewhere.
    steps.sort_by_key(|step| matches!(step, Step::Take(own) if own.kind == ActionKind::HoldBack));
    for step in steps {
        match step {
            Step::Amend(action) => actions::amend(&store.pool, &action).await?,
            Step::Take(_) if taken == MOST_TAKEN_IN_A_PASS => break,
            Step::Take(action) => {
                match take((store, scheduler), organisation, action.clone()).await {
                    Ok(_) => taken += 1,
                    Err(why @ Error::Invalid(_)) => {
                        failure = Some(format!("{} It failed: {why}", action.text))
                    }
                    Err(other) => return Err(other),
                }
            }
        }
    }
    Ok(failure)
}

/// The allocations of the idle pods and Slurm jobs that the policy may reclaim, by their workloads' numbers.
async fn tied(
    (store, scheduler): (&Store, &Scheduler),
    organisation: OrganisationId,
    roster: &Roster,
    findings: &[Record],
) -> Result<BTreeMap<i64, JobId>> {
    let members = idle::findings(findings).flat_map(|finding| &finding.members);
    let connected = members.filter(|member| roster.host_of(member.gpu).is_connected);
    let numbers = Vec::from_iter(connected.map(|member| member.workload));
    if numbers.is_empty() {
        return Ok(BTreeMap::new());
    }
    let entries = workloads::entries(store, organisation, &numbers).await?;
    let numbers = BTreeMap::from_iter(
        entries.into_iter().map(|own| ((own.cluster.unwrap_or_default(), own.id), own.number)),
    );
    let read = move |state: &mut State| {
        let found = state.reclaimable().filter_map(|(key, id)| Some((*numbers.get(&key)?, id)));
        Ok(found.collect())
    };
    scheduler.read(organisation, read).await
}

/// Held by a pass and by a person's answer, so that an extension cannot cross a reclaim.
async fn turn(
    store: &Store,
    organisation: OrganisationId,
) -> Result<Transaction<'static, Postgres>> {
    let mut db = store.pool.begin_with(BEGIN_LEASE).await?;
    Lock::Policies.hold_for(&mut db, organisation.number()).await?;
    Ok(db)
}

/// If the server dies halfway, the next pass takes the same step again.
async fn take(
    (store, scheduler): (&Store, &Scheduler),
    organisation: OrganisationId,
    mut action: Action,
) -> Result<Action> {
    let secret =
        (action.kind == ActionKind::Warn && !action.dry_run).then(secret::generate).transpose()?;
    // These remove their own reason, so they are written down first.
    if matches!(action.kind, ActionKind::Reclaim | ActionKind::Return) && !action.dry_run {
        let written = actions::insert(&store.pool, organisation, &action, None).await?;
        return scheduler.run(organisation, |state| apply(state, written)).await;
    }
    if !action.dry_run && action.kind != ActionKind::HoldBack {
        action = scheduler.run(organisation, |state| apply(state, action)).await?;
    }
    actions::insert(&store.pool, organisation, &action, secret).await
}

fn apply(state: &mut State, mut action: Action) -> Result<Action> {
    let text = action.text.clone();
    match (&mut action.target, action.kind) {
        (Target::Hardware(hardware), ActionKind::Cordon) => {
            let new = drain(hardware, format!("hardware fault (finding {})", action.finding));
            let cordon = state.cordon_for(Some(action.finding), new)?;
            (hardware.cordon, hardware.allocations) = (Some(cordon.id), state.under(&cordon));
            action.text += &match hardware.allocations[..] {
                [] => " No allocation was on it.".into(),
                [id] => format!(" Allocation {id} was on it."),
                ref all => format!(" {} allocations were on it.", all.len()),
            };
        }
        (Target::Hardware(hardware), _) => lift(state, hardware),
        (&mut Target::Allocation { allocation }, ActionKind::Reclaim) => state.reclaim(allocation),
        (&mut Target::Allocation { allocation }, ActionKind::Warn) => {
            state.note(allocation, "idle_warning", text)
        }
        (&mut Target::Allocation { allocation }, _) => state.note(allocation, "extended", text),
    }
    Ok(action)
}

fn drain(hardware: &Hardware, reason: String) -> NewCordon {
    NewCordon {
        host: hardware.host_id.clone(),
        device: hardware.device.clone(),
        drain: true,
        reason: Some(reason),
    }
}

/// A person may have been quicker.
fn lift(state: &mut State, hardware: &Hardware) {
    _ = hardware.cordon.map(|id| state.uncordon(id));
}

/// Answers the allocation's warning. If it is extended already, that extension is returned.
pub async fn extend(
    services @ (store, _): (&Store, &Scheduler),
    organisation: OrganisationId,
    allocation: JobId,
) -> Result<Action> {
    let _turn = (ANSWERS.enter().await?, turn(store, organisation).await?);
    let actions = actions::recent(&store.pool, organisation, store.clock.now()).await?;
    let mut own =
        actions.into_iter().filter(|own| own.allocation() == Some(allocation) && !own.dry_run);
    match own.next_back() {
        Some(extension) if extension.kind == ActionKind::Extend => Ok(extension),
        Some(warning) if warning.kind == ActionKind::Warn => {
            grant(services, organisation, &warning, allocation).await
        }
        _ => Err(Error::Conflict(format!(
            "id: allocation {allocation} is not under an idle warning, so there is nothing to extend"
        ))),
    }
}

async fn grant(
    services @ (store, _): (&Store, &Scheduler),
    organisation: OrganisationId,
    warning: &Action,
    allocation: JobId,
) -> Result<Action> {
    let seconds =
        settings::load(&store.pool, organisation).await?.idle_allocations.extension_seconds.into();
    let (now, text) = (
        store.clock.now(),
        format!("Leave allocation {allocation} alone for {}, as asked.", format::duration(seconds)),
    );
    let extension =
        Action::new(ActionKind::Extend, warning.finding, warning.target.clone(), text, now);
    let extension = take(
        services,
        organisation,
        Action { until: Some(now + TimeDelta::seconds(seconds)), ..extension },
    )
    .await?;
    actions::amend(&store.pool, &Action { undone: true, ..warning.ended(now) }).await?;
    Ok(extension)
}

pub async fn undo(
    services @ (store, scheduler): (&Store, &Scheduler),
    organisation: OrganisationId,
    id: i64,
) -> Result<Action> {
    let _turn = (ANSWERS.enter().await?, turn(store, organisation).await?);
    let mut action = actions::get(&store.pool, organisation, id).await?;
    if !action.can_be_undone() {
        return Err(Error::Conflict(format!(
            "id: action {id} changed nothing, is over or was undone, so there is nothing to undo"
        )));
    }
    match (action.target.clone(), action.kind) {
        (Target::Hardware(hardware), ActionKind::Return) => {
            let new = drain(&hardware, "a person undid its return after a fault".into());
            scheduler.run(organisation, |state| state.cordon(new)).await?;
        }
        (Target::Hardware(hardware), _) => {
            let lift = move |state: &mut State| {
                lift(state, &hardware);
                Ok(())
            };
            scheduler.run(organisation, lift).await?;
        }
        (Target::Allocation { allocation }, ActionKind::Warn) => {
            _ = grant(services, organisation, &action, allocation).await?
        }
        (Target::Allocation { allocation }, ActionKind::Reclaim) => {
            let Allocation { request, workloads, .. } = scheduler
                .get(organisation, &Teams::All, allocation, (None, Duration::ZERO))
                .await?;
            if !workloads.is_empty() {
                return Err(Error::Conflict(format!(
                    "id: action {id} stopped a job in a cluster; submit that again there"
                )));
            }
            let again =
                scheduler.submit(organisation, request, Some(format!("undo-action-{id}"))).await?;
            action.text += &format!(" It was submitted again as allocation {}.", again.id);
        }
        (Target::Allocation { .. }, _) => {}
    }
    let action = Action { undone: true, ..action.ended(store.clock.now()) };
    actions::amend(&store.pool, &action).await?;
    Ok(action)
}
