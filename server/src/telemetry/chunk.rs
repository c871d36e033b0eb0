//! One host's samples of one hour, as bytes.
//!
//! A sample is an outline, which seldom changes, and the steps of its readings, which always do. The
//! outlines are compressed together, and each reading's steps are a series of their own.

use anyhow::{Context, Result, bail, ensure};
use pco::ChunkConfig;
use pco::standalone::{simple_compress, simple_decompress};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::level::Window;
use super::sample::{Entry, ReadingName, StoredSample};

const VERSION: u8 = 1;
const EFFORT: usize = 4;
const OUTLINE_EFFORT: i32 = 3;

pub struct Chunk {
    /// Apart, since a late sample needs only these of its neighbours.
    pub times: Vec<u8>,
    pub data: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
enum Series<Bytes> {
    Constant {
        value: u32,
        count: usize,
    },
    Pco(Bytes),
    /// As the series at this earlier place. A sole holder's use is its GPU's.
    Same(usize),
}

/// The compressed runs, the intervals, and each reading's steps in the order in which they first occur.
type Data<Bytes> = (Bytes, Series<Bytes>, Vec<Series<Bytes>>);

/// Samples in a row with one outline.
#[derive(Serialize, Deserialize)]
struct Run {
    count: usize,
    outline: StoredSample,
}

#[derive(Default)]
struct Numbers(FxHashMap<ReadingName, usize>);

impl Numbers {
    /// Of the series that each of its readings is in.
    fn of(&mut self, outline: &mut StoredSample) -> Vec<usize> {
        let mut number = |name| {
            let next = self.0.len();
            *self.0.entry(name).or_insert(next)
        };
        outline.steps_mut().map(|(name, _)| number(name)).collect()
    }
}

/// The entries are oldest first, and end after the start of the hour.
pub fn pack(hour: i64, entries: Vec<Entry>) -> Result<Chunk> {
    let times = entries.iter().map(|entry| u32::try_from(entry.time - hour));
    let times = Series::pack(&times.collect::<Result<Vec<_>, _>>()?)?;
    let intervals =
        Series::pack(&Vec::from_iter(entries.iter().map(|entry| entry.interval_seconds)))?;
    let (mut runs, mut series) = (Vec::<Run>::new(), Vec::<Vec<u32>>::new());
    let (mut numbers, mut places) = (Numbers::default(), Vec::new());
    for Entry { sample: mut outline, .. } in entries {
        let steps = Vec::from_iter(outline.steps_mut().map(|(_, steps)| std::mem::take(steps)));
        match runs.last_mut().filter(|run| run.outline == outline) {
            Some(run) => run.count += 1,
            None => {
                places = numbers.of(&mut outline);
                series.resize(numbers.0.len(), Vec::new());
                runs.push(Run { count: 1, outline });
            }
        }
        places.iter().zip(steps).for_each(|(&place, steps)| series[place].push(steps));
    }
    let outlines = zstd::bulk::compress(&postcard::to_stdvec(&runs)?, OUTLINE_EFFORT)?;
    let mut firsts = FxHashMap::default();
    let packed =
        series.iter().enumerate().map(|(at, own)| match *firsts.entry(own).or_insert(at) {
            first if first < at => Ok(Series::Same(first)),
            _ => Series::pack(own),
        });
    let data: Data<Vec<u8>> = (outlines, intervals, packed.collect::<Result<_>>()?);
    Ok(Chunk {
        times: postcard::to_extend(&times, vec![VERSION])?,
        data: postcard::to_extend(&data, vec![VERSION])?,
    })
}

pub fn times(hour: i64, packed: &[u8]) -> Result<Vec<i64>> {
    let series: Series<&[u8]> = postcard::from_bytes(body(packed)?)?;
    Ok(series.unpack(&[])?.into_iter().map(|seconds| hour + i64::from(seconds)).collect())
}

/// Those that end in the window, oldest first.
pub fn unpack(hour: i64, chunk: &Chunk, window: Window) -> Result<Vec<Entry>> {
    let (outlines, intervals, series): Data<&[u8]> = postcard::from_bytes(body(&chunk.data)?)?;
    let runs: Vec<Run> = postcard::from_bytes(&zstd::decode_all(outlines)?)?;
    let mut spans = times(hour, &chunk.times)?.into_iter().zip(intervals.unpack(&[])?);
    let mut all = Vec::new();
    for own in series {
        all.push(own.unpack(&all)?);
    }
    let mut series = Vec::from_iter(all.into_iter().map(Vec::into_iter));
    let (mut numbers, mut entries) = (Numbers::default(), Vec::new());
    for Run { count, mut outline } in runs {
        let places = numbers.of(&mut outline);
        for _ in 0..count {
            let (time, interval_seconds) = spans.next().context("a chunk lacks a time")?;
            for ((_, steps), &place) in outline.steps_mut().zip(&places) {
                *steps = series
                    .get_mut(place)
                    .and_then(Iterator::next)
                    .context("a chunk lacks a reading")?;
            }
            if window.holds(time) {
                entries.push(Entry { time, interval_seconds, sample: outline.clone() });
            }
        }
    }
    ensure!(spans.next().is_none(), "a chunk lacks a sample");
    Ok(entries)
}

fn body(packed: &[u8]) -> Result<&[u8]> {
    match packed.split_first() {
        Some((&VERSION, body)) => Ok(body),
        _ => bail!("a chunk is not in format {VERSION}; a newer gpuherd may have written it"),
    }
}

impl Series<Vec<u8>> {
    fn pack(values: &[u32]) -> Result<Self> {
        let value = values.first().copied().unwrap_or(0);
        if values.iter().all(|&own| own == value) {
            return Ok(Self::Constant { value, count: values.len() });
        }
        Ok(Self::Pco(simple_compress(
            values,
            &ChunkConfig::default().with_compression_level(EFFORT),
        )?))
    }
}

impl Series<&[u8]> {
    fn unpack(self, earlier: &[Vec<u32>]) -> Result<Vec<u32>> {
        match self {
            Self::Same(at) => earlier.get(at).cloned().context("a chunk lacks a series"),
            Self::Constant { value, count } => {
                ensure!(count < 1 << 20, "a series of {count} readings is too long for an hour");
                Ok(vec![value; count])
            }
            Self::Pco(bytes) => Ok(simple_decompress(bytes)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use gpuherd_protocol::Metric;

    use super::super::sample::{Part, Reading, State, StoredDevice};
    use super::*;

    const HOUR: Window = Window { from: 7_200, to: 10_800 };

    /// The outline follows from the seed, so that it can repeat.
    fn sample(seed: u64, rng: &mut Rng) -> StoredSample {
        let outline = &mut Rng::with_seed(seed);
        let mut readings =
            |outline: &mut Rng| {
                let one = |outline: &mut Rng| {
                    (
                        Metric::ALL[outline.usize(..4)],
                        outline.bool(),
                        [0, 9, u32::MAX][outline.usize(..3)],
                    )
                };
                let kinds = Vec::from_iter((0..outline.u8(..5)).map(|_| one(outline)));
                Vec::from_iter(kinds.into_iter().map(|(metric, estimated, most)| {
                    Reading::new(metric, rng.u32(..=most), estimated)
                }))
            };
        let mut devices = Vec::new();
        for _ in 0..outline.u8(..4) {
            let mut parts = Vec::new();
            for size in 0..outline.u32(..3) {
                let (owner, slice) = (outline.i64(0..3), outline.bool().then(|| readings(outline)));
                parts.push(Part {
                    size,
                    state: State::Idle,
                    owner,
                    workload: owner,
                    slice,
                    holder: readings(outline),
                });
            }
            devices.push(StoredDevice {
                device: outline.i64(1..4),
                readings: readings(outline),
                parts,
            });
        }
        StoredSample { host: readings(outline), devices }
    }

    fn entries(rng: &mut Rng) -> Vec<Entry> {
        let (step, outlines) = (rng.usize(20..4_000), rng.u64(1..5));
        let entry = |time| Entry {
            time,
            interval_seconds: rng.u32(9..12),
            sample: sample(rng.u64(..outlines) + step as u64, rng),
        };
        (HOUR.from + 1..=HOUR.to)
            .rev()
            .step_by(step)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
            .map(entry)
            .collect()
    }

    #[test]
    fn packing_loses_nothing_in_any_window() {
        for seed in 0..200 {
            let rng = &mut Rng::with_seed(seed);
            let mut all = entries(rng);
            let chunk = pack(HOUR.from, all.clone()).unwrap();
            assert_eq!(unpack(HOUR.from, &chunk, HOUR).unwrap(), all, "seed {seed}");
            let from = rng.i64(HOUR.from..HOUR.to);
            all.retain(|entry| from < entry.time && entry.time <= from + 900);
            assert_eq!(
                unpack(HOUR.from, &chunk, Window { from, to: from + 900 }).unwrap(),
                all,
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_cut_chunk_or_an_unknown_format_is_an_error() {
        let Chunk { times, mut data } = pack(HOUR.from, entries(&mut Rng::with_seed(3))).unwrap();
        let read = |data: &[u8]| {
            unpack(HOUR.from, &Chunk { times: times.clone(), data: data.into() }, HOUR)
        };
        assert!((0..data.len()).all(|end| read(&data[..end]).is_err()));
        data[0] += 1;
        assert!(read(&data).unwrap_err().to_string().contains("newer gpuherd"));
    }
}
