use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "low_sm_activity",
    rank: 280,
    title: "Busy with little work",
    meaning: "Kernels run nearly all the time on few of the SMs, as with small batches. Where SM activity is not measured, low power stands in.",
    hold_seconds: Some(3 * HOUR),
    thresholds: &[
        Threshold::percent("busy_percent", "Graphics activity, at least", 80.0),
        Threshold::percent("sm_percent", "SM activity, under", 25.0),
        Threshold::percent(
            "power_percent",
            "Without that reading: power of its limit, under",
            33.0,
        ),
    ],
    yields_to: &[
        &super::power_brake::RULE,
        &super::stalled::RULE,
        &super::fits_smaller::RULE,
        &super::link_bound::RULE,
    ],
    graph: &[Of(SmActivity), Of(GraphicsActivity), Of(Power)],
    source: Source::history(
        Grouping::Workload,
        &[GraphicsActivity, SmActivity, DramActivity, Power, PowerLimit],
        Together(judge),
        words,
    ),
    ..Rule::of(Performance)
};

/// Work that is bound by memory has no use for more SMs.
const MEMORY_BOUND_PERCENT: f32 = 40.0;

/// One GPU that works hard makes it a matter of balance, and not of batches.
fn judge(job: &[Seen], limits: Limits) -> Vec<Option<Verdict>> {
    let [busy, sm, power] = limits.get();
    let is_light = |seen: &Seen| {
        let by_sm = seen.whole()?.measured(SmActivity).map(|own| own < sm);
        let is_bound = seen.get(DramActivity).is_some_and(|own| own >= MEMORY_BOUND_PERCENT);
        Some(by_sm.or_else(|| Some(seen.power_percent()? < power))? && !is_bound)
    };
    let all_light = job.iter().all(|seen| is_light(seen) != Some(false));
    let verdict = |seen: &Seen| {
        let own = seen.get(GraphicsActivity)?;
        when(is_light(seen)? && all_light && own >= busy, own)
    };
    job.iter().map(verdict).collect()
}

fn words(case: &Case) -> Option<Words> {
    let detail =
        format!("It keeps {} {:.0}% busy, with most of the SMs unused.", case.count(), case.mean());
    let next_step =
        "Raise the batch size, or fuse small kernels with CUDA graphs or torch.compile.";
    Some(Words::new(detail, next_step))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["graphics=97 sm_act=14 dram=8 x4", "graphics=97 ~sm_act=97 power=190"],
        nearly: &[
            "graphics=97 sm_act=25",
            "graphics=79 sm_act=14",
            "graphics=97 sm_act=20 dram=70",
            "graphics=97 ~sm_act=97 power=240",
            "graphics=97 sm_act=14 x3 | graphics=99 sm_act=90",
        ],
        recovers: "graphics=97 sm_act=70 x4",
        absent: &["graphics=97", "graphics=97 ~sm_act=14", "sm_act=14"],
    }
    .check(&RULE);
}
