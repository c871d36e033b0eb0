use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "memory_full",
    rank: 300,
    title: "Memory nearly full",
    meaning: "A working job's GPU has almost no memory left.",
    severity: Severity::Info,
    thresholds: &[Threshold::percent("memory_percent", "Memory used, at least", 97.0)],
    yields_to: &[&super::allocated_idle::RULE, &super::stalled::RULE],
    graph: &[Measure::Derived(Derived::MemoryUtilization)],
    source: Source::history(Grouping::Workload, &[MemoryUsed], Each(judge), words),
    ..Rule::of(Performance)
};

fn judge(seen: &Seen, limits: Limits) -> Option<Verdict> {
    let ([least], used) =
        (limits.get(), 100.0 * seen.whole()?.get(MemoryUsed)? / seen.gpu.memory_bytes?);
    when(used >= least && seen.is_active(), used)
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!("Memory is {:.0}% full on {}.", case.mean(), case.which());
    let next_step = "Lower the batch size or checkpoint activations, before a long input ends it. If its framework takes all memory on purpose, mute this.";
    Some(Words::new(detail, next_step))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["graphics=90 memory_used=7.9e10"],
        nearly: &["graphics=90 memory_used=7.7e10", "graphics=0 memory_used=7.9e10"],
        recovers: "graphics=90 memory_used=4e10",
        absent: &["graphics=90"],
    }
    .check(&RULE);
}
