//! A rollup as bytes: one compressed stream for each column.

use anyhow::{Context, Result, bail, ensure};
use gpuherd_protocol::Metric;
use pco::standalone::{simple_compress, simple_decompress};
use pco::{ChunkConfig, DeltaSpec, ModeSpec};
use serde::{Deserialize, Serialize};

use super::level::Level;
use super::rollup::{Column, MetricColumns, Rollup, Time};

const VERSION: u8 = 1;
/// More than a server has the memory to build. A damaged count must not end the process.
const MOST_CELLS: usize = 1 << 25;

#[derive(Debug, Default)]
pub struct PackedRollup {
    pub(super) core: Vec<u8>,
    /// By the metric's id. A reader may fetch only some.
    pub(super) metrics: Vec<(i32, Vec<u8>)>,
}

/// Decoding is most of a query's work, so columns that are not wanted are left as zeros.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Without them, all of the time reads as active.
    pub states: bool,
    pub owners: bool,
    pub workloads: bool,
    pub metrics: Vec<Metric>,
    /// A host's like devices need not be told apart, nor an owner's workloads.
    pub merged: bool,
}

impl Wanted {
    pub fn everything() -> Self {
        let metrics = Metric::ALL.to_vec();
        Self { states: true, owners: true, workloads: true, metrics, merged: false }
    }
}

#[derive(Serialize, Deserialize)]
enum Stream<Bytes> {
    Constant(u64),
    /// Weights share large factors, and dividing them out is quicker than letting pco find them.
    Scaled {
        factor: u64,
        pco: Bytes,
    },
}

/// The number of cells; then device, owner and workload; then the fields of [`Time`].
type Core<Bytes> = (u32, [Stream<Bytes>; 3], [Stream<Bytes>; 6]);

impl Rollup {
    pub fn pack(&self, level: Level) -> Result<PackedRollup> {
        // Minutes are built many times, read most and kept for two days, so they are only bit-packed.
        let effort = if level == Level::Minute { 0 } else { 4 };
        let plain = |column| Stream::pack(column, DeltaSpec::NoOp, effort);
        let devices = Stream::pack(&self.devices, DeltaSpec::TryConsecutive(1), effort)?;
        let core: Core<Vec<u8>> = (
            self.cells.try_into()?,
            [devices, plain(&self.owners)?, plain(&self.workloads)?],
            all_ok(self.time.fields().map(plain))?,
        );
        let mut metrics = Vec::new();
        for MetricColumns { metric, value, missing, estimated } in &self.metrics {
            let streams = all_ok([value, missing, estimated].map(plain))?;
            metrics.push((metric.spec().id.into(), postcard::to_stdvec(&streams)?));
        }
        Ok(PackedRollup { core: postcard::to_extend(&core, vec![VERSION])?, metrics })
    }
}

impl PackedRollup {
    pub fn unpack(&self, wanted: &Wanted) -> Result<Rollup> {
        let Some((&VERSION, core)) = self.core.split_first() else {
            bail!("a rollup is not in format {VERSION}; a newer gpuherd may have written it");
        };
        let (cells, [devices, owners, workloads], mut time): Core<&[u8]> =
            postcard::from_bytes(core)?;
        let cells = cells as usize;
        ensure!(cells <= MOST_CELLS, "a rollup of {cells} cells is damaged");
        let column = |stream: Stream<&[u8]>| stream.unpack(cells);
        if !wanted.states {
            time[1..].fill_with(|| Stream::Constant(0));
        }
        let mut metrics = Vec::new();
        for (id, bytes) in &self.metrics {
            let Some(metric) = (*id).try_into().ok().and_then(Metric::from_id) else { continue };
            let streams: [_; 3] = postcard::from_bytes(bytes).context(metric.name())?;
            let [value, missing, estimated] = all_ok(streams.map(column))?;
            metrics.push(MetricColumns { metric, value, missing, estimated });
        }
        Ok(Rollup {
            cells,
            devices: column(devices)?,
            owners: if wanted.owners { column(owners)? } else { Column::default() },
            workloads: if wanted.workloads { column(workloads)? } else { Column::default() },
            time: Time::from_fields(all_ok(time.map(column))?),
            metrics,
        })
    }
}

