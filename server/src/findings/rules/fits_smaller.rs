use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "fits_smaller",
    rank: 220,
    title: "Would fit a smaller GPU",
    meaning: "A workload with one whole GPU has at no time needed more than a MIG slice of it, or than an L4, with a quarter to spare.",
    severity: Severity::Info,
    hold_seconds: Some(24 * HOUR),
    // One peak disproves it.
    clear_seconds: 5 * MINUTE,
    thresholds: &[Threshold::percent(
        "needed_percent",
        "Peak memory and SM activity, each at most",
        30.0,
    )],
    yields_to: &[&super::allocated_idle::RULE, &super::stalled::RULE, &super::could_share::RULE],
    saves: Some(|gpu, member| Some(smaller(gpu, member.peak)?.1)),
    graph: &[Of(SmActivity), Measure::Derived(Derived::MemoryUtilization)],
    source: Source::history(
        Grouping::Workload,
        &[WorkloadPeakMemory, SmActivity, GraphicsActivity],
        Together(judge),
        words,
    ),
    ..Rule::of(Provisioning)
};

const HEADROOM: f32 = 1.25;
/// Each slice's share of the compute, and the share of a GPU that fits both its compute and its memory.
const SLICES: [(&str, f64, f32); 3] = [
    ("a 1g MIG slice", 1.0 / 7.0, 1.0 / 8.0),
    ("a 2g MIG slice", 2.0 / 7.0, 1.0 / 4.0),
    ("a 3g MIG slice", 1.0 / 2.0, 3.0 / 7.0),
];
const L4_BYTES: f32 = 24e9;

/// The figure is the share of the GPU that it needed. Activity stands in for SM activity, and is never less.
fn judge(job: &[Seen], limits: Limits) -> Vec<Option<Verdict>> {
    let ([most], [seen]) = (limits.get(), job) else {
        return vec![Some(Verdict::Clear); job.len()];
    };
    let verdict = || {
        let memory = seen.whole()?.get(WorkloadPeakMemory)? / seen.gpu.memory_bytes?;
        let needed = memory.max(seen.get(SmActivity).or(seen.get(GraphicsActivity))? / 100.0);
        when(100.0 * needed <= most, needed)
    };
    vec![verdict()]
}

/// What would do, and the share of the price that it saves. Only two 3g slices fit a GPU.
fn smaller(gpu: &Gpu, needed: f32) -> Option<(&'static str, f64)> {
    if gpu.model?.has_mig {
        let &(name, cost, _) = SLICES.iter().find(|slice| needed * HEADROOM <= slice.2)?;
        return Some((name, 1.0 - cost));
    }
    let price = |model| estimates::per_gpu_hour(model, Some(gpu.tag("provider")));
    let saving = 1.0 - price("L4")? / price(gpu.tag("model"))?;
    (needed * HEADROOM * gpu.memory_bytes? <= L4_BYTES && saving > 0.0).then_some(("an L4", saving))
}

fn words(case: &Case) -> Option<Words> {
    let needed = case.members[0].peak;
    let detail = format!(
        "In the last day it has needed at most {:.0}% of its GPU's memory and SMs.",
        100.0 * needed
    );
    let next_step =
        format!("Try it on {}, and check its latency there.", smaller(case.gpu(), needed)?.0);
    Some(Words::new(detail, next_step))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["graphics=60 sm_act=8 memory_used=6e9", "model=L40S graphics=20 memory_used=6e9"],
        nearly: &[
            "graphics=60 sm_act=31 memory_used=6e9",
            "graphics=60 sm_act=8 memory_used=3e10",
            "graphics=60 sm_act=8 memory_used=6e9 x2",
            "model=T4 graphics=5 memory_used=1e9",
        ],
        recovers: "graphics=90 sm_act=70 memory_used=6e9",
        absent: &["graphics=20", "memory_used=6e9"],
    }
    .check(&RULE);
}
