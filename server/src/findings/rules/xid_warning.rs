use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "xid_warning",
    rank: 80,
    title: "Driver warning",
    meaning: "The driver logged an Xid after which the GPU goes on working, or one that gpuherd does not know.",
    hold_seconds: None,
    clear_seconds: HOUR,
    yields_to: &[
        &super::xid_hardware::RULE,
        &super::remap_failed::RULE,
        &super::ecc_uncorrectable::RULE,
        &super::remap_pending::RULE,
        &super::ecc_rising::RULE,
    ],
    graph: &[Of(XidErrors)],
    source: Source::history(Grouping::Host, &[], Each(judge), words),
    ..Rule::of(Hardware)
};

fn judge(seen: &Seen, _: Limits) -> Option<Verdict> {
    newest_xid(seen, &[XidClass::Warning, XidClass::Unknown])
}

fn words(case: &Case) -> Option<Words> {
    let (detail, meaning) = describe_xid(case, "");
    Some(Words::new(detail, format!("{}.", meaning.next_step)))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["xid=92", "xid=9999"],
        nearly: &["xid=13", "xid=79", "xid=45"],
        recovers: "graphics=90",
        absent: &["-"],
    }
    .check(&RULE);
}
