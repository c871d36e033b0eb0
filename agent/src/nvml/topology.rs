//! Which of a host's GPUs are close to each other.

use std::fs;
use std::path::Path;

use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus, TopologyLevel};

use super::card::Card;

pub fn describe(cards: &mut [&mut Card], host_root: &Path) {
    // This holds through an NVSwitch too, where a link's far end is not a GPU.
    let by_nvlink = groups(cards.len(), |a, b| {
        let status = cards[a].handle.p2p_status(&cards[b].handle, P2pCapabilitiesIndex::NvLink);
        matches!(status, Ok(P2pStatus::Ok))
    });
    let by_switch = groups(cards.len(), |a, b| {
        let other = cards[b].handle.nvml().device_by_index(cards[b].device.index.into());
        matches!(
            other.and_then(|other| cards[a].handle.topology_common_ancestor(other)),
            Ok(TopologyLevel::Internal | TopologyLevel::Single | TopologyLevel::Multiple)
        )
    });
    for (at, card) in cards.iter_mut().enumerate() {
        let wiring = &mut card.device.wiring;
        card.device.nvlink_group = by_nvlink[at];
        wiring.pcie_group = by_switch[at];
        wiring.numa_node = wiring.pci_address.as_ref().and_then(|address| {
            let file = host_root.join("sys/bus/pci/devices").join(address).join("numa_node");
            fs::read_to_string(file).ok()?.trim().parse().ok()
        });
    }
}

/// Numbers each set that `joined` connects, directly or not. An item alone is in none.
fn groups(count: usize, joined: impl Fn(usize, usize) -> bool) -> Vec<Option<u16>> {
    let mut lowest = Vec::from_iter(0..count);
    for (a, b) in (0..count).flat_map(|b| (0..b).map(move |a| (a, b))) {
        let (kept, merged) = (lowest[a].min(lowest[b]), lowest[a].max(lowest[b]));
        if kept != merged && joined(a, b) {
            lowest.iter_mut().filter(|own| **own == merged).for_each(|own| *own = kept);
        }
    }
    let has_company = |group: usize| lowest.iter().filter(|&&own| own == group).count() > 1;
    lowest.iter().map(|&group| has_company(group).then_some(group as u16)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_join_through_a_third_gpu() {
        let links = [(0, 3), (2, 3), (1, 5)];
        let found = groups(6, |a, b| links.contains(&(a, b)));
        assert_eq!(found, [Some(0), Some(1), Some(0), Some(0), None, Some(1)]);
    }
}
