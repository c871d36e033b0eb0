use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "remap_pending",
    rank: 60,
    title: "Memory repair waits for a reset",
    meaning: "A bad row or page of GPU memory is marked, and stays in use until the GPU is reset.",
    hold_seconds: Some(5 * MINUTE),
    clear_seconds: 10 * MINUTE,
    yields_to: &[
        &super::xid_hardware::RULE,
        &super::gpu_needs_recovery::RULE,
        &super::remap_failed::RULE,
        &super::ecc_uncorrectable::RULE,
    ],
    graph: &[Of(RepairPending), Of(RemappedRows)],
    source: Source::history(Grouping::Host, &[RepairPending], Each(judge), words),
    ..Rule::of(Hardware)
};

fn judge(seen: &Seen, _: Limits) -> Option<Verdict> {
    when(seen.get(RepairPending)? > 0.0, 1.0)
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!("Bad memory is waiting to be replaced on {}.", case.which());
    Some(
        Words::new(detail, "Reset the GPU when its work has ended.")
            .with(case.nvidia_smi("--gpu-reset")),
    )
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["memory_repair_pending=1"],
        nearly: &["memory_repair_pending=0 remapped=3"],
        recovers: "memory_repair_pending=0",
        absent: &["graphics=90"],
    }
    .check(&RULE);
}
