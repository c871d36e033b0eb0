use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "stranded",
    rank: 330,
    title: "Stranded GPUs",
    meaning: "Work waits although enough GPUs are free, since they are scattered or their hosts lack the CPUs or the memory.",
    hold_seconds: Some(2 * HOUR),
    saves: Some(full_price),
    graph: &[Measure::Derived(Derived::Usage)],
    source: Source::Present(sight),
    ..Rule::of(Provisioning)
};

fn sight(present: &Present, _: Limits) -> Vec<Sighting> {
    let of_pool = |own: &Pressure| {
        let stuck = waiting_for(own, &["fragmented", "constraints"]).filter(|job| {
            job.gpus <= own.pool.free_gpus
                && (job.reason.code == "fragmented" || job.needs_only_resources)
        });
        let stuck = Vec::from_iter(stuck);
        let oldest = stuck.first()?;
        let next_step = match &*oldest.reason.code {
            "fragmented" => {
                "Drain the hosts with the least work on them, so that small jobs pack together, or let the job run on smaller parts."
            }
            _ => "Lower the CPUs and memory that jobs ask for, to their GPUs' share of a host.",
        };
        let detail =
            format!("Allocation {} cannot use the free GPUs. {}", oldest.id, oldest.reason.message);
        Some(in_pool(
            present,
            own,
            0..stuck.iter().map(|job| job.gpus).sum(),
            None,
            Words::new(detail, next_step),
        ))
    };
    present.pools.iter().filter_map(of_pool).collect()
}

#[cfg(test)]
#[test]
fn table() {
    use super::testing::{pool, sightings, waits};
    let found = |pools: &[Pressure]| sightings(&RULE, "free x8", 0, pools);
    let count = |free, job| found(&[pool(free, (0, 0), vec![job])]).len();
    assert_eq!(count(8, waits("fragmented", 8)), 1);
    assert_eq!(count(8, Waiting { needs_only_resources: true, ..waits("constraints", 2) }), 1);
    assert_eq!(count(8, waits("constraints", 2)), 0, "it chose its hosts");
    assert_eq!(count(7, waits("no_free_gpus", 8)), 0);
    assert!(found(&[pool(8, (0, 0), vec![])]).is_empty(), "it has started");
    assert!(found(&[]).is_empty());
}
