use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "xid_application",
    rank: 90,
    title: "A program faulted",
    meaning: "The driver logged an Xid that a program causes, such as a bad address. The GPU is well.",
    severity: Severity::Info,
    hold_seconds: None,
    yields_to: &[
        &super::xid_hardware::RULE,
        &super::gpu_lost::RULE,
        &super::ecc_uncorrectable::RULE,
    ],
    graph: &[Of(XidErrors), Of(GraphicsActivity)],
    source: Source::history(Grouping::Culprit, &[], Each(judge), words),
    ..Rule::of(Hardware)
};

fn judge(seen: &Seen, _: Limits) -> Option<Verdict> {
    newest_xid(seen, &[XidClass::Application])
}

fn words(case: &Case) -> Option<Words> {
    let (detail, XidMeaning { next_step, .. }) = describe_xid(case, "");
    let next_step = format!(
        "{next_step}, and look for the bug with compute-sanitizer. Suspect the GPU only if other programs fault on it too."
    );
    Some(Words::new(detail, next_step))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["xid=13", "graphics=90 xid=31 xid=45"],
        nearly: &["xid=79", "xid=45", "xid=94"],
        recovers: "graphics=90",
        absent: &["-"],
    }
    .check(&RULE);
}
