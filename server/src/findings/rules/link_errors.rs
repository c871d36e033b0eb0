use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "link_errors",
    rank: 120,
    title: "Link errors",
    meaning: "NVLink or PCIe keeps having to send data again.",
    clear_seconds: HOUR,
    thresholds: &[
        Threshold::per_hour("nvlink_errors_per_hour", "NVLink errors, at least", 600.0),
        Threshold::per_hour("pcie_replays_per_hour", "Or PCIe replays, at least", 600.0),
    ],
    yields_to: &[&super::xid_hardware::RULE],
    graph: &[Of(NvlinkErrors), Of(PcieReplays)],
    source: Source::history(Grouping::Host, &[NvlinkErrors, PcieReplays], Each(judge), words),
    ..Rule::of(Hardware)
};

fn judge(seen: &Seen, limits: Limits) -> Option<Verdict> {
    let links = [NvlinkErrors, PcieReplays].into_iter().zip(limits.get::<2>());
    let rates = links.filter_map(|(metric, least)| Some((seen.per_hour(metric)?, least)));
    let excess = rates.map(|(rate, least)| if rate >= least { rate } else { 0.0 });
    let worst = excess.reduce(f32::max)?;
    when(worst > 0.0, worst)
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!("Links have {:.0} errors an hour on {}.", case.mean(), case.which());
    let next_step =
        "Reset the GPU when it is free. If the errors come back, have it or its bridge reseated.";
    Some(
        Words::new(detail, next_step)
            .with(case.nvidia_smi("nvlink --errorcounters").filter(|_| case.members.len() == 1)),
    )
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["nvlink_errors=60 pcie_replays=0", "pcie_replays=60"],
        nearly: &["nvlink_errors=45 pcie_replays=45"],
        recovers: "nvlink_errors=0 pcie_replays=0",
        absent: &["graphics=99"],
    }
    .check(&RULE);
}
