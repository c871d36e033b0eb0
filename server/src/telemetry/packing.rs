//! A rollup as bytes: one compressed stream for each column.

use anyhow::{Context, Result, bail, ensure};
use gpuherd_protocol::Metric;
use pco::standalone::{simple_compress, simple_decompress};
use pco::{ChunkConfig, DeltaSpec, ModeSpec};
use serde::{Deserialize, Serialize};

use super::rollup::{Key, MetricSums, Rollup, Time};

const VERSION: u8 = 1;

#[derive(Debug, Default)]
pub struct PackedRollup {
    pub(super) core: Vec<u8>,
    /// By the metric's id. A reader may fetch only some.
    pub(super) metrics: Vec<(i32, Vec<u8>)>,
}

#[derive(Serialize, Deserialize)]
enum Stream {
    Constant(u64),
    /// Weights share large factors, and dividing them out is quicker than letting pco find them.
    Scaled {
        factor: u64,
        pco: Vec<u8>,
    },
}

/// The number of cells; then device, owner and workload; then the fields of [`Time`].
type Core = (u32, [Stream; 3], [Stream; 6]);
/// The sum, the weight without a reading (usually all zero) and the estimated weight.
type MetricStreams = [Stream; 3];

impl Rollup {
    pub fn pack(&self) -> Result<PackedRollup> {
        let keys = |field: fn(&Key) -> i64, delta| {
            Stream::pack(self.keys.iter().map(|key| field(key).cast_unsigned()), delta)
        };
        let times = |field: fn(&Time) -> u64| Stream::plain(self.times.iter().map(field));
        let core: Core = (
            self.keys.len().try_into()?,
            [
                keys(|key| key.device, DeltaSpec::TryConsecutive(1))?,
                keys(|key| key.owner, DeltaSpec::NoOp)?,
                keys(|key| key.workload, DeltaSpec::NoOp)?,
            ],
            [
                times(|time| time.active)?,
                times(|time| time.idle)?,
                times(|time| time.unknown)?,
                times(|time| time.unallocated)?,
                times(|time| time.effective)?,
                times(|time| time.estimated)?,
            ],
        );
        let mut metrics = Vec::new();
        for (metric, column) in &self.metrics {
            let missing = column.iter().zip(&self.times).map(|(m, time)| time.total() - m.present);
            let streams: MetricStreams = [
                Stream::plain(column.iter().map(|sums| sums.sum))?,
                Stream::plain(missing)?,
                Stream::plain(column.iter().map(|sums| sums.estimated))?,
            ];
            metrics.push((metric.spec().id.into(), postcard::to_stdvec(&streams)?));
        }
        Ok(PackedRollup { core: postcard::to_extend(&core, vec![VERSION])?, metrics })
    }
}

impl PackedRollup {
    pub fn unpack(&self) -> Result<Rollup> {
        let Some((&VERSION, core)) = self.core.split_first() else {
            bail!("a rollup is not in format {VERSION}; a newer gpuherd may have written it");
        };
        let (count, keys, times): Core = postcard::from_bytes(core)?;
        let count = count as usize;
        let [device, owner, workload] = unpack_all(&keys, count)?;
        let [active, idle, unknown, unallocated, effective, estimated] = unpack_all(&times, count)?;
        let key = |at: usize| Key {
            device: device[at].cast_signed(),
            owner: owner[at].cast_signed(),
            workload: workload[at].cast_signed(),
        };
        let time = |at: usize| Time {
            active: active[at],
            idle: idle[at],
            unknown: unknown[at],
            unallocated: unallocated[at],
            effective: effective[at],
            estimated: estimated[at],
        };
        let mut rollup = Rollup {
            keys: (0..count).map(key).collect(),
            times: (0..count).map(time).collect(),
            metrics: Vec::new(),
        };
        for (id, bytes) in &self.metrics {
            let Some(metric) = (*id).try_into().ok().and_then(Metric::from_id) else { continue };
            let streams: MetricStreams = postcard::from_bytes(bytes).context(metric.name())?;
            let [sum, missing, estimated] = unpack_all(&streams, count)?;
            let column = rollup.times.iter().enumerate().map(|(at, time)| MetricSums {
                sum: sum[at],
                present: time.total().saturating_sub(missing[at]),
                estimated: estimated[at],
            });
            rollup.metrics.push((metric, column.collect()));
        }
        Ok(rollup)
    }
}

impl Stream {
    fn plain(values: impl Iterator<Item = u64>) -> Result<Self> {
        Self::pack(values, DeltaSpec::NoOp)
    }

    fn pack(values: impl Iterator<Item = u64>, delta: DeltaSpec) -> Result<Self> {
        let mut values: Vec<u64> = values.collect();
        let first = values.first().copied().unwrap_or_default();
        if values.iter().all(|&value| value == first) {
            return Ok(Self::Constant(first));
        }
        let factor = values.iter().fold(0, |factor, &value| gcd(value, factor));
        values.iter_mut().for_each(|value| *value /= factor);
        let config = ChunkConfig::default()
            .with_compression_level(4)
            .with_mode_spec(ModeSpec::Classic)
            .with_delta_spec(delta);
        Ok(Self::Scaled { factor, pco: simple_compress(&values, &config)? })
    }

    fn unpack(&self, count: usize) -> Result<Vec<u64>> {
        match self {
            &Self::Constant(value) => Ok(vec![value; count]),
            Self::Scaled { factor, pco } => {
                let mut values = simple_decompress::<u64>(pco)?;
                ensure!(values.len() == count, "a column has {} of {count} cells", values.len());
                values.iter_mut().for_each(|value| *value = value.wrapping_mul(*factor));
                Ok(values)
            }
        }
    }
}

fn unpack_all<const N: usize>(streams: &[Stream; N], count: usize) -> Result<[Vec<u64>; N]> {
    let mut columns = [const { Vec::new() }; N];
    for (column, stream) in columns.iter_mut().zip(streams) {
        *column = stream.unpack(count)?;
    }
    Ok(columns)
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_rollup(rng: &mut fastrand::Rng) -> Rollup {
        let count = rng.usize(1..400);
        let factor = rng.u64(1..200_000);
        let mut rollup = Rollup::default();
        let mut column = Vec::new();
        for device in 0..count as i64 {
            let [active, idle] = [(); 2].map(|()| factor * rng.u64(0..3));
            rollup.keys.push(Key { device, owner: rng.i64(0..9), workload: rng.i64(0..) });
            rollup.times.push(Time { active, idle, unknown: 7, ..Time::default() });
            column.push(MetricSums { sum: rng.u64(..), present: active, estimated: 0 });
        }
        rollup.metrics.push((Metric::Power, column));
        rollup
    }

    #[test]
    fn packing_loses_nothing() {
        for seed in 0..50 {
            let rollup = random_rollup(&mut fastrand::Rng::with_seed(seed));
            assert_eq!(rollup.pack().unwrap().unpack().unwrap(), rollup, "seed {seed}");
        }
    }

    #[test]
    fn an_unknown_metric_is_skipped_and_an_unknown_format_is_an_error() {
        let rollup = random_rollup(&mut fastrand::Rng::with_seed(1));
        let mut packed = rollup.pack().unwrap();
        packed.metrics.push((30_000, vec![0xff]));
        assert_eq!(packed.unpack().unwrap(), rollup);
        packed.core[0] += 1;
        assert!(packed.unpack().unwrap_err().to_string().contains("newer gpuherd"));
    }
}
