use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "straggler",
    rank: 270,
    title: "Straggler",
    meaning: "In a busy job of four GPUs or more, a few do far less than the median, or far more while the rest wait for them. Measured SM activity decides, or without it power.",
    hold_seconds: Some(2 * HOUR),
    thresholds: &[Threshold::percent(
        "difference_percent",
        "The lesser is below the greater by, at least",
        30.0,
    )],
    yields_to: &[
        &super::thermal_throttling::RULE,
        &super::power_brake::RULE,
        &super::link_narrow::RULE,
        &super::gpu_slower::RULE,
        &super::stalled::RULE,
        &super::cpu_saturated::RULE,
        &super::input_stalls::RULE,
    ],
    graph: &[Of(SmActivity), Of(Power), Of(SmClock)],
    source: Source::history(
        Grouping::Workload,
        &[SmActivity, GraphicsActivity, Power, PowerLimit],
        Together(judge),
        words,
    ),
    ..Rule::of(Performance)
};

const FEWEST_GPUS: usize = 4;
/// Ranks that wait for each other look busy. Replicas of a service, which may differ freely, seldom do.
const BUSY_PERCENT: f32 = 70.0;

/// The figure is its load as a percentage of the median.
fn judge(job: &[Seen], limits: Limits) -> Vec<Option<Verdict>> {
    let [least] = limits.get();
    if job.len() < FEWEST_GPUS {
        return Vec::new();
    }
    let all = |load: fn(&Seen) -> Option<f32>| job.iter().map(load).collect::<Option<Vec<_>>>();
    let loads =
        all(|seen| seen.whole()?.measured(SmActivity)).or_else(|| all(|seen| seen.power_percent()));
    let Some((loads, busy)) = loads.zip(all(|seen| seen.get(GraphicsActivity))) else {
        return Vec::new();
    };
    let usual = median(loads.iter().copied()).unwrap_or(0.0);
    let is_odd = |&load: &f32| load.min(usual) < load.max(usual) * (1.0 - least / 100.0);
    let are_few = loads.iter().filter(|load| is_odd(load)).count() <= job.len() / FEWEST_GPUS;
    let counts = are_few && usual > 0.0 && median(busy) >= Some(BUSY_PERCENT);
    let verdict = |(seen, load): (&Seen, &f32)| {
        when(counts && seen.is_active() && is_odd(load), 100.0 * load / usual)
    };
    job.iter().zip(&loads).map(verdict).collect()
}

fn words(case: &Case) -> Option<Words> {
    let (load, which, all) = (case.mean(), case.which(), case.held_gpus);
    let detail = format!("The load on {which} is {load:.0}% of the median of its {all} GPUs.");
    let next_step = "Check that rank's share of the data and the model, and its CPU affinity. If other jobs lag on the same GPU, test the GPU.";
    Some(Words::new(detail, next_step))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &[
            "graphics=99 sm_act=45 | graphics=99 sm_act=82 x7",
            "graphics=99 sm_act=90 | graphics=99 sm_act=50 x3",
            "graphics=99 ~sm_act=99 power=300 | graphics=99 ~sm_act=99 power=600 x7",
        ],
        nearly: &[
            "graphics=99 sm_act=58 | graphics=99 sm_act=82 x7",
            "graphics=99 sm_act=45 x4 | graphics=99 sm_act=82 x4",
            "graphics=20 sm_act=10 | graphics=50 sm_act=30 x7",
            "graphics=0 sm_act=0 | graphics=99 sm_act=82 x7",
        ],
        recovers: "graphics=99 sm_act=80 x8",
        absent: &["graphics=99 x8", "graphics=99 | graphics=99 sm_act=82 x7"],
    }
    .check(&RULE);
}
