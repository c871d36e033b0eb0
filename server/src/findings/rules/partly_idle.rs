use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "partly_idle",
    rank: 190,
    title: "Uses only some of its GPUs",
    meaning: "A workload has run nothing at all on some of its GPUs, and has used the others.",
    hold_seconds: Some(10 * HOUR),
    clear_seconds: 10 * MINUTE,
    yields_to: &[&super::allocated_idle::RULE, &super::stalled::RULE],
    saves: Some(full_price),
    graph: &[Of(GraphicsActivity)],
    source: Source::History(History {
        subject: Grouping::Workload,
        reads: &[],
        judge: Together(judge),
        excuse: Some(super::allocated_idle::is_only_asleep),
        words,
    }),
    ..Rule::of(Provisioning)
};

/// A pause of the whole job does not break the evidence against the GPUs that it never uses.
fn judge(job: &[Seen], _: Limits) -> Vec<Option<Verdict>> {
    let is_known =
        job.iter().any(Seen::is_active) || job.iter().all(|seen| seen.is_idle().is_some());
    let verdict = |seen: &Seen| when(seen.is_idle()?, 0.0).filter(|_| is_known && job.len() > 1);
    job.iter().map(verdict).collect()
}

fn words(case: &Case) -> Option<Words> {
    let (held, used) = (case.held_gpus, case.held_gpus.checked_sub(case.members.len())?);
    let detail = format!("It holds {held} GPUs, and has run nothing on {}.", case.which());
    let next_step =
        format!("Ask for {used} next time, or check that it starts a process for each GPU.");
    (used > 0).then(|| Words::new(detail, next_step))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["graphics=0 x7 | graphics=90", "graphics=0 | graphics=90 x7"],
        nearly: &["graphics=1 x7 | graphics=90", "graphics=0", "graphics=0 x8"],
        recovers: "graphics=90 x8",
        absent: &["power=70 x7 | graphics=90", "graphics=0 x7 | power=70"],
    }
    .check(&RULE);
}
