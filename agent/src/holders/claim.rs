//! What a scheduler has booked, and which GPU or slice that is.

use gpuherd_protocol::Device;
pub use gpuherd_protocol::dcgm::{Owner, PodName};

use crate::survey::Gpu;

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub owner: Owner,
    pub device: DeviceId,
    /// Of that device, from 0 to 1.
    pub share: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GpuId {
    Uuid(String),
    /// The N of `/dev/nvidiaN`.
    Minor(u16),
    Index(u16),
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeviceId {
    Whole(GpuId),
    /// A MIG slice, by its GPU instance id.
    Instance(GpuId, u32),
    /// A MIG slice of so many compute units, which serves if the GPU has just one.
    OfSize(GpuId, u32),
    MigUuid(String),
    /// A place in PCI order, among the GPUs with these minors or else among all. A sliced GPU counts
    /// once for each MIG device.
    Position(usize, Vec<u16>),
    /// In a form that this agent does not know.
    Other(String),
}

/// Positions in a survey.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub gpu: usize,
    pub slice: Option<usize>,
}

impl DeviceId {
    /// Any form that a Kubernetes device plugin uses, without a replica's suffix.
    pub fn parse(text: &str) -> Self {
        let parsed = || {
            if let Some((parent, instances)) =
                text.strip_prefix("MIG-").and_then(|rest| rest.split_once('/'))
            {
                let instance_id = instances.split('/').next()?.parse().ok()?;
                Some(Self::Instance(GpuId::Uuid(parent.to_owned()), instance_id))
            } else if text.starts_with("MIG-") {
                Some(Self::MigUuid(text.to_owned()))
            } else if text.starts_with("GPU-") {
                Some(Self::Whole(GpuId::Uuid(text.to_owned())))
            } else if let Some(rest) = text.strip_prefix("nvidia") {
                Some(match rest.split_once("/gi") {
                    Some((minor, id)) => {
                        Self::Instance(GpuId::Minor(minor.parse().ok()?), id.parse().ok()?)
                    }
                    None => Self::Whole(GpuId::Minor(rest.parse().ok()?)),
                })
            } else {
                Some(Self::Whole(GpuId::Index(text.parse().ok()?)))
            }
        };
        parsed().unwrap_or_else(|| Self::Other(text.to_owned()))
    }

    /// The name that NVIDIA's DRA driver gives: `gpu-MINOR`, or `gpu-MINOR-mig-PROFILE-…`.
    pub fn of_dra(name: &str) -> Self {
        let parsed = || {
            let mut words = name.strip_prefix("gpu-")?.split('-');
            let gpu = GpuId::Minor(words.next()?.parse().ok()?);
            match words.next() {
                None => Some(Self::Whole(gpu)),
                Some("mig") => {
                    Some(Self::OfSize(gpu, words.next()?.split_once('g')?.0.parse().ok()?))
                }
                Some(_) => None,
            }
        };
        parsed().unwrap_or_else(|| Self::Other(name.to_owned()))
    }

    /// `known` also has the GPUs that gave no reading, where the answer is empty. A whole GPU that is
    /// sliced is all its slices. `None` means that the host has no such device.
    pub fn locate(&self, known: &[Device], gpus: &[Gpu]) -> Option<Vec<Place>> {
        let read = |device: &Device| gpus.iter().position(|gpu| gpu.device.uuid == device.uuid);
        let slices = |gpu: usize| {
            let all = gpus[gpu].slices.iter().flatten().enumerate();
            all.map(move |(at, slice)| (Place { gpu, slice: Some(at) }, slice))
        };
        let whole = |gpu: usize| match &gpus[gpu].slices {
            Some(_) => Vec::from_iter(slices(gpu).map(|(place, _)| place)),
            None => vec![Place { gpu, slice: None }],
        };
        let only = |places: Vec<Place>| (places.len() == 1).then_some(places);
        let parent = match self {
            Self::Whole(id) | Self::Instance(id, _) | Self::OfSize(id, _) => {
                // After a loss the others can move up, so a GPU that answers comes first.
                let device =
                    gpus.iter().map(|gpu| &gpu.device).chain(known).find(|own| id.is(own))?;
                let Some(gpu) = read(device) else { return Some(Vec::new()) };
                gpu
            }
            Self::MigUuid(uuid) => {
                let found =
                    (0..gpus.len()).flat_map(slices).find(|(_, own)| own.uuids.contains(uuid));
                let may_be_unread = gpus.len() < known.len();
                return found.map(|(place, _)| vec![place]).or(may_be_unread.then(Vec::new));
            }
            Self::Position(position, among) => {
                let is_listed = |device: &&Device| {
                    among.is_empty() || device.wiring.minor.is_some_and(|own| among.contains(&own))
                };
                let mut ordered = Vec::from_iter(known.iter().filter(is_listed));
                ordered.sort_by_key(|device| (&device.wiring.pci_address, device.index));
                let counted = |device| match read(device) {
                    Some(gpu) if gpus[gpu].slices.is_some() => Vec::from_iter(
                        slices(gpu)
                            .flat_map(|(place, own)| vec![vec![place]; own.uuids.len().max(1)]),
                    ),
                    gpu => vec![gpu.map(whole).unwrap_or_default()],
                };
                return ordered.into_iter().flat_map(counted).nth(*position);
            }
            Self::Other(_) => return None,
        };
        let matching = slices(parent).filter(|(_, slice)| match *self {
            Self::Instance(_, id) => slice.instance_id == id,
            Self::OfSize(_, units) => slice.units == units,
            _ => false,
        });
        match self {
            Self::Whole(_) => Some(whole(parent)),
            _ => only(matching.map(|(place, _)| place).collect()),
        }
    }
}

