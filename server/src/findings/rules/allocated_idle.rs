use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "allocated_idle",
    rank: 170,
    title: "Held but idle",
    meaning: "A workload has held its GPUs and run nothing at all on any of them. One that woke from six hours of that the day before gets until that time of day.",
    hold_seconds: Some(10 * HOUR),
    clear_seconds: 10 * MINUTE,
    saves: Some(full_price),
    graph: &[Of(GraphicsActivity), Of(MemoryUsed)],
    source: Source::History(History {
        subject: Grouping::Workload,
        reads: &[],
        judge: Together(judge),
        excuse: Some(is_only_asleep),
        words,
    }),
    ..Rule::of(Provisioning)
};

const DAY: i64 = 24 * HOUR as i64;
const LONGEST_NIGHT: i64 = 18 * HOUR as i64;
/// Steps are an hour long, and mornings differ.
const LIE_IN: i64 = 3 * HOUR as i64;

/// The figure is the share of the time that is known to be idle.
fn judge(job: &[Seen], _: Limits) -> Vec<Option<Verdict>> {
    if job.iter().any(Seen::is_active) {
        return vec![Some(Verdict::Clear); job.len()];
    }
    let is_known = job.iter().all(|seen| seen.is_idle().is_some() && !seen.has_unseen_part);
    let known = |seen: &Seen| Some(Verdict::Holds(seen.times().idle / seen.times().total));
    job.iter().map(|seen| known(seen).filter(|_| is_known)).collect()
}

/// Whether it woke from a long pause before, and that time of day is yet to come in this one.
pub fn is_only_asleep(run: &Run) -> bool {
    let morning = run.ended_before + DAY;
    run.ended_before > 0 && morning - run.since <= LONGEST_NIGHT && run.last < morning + LIE_IN
}

fn words(case: &Case) -> Option<Words> {
    let detail = format!("It holds {} and has run nothing.", case.count());
    Some(Words::new(detail, "Ask its owner to save their work and stop it.").with(case.stop()))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["graphics=0", "graphics=0.9 encoder=0 memory_used=7e10 x8"],
        nearly: &[
            "graphics=1",
            "graphics=0 encoder=20",
            "graphics=0 x7 | graphics=80",
            "free graphics=0",
            "personal graphics=0",
        ],
        recovers: "graphics=60 x8",
        absent: &["power=70", "graphics=0 | power=70"],
    }
    .check(&RULE);
}

#[cfg(test)]
#[test]
fn a_service_that_is_quiet_at_night_is_not_forgotten_until_it_oversleeps() {
    let (busy, quiet) = ("graphics=40", "graphics=0");
    let fires = |hours: &[(u32, &str)]| super::testing::fires_after(&RULE, hours);
    assert!(!fires(&[(14, quiet), (10, busy), (15, quiet)]));
    assert!(!fires(&[(4, quiet), (12, busy), (12, quiet)]), "first seen in the night");
    assert!(fires(&[(14, quiet), (10, busy), (17, quiet)]), "it did not wake");
    assert!(fires(&[(30, busy), (10, quiet)]), "it has never paused");
    assert!(fires(&[(20, quiet), (1, busy), (10, quiet)]), "an hour's use is no day");
    assert!(fires(&[(5, quiet), (72, busy), (10, quiet)]), "one pause long ago is no habit");
    assert!(fires(&[(2, busy), (4, quiet), (6, busy), (10, quiet)]), "a long lunch is no night");
}
