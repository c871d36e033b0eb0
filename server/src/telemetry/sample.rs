//! A sample as the log keeps it: readings in precision steps, and devices divided into parts.

use anyhow::{Result, bail};
use gpuherd_protocol::{Metric, Scope};
use serde::{Deserialize, Serialize};

/// Fields are stored by position, so any change to the types below needs a new version.
const VERSION: u8 = 1;

/// The size of a whole device. Thousandths, MIG's sevenths and up to ten equal sharers all divide
/// it exactly.
pub const WHOLE: u32 = 126_000;

/// Tells a reading from its sample's others: its device, its place there, and its tag.
pub(super) type ReadingName = (i64, usize, u16);

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub time: i64,
    pub interval_seconds: u32,
    pub sample: StoredSample,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredSample {
    pub host: Vec<Reading>,
    pub devices: Vec<StoredDevice>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredDevice {
    pub device: i64,
    pub readings: Vec<Reading>,
    /// Their sizes sum to [`WHOLE`].
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub size: u32,
    /// Decided at ingest, before rounding could lift 0.96% to the threshold.
    pub state: State,
    /// The holder's tag set; 0 with no holder.
    pub owner: i64,
    /// 0 with no holder.
    pub workload: i64,
    /// On a MIG device, these stand in place of the device's engine readings.
    pub slice: Option<Vec<Reading>>,
    /// The holder's own use: what it reported, and what ingest worked out for it.
    pub holder: Vec<Reading>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Active,
    Idle,
    Unknown,
    Unallocated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    /// The metric's id, doubled, plus one for an estimate.
    tag: u16,
    pub steps: u32,
}

impl Reading {
    pub fn new(metric: Metric, steps: u32, estimated: bool) -> Self {
        Self { tag: metric.spec().id << 1 | u16::from(estimated), steps }
    }

    /// `None` for a metric that only a newer replica knows.
    pub fn metric(self) -> Option<Metric> {
        Metric::from_id(self.tag >> 1)
    }

    pub fn estimated(self) -> bool {
        self.tag & 1 == 1
    }
}

impl StoredSample {
    pub fn pack(&self) -> Result<Vec<u8>> {
        Ok(postcard::to_extend(self, vec![VERSION])?)
    }

    pub fn unpack(payload: &[u8]) -> Result<Self> {
        match payload.split_first() {
            Some((&VERSION, body)) => Ok(postcard::from_bytes(body)?),
            _ => bail!("a sample is not in format {VERSION}; a newer gpuherd may have written it"),
        }
    }

    /// The order is a part of the chunks' format.
    pub(super) fn steps_mut(&mut self) -> impl Iterator<Item = (ReadingName, &mut u32)> {
        fn named(
            device: i64,
            place: usize,
            readings: &mut [Reading],
        ) -> impl Iterator<Item = (ReadingName, &mut u32)> {
            readings.iter_mut().map(move |Reading { tag, steps }| ((device, place, *tag), steps))
        }
        let of_devices =
            self.devices.iter_mut().flat_map(|StoredDevice { device, readings, parts }| {
                let device = *device;
                let of_parts = parts.iter_mut().enumerate().flat_map(
                    move |(at, Part { slice, holder, .. })| {
                        named(device, 2 * at + 1, slice.as_deref_mut().unwrap_or_default())
                            .chain(named(device, 2 * at + 2, holder))
                    },
                );
                named(device, 0, readings).chain(of_parts)
            });
        named(0, 0, &mut self.host).chain(of_devices)
    }

    /// Everything that describes one part: its host, its card, its engines and its holder.
    pub fn readings<'a>(
        &'a self,
        device: &'a StoredDevice,
        part: &'a Part,
    ) -> impl Iterator<Item = (Metric, Reading)> {
        let known = |readings: &'a [Reading]| {
            readings.iter().filter_map(|&reading| Some((reading.metric()?, reading)))
        };
        let of_engine = |(metric, _): &(Metric, Reading)| metric.spec().scope == Scope::Engine;
        let sliced = part.slice.is_some();
        known(&self.host)
            .chain(known(&device.readings).filter(move |reading| !(sliced && of_engine(reading))))
            .chain(known(part.slice.as_deref().unwrap_or_default()).filter(of_engine))
            .chain(known(&part.holder).filter(|(metric, _)| metric.spec().scope == Scope::Holder))
    }
}
