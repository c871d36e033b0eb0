use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "gpu_lost",
    rank: 20,
    title: "GPU lost",
    meaning: "A host lists a GPU that its driver can no longer read.",
    severity: Severity::Critical,
    // One failed reading, or a reset, is no loss.
    hold_seconds: Some(2 * MINUTE),
    clear_seconds: 10 * MINUTE,
    yields_to: &[&super::xid_hardware::RULE],
    fault: Some(Fault::Lasting),
    graph: &[Of(Power), Of(Temperature)],
    source: Source::Present(sight),
    ..Rule::of(Hardware)
};

fn sight(present: &Present, _: Limits) -> Vec<Sighting> {
    let words = |host: &Host, gpus: &[usize]| {
        let detail = format!("The driver has lost {}.", which(present.roster, gpus));
        let next_step = "Reboot the host. If the GPU stays away, check its seating and its power.";
        Words::new(detail, next_step).with(drain(host))
    };
    by_host(present.roster, |gpu| gpu.condition == Condition::Missing, words)
}

#[cfg(test)]
#[test]
fn table() {
    let found = |gpus| super::testing::sightings(&RULE, gpus, 0, &[]);
    assert_eq!(found("| lost | lost |"), ["The driver has lost GPUs 1, 2 on gpu-01."]);
    assert!(found("graphics=0 | graphics=90").is_empty(), "read again");
    assert!(found("|").is_empty(), "a GPU with no metrics is not lost");
    assert_eq!(
        super::testing::sightings(&RULE, "lost", 86_400, &[]).len(),
        1,
        "silence is no cure"
    );
}
