use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "gpu_needs_recovery",
    rank: 30,
    title: "The driver asks for a reset",
    meaning: "After a fault, the driver says that the GPU must be reset or its host rebooted.",
    severity: Severity::Critical,
    hold_seconds: None,
    clear_seconds: 10 * MINUTE,
    yields_to: &[&super::xid_hardware::RULE, &super::gpu_lost::RULE],
    fault: Some(Fault::Lasting),
    graph: &[Of(XidErrors)],
    source: Source::Present(sight),
    ..Rule::of(Hardware)
};

fn sight(&Present { roster, .. }: &Present, _: Limits) -> Vec<Sighting> {
    let words = |host: &Host, gpus: &[usize]| {
        let detail =
            format!("The driver wants {} recovered before more work.", which(roster, gpus));
        match gpus.iter().any(|&gpu| roster.gpus[gpu].needs_reboot()) {
            true => Words::new(detail, "Reboot the host.").with(drain(host)),
            false => Words::new(detail, "Stop the work on the GPU, and reset it.")
                .with(drain(host).or(nvidia_smi(roster, gpus, "--gpu-reset"))),
        }
    };
    by_host(roster, |gpu| gpu.recovery_action.is_some(), words)
}

#[cfg(test)]
#[test]
fn table() {
    let found = |gpus, silent| super::testing::sightings(&RULE, gpus, silent, &[]).len();
    assert_eq!(found("needs=reset_gpu | needs=reboot_host", 0), 1);
    assert_eq!(found("graphics=0", 0), 0, "reset, or a driver that does not say");
    assert_eq!(found("needs=reset_gpu", 86_400), 1, "silence is no cure");
}
