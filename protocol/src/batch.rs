//! The body of `POST /api/v1/ingest`, and its reply. Unknown fields are ignored, so agents and
//! servers upgrade in either order.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Problem, Readings};

pub type Tags = BTreeMap<String, String>;

/// Samples of one host, with everything that they refer to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(expecting = "a batch: an object with host, devices and samples")]
pub struct Batch {
    pub host: Host,
    pub devices: Vec<Device>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<Workload>,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Host {
    /// Stable, and unique in the organisation.
    pub id: String,
    pub name: String,
    /// These apply to this batch's samples only.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, String>))]
    pub tags: Tags,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_version: Option<String>,
    /// Faults that leave GPU time unreported.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    /// Faults of the installation that cost detail, such as who holds a GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<Problem>,
    /// Autoscaled or spot, so that it may vanish for good.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ephemeral: bool,
    /// Logical CPUs.
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub cpu_count: Option<u32>,
    /// The scheduler that owns its GPUs, such as `kubernetes` or `slurm`. It then joins no pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<String>,
}

/// A physical GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Device {
    pub uuid: String,
    /// Its place on the host, which can change at a reboot.
    #[serde(deserialize_with = "whole")]
    pub index: u16,
    pub model: String,
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub memory_total_bytes: Option<u64>,
    /// CUDA cores.
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub core_count: Option<u32>,
    /// Equal for a host's GPUs that NVLink joins.
    #[serde(default, deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub nvlink_group: Option<u16>,
    #[serde(default, skip_serializing_if = "Wiring::is_unknown")]
    pub wiring: Wiring,
    /// It uses the host's memory, and has none of its own to report.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unified_memory: bool,
    /// What the driver asks for after a fault: `reset_gpu`, `reboot_host`, `drain_p2p`,
    /// `drain_and_reset` or `other`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery_action: Option<String>,
}

/// How a GPU is attached to its host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Wiring {
    /// Such as `0000:9b:00.0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci_address: Option<String>,
    /// The N of `/dev/nvidiaN`, which need not be its index.
    #[serde(deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub minor: Option<u16>,
    /// Equal for a host's GPUs that reach each other through PCIe switches alone.
    #[serde(deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub pcie_group: Option<u16>,
    /// The most lanes that the card and its slot can use together.
    #[serde(deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub pcie_max_lanes: Option<u16>,
    #[serde(deserialize_with = "optional_whole", skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<u16>,
}

impl Wiring {
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}

/// Something that can hold a GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Workload {
    /// Unique in the cluster.
    pub id: String,
    /// Such as `pod`, `slurm_job`, `container` or `process`.
    pub kind: String,
    pub name: String,
    /// Who it belongs to, such as `team` and `user`.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, String>))]
    pub tags: Tags,
}

/// The host during the `interval_seconds` that end at `time`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Sample {
    /// In whole seconds; a fraction is cut off.
    #[serde(deserialize_with = "rfc3339")]
    pub time: DateTime<Utc>,
    #[cfg_attr(feature = "openapi", schema(minimum = 1, maximum = 300))]
    #[serde(deserialize_with = "whole")]
    pub interval_seconds: u32,
    /// The host's own metrics.
    #[serde(default, skip_serializing_if = "Readings::is_empty")]
    pub metrics: Readings,
    pub devices: Vec<DeviceSample>,
    /// GPUs that gave no reading. Their time is in no state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<Unread>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Unread {
    /// One of the batch's `devices`.
    pub uuid: String,
    /// The GPU is gone from a driver that works. Otherwise the host's `problems` give the reason.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lost: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub xids: Vec<Xid>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct DeviceSample {
    /// One of the batch's `devices`.
    pub uuid: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    #[serde(default)]
    pub metrics: Readings,
    /// Names of those `metrics` that are estimates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub estimated: Vec<String>,
    /// MIG slices. Where there are any, their holders count and the device's own do not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slices: Vec<Slice>,
    /// Faults that the driver logged. Unless `metrics` has `xid_errors`, these are counted for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub xids: Vec<Xid>,
}

/// Device, time and code identify one, so sending it again is harmless.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Xid {
    #[serde(deserialize_with = "rfc3339")]
    pub time: DateTime<Utc>,
    /// NVIDIA's number for the fault, such as 79.
    #[serde(deserialize_with = "whole")]
    pub code: u16,
    /// The driver's own words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Slice {
    pub id: String,
    /// For `CUDA_VISIBLE_DEVICES`. With this and a `profile`, the scheduler can book it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// Such as `1g.10gb`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// Its fraction of the device, by compute size.
    pub share: f64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    #[serde(default)]
    pub metrics: Readings,
    /// Names of those `metrics` that are estimates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub estimated: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Holder {
    /// A workload's id.
    pub workload: String,
    /// The fraction of the device that it booked, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// This holder's own memory and activity.
    #[serde(default, skip_serializing_if = "Readings::is_empty")]
    pub metrics: Readings,
}

