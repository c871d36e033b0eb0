//! Samples on their way to the server: one zstd-compressed JSON batch to a file, numbered in the
//! order taken. A file appears by rename, so a crash leaves it whole or absent.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuherd_protocol::{Batch, Cause, Problem};
use tracing::warn;

/// The suffix names the format, so that a later one can sit beside it.
const WAITING: &str = "json.zst";
const REFUSED: &str = "refused";
const LOCK: &str = "lock";
/// Files take whole blocks, and the limit is on disk used.
const BLOCK_BYTES: u64 = 4_096;
/// An hour at 10 s, kept in memory while the disk refuses writes.
const UNWRITTEN_SAMPLES: usize = 360;
/// Bounds the agent's memory, and stays well inside the server's limit on a body.
const MERGED_JSON_BYTES: usize = 2 << 20;

pub struct Spool {
    dir: PathBuf,
    max_bytes: u64,
    index: Mutex<Index>,
    added: Condvar,
    _lock: Option<File>,
}

#[derive(Default)]
struct Index {
    waiting: BTreeMap<u64, Entry>,
    /// Sizes of the files that were set aside.
    refused: BTreeMap<u64, u64>,
    unwritten: BTreeMap<u64, Vec<u8>>,
    disk_bytes: u64,
    next_number: u64,
    overflowing: bool,
    /// Of the last write, if it failed.
    write_error: Option<String>,
}

struct Entry {
    disk_bytes: u64,
    not_before: Option<Instant>,
}

/// Spooled samples merged into one batch. They stay in the spool until it is told their fate.
pub struct Parcel {
    pub batch: Batch,
    numbers: Vec<u64>,
}

impl Spool {
    pub fn open(dir: &Path, max_bytes: u64) -> Result<Self> {
        let unusable = || format!("cannot use {} as the spool; pass --spool-dir", dir.display());
        let lock = match create_in(dir, LOCK) {
            // The samples go on from memory, and say so.
            Err(error)
                if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
            {
                None
            }
            created => Some(created.with_context(unusable)?),
        };
        ensure!(
            lock.as_ref().is_none_or(|lock| lock.try_lock().is_ok()),
            "another agent is using {}; stop it, or pass --spool-dir",
            dir.display()
        );
        let index =
            if dir.exists() { Index::scan(dir).with_context(unusable)? } else { Index::default() };
        let index = Mutex::new(index);
        Ok(Self { dir: dir.to_owned(), max_bytes, index, added: Condvar::new(), _lock: lock })
    }

    pub fn waiting(&self) -> usize {
        self.index().waiting.len()
    }

    pub fn problems(&self) -> Vec<Problem> {
        let (mut index, dir) = (self.index(), self.dir.display());
        // Somebody may have deleted them, as the advice below says to.
        while let Some((&number, &bytes)) = index.refused.first_key_value()
            && !self.path(number, REFUSED).exists()
        {
            index.refused.remove(&number);
            index.disk_bytes -= bytes;
        }
        let failing = index.write_error.as_ref().map(|error| {
            Cause::DiskFailing.problem(format!(
                "cannot write to {dir} ({error}), so only the last {UNWRITTEN_SAMPLES} samples would \
                 outlast an outage, in memory; free some space, or pass --spool-dir"
            ))
        });
        let full = index.overflowing.then(|| {
            Cause::SpoolFull.problem(
                "the spool is full and drops its oldest samples; let the agent reach the server, or \
                 raise --spool-max-mib",
            )
        });
        let damaged = (!index.refused.is_empty()).then(|| {
            Cause::SpoolDamaged.problem(format!(
                "some samples were torn on disk or refused by the server, as the agent's log says; \
                 once that is put right, delete {dir}/*.{REFUSED}"
            ))
        });
        [failing, full, damaged].into_iter().flatten().collect()
    }

    pub fn add(&self, batch: &Batch) -> Result<()> {
        let packed = pack(batch)?;
        let mut index = self.index();
        let number = index.next_number;
        index.next_number += 1;
        let mut disk_bytes = (packed.len() as u64).next_multiple_of(BLOCK_BYTES);
        self.make_room(&mut index, disk_bytes);
        index.write_error = self.write(number, &packed).err().map(|error| error.to_string());
        if index.write_error.is_some() {
            if index.unwritten.len() >= UNWRITTEN_SAMPLES
                && let Some((oldest, _)) = index.unwritten.pop_first()
            {
                index.waiting.remove(&oldest);
            }
            index.unwritten.insert(number, packed);
            disk_bytes = 0;
        }
        index.disk_bytes += disk_bytes;
        index.waiting.insert(number, Entry { disk_bytes, not_before: None });
        self.added.notify_one();
        Ok(())
    }

