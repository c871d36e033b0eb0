//! Gathers what a question is about: the jobs, the fleet, who owns it, and its price.

use std::collections::BTreeMap;

use gpuherd_scheduler::PoolName;
use gpuherd_scheduler::simulate::{Fleet as Hardware, Study, TraceJob, TraceTeam};
use rustc_hash::FxHashMap;

use super::outcome::Outcome;
use super::pools::{self, KnownPool};
use super::question::Question;
use super::traces::{self, Jobs, MOST_JOBS};
use crate::accounts::OrganisationId;
use crate::allocations::{self, Terms};
use crate::clusters::jobs::Past;
use crate::cost::settings;
use crate::error::{Result, require};
use crate::fleet::{self, Derived, Filter, Fleet, Grouping, Tenures};
use crate::ownership::{self, TEAM};
use crate::telemetry::workloads::{self, Lifetime};
use crate::telemetry::{DAY, HOUR, Level, Store, Window};
use crate::{clusters, format};

/// Stands for work that has none.
pub const NO_TEAM: &str = "(no team)";
/// In a job or a fleet. A replay has every host in memory, and a connector can report billions of GPUs.
const MOST_REPLAYED_GPUS: u32 = 1 << 20;

/// The study, and an outcome that has all but the results.
pub async fn gather(
    store: &Store,
    organisation: OrganisationId,
    question: &Question,
) -> Result<(Study, Outcome)> {
    let names = [question.cluster.as_deref(), question.model.as_deref()];
    let pool = match question.trace.is_none() || question.names_a_pool() {
        true => Some(pools::find(&store.pool, organisation, names).await?),
        false => None,
    };
    let to = Level::Minute.floor(store.clock.unix());
    let window = Window { from: Level::Hour.floor(to - i64::from(question.days) * DAY), to };
    let mut outcome = Outcome {
        cluster: pool.as_ref().map(|own| own.name.cluster.clone()),
        model: pool.as_ref().map(|own| own.name.model.clone()),
        currency: settings::get(&store.pool, organisation).await?.currency,
        per_gpu_hour: question.per_gpu_hour,
        ..Outcome::default()
    };
    let (mut jobs, mut gpus) = (Jobs::default(), question.gpus);
    if let Some(KnownPool { name, gpus: last_seen, reported, .. }) = &pool {
        let (fleet, filter) = (Fleet::open(store, organisation.admins()).await?, filter(name)?);
        let most = measure(&fleet, window, &filter, &mut outcome).await?;
        gpus = gpus.or(most).or(Some(*last_seen));
        if question.trace.is_none() {
            // A connector knows better than agents, for as long as it has been there.
            let reported = reported
                .filter(|own| own.to > window.to - DAY)
                .map(|own| Window { from: own.from.max(window.from), ..own });
            let before = Window {
                to: reported.map_or(window.to, |own| Level::Minute.floor(own.from)),
                ..window
            };
            if before.seconds() > 0 {
                let before = before.snapped(store.retention.minutes_kept_from(store.clock.unix()));
                let tenures = fleet.tenures(before, &filter, MOST_JOBS).await?;
                jobs = own_jobs(store, organisation, before, tenures, &mut outcome).await?;
            }
            if let Some(reported) = reported {
                add_reported_jobs(store, organisation, (name, reported), &mut jobs, &mut outcome)
                    .await?;
            }
            outcome.source = format!("The history of {name}");
        }
    }
    if let Some(id) = question.trace {
        let entry = traces::entry(&store.pool, organisation, id).await?;
        jobs = traces::load(&store.pool, organisation, id).await?;
        (outcome.source, outcome.jobs_with_queue_times) =
            (format!("The trace {}", entry.name), jobs.jobs.len());
        outcome.assumptions.extend(entry.observed_wait_minutes.map(|minutes| {
            format!(
                "The trace's jobs really waited {} on average. A replay differs, since it knows nothing of \
                 dependencies, limits on users, CPUs, memory or outages.",
                format::duration((minutes * 60.0) as i64)
            )
        }));
    }
    require!(
        !jobs.jobs.is_empty(),
        "days: no workload held that pool's GPUs then; ask for more days or another pool"
    );

    let per_host =
        question.gpus_per_host.or(pool.as_ref().map(|own| own.gpus_per_host.min(64))).unwrap_or(8);
    let gpus = gpus.unwrap_or(per_host);
    require!(
        gpus <= MOST_REPLAYED_GPUS,
        "gpus: the pool has {gpus}, which is too many to replay; give fewer"
    );
    let hardware = Hardware::of(gpus, per_host);
    let terms = Terms::load(&mut *store.pool.acquire().await?, organisation).await?;
    let (owned, how) = ownership(pool.as_ref(), &terms);
    owned.keys().try_for_each(|team| jobs.team(team).map(drop))?;
    let teams = jobs
        .teams
        .into_iter()
        .map(|name| TraceTeam { gpus: owned.get(&name).copied().unwrap_or(0), name });
    let study = Study::new(hardware, teams.collect(), jobs.jobs, terms.settings);
    (outcome.jobs, outcome.days) =
        (study.jobs.len(), (study.window().end - study.window().start) as f64 / 1e3 / DAY as f64);
    outcome.assumptions.push(how.into());
    Ok((study, outcome))
}