impl Stream<Vec<u8>> {
    fn pack(column: &Column, delta: DeltaSpec, effort: usize) -> Result<Self> {
        let first = column.at(0);
        if column.0.iter().all(|&value| value == first) {
            return Ok(Self::Constant(first));
        }
        let factor = column
            .0
            .iter()
            .fold(0, |factor, &value| if factor == 1 { 1 } else { gcd(value, factor) });
        let values = Vec::from_iter(column.0.iter().map(|value| value / factor));
        let config = ChunkConfig::default()
            .with_compression_level(effort)
            .with_mode_spec(ModeSpec::Classic)
            .with_delta_spec(delta);
        Ok(Self::Scaled { factor, pco: simple_compress(&values, &config)? })
    }
}

impl Stream<&[u8]> {
    fn unpack(self, cells: usize) -> Result<Column> {
        match self {
            Self::Constant(0) => Ok(Column::default()),
            Self::Constant(value) => Ok(Column(vec![value; cells])),
            Self::Scaled { factor, pco } => {
                let mut values = simple_decompress::<u64>(pco)?;
                ensure!(values.len() == cells, "a column has {} of {cells} cells", values.len());
                if factor != 1 {
                    values.iter_mut().for_each(|value| *value = value.wrapping_mul(factor));
                }
                Ok(Column(values))
            }
        }
    }
}

fn all_ok<T, const N: usize>(results: [Result<T>; N]) -> Result<[T; N]> {
    let values = results.into_iter().collect::<Result<Vec<T>>>()?;
    values.try_into().ok().context("an array changed its length")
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
        let (cells, factor) = (rng.usize(1..400), rng.u64(1..200_000));
        let mut column = |factor: u64, most: u64| -> Column {
            (0..cells).map(|_| factor * rng.u64(..=most)).collect()
        };
        let (value, missing, estimated) = (column(1, u64::MAX), column(factor, 1), column(1, 0));
        Rollup {
            cells,
            devices: (1..=cells as u64).collect(),
            owners: column(1, 9),
            workloads: column(1, 1 << 40),
            time: Time::from_fields([2, 900, 0, 1, 9_000, 0].map(|most| column(factor, most))),
            metrics: vec![MetricColumns { metric: Metric::Power, value, missing, estimated }],
        }
    }

    #[test]
    fn packing_loses_nothing() {
        for seed in 0..50 {
            let rollup = random_rollup(&mut fastrand::Rng::with_seed(seed));
            assert_eq!(
                rollup
                    .pack([Level::Minute, Level::Hour][seed as usize % 2])
                    .unwrap()
                    .unpack(&Wanted::everything())
                    .unwrap(),
                rollup,
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_damaged_count_is_an_error_before_it_is_allocated() {
        let ones = || Stream::Constant(1);
        let core: Core<Vec<u8>> = (u32::MAX, [(); 3].map(|()| ones()), [(); 6].map(|()| ones()));
        let core = postcard::to_extend(&core, vec![VERSION]).unwrap();
        let error = PackedRollup { core, metrics: Vec::new() }.unpack(&Wanted::everything());
        assert!(error.unwrap_err().to_string().contains("damaged"));
    }

    #[test]
    fn an_unknown_metric_is_skipped_and_an_unknown_format_is_an_error() {
        let rollup = random_rollup(&mut fastrand::Rng::with_seed(1));
        let mut packed = rollup.pack(Level::Hour).unwrap();
        packed.metrics.push((30_000, vec![0xff]));
        assert_eq!(packed.unpack(&Wanted::everything()).unwrap(), rollup);
        packed.core[0] += 1;
        assert!(
            packed.unpack(&Wanted::everything()).unwrap_err().to_string().contains("newer gpuherd")
        );
    }
}
