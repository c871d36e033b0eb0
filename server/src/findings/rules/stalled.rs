use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "stalled",
    rank: 180,
    title: "Busy but stalled",
    meaning: "A kernel runs all the time and nothing moves, as in a hung collective. Memory traffic decides, or without it power, or without both measured SM activity. Any sign of work on any of its GPUs clears it.",
    severity: Severity::Critical,
    clear_seconds: 10 * MINUTE,
    thresholds: &[
        Threshold::percent("busy_percent", "Graphics activity, at least", 90.0),
        Threshold::percent("dram_percent", "DRAM activity, under", 3.0),
        Threshold::percent(
            "power_percent",
            "Without that reading: power of its limit, under",
            30.0,
        ),
        Threshold::percent("sm_percent", "Without both: SM activity, under", 5.0),
    ],
    saves: Some(full_price),
    graph: &[Of(GraphicsActivity), Of(DramActivity), Of(Power)],
    source: Source::history(Grouping::Workload, READS, Together(judge), words),
    ..Rule::of(Performance)
};

const READS: &[Metric] = &[
    GraphicsActivity,
    SmActivity,
    DramActivity,
    Power,
    PowerLimit,
    TensorActivity,
    Fp64Activity,
    Fp32Activity,
    Fp16Activity,
    EncoderActivity,
    DecoderActivity,
    PcieRx,
    PcieTx,
    NvlinkRx,
    NvlinkTx,
];
const ENGINES: [Metric; 6] =
    [TensorActivity, Fp64Activity, Fp32Activity, Fp16Activity, EncoderActivity, DecoderActivity];
const WORKING_ENGINE_PERCENT: f32 = 2.0;
/// A waiting kernel polls, which moves less than this.
const WORKING_LINK_BYTES: f32 = 1e9;
/// Arithmetic that fits the caches moves no memory, and still draws this much.
const WORKING_POWER_PERCENT: f32 = 50.0;

/// The rank that the others wait for is often idle, and is part of the same cause.
fn judge(job: &[Seen], limits: Limits) -> Vec<Option<Verdict>> {
    let (mut spinning, mut is_known) = (0, true);
    for seen in job.iter().filter(|seen| seen.is_idle() != Some(true)) {
        match spins(seen, limits) {
            Some(false) => return vec![Some(Verdict::Clear); job.len()],
            Some(true) => spinning += 1,
            None => is_known = false,
        }
    }
    vec![when(spinning > 0, 0.0).filter(|_| is_known); job.len()]
}

fn spins(seen: &Seen, limits: Limits) -> Option<bool> {
    let [busy, dram, power, sm] = limits.get();
    let over = |metrics: &[Metric], least| seen.most(metrics).is_some_and(|own| own >= least);
    if seen.get(GraphicsActivity)? < busy
        || over(&[DramActivity], dram)
        || over(&ENGINES, WORKING_ENGINE_PERCENT)
        || over(&[PcieRx, PcieTx, NvlinkRx, NvlinkTx], WORKING_LINK_BYTES)
    {
        return Some(false);
    }
    match (seen.get(DramActivity), seen.power_percent()) {
        (Some(_), drawn) => Some(drawn.is_none_or(|own| own < WORKING_POWER_PERCENT.max(power))),
        (None, Some(drawn)) => Some(drawn < power),
        (None, None) => Some(seen.measured(SmActivity)? < sm),
    }
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!("It looks busy on {}, but no work is being done.", case.count());
    let next_step = "Take a stack trace of each rank, as with py-spy dump, then restart it from its last checkpoint. A timeout on collectives ends such a hang by itself.";
    Some(Words::new(detail, next_step).with(case.stop()))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &[
            "graphics=100 sm_act=12 dram=0 tensor=0 power=130 power_limit=700 x8",
            "graphics=100 ~sm_act=100 ~dram=0 power=130 x7 | graphics=0",
            "graphics=100 dram=0",
            "graphics=100 power=130",
            "model=Unheard graphics=100 sm_act=2 power=130",
        ],
        nearly: &[
            "graphics=89 dram=0 power=130",
            "graphics=100 sm_act=12 dram=3 power=130",
            "graphics=100 dram=0 power=500",
            "graphics=100 power=215",
            "graphics=100 dram=1 nvlink_rx=9e10",
            "graphics=100 dram=1 fp64=30",
            "graphics=100 dram=0 x7 | graphics=100 dram=40",
            "graphics=0 dram=0",
        ],
        recovers: "graphics=100 dram=40 power=600 x8",
        absent: &["graphics=100", "graphics=100 ~sm_act=2", "dram=0 power=130"],
    }
    .check(&RULE);
}
