use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "power_brake",
    rank: 110,
    title: "Power brake",
    meaning: "The hardware itself slows the GPU, as when a power supply fails. The ordinary power cap does not count.",
    hold_seconds: Some(20 * MINUTE),
    thresholds: &[Threshold::percent("throttled_percent", "Time slowed, at least", 5.0)],
    yields_to: &[&super::thermal_throttling::RULE],
    graph: &[Of(ThrottledByHardware), Of(Power), Of(SmClock)],
    source: Source::history(
        Grouping::Host,
        &[ThrottledByHardware, ThrottledByHeat],
        Each(judge),
        words,
    ),
    ..Rule::of(Hardware)
};

/// The hardware's slowdown is also on when heat is the cause.
fn judge(seen: &Seen, limits: Limits) -> Option<Verdict> {
    let [least] = limits.get();
    let share = seen.get(ThrottledByHardware)? - seen.get(ThrottledByHeat).unwrap_or(0.0);
    when(share > 0.0 && share >= least, share)
}

fn words(case: &Case) -> Option<Words> {
    let detail =
        format!("The hardware slows {} for {:.0}% of the time.", case.which(), case.mean());
    let next_step =
        "Check the host's power supplies and cables, and its management controller's log.";
    Some(Words::new(detail, next_step).with(case.nvidia_smi("-q -d POWER,PERFORMANCE")))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["throttled_hardware=50"],
        nearly: &[
            "throttled_hardware=4",
            "throttled_hardware=0 throttled_power=100",
            "throttled_hardware=50 throttled_thermal=50",
        ],
        recovers: "throttled_hardware=0",
        absent: &["graphics=99"],
    }
    .check(&RULE);
}
