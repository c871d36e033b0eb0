//! The simulated teams that share a cluster through the scheduler. They only ask: every start, notice
//! and promotion comes from the real planner, and the telemetry follows its bookings.

use gpuherd_protocol::scheduling::{Class, Quota, Request, Share};

use super::hardware::H100;
use super::jobs::mix;
use crate::accounts::OrganisationId;
use crate::allocations::events::{self, EventQuery};
use crate::allocations::executor::{Command, Executor};
use crate::allocations::{Scheduler, SettingsChange, State, TeamTerms};
use crate::error::Result;
use crate::telemetry::{DAY, Store};

pub const CLUSTER: &str = "north";
/// It is the newest cluster, which keeps its replay short.
pub const AGE: i64 = DAY;
/// Every time here is a multiple of it, so that a replay in these steps misses nothing.
pub const STEP: i64 = 120;

struct Team {
    name: &'static str,
    quota: u32,
    class: Class,
    /// Hosts, and GPUs on each.
    sizes: &'static [(u32, u32)],
    /// Of one GPU, in place of all of it.
    fraction: Option<f64>,
    work: &'static str,
    /// Jobs an hour, at its quietest and at its busiest.
    pace: (f64, f64),
    /// From one peak to the next.
    period: i64,
}

const TEAMS: [Team; 5] = [
    Team {
        name: "llm",
        quota: 32,
        class: Class::Auto,
        sizes: &[(1, 8), (1, 8), (1, 4), (2, 8)],
        fraction: None,
        work: "finetune",
        pace: (4.5, 6.5),
        period: DAY,
    },
    Team {
        name: "research",
        quota: 32,
        class: Class::Reserved,
        sizes: &[(1, 8), (1, 4)],
        fraction: None,
        work: "ablation",
        pace: (0.0, 4.0),
        period: DAY / 6,
    },
    Team {
        name: "speech",
        quota: 4,
        class: Class::Elastic,
        sizes: &[(1, 1), (1, 2)],
        fraction: None,
        work: "sweep",
        pace: (5.0, 9.0),
        period: DAY / 2,
    },
    Team {
        name: "vision",
        // So that the quotas still fit with a GPU cordoned.
        quota: 24,
        class: Class::Auto,
        sizes: &[(1, 2), (1, 4), (1, 4), (1, 8)],
        fraction: None,
        work: "train",
        pace: (2.0, 6.0),
        period: DAY / 3,
    },
    Team {
        name: "inference",
        quota: 0,
        class: Class::Elastic,
        sizes: &[(1, 1)],
        fraction: Some(0.25),
        work: "score",
        pace: (3.0, 5.0),
        period: DAY,
    },
];

/// What is asked for at this step, each with its idempotency key. Nobody renews: a job ends at its time
/// limit, and one that waits for hours gives up.
fn requests(time: i64) -> impl Iterator<Item = (Request, String)> {
    (0..).zip(&TEAMS).filter_map(move |(number, team)| {
        let mut rng = fastrand::Rng::with_seed(mix(number, time.cast_unsigned()));
        let swing =
            (std::f64::consts::TAU * (time % team.period) as f64 / team.period as f64).sin();
        let per_hour = team.pace.0 + (team.pace.1 - team.pace.0) * (1.0 + swing) / 2.0;
        if rng.f64() >= per_hour * STEP as f64 / 3_600.0 {
            return None;
        }
        let (&(hosts, gpus_per_host), seconds) =
            (rng.choice(team.sizes)?, rng.u32(10..=48) * STEP as u32);
        let tags =
            [("user", format!("{}-{}", team.name, rng.u8(1..=5))), ("service", team.work.into())];
        let request = Request {
            team: team.name.into(),
            class: team.class,
            gpus_per_host,
            share: team.fraction.map(|fraction| Share {
                fraction,
                memory_bytes: None,
                budget_percent: None,
                latency_critical: false,
            }),
            hosts: Some(hosts),
            cluster: Some(CLUSTER.into()),
            lease_seconds: Some(seconds + 7_200),
            time_limit_seconds: Some(seconds),
            name: Some(format!("{}-{:04x}", team.work, rng.u16(..))),
            tags: tags.map(|(key, value)| (key.to_owned(), value)).into(),
            ..Request::default()
        };
        Some((request, format!("simulated-{time}")))
    })
}

/// Makes the teams and plays the cluster's first day, unless an earlier demo has. Its hosts must have
/// reported, and nothing else may be scheduling yet.
pub async fn replay(store: &Store, organisation: OrganisationId) -> Result<()> {
    let any = EventQuery { limit: 1, ..EventQuery::default() };
    if !events::list(&store.pool, organisation, &any).await?.is_empty() {
        return Ok(());
    }
    let mut executor = Executor::new(store.pool.clone(), organisation).with_leaps();
    let (now, first) = (store.clock.unix(), (store.clock.unix() - AGE) / STEP * STEP);
    executor.run(first * 1_000, make_teams).await?;
    for time in (first..=now).step_by(STEP as usize) {
        let submit = |(request, key)| {
            Command::unanswered(move |state| drop(state.submit(request, Some(key))))
        };
        executor.pass(Some(time * 1_000), requests(time).map(submit).collect()).await?;
    }
    executor.pass(Some(now * 1_000), Vec::new()).await
}

fn make_teams(state: &mut State) -> Result<()> {
    for Team { name, quota, .. } in TEAMS {
        let quota = Quota {
            cluster: CLUSTER.into(),
            model: H100.name.into(),
            gpus: quota,
            ..Quota::default()
        };
        state.put_team(name.into(), TeamTerms { quotas: vec![quota], weight: None })?;
    }
    let min_runtime_seconds = Some(2 * STEP as u32);
    state.change_settings(SettingsChange { min_runtime_seconds, ..SettingsChange::default() })?;
    Ok(())
}

/// A visitor may have deleted a team, so a refusal is no fault.
pub async fn ask(scheduler: &Scheduler, organisation: OrganisationId, time: i64) {
    for (request, key) in requests(time) {
        scheduler.submit(organisation, request, Some(key)).await.ok();
    }
}
