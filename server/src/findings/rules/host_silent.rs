use super::prelude::*;

pub static RULE: Rule = Rule {
    name: "host_silent",
    rank: 160,
    title: "Silent host",
    meaning: "A permanent host has stopped sending GPU readings. Hosts of a cluster that stop together are one finding.",
    hold_seconds: Some(10 * MINUTE),
    clear_seconds: 5 * MINUTE,
    graph: &[Of(Power)],
    source: Source::Present(sight),
    ..Rule::of(Hardware)
};

const TOGETHER_SECONDS: i64 = 300;

/// The same for hosts that fell silent together.
pub fn key(host: &Host, since: i64) -> String {
    let cluster = host.said.tags.get("cluster").map_or("", String::as_str);
    format!("{}:{cluster}", since / TOGETHER_SECONDS)
}

fn sight(&Present { roster, now, .. }: &Present, _: Limits) -> Vec<Sighting> {
    let mut groups = BTreeMap::<_, Vec<&Host>>::new();
    for host in roster.hosts.iter().filter(|host| host.life == Life::Permanent) {
        let is_paused = host.said.problems.iter().any(|own| own.code == Cause::Paused.code());
        let is_lost =
            roster.gpus[host.gpus.clone()].iter().all(|gpu| gpu.condition == Condition::Missing);
        // Its clock is behind, or it is sending a backlog.
        let is_late = host.shows_holders && now - host.trace.received_at < host.patience_seconds();
        if let Some(since) = host.trace.last_reading
            && !(host.is_reporting(now) || is_late || is_paused || is_lost)
        {
            groups.entry(key(host, since)).or_default().push(host);
        }
    }
    let sighting = |(key, hosts): (String, Vec<&Host>)| {
        let (first, name) = (hosts[0], &hosts[0].said.name);
        let (subject, detail) = match (hosts.len(), first.said.problems.first()) {
            (1, Some(problem)) => (
                Subject::new("host", name),
                format!("{name} sends no GPU readings: {}.", problem.message),
            ),
            (1, None) => (Subject::new("host", name), format!("{name} has stopped reporting.")),
            (count, _) => (
                Subject::new("hosts", format!("{name} and {} more", count - 1)),
                format!(
                    "{count} hosts stopped reporting together, which points to power or the network."
                ),
            ),
        };
        let next_step = "If it is up, run the doctor there. If it was retired, mark it as gone in Settings, Hosts.";
        Sighting {
            gpus: hosts.iter().flat_map(|host| host.gpus.clone()).collect(),
            since: hosts.iter().filter_map(|host| host.trace.last_reading).min(),
            words: Words::new(detail, next_step).with(Some("gpuherd-agent doctor".into())),
            team: None,
            key,
            subject,
        }
    };
    groups.into_iter().map(sighting).collect()
}

#[cfg(test)]
#[test]
fn table() {
    let found = |gpus, silent| super::testing::sightings(&RULE, gpus, silent, &[]);
    assert_eq!(found("graphics=90", 900), ["gpu-01 has stopped reporting."]);
    assert!(found("graphics=90", 899).is_empty(), "under three intervals");
    assert!(found("", 0).is_empty(), "back, even with no metrics");
    assert!(found("lost", 900).is_empty(), "that is another rule's");
    assert!(found("personal", 900).is_empty());
}
