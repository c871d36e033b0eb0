use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "link_bound",
    rank: 260,
    title: "Bound by a link",
    meaning: "PCIe or NVLink is near what the model can carry, while the SMs have time to spare.",
    hold_seconds: Some(2 * HOUR),
    thresholds: &[
        Threshold::percent("link_percent", "Traffic of the link's capacity, at least", 65.0),
        Threshold::percent("sm_percent", "Measured SM activity, if any, under", 60.0),
    ],
    yields_to: &[&super::link_narrow::RULE],
    graph: &[Of(PcieRx), Of(NvlinkRx), Of(SmActivity)],
    source: Source::history(
        Grouping::Workload,
        &[PcieRx, PcieTx, PcieLanes, NvlinkRx, NvlinkTx, SmActivity],
        Each(judge),
        words,
    ),
    ..Rule::of(Performance)
};

/// The figure is 1 for NVLink, and 0 for PCIe.
fn judge(seen: &Seen, limits: Limits) -> Option<Verdict> {
    let ([least, sm], model) = (limits.get(), seen.whole()?.gpu.model?);
    let lanes = seen.get(PcieLanes).filter(|&lanes| lanes >= 1.0).unwrap_or(16.0);
    let pcie = seen.most(&[PcieRx, PcieTx]).map(|own| own / (lanes * model.pcie_bytes_per_lane));
    let nvlink =
        seen.most(&[NvlinkRx, NvlinkTx]).zip(model.nvlink_bytes).map(|(own, most)| own / most);
    let fullest = pcie.into_iter().chain(nvlink).reduce(f32::max)?;
    let waits = seen.measured(SmActivity).is_none_or(|own| own < sm);
    when(100.0 * fullest >= least && waits, f32::from(nvlink > pcie))
}

fn words(case: &Case) -> Option<Words> {
    let (link, next_step) = match case.mean() >= 0.5 {
        true => (
            "NVLink",
            "Overlap communication with compute, accumulate gradients, or use less tensor parallelism.",
        ),
        false => (
            "PCIe",
            "Keep tensors on the GPU, offload less, and check that collectives use NVLink where there is one.",
        ),
    };
    Some(Words::new(format!("{link} is nearly full on {}.", case.which()), next_step))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &[
            "graphics=95 sm_act=30 pcie_rx=5e10",
            "graphics=95 nvlink_tx=3.5e11 pcie_rx=1e9 x8",
        ],
        nearly: &[
            "graphics=95 sm_act=30 pcie_rx=4e10 nvlink_rx=2.9e11",
            "graphics=95 sm_act=60 pcie_rx=5e10",
        ],
        recovers: "graphics=95 sm_act=30 pcie_rx=1e9 x8",
        absent: &["graphics=95 sm_act=30", "model=Unheard graphics=95 pcie_rx=5e10"],
    }
    .check(&RULE);
}
