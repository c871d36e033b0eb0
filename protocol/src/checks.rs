//! The installation checks that need only a host's description. The server makes them for every
//! agent, however old, and `gpuherd-agent doctor` makes them on the host.

use crate::{Cause, Host, Problem};

/// Earlier branches lack some of GPM, the second memory call and the third process list.
const OLDEST_DRIVER: u64 = 535;
/// Their prices and their carbon factors differ by region.
const CLOUDS: [&str; 4] = ["aws", "azure", "gcp", "oci"];

pub fn of_description(host: &Host, server_version: &str) -> Vec<Problem> {
    let found = [old_driver(host), old_agent(host, server_version), missing_tags(host)];
    found.into_iter().flatten().collect()
}

fn old_driver(host: &Host) -> Option<Problem> {
    let version = host.driver_version.as_deref()?;
    (*numbers(version)?.first()? < OLDEST_DRIVER).then(|| {
        Cause::OldDriver.problem(format!(
            "driver {version} lacks some readings; upgrade it to {OLDEST_DRIVER} or later"
        ))
    })
}

fn old_agent(host: &Host, server_version: &str) -> Option<Problem> {
    let version = host.agent_version.as_deref()?;
    (numbers(version)? < numbers(server_version)?).then(|| {
        Cause::OldAgent
            .problem(format!("the agent is version {version}; upgrade it to {server_version}"))
    })
}

fn missing_tags(host: &Host) -> Option<Problem> {
    let in_cloud = host.tags.get("provider").is_some_and(|name| CLOUDS.contains(&name.as_str()));
    let wanted = ["cluster"].into_iter().chain(in_cloud.then_some("region"));
    let missing = Vec::from_iter(wanted.filter(|&key| !host.tags.contains_key(key)));
    let flags = Vec::from_iter(missing.iter().map(|key| format!("--tag {key}=NAME")));
    (!missing.is_empty()).then(|| {
        Cause::MissingTags.problem(format!(
            "the host has no {} tag to group and price it by; start the agent with {}",
            missing.join(" or "),
            flags.join(" ")
        ))
    })
}

/// Without a suffix such as `-rc1`.
fn numbers(version: &str) -> Option<Vec<u64>> {
    version.split(['-', '+']).next()?.split('.').map(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codes(driver: &str, agent: &str, tags: &[(&str, &str)]) -> Vec<String> {
        let host = Host {
            driver_version: Some(driver.into()),
            agent_version: Some(agent.into()),
            tags: tags.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            ..Host::default()
        };
        of_description(&host, "0.10.0").into_iter().map(|problem| problem.code).collect()
    }

    #[test]
    fn versions_compare_as_numbers_and_an_odd_one_is_not_old() {
        let tags = [("cluster", "east")];
        assert_eq!(codes("470.82.01", "0.9.3", &tags), ["old_driver", "old_agent"]);
        assert_eq!(codes("535.54.03", "0.10.0-rc1", &tags), [""; 0]);
        assert_eq!(codes("", "nightly", &tags), [""; 0]);
    }

    #[test]
    fn only_a_cloud_host_needs_a_region() {
        let in_east = |provider| codes("580", "1.0.0", &[("cluster", "e"), ("provider", provider)]);
        assert_eq!(in_east("aws"), ["missing_tags"]);
        assert_eq!(in_east("on-premises"), [""; 0]);
    }
}
