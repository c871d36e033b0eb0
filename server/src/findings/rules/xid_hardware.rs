use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "xid_hardware",
    rank: 10,
    title: "Hardware fault",
    meaning: "The driver logged an Xid that means the GPU, its firmware or a link needs attention.",
    severity: Severity::Critical,
    hold_seconds: None,
    clear_seconds: HOUR,
    fault: Some(Fault::Event),
    graph: &[Of(XidErrors), Of(GraphicsActivity)],
    source: Source::history(Grouping::Host, &[], Each(judge), words),
    ..Rule::of(Hardware)
};

fn judge(seen: &Seen, _: Limits) -> Option<Verdict> {
    newest_xid(seen, &[XidClass::Hardware])
}

fn words(case: &Case) -> Option<Words> {
    let (detail, XidMeaning { next_step, .. }) = describe_xid(case, "Fatal");
    let reset = case.nvidia_smi("--gpu-reset").filter(|_| next_step.starts_with("Reset"));
    let next_step = format!(
        "{next_step}. If it happens again, send nvidia-bug-report.sh's output to your vendor."
    );
    Some(Words::new(detail, next_step).with(drain(case.host()).or(reset)))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["xid=79", "xid=48 xid=45", "graphics=90 xid=119 | graphics=90"],
        nearly: &["xid=13", "xid=31 xid=43 xid=45", "xid=94"],
        recovers: "graphics=0",
        absent: &["-"],
    }
    .check(&RULE);
}