/// What the server committed of a batch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Receipt {
    pub accepted_samples: usize,
    /// Samples whose host and time were already stored. The first copy stands.
    pub duplicate_samples: usize,
    /// Samples older than the retention period.
    pub dropped_samples: usize,
    /// Readings and holders' shares outside their valid range.
    pub dropped_readings: usize,
}

/// chrono's own errors ("premature end of input") do not say what to send instead.
fn rfc3339<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DateTime<Utc>, D::Error> {
    let time = String::deserialize(deserializer).ok();
    let time = time.and_then(|text| DateTime::parse_from_rfc3339(&text).ok());
    time.map(|time| time.to_utc()).ok_or_else(|| {
        serde::de::Error::custom("expected an RFC 3339 time such as \"2026-12-25T10:00:10Z\"")
    })
}

fn whole<'de, D: Deserializer<'de>, T: TryFrom<u64>>(deserializer: D) -> Result<T, D::Error> {
    to_whole(f64::deserialize(deserializer)?)
}

fn optional_whole<'de, D: Deserializer<'de>, T: TryFrom<u64>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Option::deserialize(deserializer)?.map(to_whole).transpose()
}

/// JSON has one kind of number, and many languages write a whole one as `10.0`.
fn to_whole<T: TryFrom<u64>, E: serde::de::Error>(number: f64) -> Result<T, E> {
    let whole = Some(number as u64).filter(|&whole| whole as f64 == number);
    whole.and_then(|whole| whole.try_into().ok()).ok_or_else(|| {
        E::custom(format_args!("{number} is negative, too large or not a whole number"))
    })
}

impl Batch {
    /// Takes over `other`'s samples if they would mean the same here. Otherwise hands it back.
    #[must_use]
    pub fn absorb(&mut self, other: Self) -> Option<Self> {
        let known = |id: &str| self.workloads.iter().find(|workload| workload.id == id);
        let mut new_workloads = Vec::new();
        for workload in &other.workloads {
            match known(&workload.id) {
                Some(same) if same == workload => {}
                Some(_) => return Some(other),
                None => new_workloads.push(workload.clone()),
            }
        }
        if self.host != other.host
            || self.devices != other.devices
            || self.samples.len() + other.samples.len() > crate::limits::SAMPLES
            || self.workloads.len() + new_workloads.len() > crate::limits::WORKLOADS
        {
            return Some(other);
        }
        self.workloads.extend(new_workloads);
        self.samples.extend(other.samples);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(team: &str) -> Batch {
        let tags = Tags::from([("team".into(), team.into())]);
        Batch {
            workloads: vec![Workload { id: "job".into(), tags, ..Workload::default() }],
            samples: vec![Sample::default()],
            ..Batch::default()
        }
    }

    #[test]
    fn batches_that_agree_merge() {
        let mut merged = batch("vision");
        assert_eq!(merged.absorb(batch("vision")), None);
        assert_eq!((merged.samples.len(), merged.workloads.len()), (2, 1));
    }

    #[test]
    fn merging_never_moves_samples_to_other_tags() {
        let mut merged = batch("vision");
        assert!(merged.absorb(batch("speech")).is_some());
        let mut retagged = batch("vision");
        retagged.host.tags.insert("cluster".into(), "east".into());
        assert!(merged.absorb(retagged).is_some());
        assert_eq!(merged, batch("vision"));
    }

    #[test]
    fn a_whole_number_may_have_a_point() {
        let device = |index| {
            let text = format!(r#"{{"uuid":"a","model":"b","index":{index},"core_count":1e3}}"#);
            serde_json::from_str::<Device>(&text).map(|device| (device.index, device.core_count))
        };
        assert_eq!(device("7.0").unwrap(), (7, Some(1_000)));
        assert!(["7.5", "-1", "65536"].into_iter().all(|index| device(index).is_err()));
    }

    #[test]
    fn a_time_needs_an_offset_and_is_read_as_utc() {
        let sample = |time| format!(r#"{{"time":{time},"interval_seconds":10,"devices":[]}}"#);
        let read = |time| serde_json::from_str::<Sample>(&sample(time));
        let time = read(r#""2026-12-25T11:00:10+01:00""#).unwrap().time;
        assert_eq!(time.to_rfc3339(), "2026-12-25T10:00:10+00:00");
        for bad in [r#""2026-12-25T10:00:10""#, "1798192810"] {
            assert!(read(bad).unwrap_err().to_string().contains("RFC 3339"), "{bad}");
        }
    }
}