fn filter(PoolName { cluster, model }: &PoolName) -> Result<Filter> {
    let mut filter = Filter::default();
    filter.allow("model", Some(model))?;
    filter.allow("cluster", Some(cluster.as_str()).filter(|name| !name.is_empty()))?;
    Ok(filter)
}

/// Notes the pool's mean price, and returns the most GPUs that it had at once.
async fn measure(
    fleet: &Fleet<'_>,
    window: Window,
    filter: &Filter,
    outcome: &mut Outcome,
) -> Result<Option<u32>> {
    let figures =
        fleet.answer(window, fleet::Question::new(filter, Grouping::Whole, &[])).await?.figures();
    if outcome.per_gpu_hour.is_none() {
        (outcome.per_gpu_hour, outcome.price_estimated) =
            (figures.mean_price(), figures.cost.estimated_gpu_hours > 0.0);
    }
    let trend = fleet.trend(window, filter, &[Derived::GpuHours.into()]).await?;
    let values = trend
        .graphs
        .iter()
        .flat_map(|graph| &graph.lines)
        .flat_map(|line| line.values.iter().flatten());
    Ok(values
        .map(|gpus| figures.devices.total.min(gpus.round() as u32))
        .max()
        .filter(|&gpus| gpus > 0))
}

/// Each keeps the GPU time that it really had.
async fn own_jobs(
    store: &Store,
    organisation: OrganisationId,
    window: Window,
    tenures: Tenures,
    outcome: &mut Outcome,
) -> Result<Jobs> {
    let lives =
        workloads::lives(store, organisation, &Vec::from_iter(tenures.workloads.keys().copied()))
            .await?;
    let ids = Vec::from_iter(lives.iter().filter_map(|life| life.allocation));
    let submissions = allocations::submissions(&store.pool, organisation, &ids).await?;
    let submissions =
        FxHashMap::from_iter(submissions.into_iter().map(|(id, time, gpus)| (id, (time, gpus))));
    let mut jobs = Jobs::default();
    for Lifetime { number, first_time, last_time, allocation } in lives {
        let Some(&(team, gpu_seconds)) = tenures.workloads.get(&number) else { continue };
        let life = window.intersection(Window { from: first_time, to: last_time });
        let asked = allocation.and_then(|id| submissions.get(&id));
        let mean_gpus = (gpu_seconds / life.seconds().max(1) as f64).round() as i64;
        let (submitted, gpus) = asked.copied().unwrap_or((life.from * 1_000, mean_gpus));
        outcome.jobs_with_queue_times += usize::from(asked.is_some());
        let (team, gpus) = (
            jobs.team(tenures.teams[team].as_deref().unwrap_or(NO_TEAM))?,
            gpus.clamp(1, MOST_REPLAYED_GPUS.into()) as u32,
        );
        let duration = (gpu_seconds * 1e3 / f64::from(gpus)).ceil() as i64;
        jobs.jobs.push(TraceJob {
            team,
            submitted: submitted.max(window.from * 1_000),
            duration,
            gpus,
        });
    }
    let without = jobs.jobs.len() - outcome.jobs_with_queue_times;
    outcome.assumptions.extend((without > 0).then(|| {
        format!(
            "History has no queue times for {}, which are taken to have been submitted as they started. \
             Any real waits are hidden, so today's fleet looks better than it was. Run a connector, import \
             sacct's output, or schedule through gpuherd, to have them.",
            format::counted(without as f64, "job")
        )
    }));
    outcome.assumptions.push(
        "Each workload is one job, and holds its GPUs for as long as it did, busy or idle. One that shared a GPU \
         gets a whole one for a shorter time. Work that never started is not in the history.".into(),
    );
    let unattributed = tenures.unattributed_gpu_seconds / HOUR as f64;
    outcome.assumptions.extend((unattributed >= 1.0).then(|| {
        format!(
            "{} active GPU-hours had no known workload, and are left out.",
            format::hours(unattributed)
        )
    }));
    Ok(jobs)
}

