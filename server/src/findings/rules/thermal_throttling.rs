use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "thermal_throttling",
    rank: 100,
    title: "Throttled by heat",
    meaning: "Heat holds the GPU's clocks down. Where that is not reported, its temperature stands in.",
    hold_seconds: Some(30 * MINUTE),
    thresholds: &[
        Threshold::percent("throttled_percent", "Time throttled, at least", 10.0),
        Threshold::celsius(
            "temperature_celsius",
            "Without that reading: temperature, at least",
            90.0,
        ),
    ],
    graph: &[Of(Temperature), Of(ThrottledByHeat), Of(SmClock)],
    source: Source::history(Grouping::Host, &[ThrottledByHeat, Temperature], Each(judge), words),
    ..Rule::of(Hardware)
};

/// A GPU at rest is not throttled, and that says nothing of its cooling.
fn judge(seen: &Seen, limits: Limits) -> Option<Verdict> {
    let ([share, celsius], heat) = (limits.get(), seen.get(Temperature));
    let by_flag = seen.get(ThrottledByHeat).map(|own| own > 0.0 && own >= share);
    let holds = by_flag.or(heat.map(|heat| heat >= celsius))?;
    when(holds, heat.unwrap_or(0.0)).filter(|_| holds || seen.is_active())
}

fn words(case: &Case) -> Option<Words> {
    let known = case.members.iter().all(|member| member.mean > 0.0);
    let heat = if known { format!(", at {:.0} °C", case.mean()) } else { String::new() };
    let next_step = "Check the host's fans, its airflow and the temperature at its inlet.";
    let words = Words::new(format!("Heat is slowing {}{heat}.", case.which()), next_step);
    Some(words.with(case.nvidia_smi("-q -d TEMPERATURE,PERFORMANCE")))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["graphics=99 throttled_thermal=40 temperature=86", "graphics=99 temperature=92"],
        nearly: &[
            "graphics=99 throttled_thermal=9 temperature=92",
            "graphics=99 temperature=89",
            "graphics=99 throttled_power=100 throttled_thermal=0",
        ],
        recovers: "graphics=99 throttled_thermal=0 temperature=70",
        absent: &["graphics=99", "graphics=0 throttled_thermal=0 temperature=35"],
    }
    .check(&RULE);
}
