use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "gpu_hotter",
    rank: 140,
    title: "Hotter than its neighbours",
    meaning: "A GPU runs well above the median of three or more like it on its host that work at least as hard.",
    hold_seconds: Some(2 * HOUR),
    clear_seconds: HOUR,
    thresholds: &[Threshold::celsius("difference_celsius", "Hotter by, at least", 18.0)],
    yields_to: &[&super::thermal_throttling::RULE],
    graph: &[Of(Temperature), Of(Power)],
    source: Source::history(
        Grouping::Host,
        &[Temperature, Power, GraphicsActivity],
        Together(judge),
        words,
    ),
    ..Rule::of(Hardware)
};

fn judge(host: &[Seen], limits: Limits) -> Vec<Option<Verdict>> {
    let [least] = limits.get();
    let verdict = |seen: &Seen| {
        let heat = seen.get(Temperature).filter(|_| seen.is_active())?;
        let difference = heat - among_peers(host, seen, Temperature)?;
        when(difference >= least, difference)
    };
    host.iter().map(verdict).collect()
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!(
        "At the same load, it is {:.0} °C hotter on {} than on the others.",
        case.mean(),
        case.which()
    );
    let next_step =
        "Have its heat sink and the fans near it checked, before it starts to throttle.";
    Some(Words::new(detail, next_step).with(case.nvidia_smi("-q -d TEMPERATURE")))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &[
            "graphics=99 power=600 temperature=82 | graphics=99 power=600 temperature=62 x3",
            "graphics=99 temperature=82 | graphics=99 temperature=62 x7",
        ],
        nearly: &[
            "graphics=99 power=600 temperature=79 | graphics=99 power=600 temperature=62 x3",
            "graphics=99 power=690 temperature=82 | graphics=99 power=300 temperature=50 x7",
            "graphics=99 temperature=82 | graphics=99 temperature=62 x2",
        ],
        recovers: "graphics=99 power=600 temperature=64 x4",
        absent: &["graphics=99 power=600 x4"],
    }
    .check(&RULE);
}