/// Each as far as it lies in the window.
async fn add_reported_jobs(
    store: &Store,
    organisation: OrganisationId,
    (pool, window): (&PoolName, Window),
    jobs: &mut Jobs,
    outcome: &mut Outcome,
) -> Result<()> {
    let past = clusters::jobs::past(
        &store.pool,
        organisation,
        [&pool.cluster, &pool.model],
        window,
        MOST_JOBS + 1,
    )
    .await?;
    require!(
        past.len() + jobs.jobs.len() <= MOST_JOBS,
        "days: gives over {MOST_JOBS} jobs; ask for fewer days"
    );
    let rules = ownership::book(&store.pool, organisation).await?;
    outcome.jobs_with_queue_times += past.len();
    for Past { tags, gpus, queued_at, started_at, until } in past {
        let tags = rules.apply(&tags, started_at);
        let team = [TEAM, "namespace", "account"].into_iter().find_map(|key| tags.get(key));
        let team = jobs.team(team.map_or(NO_TEAM, String::as_str))?;
        jobs.jobs.push(TraceJob {
            team,
            submitted: queued_at.max(window.from) * 1_000,
            duration: (until - started_at.max(window.from)).max(1) * 1_000,
            gpus: gpus.clamp(1, MOST_REPLAYED_GPUS.into()) as u32,
        });
    }
    outcome.assumptions.push(format!(
        "From {}, jobs and their queue times are as the cluster's connector reported them. Each pod is a job of its \
         own, and one with no team counts under its namespace or account.",
        crate::clock::rfc3339(window.from)
    ));
    Ok(())
}

/// Each team's GPUs today, and a sentence on how that is known.
fn ownership(pool: Option<&KnownPool>, terms: &Terms) -> (BTreeMap<String, u32>, &'static str) {
    let quotas = terms.teams.values().filter_map(|team| {
        let quota = team
            .quotas
            .iter()
            .find(|own| own.gpus > 0 && pool.is_some_and(|pool| pool.name.is_of(own)))?;
        Some((team.name.clone(), quota.gpus))
    });
    match (
        BTreeMap::from_iter(quotas),
        pool.map(|own| &own.owned).filter(|owned| !owned.is_empty()),
    ) {
        (quotas, _) if !quotas.is_empty() => (
            quotas,
            "Today's silos are the teams' quotas. In silos, GPUs that are in no quota go to the teams by their use.",
        ),
        (_, Some(owned)) => (
            owned.clone(),
            "Today's silos follow the hosts' team tags. In silos, hosts with no such tag go to the teams by their use.",
        ),
        _ => (
            BTreeMap::new(),
            "No quota or host tag says whose GPUs these are, so silos and quotas follow each team's use. Real silos seldom fit so well.",
        ),
    }
}
