use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "cpu_saturated",
    rank: 240,
    title: "Starved by the CPU",
    meaning: "The host's CPUs are full while a working job's GPUs mostly wait.",
    hold_seconds: Some(2 * HOUR),
    thresholds: &[
        Threshold::percent("cpu_percent", "Host CPU, at least", 90.0),
        Threshold::percent("busy_percent", "Graphics activity, under", 50.0),
    ],
    yields_to: &[&super::stalled::RULE, &super::partly_idle::RULE],
    graph: &[Of(CpuTotal), Of(GraphicsActivity)],
    source: Source::history(Grouping::Workload, &[CpuTotal, GraphicsActivity], Each(judge), words),
    ..Rule::of(Performance)
};

fn judge(seen: &Seen, limits: Limits) -> Option<Verdict> {
    let ([cpu, most], busy) = (limits.get(), seen.get(GraphicsActivity)?);
    when(seen.get(CpuTotal)? >= cpu && (1.0..most).contains(&busy), busy)
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!(
        "The host's CPUs are full, and it keeps {} only {:.0}% busy.",
        case.count(),
        case.mean()
    );
    let next_step =
        "Decode and augment on the GPU or ahead of time, or give it more CPUs for each GPU.";
    Some(Words::new(detail, next_step))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["cpu_total=98 graphics=22 x8"],
        nearly: &[
            "cpu_total=89 graphics=22",
            "cpu_total=99 graphics=50",
            "cpu_total=99 graphics=0",
        ],
        recovers: "cpu_total=98 graphics=90 x8",
        absent: &["graphics=22", "cpu_total=98"],
    }
    .check(&RULE);
}
