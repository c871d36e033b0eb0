use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "gpu_slower",
    rank: 150,
    title: "Slower than its neighbours",
    meaning: "A busy GPU's clock is well below the median of three or more like it on its host that work at least as hard.",
    clear_seconds: HOUR,
    thresholds: &[Threshold::percent("slower_percent", "Slower by, at least", 20.0)],
    yields_to: &[
        &super::thermal_throttling::RULE,
        &super::power_brake::RULE,
        &super::gpu_hotter::RULE,
    ],
    graph: &[Of(SmClock), Of(Power), Of(ThrottledBySettings)],
    source: Source::history(
        Grouping::Host,
        &[SmClock, Power, GraphicsActivity],
        Together(judge),
        words,
    ),
    ..Rule::of(Hardware)
};

/// Clocks fall when there is a pause in the work.
const BUSY_PERCENT: f32 = 80.0;

fn judge(host: &[Seen], limits: Limits) -> Vec<Option<Verdict>> {
    let [least] = limits.get();
    let verdict = |seen: &Seen| {
        seen.get(GraphicsActivity).filter(|&busy| busy >= BUSY_PERCENT)?;
        let usual = among_peers(host, seen, SmClock).filter(|&usual| usual > 0.0)?;
        let slower = 100.0 * (1.0 - seen.get(SmClock)? / usual);
        when(slower >= least, slower)
    };
    host.iter().map(verdict).collect()
}

fn words(case: &Case) -> Option<Words> {
    let detail =
        format!("The clock is {:.0}% slower on {} than on the others.", case.mean(), case.which());
    let next_step = "Compare its power limit and its clock settings with its neighbours'.";
    Some(Words::new(detail, next_step).with(case.nvidia_smi("-q -d CLOCK,POWER,PERFORMANCE")))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["graphics=99 power=400 sm_clock=1200 | graphics=99 power=600 sm_clock=1900 x3"],
        nearly: &[
            "graphics=99 power=550 sm_clock=1560 | graphics=99 power=600 sm_clock=1900 x3",
            "graphics=99 power=700 sm_clock=1400 | graphics=99 power=400 sm_clock=1980 x7",
            "graphics=30 power=100 sm_clock=800 | graphics=99 power=600 sm_clock=1900 x3",
        ],
        recovers: "graphics=99 power=600 sm_clock=1900 x4",
        absent: &["graphics=99 power=600 x4"],
    }
    .check(&RULE);
}