impl GpuId {
    fn is(&self, device: &Device) -> bool {
        match self {
            Self::Uuid(uuid) => uuid.eq_ignore_ascii_case(&device.uuid),
            Self::Minor(minor) => device.wiring.minor == Some(*minor),
            Self::Index(index) => device.index == *index,
        }
    }
}

impl std::fmt::Display for GpuId {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Uuid(uuid) => out.write_str(uuid),
            Self::Minor(minor) => write!(out, "/dev/nvidia{minor}"),
            Self::Index(index) => write!(out, "GPU {index}"),
        }
    }
}

impl std::fmt::Display for DeviceId {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Whole(gpu) => write!(out, "{gpu}"),
            Self::Instance(gpu, id) => write!(out, "MIG instance {id} of {gpu}"),
            Self::OfSize(gpu, units) => write!(out, "a {units}g MIG slice of {gpu}"),
            Self::MigUuid(text) | Self::Other(text) => out.write_str(text),
            Self::Position(position, _) => write!(out, "GRES index {position}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mangled;

    const IDS: [&str; 7] =
        ["GPU-a", "MIG-b", "MIG-GPU-a/3/0", "nvidia2", "nvidia2/gi3", "4", "gpu-2-mig-3g40gb-9-4"];

    #[test]
    fn every_form_of_id_is_read() {
        let read = IDS.map(|id| {
            if id.starts_with("gpu-") { DeviceId::of_dra(id) } else { DeviceId::parse(id) }
        });
        let expected = [
            "GPU-a",
            "MIG-b",
            "MIG instance 3 of GPU-a",
            "/dev/nvidia2",
            "MIG instance 3 of /dev/nvidia2",
            "GPU 4",
            "a 3g MIG slice of /dev/nvidia2",
        ];
        assert_eq!(read.map(|id| id.to_string()), expected);
    }

    #[test]
    fn a_position_counts_only_the_listed_gpus_and_still_counts_a_lost_one() {
        let known = [0, 1, 2].map(|index| {
            let wiring = gpuherd_protocol::Wiring { minor: Some(index), ..Default::default() };
            Device { uuid: index.to_string(), index, wiring, ..Device::default() }
        });
        let gpus = [0, 2].map(|at| Gpu { device: known[at].clone(), ..Gpu::default() });
        let found = [0, 1, 2].map(|at| DeviceId::Position(at, vec![1, 2]).locate(&known, &gpus));
        assert_eq!(found, [Some(vec![]), Some(vec![Place { gpu: 1, slice: None }]), None]);
    }

    #[test]
    fn a_damaged_id_is_never_taken_for_an_unrelated_gpu() {
        let device = Device { uuid: "GPU-z".into(), index: 60_000, ..Device::default() };
        let gpus = [Gpu { device: device.clone(), ..Gpu::default() }];
        for text in mangled(2, &IDS) {
            for id in [DeviceId::parse(&text), DeviceId::of_dra(&text)] {
                assert_eq!(id.locate(std::slice::from_ref(&device), &gpus), None, "{text:?}");
            }
        }
    }
}
