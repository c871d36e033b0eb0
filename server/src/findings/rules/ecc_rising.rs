use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "ecc_rising",
    rank: 70,
    title: "Corrected memory errors are rising",
    meaning: "ECC is correcting many errors, and far faster than over the card's life so far.",
    hold_seconds: Some(2 * HOUR),
    clear_seconds: HOUR,
    thresholds: &[
        Threshold::per_hour("errors_per_hour", "Corrected errors, at least", 60.0),
        Threshold::percent(
            "lifetime_percent",
            "A day of them, as a share of its lifetime count, at least",
            5.0,
        ),
    ],
    yields_to: &[
        &super::xid_hardware::RULE,
        &super::remap_failed::RULE,
        &super::ecc_uncorrectable::RULE,
    ],
    graph: &[Of(EccCorrected)],
    source: Source::history(
        Grouping::Host,
        &[EccCorrected, EccCorrectedLifetime],
        Each(judge),
        words,
    ),
    ..Rule::of(Hardware)
};

/// One weak bit can be corrected at a steady pace for years.
fn judge(seen: &Seen, limits: Limits) -> Option<Verdict> {
    let ([least, share], rate) = (limits.get(), seen.per_hour(EccCorrected)?);
    let is_new =
        seen.get(EccCorrectedLifetime).is_none_or(|all| 24.0 * rate >= all * share / 100.0);
    when(rate > 0.0 && rate >= least && is_new, rate)
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!("ECC corrects {:.0} errors an hour on {}.", case.mean(), case.which());
    let next_step = "Results are still right. Test the memory when the GPU is free, since this can come before a failure.";
    Some(Words::new(detail, next_step).with(case.nvidia_smi("-q -d ECC")))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["ecc_corrected_errors=6", "ecc_corrected_errors=6 ecc_corrected_lifetime=900"],
        nearly: &["ecc_corrected_errors=4", "ecc_corrected_errors=6 ecc_corrected_lifetime=900000"],
        recovers: "ecc_corrected_errors=0",
        absent: &["graphics=90"],
    }
    .check(&RULE);
}
