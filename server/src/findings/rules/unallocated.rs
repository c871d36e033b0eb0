use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "unallocated",
    rank: 200,
    title: "Unallocated for long",
    meaning: "Nobody has held or used these GPUs at all. One team's GPUs in a pool are one finding.",
    hold_seconds: Some(24 * HOUR),
    clear_seconds: 10 * MINUTE,
    yields_to: &[
        &super::xid_hardware::RULE,
        &super::gpu_lost::RULE,
        &super::gpu_needs_recovery::RULE,
        &super::remap_failed::RULE,
    ],
    saves: Some(full_price),
    graph: &[Measure::Derived(Derived::Usage)],
    source: Source::history(Grouping::Pool, &[], Each(judge), words),
    ..Rule::of(Provisioning)
};

fn judge(seen: &Seen, _: Limits) -> Option<Verdict> {
    let times = seen.times();
    let is_free = times.unallocated >= times.total;
    when(is_free, 0.0).filter(|_| times.total > 0.0 && !(is_free && seen.host.hides_holders))
}

fn words(case: &Case) -> Option<Words> {
    let next_step = match case.gpu().is_shared_out {
        true => {
            "Nobody is asking for them. Shrink the pool, or invite teams to run elastic work there."
        }
        false => {
            "Lend the GPUs to a team that queues, or release the free hosts that no commitment binds."
        }
    };
    Some(Words::new(format!("Nobody has held {}.", case.which()), next_step))
}

#[cfg(test)]
#[test]
fn table() {
    super::testing::Table {
        fires: &["free graphics=0", "free power=70 x7 | graphics=90"],
        nearly: &["graphics=0", "free graphics=5", "power=70", "personal free graphics=0"],
        recovers: "graphics=0 x8",
        absent: &["-"],
    }
    .check(&RULE);
}
