use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "could_be_elastic",
    rank: 320,
    title: "Reserved work could be elastic",
    meaning: "Reserved work waits for its team's quota, though it could borrow free GPUs, or though less urgent reserved work fills that quota.",
    severity: Severity::Info,
    hold_seconds: Some(2 * HOUR),
    yields_to: &[&super::quota_unused::RULE],
    saves: Some(full_price),
    graph: &[Measure::Derived(Derived::Usage)],
    source: Source::Present(sight),
    ..Rule::of(Provisioning)
};

const MOST_NAMED: usize = 10;

fn sight(present: &Present, _: Limits) -> Vec<Sighting> {
    let mut sightings = Vec::new();
    for own in present.pools {
        let mut by_team = BTreeMap::<_, Vec<_>>::new();
        for job in
            waiting_for(own, &["over_quota", "no_quota"]).filter(|job| job.class == Class::Reserved)
        {
            by_team.entry(&job.team).or_default().push(job);
        }
        let mut taken = 0;
        for (team, jobs) in by_team {
            let fitting = Vec::from_iter(jobs.iter().filter(|job| job.gpus <= own.pool.free_gpus));
            let urgency = jobs.iter().map(|job| job.priority).max();
            let lesser = own.reserved.iter().filter(|job| job.1 == *team && Some(job.2) < urgency);
            let lesser = Vec::from_iter(lesser.map(|job| job.0));
            let (ids, why) = match fitting.is_empty() {
                false => (
                    fitting.iter().map(|job| job.id).collect(),
                    "waits for quota while GPUs stand free",
                ),
                true if !lesser.is_empty() => {
                    (lesser, "fills its quota while more urgent work waits")
                }
                true => continue,
            };
            let ids = Vec::from_iter(ids.iter().take(MOST_NAMED).map(u64::to_string)).join(", ");
            let detail = format!("Reserved work of team {team} {why}: allocations {ids}.");
            let next_step = "If it can resume from a checkpoint, ask for class auto or elastic.";
            let gpus = taken..taken + fitting.iter().map(|job| job.gpus).sum::<u32>();
            taken = gpus.end;
            sightings.push(in_pool(present, own, gpus, Some(team), Words::new(detail, next_step)));
        }
    }
    sightings
}

#[cfg(test)]
#[test]
fn table() {
    use super::testing::{pool, sightings, waits};
    let found = |pools: &[Pressure]| sightings(&RULE, "free x8", 0, pools);
    let blocked = |priority| vec![Waiting { priority, ..waits("over_quota", 4) }];
    assert!(
        found(&[pool(4, (0, 0), blocked(0))])[0].contains("while GPUs stand free: allocations 7.")
    );
    let full = |priority| Pressure {
        reserved: vec![(3, "guest".into(), 0)],
        ..pool(3, (0, 0), blocked(priority))
    };
    assert!(found(&[full(5)])[0].contains("more urgent work waits: allocations 3."));
    assert!(found(&[full(0)]).is_empty(), "no room to borrow, and nothing less urgent");
    assert!(found(&[pool(4, (0, 0), vec![])]).is_empty(), "it has started");
    assert!(found(&[]).is_empty());
}
