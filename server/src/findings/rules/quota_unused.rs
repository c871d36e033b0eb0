use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "quota_unused",
    rank: 310,
    title: "Quota unused while others queue",
    meaning: "A team leaves much of its quota free, while other teams' work waits for quota or for its lend limit.",
    hold_seconds: Some(2 * HOUR),
    thresholds: &[Threshold::percent(
        "unused_percent",
        "Share of its quota unused, at least",
        50.0,
    )],
    saves: Some(full_price),
    graph: &[Measure::Derived(Derived::Usage)],
    source: Source::Present(sight),
    ..Rule::of(Provisioning)
};

fn sight(present: &Present, limits: Limits) -> Vec<Sighting> {
    let [least] = limits.get();
    let of_pool = |own: &Pressure| {
        let blocked = Vec::from_iter(waiting_for(own, &["over_quota", "no_quota", "lend_limit"]));
        let unused = |team: &TeamUse| {
            team.quota_gpus.saturating_sub(team.reserved_gpus + team.borrowed_gpus)
        };
        let hoards = |team: &&TeamUse| {
            team.waiting_gpus == 0
                && unused(team) > 0
                && 100.0 * unused(team) as f32 >= least * team.quota_gpus as f32
        };
        let team = own.pool.teams.iter().filter(hoards).max_by_key(|team| unused(team))?;
        let room = unused(team).min(own.pool.free_gpus);
        let wanted: u32 = blocked.iter().map(|job| job.gpus).filter(|&gpus| gpus <= room).sum();
        let (name, quota) = (&team.team, team.quota_gpus);
        let detail = format!(
            "Team {name} leaves {} of its {quota} GPUs unused, while other teams wait for {wanted}.",
            unused(team)
        );
        let next_step = match blocked.iter().any(|job| job.reason.code == "lend_limit") {
            true => "Raise its lend limit. It still gets its GPUs back when it asks.",
            false => {
                "Move some of its quota to the teams that wait, or have them ask for class auto, which borrows it."
            }
        };
        let sighting =
            in_pool(present, own, 0..wanted.min(room), Some(name), Words::new(detail, next_step));
        (wanted > 0).then_some(sighting)
    };
    present.pools.iter().filter_map(of_pool).collect()
}

#[cfg(test)]
#[test]
fn table() {
    use super::testing::{pool, sightings, waits};
    let found = |pools: &[Pressure]| sightings(&RULE, "free x8", 0, pools);
    let blocked = || vec![waits("over_quota", 4)];
    assert_eq!(
        found(&[pool(8, (8, 0), blocked())]),
        ["Team owner leaves 8 of its 8 GPUs unused, while other teams wait for 4."]
    );
    assert!(found(&[pool(8, (16, 9), blocked())]).is_empty(), "it uses over half");
    assert!(found(&[pool(3, (8, 0), blocked())]).is_empty(), "it is lent out already");
    assert!(
        found(&[pool(8, (8, 0), vec![waits("constraints", 4)])]).is_empty(),
        "quota would not help"
    );
    assert!(found(&[pool(8, (8, 0), vec![])]).is_empty(), "nobody waits any more");
    assert!(found(&[]).is_empty());
}
