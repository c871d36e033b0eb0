//! Which GPU a GRES index stands for. It is never taken for NVML's index.

use gpuherd_protocol::slurm::items;

use super::ranges;
use crate::holders::{DeviceId, GpuId};

#[derive(Debug, PartialEq)]
pub enum Numbering {
    /// Slurm found the GPUs itself, and counts them in PCI order: those with these minors, or all.
    Detected(Vec<u16>),
    /// The minor numbers of the device files, in the order of `gres.conf`.
    Listed(Vec<u16>),
    /// With no `gres.conf` to read, the usual list of device files is the best guess.
    Unknown,
}

impl Numbering {
    pub fn parse(gres_conf: &str, node: &str) -> Self {
        let (mut minors, mut detects, mut detects_here) = (Vec::new(), false, None);
        for line in gres_conf.lines().filter_map(|line| line.split('#').next()) {
            let setting = |wanted: &str| {
                let mut pairs = line.split_whitespace().filter_map(|word| word.split_once('='));
                Some(pairs.find(|(key, _)| key.eq_ignore_ascii_case(wanted))?.1.trim_matches('"'))
            };
            let nodes = setting("NodeName");
            if nodes.is_some_and(|nodes| !ranges::has_host(nodes, node)) {
                continue;
            }
            match (setting("AutoDetect").map(|how| !how.eq_ignore_ascii_case("off")), nodes) {
                (Some(is_on), Some(_)) => detects_here = Some(is_on),
                (Some(is_on), None) => detects = is_on,
                (None, _) => {}
            }
            if setting("Name").is_some_and(|name| name.eq_ignore_ascii_case("gpu")) {
                minors.extend(items(setting("File").unwrap_or_default()).flat_map(minors_of));
            }
        }
        match detects_here.unwrap_or(detects) {
            true => Self::Detected(minors),
            false if minors.is_empty() => Self::Unknown,
            false => Self::Listed(minors),
        }
    }

    pub fn device(&self, index: usize) -> DeviceId {
        let minor = match self {
            Self::Detected(among) => return DeviceId::Position(index, among.clone()),
            Self::Listed(minors) => minors.get(index).copied(),
            Self::Unknown => index.try_into().ok(),
        };
        let unlisted = || DeviceId::Other(format!("GRES index {index}"));
        minor.map_or_else(unlisted, |minor| DeviceId::Whole(GpuId::Minor(minor)))
    }
}

/// Of `/dev/nvidia3` or `/dev/nvidia[0-3,6]`.
fn minors_of(file: &str) -> Vec<u16> {
    let numbers = file.rsplit_once("nvidia").map_or("", |(_, rest)| rest.trim_matches(['[', ']']));
    ranges::numbers(numbers).into_iter().filter_map(|minor| minor.try_into().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_follows_its_own_lines() {
        let conf = "AutoDetect=nvml # for most\n\
                    NodeName=old[1-2] AutoDetect=off Name=gpu Type=v100 File=/dev/nvidia[2-3]\n\
                    nodename=old1 name=gpu file=/dev/nvidia0,/dev/nvidia1 Cores=0-7\n\
                    NodeName=old1 Name=shard Count=8 File=/dev/nvidia0\n\
                    # NodeName=old1 Name=gpu File=/dev/nvidia7";
        assert_eq!(Numbering::parse(conf, "old1"), Numbering::Listed(vec![2, 3, 0, 1]));
        assert_eq!(Numbering::parse(conf, "new1"), Numbering::Detected(vec![]));
        assert_eq!(Numbering::parse("", "new1"), Numbering::Unknown);
    }
}
