use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "input_stalls",
    rank: 250,
    title: "Waiting for input",
    meaning: "A working job's GPUs mostly wait while the host's disk is saturated. Or all GPUs of a larger job work in full bursts on data from the host, and wait in between.",
    hold_seconds: Some(2 * HOUR),
    thresholds: &[
        Threshold::percent("busy_percent", "Graphics activity, under", 50.0),
        Threshold::percent("disk_percent", "I/O utilization, at least", 85.0),
    ],
    yields_to: &[&super::stalled::RULE, &super::partly_idle::RULE, &super::cpu_saturated::RULE],
    graph: &[Of(GraphicsActivity), Of(IoUtilization), Of(PcieRx)],
    source: Source::history(
        Grouping::Workload,
        &[GraphicsActivity, IoUtilization, SmActivity, PcieRx],
        Together(judge),
        words,
    ),
    ..Rule::of(Performance)
};

/// A service that waits for requests takes in far less while it works.
const LOADER_BYTES_WHILE_BUSY: f32 = 2e9;
const FULL_BURST: f32 = 0.5;

/// The figure is 1 for the disk, and 0 for the loader.
fn judge(job: &[Seen], limits: Limits) -> Vec<Option<Verdict>> {
    let [most, disk] = limits.get();
    let waits = |seen: &Seen| Some((1.0..most).contains(&seen.get(GraphicsActivity)?));
    let is_fed_in_bursts = |seen: &Seen| {
        let busy = seen.whole()?.get(GraphicsActivity)?;
        let is_fed = seen.get(PcieRx)? >= LOADER_BYTES_WHILE_BUSY * busy / 100.0;
        Some(waits(seen)? && is_fed && seen.get(SmActivity)? >= FULL_BURST * busy)
    };
    let by_loader =
        job.iter().try_fold(job.len() > 1, |all, seen| Some(all && is_fed_in_bursts(seen)?));
    let verdict = |seen: &Seen| match (waits(seen)?, seen.get(IoUtilization), by_loader) {
        (false, ..) => Some(Verdict::Clear),
        (_, Some(used), _) if used >= disk => Some(Verdict::Holds(1.0)),
        (_, _, Some(true)) => Some(Verdict::Holds(0.0)),
        (_, used, _) => used.map(|_| Verdict::Clear),
    };
    job.iter().map(verdict).collect()
}

fn words(case: &Case) -> Option<Words> {
    let (cause, next_step) = match case.mean() >= 0.5 {
        true => (
            "while the host's disk is saturated",
            "Cache the data in memory or on a faster disk, and read it in large shards.",
        ),
        false => (
            "between batches from the host",
            "Give the data loader more workers, and have it prefetch into pinned memory.",
        ),
    };
    Some(Words::new(format!("It leaves {} mostly waiting {cause}.", case.count()), next_step))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["graphics=30 io=97", "graphics=30 sm_act=24 pcie_rx=2e9 io=10 x4"],
        nearly: &[
            "graphics=30 io=84",
            "graphics=50 io=99",
            "graphics=30 sm_act=24 pcie_rx=1e8 io=10 x4",
            "graphics=30 sm_act=24 pcie_rx=2e9 io=10",
        ],
        recovers: "graphics=95 io=97 x4",
        absent: &["graphics=30 x4", "io=97"],
    }
    .check(&RULE);
}
