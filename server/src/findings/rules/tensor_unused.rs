use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "tensor_unused",
    rank: 290,
    title: "Tensor cores unused",
    meaning: "A job keeps the SMs busy with 32- or 16-bit arithmetic, and none of it on the tensor cores.",
    severity: Severity::Info,
    hold_seconds: Some(6 * HOUR),
    thresholds: &[
        Threshold::percent("sm_percent", "SM activity, at least", 50.0),
        Threshold::percent("tensor_percent", "Tensor pipes, under", 1.0),
        Threshold::percent("float_percent", "FP32 or FP16 pipes, if reported, at least", 15.0),
    ],
    yields_to: &[&super::stalled::RULE],
    graph: &[Of(TensorActivity), Of(Fp32Activity), Of(SmActivity)],
    source: Source::history(
        Grouping::Workload,
        &[SmActivity, TensorActivity, Fp64Activity, Fp32Activity, Fp16Activity],
        Each(judge),
        words,
    ),
    ..Rule::of(Performance)
};

/// Work in 64 bits wants its precision.
fn judge(seen: &Seen, limits: Limits) -> Option<Verdict> {
    let ([busy, tensor, float], sm) = (limits.get(), seen.get(SmActivity)?);
    let narrow = seen.most(&[Fp32Activity, Fp16Activity]);
    let could = narrow.is_none_or(|own| own >= float)
        && seen.get(Fp64Activity).is_none_or(|own| own < float);
    when(seen.get(TensorActivity)? < tensor && sm >= busy && could, sm)
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!(
        "It has {:.0}% SM activity on {}, and does not use the tensor cores.",
        case.mean(),
        case.count()
    );
    let next_step = "If it multiplies matrices, try mixed precision in bfloat16, or allow TF32.";
    Some(Words::new(detail, next_step))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &[
            "graphics=99 sm_act=85 tensor=0 fp32=55 fp64=0",
            "graphics=99 sm_act=85 tensor=0.5",
        ],
        nearly: &[
            "graphics=99 sm_act=85 tensor=1 fp32=55",
            "graphics=99 sm_act=49 tensor=0 fp32=30",
            "graphics=99 sm_act=85 tensor=0 fp32=20 fp64=60",
            "graphics=99 sm_act=85 tensor=0 fp32=2",
        ],
        recovers: "graphics=99 sm_act=85 tensor=50",
        absent: &["graphics=99 sm_act=85 fp32=55"],
    }
    .check(&RULE);
}
