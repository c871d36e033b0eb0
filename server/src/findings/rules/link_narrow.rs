use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "link_narrow",
    rank: 130,
    title: "Narrow PCIe link",
    meaning: "A busy GPU uses fewer PCIe lanes than it and its slot have.",
    hold_seconds: Some(30 * MINUTE),
    thresholds: &[Threshold::percent("busy_percent", "Graphics activity, at least", 20.0)],
    graph: &[Of(PcieLanes), Of(PcieRx)],
    source: Source::history(Grouping::Host, &[PcieLanes, GraphicsActivity], Each(judge), words),
    ..Rule::of(Hardware)
};

/// A card narrows its link to sleep, so one that was busy for half of a step may average half its lanes.
fn judge(seen: &Seen, limits: Limits) -> Option<Verdict> {
    let ([least], busy) = (limits.get(), seen.get(GraphicsActivity)?);
    let (lanes, most) = (seen.get(PcieLanes)?, f32::from(seen.gpu.max_lanes?));
    let awake = seen.times().active / seen.times().total;
    when(lanes < 0.75 * most * awake, lanes).filter(|_| busy >= least)
}

fn words(case: &Case) -> Option<Words> {
    let (which, most) = (case.which(), case.gpu().max_lanes?);
    let detail = format!("Only {:.0} of {most} PCIe lanes are in use on {which}.", case.mean());
    let query = "--query-gpu=pcie.link.width.current,pcie.link.width.max --format=csv";
    let next_step =
        "Reboot the host. If the link stays narrow, have the card and its riser reseated.";
    Some(Words::new(detail, next_step).with(case.nvidia_smi(query)))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["graphics=90 pcie_lanes=8"],
        nearly: &["graphics=90 pcie_lanes=16", "graphics=19 pcie_lanes=1"],
        recovers: "graphics=90 pcie_lanes=16",
        absent: &["graphics=90", "pcie_lanes=8", "graphics=0 pcie_lanes=16"],
    }
    .check(&RULE);
}
