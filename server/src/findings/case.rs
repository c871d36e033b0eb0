//! The GPUs that one finding is about, and the pieces that its words are made of.

use std::collections::BTreeSet;
use std::sync::Arc;

use gpuherd_scheduler::PoolName;
use gpuherd_scheduler::words::counted;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::roster::{Gpu, Host, Roster};
use crate::telemetry::workloads::WorkloadEntry;

/// One GPU's evidence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub uuid: Arc<str>,
    /// Its holder's number, or 0.
    pub workload: i64,
    /// Of the GPU.
    pub share: f32,
    pub mean: f32,
    pub peak: f32,
    pub since: i64,
    pub last: i64,
    /// Its place in this pass's roster.
    #[serde(skip)]
    pub gpu: usize,
    /// The figure of its newest step, if this pass saw that step and it was evidence.
    #[serde(skip)]
    pub latest: Option<f32>,
    /// See [`Run::sure_since`](super::hold::Run::sure_since).
    #[serde(skip)]
    pub sure_since: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = FindingSubject)]
pub struct Subject {
    /// `workload`, `workloads`, `host`, `hosts`, `team`, `pool` or `budget`.
    pub kind: String,
    pub name: String,
    /// Its number, for `/workloads/{number}`.
    pub workload: Option<i64>,
    /// Where the workload is one of gpuherd's own allocations.
    pub allocation: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = FindingWords)]
pub struct Words {
    /// What was seen.
    pub detail: String,
    pub next_step: String,
    /// For a POSIX shell, with every name quoted.
    pub command: Option<String>,
}

pub struct Case<'a> {
    pub roster: &'a Roster,
    /// Never empty.
    pub members: &'a [Member],
    pub workload: Option<&'a WorkloadEntry>,
    /// All that the workload holds, found or not.
    pub held_gpus: usize,
}

impl Subject {
    pub fn new(kind: &str, name: impl Into<String>) -> Self {
        Self { kind: kind.into(), name: name.into(), ..Self::default() }
    }

    pub fn of_pool(pool: &PoolName, team: Option<&str>) -> Self {
        let name = pool.to_string();
        let name = name.trim_start_matches("NVIDIA ");
        team.map_or(Self::new("pool", name), |team| Self::new("team", format!("{team}'s {name}")))
    }

    pub fn of_workload(entry: &WorkloadEntry) -> Self {
        let allocation = allocation_id(entry).map(|id| id.to_string());
        Self { workload: Some(entry.number), allocation, ..Self::new("workload", &entry.name) }
    }
}

impl Words {
    pub fn new(detail: String, next_step: impl Into<String>) -> Self {
        Self { detail, next_step: next_step.into(), command: None }
    }

    #[must_use]
    pub fn with(self, command: Option<String>) -> Self {
        Self { command, ..self }
    }
}

impl Case<'_> {
    pub fn gpu(&self) -> &Gpu {
        &self.roster.gpus[self.members[0].gpu]
    }

    pub fn host(&self) -> &Host {
        self.roster.host_of(self.members[0].gpu)
    }

    pub fn mean(&self) -> f32 {
        self.members.iter().map(|member| member.mean).sum::<f32>() / self.members.len() as f32
    }

    /// Of the member whose evidence is newest.
    pub fn newest(&self) -> f32 {
        self.members.iter().max_by_key(|member| member.last).map_or(0.0, |member| member.mean)
    }

    /// Such as "8 GPUs".
    pub fn count(&self) -> String {
        match self.members.iter().all(|member| member.share > 0.99) {
            true => counted(self.members.len(), "GPU"),
            false => format!("a share of {}", counted(self.members.len(), "GPU")),
        }
    }

    fn places(&self) -> Vec<usize> {
        self.members.iter().map(|member| member.gpu).collect()
    }

    /// Such as "GPUs 2, 5 on gpu-01".
    pub fn which(&self) -> String {
        which(self.roster, &self.places())
    }

    /// With these arguments, for the members if they are on one host.
    pub fn nvidia_smi(&self, arguments: &str) -> Option<String> {
        nvidia_smi(self.roster, &self.places(), arguments)
    }

    /// What ends the workload.
    pub fn stop(&self) -> Option<String> {
        let own = self.workload?;
        let after = |prefix| own.id.strip_prefix(prefix);
        match own.kind.as_deref()? {
            "allocation" => shell(&["gpuherd", "cancel", &allocation_id(own)?.to_string()]),
            "slurm_job" => shell(&["scancel", &own.id.parse::<u64>().ok()?.to_string()]),
            "pod" => {
                let namespace = format!("--namespace={}", own.tags.get("namespace")?);
                shell(&["kubectl", &namespace, "delete", "pod", "--", &own.name])
            }
            "container" => shell(&["docker", "stop", "--", after("container-")?]),
            "process" => {
                let pid = after("pid-")?.split('-').next()?.parse::<u32>().ok();
                shell(&["kill", &pid.filter(|&pid| pid > 1)?.to_string()])
            }
            _ => None,
        }
    }
}

