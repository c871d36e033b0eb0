use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "ecc_uncorrectable",
    rank: 50,
    title: "Uncorrectable memory error",
    meaning: "The GPU counted a memory error that ECC could not correct.",
    severity: Severity::Critical,
    hold_seconds: None,
    clear_seconds: HOUR,
    yields_to: &[
        &super::xid_hardware::RULE,
        &super::gpu_needs_recovery::RULE,
        &super::remap_failed::RULE,
    ],
    fault: Some(Fault::Event),
    graph: &[Of(EccUncorrected), Of(EccCorrected)],
    source: Source::history(Grouping::Host, &[EccUncorrected], Each(judge), words),
    ..Rule::of(Hardware)
};

/// It is dated at the step's start, which can only move back as steps grow coarser with age.
fn judge(seen: &Seen, _: Limits) -> Option<Verdict> {
    let errors = seen.get(EccUncorrected)?;
    Some(if errors > 0.0 { Verdict::Happened(errors, seen.from) } else { Verdict::Clear })
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!("ECC could not correct a memory error on {}.", case.which());
    let next_step =
        "Restart the work from a checkpoint, and reset the GPU so that the bad memory is replaced.";
    Some(Words::new(detail, next_step).with(drain(case.host()).or(case.nvidia_smi("--gpu-reset"))))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["ecc_uncorrected_errors=1"],
        nearly: &["ecc_uncorrected_errors=0 ecc_uncorrected_lifetime=9 ecc_corrected_errors=5"],
        recovers: "ecc_uncorrected_errors=0",
        absent: &["graphics=90"],
    }
    .check(&RULE);
}