    /// The newest samples, up to `most`, which puts live data before any backlog.
    pub fn newest(&self, most: usize) -> Option<Parcel> {
        let mut index = self.index();
        let mut parcel: Option<Parcel> = None;
        let mut json_bytes = 0;
        for number in index.due().take(most).collect::<Vec<_>>() {
            let (batch, size) = match self.load(&index, number) {
                Ok(loaded) => loaded,
                Err(error) => {
                    warn!("spooled sample {number} is unreadable and was set aside: {error}");
                    self.refuse(&mut index, number);
                    continue;
                }
            };
            json_bytes += size;
            match &mut parcel {
                None => parcel = Some(Parcel { batch, numbers: vec![number] }),
                Some(parcel) => {
                    if json_bytes > MERGED_JSON_BYTES || parcel.batch.absorb(batch).is_some() {
                        break;
                    }
                    parcel.numbers.push(number);
                }
            }
        }
        parcel.iter_mut().for_each(|parcel| parcel.batch.samples.reverse());
        parcel
    }

    /// Returns when a sample is due, or after `longest`.
    pub fn wait(&self, longest: Duration) {
        let nothing_due = |index: &mut Index| index.due().next().is_none();
        drop(self.added.wait_timeout_while(self.index(), longest, nothing_due));
    }

    pub fn delivered(&self, parcel: &Parcel) {
        let mut index = self.index();
        parcel.numbers.iter().for_each(|&number| self.delete(&mut index, number));
        index.overflowing = false;
    }

    /// Keeps the samples on disk for a person to look at, and never sends them again.
    pub fn set_aside(&self, parcel: &Parcel) {
        let mut index = self.index();
        parcel.numbers.iter().for_each(|&number| self.refuse(&mut index, number));
    }

    /// Lets other samples go first for a while.
    pub fn postpone(&self, parcel: &Parcel, delay: Duration) {
        let mut index = self.index();
        for number in &parcel.numbers {
            if let Some(entry) = index.waiting.get_mut(number) {
                entry.not_before = Some(Instant::now() + delay);
            }
        }
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn path(&self, number: u64, suffix: &str) -> PathBuf {
        self.dir.join(format!("{number:012}.{suffix}"))
    }

    fn write(&self, number: u64, packed: &[u8]) -> io::Result<()> {
        let partial = self.dir.join("partial");
        let mut file = File::create(&partial).or_else(|_| create_in(&self.dir, "partial"))?;
        file.write_all(packed)?;
        file.sync_data()?;
        fs::rename(partial, self.path(number, WAITING))?;
        File::open(&self.dir)?.sync_all()
    }

    fn load(&self, index: &Index, number: u64) -> io::Result<(Batch, usize)> {
        let json = match index.unwritten.get(&number) {
            Some(packed) => zstd::decode_all(&packed[..]),
            None => zstd::decode_all(File::open(self.path(number, WAITING))?),
        }?;
        Ok((serde_json::from_slice(&json)?, json.len()))
    }

    fn make_room(&self, index: &mut Index, needed_bytes: u64) {
        while index.disk_bytes + needed_bytes > self.max_bytes {
            if let Some((number, disk_bytes)) = index.refused.pop_first() {
                index.disk_bytes -= disk_bytes;
                remove(&self.path(number, REFUSED));
            } else if let Some(&oldest) = index.waiting.keys().next() {
                index.overflowing = true;
                self.delete(index, oldest);
            } else {
                break;
            }
        }
    }

    fn delete(&self, index: &mut Index, number: u64) {
        if let Some(entry) = index.waiting.remove(&number)
            && index.unwritten.remove(&number).is_none()
        {
            index.disk_bytes -= entry.disk_bytes;
            remove(&self.path(number, WAITING));
        }
    }

    fn refuse(&self, index: &mut Index, number: u64) {
        let Some(entry) = index.waiting.remove(&number) else { return };
        index.unwritten.remove(&number);
        match fs::rename(self.path(number, WAITING), self.path(number, REFUSED)) {
            Ok(()) => drop(index.refused.insert(number, entry.disk_bytes)),
            Err(_) => index.disk_bytes -= entry.disk_bytes,
        }
    }
}

impl Index {
    fn scan(dir: &Path) -> io::Result<Self> {
        let mut index = Self::default();
        for file in fs::read_dir(dir)? {
            let file = file?;
            let name = file.file_name();
            let parts = name.to_str().and_then(|name| name.split_once('.'));
            let Some((Ok(number), suffix)) = parts.map(|(n, suffix)| (n.parse::<u64>(), suffix))
            else {
                continue;
            };
            let disk_bytes = file.metadata()?.len().next_multiple_of(BLOCK_BYTES);
            match suffix {
                WAITING => _ = index.waiting.insert(number, Entry { disk_bytes, not_before: None }),
                REFUSED => _ = index.refused.insert(number, disk_bytes),
                _ => continue,
            }
            index.disk_bytes += disk_bytes;
            index.next_number = index.next_number.max(number.saturating_add(1));
        }
        Ok(index)
    }

    fn due(&self) -> impl Iterator<Item = u64> {
        let now = Instant::now();
        let due = move |entry: &Entry| entry.not_before.is_none_or(|time| time <= now);
        self.waiting.iter().rev().filter(move |(_, entry)| due(entry)).map(|(&number, _)| number)
    }
}

fn create_in(dir: &Path, name: &str) -> io::Result<File> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    File::create(dir.join(name))
}