fn allocation_id(entry: &WorkloadEntry) -> Option<u64> {
    let id = entry.id.strip_prefix("allocation-")?.parse().ok();
    id.filter(|_| entry.kind.as_deref() == Some("allocation"))
}

pub fn which(roster: &Roster, gpus: &[usize]) -> String {
    let hosts = BTreeSet::from_iter(gpus.iter().map(|&gpu| roster.gpus[gpu].host));
    let Some(&host) = hosts.first().filter(|_| hosts.len() == 1) else {
        return format!("{} on {}", counted(gpus.len(), "GPU"), counted(hosts.len(), "host"));
    };
    let host = &roster.hosts[host];
    match gpus.len() {
        1 => format!("GPU {} on {}", indices(roster, gpus, ""), host.said.name),
        all if all == host.gpus.len() => format!("all {all} GPUs on {}", host.said.name),
        _ => format!("GPUs {} on {}", indices(roster, gpus, ", "), host.said.name),
    }
}

pub fn nvidia_smi(roster: &Roster, gpus: &[usize], arguments: &str) -> Option<String> {
    let host = |&gpu: &usize| roster.gpus[gpu].host;
    let is_one_host = gpus.windows(2).all(|two| host(&two[0]) == host(&two[1]));
    is_one_host.then(|| format!("nvidia-smi {arguments} -i {}", indices(roster, gpus, ",")))
}

fn indices(roster: &Roster, gpus: &[usize], between: &str) -> String {
    Vec::from_iter(gpus.iter().map(|&gpu| roster.gpus[gpu].index.to_string())).join(between)
}

/// What keeps another scheduler's work off a host. The policy does that in gpuherd's own pools.
pub fn drain(host: &Host) -> Option<String> {
    let name = &host.said.name;
    match host.said.managed_by.as_deref()? {
        "kubernetes" => shell(&["kubectl", "cordon", "--", name]),
        // Slurm reads a list or a range into such a name.
        "slurm" if !name.contains([',', '[']) && !name.eq_ignore_ascii_case("all") => {
            let node = format!("NodeName={name}");
            shell(&["scontrol", "update", &node, "State=DRAIN", "Reason=GPU fault"])
        }
        _ => None,
    }
}

/// A terminal acts on control characters however they are quoted, so those get no command.
fn shell(words: &[&str]) -> Option<String> {
    let is_plain = |word: &&str| !word.contains(char::is_control);
    let quoted = |word: &&str| match word.split_once('=') {
        Some((flag, value))
            if flag.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') =>
        {
            Some(format!("{flag}={}", shlex::try_quote(value).ok()?))
        }
        _ => shlex::try_quote(word).ok().map(String::from),
    };
    let words = words.iter().map(|word| quoted(word).filter(|_| is_plain(word)));
    Some(words.collect::<Option<Vec<_>>>()?.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_word_of_a_command() {
        for name in ["a b", "$(reboot)", "a;b", "'\"", "x=`id`", "*"] {
            let line = shell(&["kubectl", "--", name]).unwrap();
            assert_eq!(shlex::split(&line).unwrap(), ["kubectl", "--", name]);
            assert!(line.ends_with(['\'', '"']), "{line}");
        }
        assert_eq!(shell(&["kill", "a\nreboot"]), None);
    }
}
