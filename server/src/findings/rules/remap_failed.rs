use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "remap_failed",
    rank: 40,
    title: "Memory repair failed",
    meaning: "A bad row of GPU memory could not be replaced by a spare.",
    severity: Severity::Critical,
    hold_seconds: None,
    fault: Some(Fault::Lasting),
    graph: &[Of(RepairFailed), Of(RemappedRows)],
    source: Source::history(Grouping::Host, &[RepairFailed], Each(judge), words),
    ..Rule::of(Hardware)
};

fn judge(seen: &Seen, _: Limits) -> Option<Verdict> {
    when(seen.get(RepairFailed)? > 0.0, 1.0)
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!("Bad memory could not be remapped on {}.", case.which());
    let next_step = "Take the GPU out of service, and ask your vendor to replace it.";
    Some(Words::new(detail, next_step).with(case.nvidia_smi("-q -d ROW_REMAPPER")))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["memory_repair_failed=1"],
        nearly: &["memory_repair_failed=0 memory_repair_pending=1 remapped=40"],
        recovers: "memory_repair_failed=0",
        absent: &["graphics=90"],
    }
    .check(&RULE);
}
