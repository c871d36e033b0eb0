//! Replays each scenario. It is pure, and keeps two cores busy for seconds or minutes.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use gpuherd_scheduler::simulate::{self, Fleet, Policy, Scenario, Score, Study};

use super::history::NO_TEAM;
use super::outcome::{
    Outcome, ReplayFigures, ScenarioKind, ScenarioOutcome, SuggestedQuota, TeamOutcome,
};
use super::question::{Question, ScenarioQuestion, Sharing};
use crate::cost::HOURS_IN_A_YEAR;
use crate::error::{Error, Result};
use crate::format;

/// The search takes about as long as so many replays.
const REPLAYS_IN_A_SEARCH: f64 = 2.0;
/// A step of a replay takes microseconds, and a report takes a lock.
const STEPS_IN_A_REPORT: u32 = 256;

/// `progress` hears the share that is done. `None` if it stopped the work.
pub fn compare(
    study: &Study,
    question: &Question,
    mut outcome: Outcome,
    progress: impl FnMut(f64) -> ControlFlow<()> + Send,
) -> Result<Option<Outcome>> {
    let suggested = study.quotas_by_use(study.fleet);
    let mut scenarios = vec![
        (ScenarioKind::Silos, "Today's GPUs, in silos".to_owned(), study.today(Policy::Static)),
        (ScenarioKind::Shared, "Today's GPUs, shared".to_owned(), study.today(Policy::Shared)),
    ];
    let is_new = study.teams.iter().any(|team| team.gpus > 0)
        && study.teams.iter().map(|team| &team.gpus).ne(&suggested);
    scenarios.extend(is_new.then(|| {
        let scenario = Scenario { quotas: Some(suggested.clone()), ..study.today(Policy::Shared) };
        (ScenarioKind::SuggestedQuotas, "Shared, with suggested quotas".to_owned(), scenario)
    }));
    for (at, asked) in question.scenarios.iter().enumerate() {
        let scenario = resolve(study, asked)
            .map_err(|why| Error::Invalid(format!("scenarios[{at}].quotas: {why}")))?;
        scenarios.push((
            ScenarioKind::Asked,
            asked.name.clone().unwrap_or_else(|| describe(&scenario)),
            scenario,
        ));
    }

    let (price, target) = (outcome.per_gpu_hour, question.target_wait_minutes);
    let all = Vec::from_iter(scenarios.iter().map(|(.., scenario)| scenario));
    let Some((results, smallest)) = replay_all(study, question, &all, progress) else {
        return Ok(None);
    };
    for ((kind, name, scenario), result) in scenarios.into_iter().zip(results) {
        outcome.scenarios.push(summary((kind, name), &scenario, result, price));
    }
    outcome.scenarios.extend(smallest.map(|(scenario, result)| {
        let name = format!(
            "Smallest fleet for a mean wait of {}",
            format::duration((target * 60.0) as i64)
        );
        summary((ScenarioKind::SmallestFleet, name), &scenario, result, price)
    }));

    let teams = study.teams.iter().zip(suggested).filter(|(team, _)| team.name != NO_TEAM);
    outcome.suggested_quotas =
        teams.map(|(team, gpus)| SuggestedQuota { team: team.name.clone(), gpus }).collect();
    outcome.suggested_quotas.sort_by(|a, b| a.team.cmp(&b.team));
    outcome.scenarios.iter_mut().for_each(|own| own.teams.sort_by(|a, b| a.team.cmp(&b.team)));
    outcome.assumptions.extend(assumptions(study, &outcome));
    Ok(Some(outcome))
}

type Smallest = Option<(Scenario, simulate::Outcome)>;

/// One thread searches for the smallest fleet, and then helps the other with the scenarios.
fn replay_all(
    study: &Study,
    question: &Question,
    scenarios: &[&Scenario],
    progress: impl FnMut(f64) -> ControlFlow<()> + Send,
) -> Option<(Vec<simulate::Outcome>, Smallest)> {
    let (search, whole) = (scenarios.len(), scenarios.len() as f64 + REPLAYS_IN_A_SEARCH);
    let shared = &Mutex::new((progress, vec![0.0; search + 1]));
    let reporter = |task: usize| {
        let mut steps = 0;
        move |replays: f64| {
            steps = (steps + 1) % STEPS_IN_A_REPORT;
            if steps != 1 {
                return ControlFlow::Continue(());
            }
            let (progress, done) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
            done[task] = replays;
            progress(done.iter().sum::<f64>() / whole)
        }
    };
    let (next, results) = (AtomicUsize::new(0), vec![OnceLock::new(); scenarios.len()]);
    let replay_the_rest = || {
        for at in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&at| at < search)
        {
            let mut report = reporter(at);
            let Some(result) =
                study.run(scenarios[at], |own| report(own.ended as f64 / own.jobs as f64))
            else {
                return;
            };
            results[at].get_or_init(|| result);
        }
    };
    let smallest = std::thread::scope(|scope| {
        scope.spawn(replay_the_rest);
        let (mut report, Question { demand_percent, target_wait_minutes, .. }) =
            (reporter(search), question);
        let found = study.smallest_fleet(*demand_percent, *target_wait_minutes, |share| {
            report(share * REPLAYS_IN_A_SEARCH)
        });
        replay_the_rest();
        found.continue_value()
    })?;
    Some((results.into_iter().map(OnceLock::into_inner).collect::<Option<_>>()?, smallest))
}

