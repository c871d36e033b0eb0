//! What gpuherd stores. Random bytes would seldom pass a compressor's header, so an input is a value
//! to pack, which must come back whole, and the damage to do to it afterwards.

use std::fs;

use gpuherd_protocol::Metric;

use crate::spool::{self, Spool};
use crate::telemetry::level::{Level, Window};
use crate::telemetry::packing::Wanted;
use crate::telemetry::rollup::{Column, MetricColumns, Rollup, Time};
use crate::telemetry::sample::{Entry, StoredSample};
use crate::telemetry::{chunk, streams};

/// Which of the packed pieces, a place in it, and its new byte.
type Damage = Vec<(u8, u16, u8)>;

fn damage(mut pieces: Vec<&mut Vec<u8>>, damage: Damage) {
    for (piece, at, byte) in damage {
        let piece = usize::from(piece) % pieces.len();
        let at = usize::from(at) % pieces[piece].len();
        pieces[piece][at] = byte;
    }
}

pub fn chunk(bytes: &[u8]) {
    StoredSample::unpack(bytes).ok();
    let Ok((harm, samples)) = postcard::from_bytes::<(Damage, Vec<(u32, StoredSample)>)>(bytes)
    else {
        return;
    };
    let entry = |(time, (interval_seconds, sample))| Entry { time, interval_seconds, sample };
    let entries = Vec::from_iter((1..).zip(samples).map(entry));
    let mut packed = chunk::pack(0, entries.clone()).expect("any samples pack");
    assert_eq!(chunk::unpack(0, &packed, Window).ok(), Some(entries));
    damage(vec![&mut packed.times, &mut packed.data], harm);
    chunk::unpack(0, &packed, Window).ok();
}

pub fn rollup(bytes: &[u8]) {
    let Ok((harm, cells)) = postcard::from_bytes::<(Damage, Vec<[u64; 12]>)>(bytes) else { return };
    let [devices, owners, workloads, value, missing, estimated, time @ ..]: [Column; 12] =
        std::array::from_fn(|at| cells.iter().map(|cell| cell[at]).collect());
    let (time, cells) = (Time::from_fields(time), cells.len());
    let metrics = vec![MetricColumns { metric: Metric::Power, value, missing, estimated }];
    let rollup = Rollup { cells, devices, owners, workloads, time, metrics };
    let mut packed = rollup.pack([Level::Minute, Level::Hour][cells % 2]).expect("any cells pack");
    assert_eq!(packed.unpack(&Wanted::everything()).ok(), Some(rollup));
    damage(streams(&mut packed), harm);
    packed.unpack(&Wanted::everything()).ok();
}

/// Each line is a file's JSON. One more file has all of the bytes as they are.
pub fn spool(bytes: &[u8]) {
    let dir = tempfile::tempdir().expect("a folder");
    let lines = bytes.split(|&byte| byte == b'\n').take(3);
    let files = lines.map(|json| zstd::bulk::compress(json, 1).expect("it compresses"));
    for (number, file) in files.chain([bytes.to_vec()]).enumerate() {
        fs::write(dir.path().join(format!("{number:012}.json.zst")), file).expect("room");
    }
    let spool = Spool::open(dir.path(), 1 << 20).expect("no file keeps a spool shut");
    while let Some(parcel) = spool.newest(10) {
        spool::pack(&parcel.batch).expect("what was read can be sent");
        spool.delivered(&parcel);
    }
    assert_eq!(spool.waiting(), 0);
}
