//! A row of `sinfo`, which has one for each partition that a node is in.

use super::tres::{self, Gpus};

pub const FIELDS: [&str; 10] = [
    "NodeList",
    "NodeHost",
    "PartitionName",
    "Available",
    "StateComplete",
    "Gres",
    "CPUs",
    "Memory",
    "Features",
    "Reason",
];

/// Begins the reason of each drain that is gpuherd's.
pub const DRAIN_PREFIX: &str = "gpuherd: ";

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub hostname: String,
    pub partitions: Vec<String>,
    pub gpus: Vec<Gpus>,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub features: Vec<String>,
    /// Nothing keeps new work off it, except perhaps gpuherd's own drain.
    pub is_open: bool,
    pub drain: Drain,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Drain {
    #[default]
    None,
    /// With its reason, after the prefix.
    Own(String),
    /// Drained or down for somebody else's reason.
    Foreign,
}

impl Node {
    pub fn read(
        [name, hostname, partition, available, state, gres, cpus, memory, features, reason]: [&str; FIELDS.len()],
    ) -> Self {
        let state = state.to_lowercase();
        let is = |flags: &[&str]| {
            state.split('+').any(|own| {
                flags.contains(&own.trim_end_matches(|c: char| !c.is_ascii_alphabetic()))
            })
        };
        let drain = match reason.strip_prefix(DRAIN_PREFIX) {
            Some(reason) if is(&["drain"]) => Drain::Own(reason.to_owned()),
            _ if is(&["drain", "down", "fail"]) => Drain::Foreign,
            _ => Drain::None,
        };
        let closed = [
            "down",
            "unknown",
            "future",
            "not_responding",
            "maintenance",
            "maint",
            "reserved",
            "invalid_reg",
            "reboot_requested",
            "reboot_issued",
        ];
        Self {
            name: name.into(),
            hostname: hostname.into(),
            partitions: vec![partition.into()],
            gpus: tres::gpus(gres),
            cpus: cpus.parse().unwrap_or(0),
            memory_bytes: memory.parse::<u32>().map_or(0, |megabytes| u64::from(megabytes) << 20),
            features: features.split(',').map(str::to_owned).collect(),
            is_open: available == "up"
                && drain != Drain::Foreign
                && !is(&closed)
                && !state.contains('*'),
            drain,
        }
    }

    pub fn gpu_count(&self) -> u32 {
        tres::sum(&self.gpus)
    }

    /// From a feature such as `rack-12`.
    pub fn level(&self, name: &str) -> Option<&str> {
        self.features.iter().find_map(|own| own.strip_prefix(name)?.strip_prefix(['-', '_']))
    }
}
