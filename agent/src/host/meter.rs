//! The host's CPU, memory and disks from `/proc`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use gpuherd_protocol::{Metric, Readings};

/// Turns the kernel's running counters into readings for the time since the last call.
pub struct HostMeter {
    proc_dir: PathBuf,
    last: Counters,
}

struct Counters {
    at: Instant,
    cpu: Option<CpuTicks>,
    disk_busy_ms: HashMap<String, u64>,
}

#[derive(Clone, Copy)]
struct CpuTicks {
    user: u64,
    busy: u64,
    all: u64,
}

impl HostMeter {
    pub fn new(proc_dir: &Path) -> Self {
        Self { proc_dir: proc_dir.to_owned(), last: Counters::read(proc_dir) }
    }

    /// From the host's own `/proc`, since a container's limits would hide some.
    pub fn cpu_count(&self) -> Option<u32> {
        let stat = fs::read_to_string(self.proc_dir.join("stat")).ok()?;
        let is_one = |line: &&str| line.starts_with("cpu") && !line.starts_with("cpu ");
        Some(stat.lines().filter(is_one).count() as u32).filter(|&count| count > 0)
    }

    pub fn read(&mut self) -> Readings {
        let before = std::mem::replace(&mut self.last, Counters::read(&self.proc_dir));
        let mut readings = before.until(&self.last);
        let meminfo = fs::read_to_string(self.proc_dir.join("meminfo")).unwrap_or_default();
        let total = meminfo_bytes(&meminfo, "MemTotal:");
        let available = meminfo_bytes(&meminfo, "MemAvailable:");
        readings.set(Metric::HostMemoryTotal, total);
        readings.set(Metric::HostMemoryUsed, total.zip(available).map(|(all, free)| all - free));
        readings
    }
}

impl Counters {
    fn read(proc_dir: &Path) -> Self {
        let file = |name| fs::read_to_string(proc_dir.join(name)).unwrap_or_default();
        Self::parse(Instant::now(), &file("stat"), &file("diskstats"))
    }

    fn parse(at: Instant, stat: &str, diskstats: &str) -> Self {
        let disk_busy_ms = diskstats.lines().filter_map(disk_busy_ms).collect();
        Self { at, cpu: cpu_ticks(stat), disk_busy_ms }
    }

    fn until(&self, later: &Self) -> Readings {
        let mut readings = Readings::default();
        if let Some((before, after)) = self.cpu.zip(later.cpu) {
            let percent = |ticks: fn(CpuTicks) -> u64| {
                let all = after.all.checked_sub(before.all).filter(|&all| all > 0)?;
                let part = ticks(after).checked_sub(ticks(before))?;
                // The kernel's I/O wait count can step back a tick.
                Some(100.0 * part.min(all) as f64 / all as f64)
            };
            readings.set(Metric::CpuUser, percent(|cpu| cpu.user));
            readings.set(Metric::CpuTotal, percent(|cpu| cpu.busy));
        }
        let busiest_ms = (later.disk_busy_ms.iter())
            .filter_map(|(disk, ms)| ms.checked_sub(*self.disk_busy_ms.get(disk)?))
            .max();
        let elapsed_ms = (later.at - self.at).as_secs_f64() * 1e3;
        // The kernel counts whole jiffies, so a saturated disk can read a little over.
        let busy = busiest_ms.map(|ms| (100.0 * ms as f64 / elapsed_ms).min(100.0));
        readings.set(Metric::IoUtilization, busy);
        readings
    }
}

fn cpu_ticks(stat: &str) -> Option<CpuTicks> {
    let fields = stat.lines().next()?.strip_prefix("cpu ")?.split_whitespace();
    // Guest time, which follows these eight, is already part of user time.
    let ticks: Vec<u64> = fields.take(8).map(|field| field.parse().ok()).collect::<Option<_>>()?;
    let [user, nice, _system, idle, io_wait, ..] = ticks[..] else { return None };
    let all = ticks.iter().try_fold(0_u64, |sum, &ticks| sum.checked_add(ticks))?;
    Some(CpuTicks { user: user + nice, busy: all - idle - io_wait, all })
}

fn disk_busy_ms(line: &str) -> Option<(String, u64)> {
    let mut fields = line.split_whitespace();
    let name = fields.nth(2)?;
    let in_memory = ["ram", "zram", "loop"].iter().any(|prefix| name.starts_with(prefix));
    (!in_memory).then_some((name.to_owned(), fields.nth(9)?.parse().ok()?))
}

fn meminfo_bytes(meminfo: &str, label: &str) -> Option<f64> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix(label))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn between(before: (&str, &str), after: (&str, &str)) -> Vec<(Metric, f64)> {
        let start = Instant::now();
        let later = Counters::parse(start + Duration::from_secs(10), after.0, after.1);
        Counters::parse(start, before.0, before.1).until(&later).iter().collect()
    }

    #[test]
    fn cpu_and_the_busiest_disk_cover_the_interval() {
        let disks = |nvme, sda, looped| {
            format!(
                " 259 0 nvme0n1 1 0 0 0 0 0 0 0 0 {nvme} 0\n 8 0 sda 1 0 0 0 0 0 0 0 0 {sda} 0\n\
                 7 0 loop0 1 0 0 0 0 0 0 0 0 {looped} 0\n"
            )
        };
        let readings = between(
            ("cpu  100 0 100 100 0 0 0 0 50 0\ncpu0 1 1 1 1", &disks(1_000, 0, 0)),
            ("cpu  350 50 200 600 100 0 0 0 250 0\n", &disks(3_500, 400, 9_000)),
        );
        let expected =
            [(Metric::CpuUser, 30.0), (Metric::CpuTotal, 40.0), (Metric::IoUtilization, 25.0)];
        assert_eq!(readings, expected);
    }

    #[test]
    fn unreadable_stuck_or_reset_counters_give_no_reading() {
        let stat = "cpu  100 0 100 100 0 0 0 0";
        for after in ["", "cpu  x", stat, "cpu  1 0 1 1 0 0 0 0"] {
            assert_eq!(between((stat, ""), (after, "")), [], "{after:?}");
        }
    }
}
