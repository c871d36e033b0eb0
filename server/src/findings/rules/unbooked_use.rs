use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "unbooked_use",
    rank: 230,
    title: "Used without an allocation",
    meaning: "A GPU works for no holder, for one that Kubernetes or Slurm did not give it to, or for an outsider in a pool that has quotas.",
    thresholds: &[Threshold::percent("time_percent", "Share of the time, at least", 50.0)],
    graph: &[Of(GraphicsActivity)],
    source: Source::history(Grouping::Culprit, &[], Each(judge), words),
    ..Rule::of(Provisioning)
};

fn judge(seen: &Seen, limits: Limits) -> Option<Verdict> {
    let ([least], times) = (limits.get(), seen.times());
    let share = 100.0 * times.unbooked / times.total;
    when(share > 0.0 && share >= least, share)
        .filter(|_| times.total > 0.0 && !seen.host.hides_holders)
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!("Work that no scheduler placed is using {}.", case.which());
    let next_step = "Find out whose it is, and have it ask the scheduler: other work can be put on top of it, or kept waiting by it.";
    let query = "--query-compute-apps=pid,process_name --format=csv";
    Some(Words::new(detail, next_step).with(case.nvidia_smi(query)))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["free graphics=80", "unbooked graphics=80"],
        nearly: &[
            "graphics=80",
            "unbooked graphics=0",
            "free graphics=0.9",
            "personal free graphics=80",
        ],
        recovers: "graphics=80",
        absent: &["-"],
    }
    .check(&RULE);
}