fn resolve(study: &Study, asked: &ScenarioQuestion) -> Result<Scenario, String> {
    let fleet = asked.gpus.map_or(study.fleet, |gpus| Fleet::of(gpus, study.fleet.gpus_per_host));
    let policy = if asked.sharing == Sharing::Silos { Policy::Static } else { Policy::Shared };
    let mut scenario = Scenario {
        policy,
        fleet,
        quotas: None,
        demand_percent: asked.demand_percent.unwrap_or(100),
    };
    let Some(named) = &asked.quotas else { return Ok(scenario) };
    if let Some(stranger) =
        named.keys().find(|&name| study.teams.iter().all(|team| team.name != *name))
    {
        let known =
            Vec::from_iter(study.teams.iter().take(20).map(|team| team.name.as_str())).join(", ");
        return Err(format!("{stranger:?} has no jobs here; use some of {known}"));
    }
    let quotas = scenario.quotas.insert(
        study.teams.iter().map(|team| named.get(&team.name).copied().unwrap_or(0)).collect(),
    );
    fleet.overbooking(quotas).map_or(Ok(scenario), Err)
}

fn describe(Scenario { policy, fleet, quotas, demand_percent }: &Scenario) -> String {
    let mut name = format!(
        "{}, {}",
        format::counted(f64::from(fleet.gpus()), "GPU"),
        if *policy == Policy::Static { "in silos" } else { "shared" }
    );
    name.extend(quotas.as_ref().map(|_| ", with other quotas"));
    name.extend((*demand_percent != 100).then(|| format!(", at {demand_percent}% demand")));
    name
}

fn summary(
    (kind, name): (ScenarioKind, String),
    scenario: &Scenario,
    result: simulate::Outcome,
    price: Option<f64>,
) -> ScenarioOutcome {
    let tenths = |value: Option<f64>| value.map(|value| (value * 10.0).round() / 10.0);
    let figures = |score: &Score| ReplayFigures {
        gpus: score.gpus,
        jobs: score.jobs,
        utilization_percent: tenths(score.utilization_percent),
        mean_wait_minutes: tenths(score.mean_wait_minutes),
        p95_wait_minutes: tenths(score.p95_wait_minutes),
    };
    ScenarioOutcome {
        name,
        kind,
        sharing: if scenario.policy == Policy::Static { Sharing::Silos } else { Sharing::Shared },
        demand_percent: scenario.demand_percent,
        yearly_cost: price
            .map(|price| (f64::from(scenario.fleet.gpus()) * price * HOURS_IN_A_YEAR).round()),
        unfit_jobs: result.unfit_jobs,
        lost_work_percent: result
            .score
            .lost_work_percent
            .map(|percent| (percent * 100.0).round() / 100.0),
        figures: figures(&result.score),
        teams: result
            .teams
            .into_iter()
            .map(|own| TeamOutcome { figures: figures(&own.score), team: own.team })
            .collect(),
    }
}

fn assumptions(study: &Study, outcome: &Outcome) -> Vec<String> {
    let [checkpoint, restart] = [study.options.checkpoint_every, study.options.restart]
        .map(|ms| format::duration(ms / 1_000));
    let sentences = [
        (outcome.days < 7.0, "This is less than a week of jobs, which is little to buy hardware on.".to_owned()),
        (true, format!(
            "Every host has {} and never fails, so sizes are rounded up to whole hosts. On another fleet, quotas scale in proportion.",
            format::counted(f64::from(study.fleet.gpus_per_host), "GPU")
        )),
        (true, format!(
            "With sharing, any job may borrow and be preempted. It keeps its work up to a checkpoint, made every \
             {checkpoint}, and takes {restart} to restart. Those losses count as waiting."
        )),
        (true, "People submit the same jobs at the same times, however long they wait.".to_owned()),
        (outcome.scenarios.iter().any(|own| own.demand_percent != 100),
         "More demand is copies of each team's own jobs at other times, and less is a share of them.".to_owned()),
        (true, "Yearly cost is every GPU for 8,760 hours at one price. A commitment or owned hardware saves nothing until it ends.".to_owned()),
    ];
    sentences.into_iter().filter(|own| own.0).map(|own| own.1).collect()
}