/// For the commands that speak to a running agent.
pub fn check_in_use(dir: &Path) -> Result<()> {
    ensure!(
        File::open(dir.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err()),
        "no agent is running on {}; run this as the agent's user, with its --spool-dir",
        dir.display()
    );
    Ok(())
}

/// A file that stays is sent again after a restart, and the server ignores the copy.
fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        warn!("cannot remove {}: {error}", path.display());
    }
}

/// A batch as it is both stored and sent. The checksum exposes a damaged file.
pub fn pack(batch: &Batch) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(3)?;
    compressor.include_checksum(true)?;
    compressor.compress(&serde_json::to_vec(batch)?)
}

#[cfg(test)]
pub mod tests {
    use chrono::DateTime;
    use gpuherd_protocol::Sample;

    use super::*;

    pub fn fill(spool: &Spool, times: impl IntoIterator<Item = i64>) {
        for time in times {
            let time = DateTime::from_timestamp(time, 0).unwrap();
            let samples = vec![Sample { time, ..Sample::default() }];
            spool.add(&Batch { samples, ..Batch::default() }).unwrap();
        }
    }

    pub fn times(batch: &Batch) -> Vec<i64> {
        batch.samples.iter().map(|sample| sample.time.timestamp()).collect()
    }

    #[test]
    fn samples_outlive_a_restart_and_leave_newest_first() {
        let dir = tempfile::tempdir().unwrap();
        fill(&Spool::open(dir.path(), 1 << 20).unwrap(), 1..=3);
        let spool = Spool::open(dir.path(), 1 << 20).unwrap();
        fill(&spool, [4]);
        let parcel = spool.newest(3).unwrap();
        assert_eq!(times(&parcel.batch), [2, 3, 4]);
        spool.delivered(&parcel);
        drop(spool);
        assert_eq!(times(&Spool::open(dir.path(), 1 << 20).unwrap().newest(9).unwrap().batch), [1]);
    }

    #[test]
    fn a_sample_that_does_not_fit_one_parcel_goes_in_the_next() {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::open(dir.path(), 1 << 20).unwrap();
        // Two of the large ones fit a parcel, and the last is of another host.
        let (large, other) = ("x".repeat(MERGED_JSON_BYTES * 2 / 5), "y".to_owned());
        for (time, name) in (1..).zip([&large, &large, &large, &other]) {
            let time = DateTime::from_timestamp(time, 0).unwrap();
            let mut batch =
                Batch { samples: vec![Sample { time, ..Sample::default() }], ..Batch::default() };
            batch.host.name.clone_from(name);
            spool.add(&batch).unwrap();
        }
        let parcels = std::iter::from_fn(|| spool.newest(9).inspect(|own| spool.delivered(own)));
        let sent = Vec::from_iter(parcels.map(|parcel| times(&parcel.batch)));
        assert_eq!(sent, [vec![4], vec![2, 3], vec![1]]);
    }

    #[test]
    fn a_full_spool_drops_refused_samples_and_then_the_oldest() {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::open(dir.path(), 3 * BLOCK_BYTES).unwrap();
        fill(&spool, 1..=3);
        spool.set_aside(&spool.newest(1).unwrap());
        fill(&spool, [4]);
        assert_eq!(times(&spool.newest(9).unwrap().batch), [1, 2, 4]);
        fill(&spool, [5]);
        assert_eq!(times(&spool.newest(9).unwrap().batch), [2, 4, 5]);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 3 + 1, "three samples and the lock");
    }

    #[test]
    fn a_damaged_file_is_set_aside_and_the_rest_go() {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::open(dir.path(), 1 << 20).unwrap();
        fill(&spool, 1..=3);
        let whole = fs::read(spool.path(1, WAITING)).unwrap();
        fs::write(spool.path(1, WAITING), &whole[..whole.len() / 2]).unwrap();
        assert_eq!(times(&spool.newest(9).unwrap().batch), [1, 3]);
        assert!(spool.path(1, REFUSED).exists());
    }

    #[test]
    fn samples_still_flow_when_the_disk_refuses_them() {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::open(dir.path(), 1 << 20).unwrap();
        fs::create_dir(dir.path().join("partial")).unwrap();
        fill(&spool, 0..=UNWRITTEN_SAMPLES as i64);
        assert_eq!(spool.waiting(), UNWRITTEN_SAMPLES);
        assert_eq!(times(&spool.newest(1).unwrap().batch), [UNWRITTEN_SAMPLES as i64]);
    }

    #[test]
    fn two_agents_cannot_share_a_spool() {
        let dir = tempfile::tempdir().unwrap();
        let _first = Spool::open(dir.path(), 1 << 20).unwrap();
        let error = Spool::open(dir.path(), 1 << 20).err().unwrap();
        assert!(error.to_string().contains("another agent"));
    }
}
