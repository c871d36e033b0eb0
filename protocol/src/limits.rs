//! Bounds on a batch and on its connection. The server enforces them, and the agent stays inside them.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Applies to the body as sent and again once expanded. A full batch for 16 GPUs takes about 20 MiB.
pub const BODY_BYTES: usize = 32 << 20;
/// A batch nests ten deep; the rest is room for later versions.
pub const NESTING_DEPTH: usize = 32;
pub const SAMPLES: usize = 1_000;
pub const DEVICES: usize = 256;
/// Also for distinct pairs of a device and a holder.
pub const WORKLOADS: usize = 10_000;
/// For each device or slice.
pub const HOLDERS: usize = 256;
/// For each device. MIG makes at most seven today.
pub const SLICES: usize = 32;
/// For each device in a sample.
pub const XIDS: usize = 64;
/// For each host or workload.
pub const TAGS: usize = 64;
/// Also for advice.
pub const PROBLEMS: usize = 32;
/// Any id, name, tag key or tag value. Kubernetes label keys reach 317 bytes.
pub const TEXT_BYTES: usize = 512;
pub const INTERVAL_SECONDS: RangeInclusive<u32> = 1..=300;
/// How far a host's clock may run ahead of the server's.
pub const AHEAD_SECONDS: i64 = 600;
/// The server closes a connection that has sent no request for so long.
pub const IDLE_CONNECTION: Duration = Duration::from_secs(30);
/// A client lets go of it sooner, or a request could cross the server's close.
pub const REUSED_CONNECTION: Duration = Duration::from_secs(IDLE_CONNECTION.as_secs() - 5);

/// Text from the outside world, made into what the server accepts.
pub fn fitted(text: &str) -> String {
    let mut text = text.replace('\0', " ");
    text.truncate(text.floor_char_boundary(TEXT_BYTES));
    text
}
