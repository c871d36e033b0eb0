//! CPU time and memory, from `/proc`.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};
use gpuherd_tests::Server;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The unit of times in `/proc`, on every Linux that runs GPUs.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Usage {
    at: Instant,
    /// Of the server, and of all of Postgres.
    ticks: [u64; 2],
}

impl Usage {
    pub fn of(server: &Server) -> Result<Self> {
        let own = server.process.id().to_string();
        let postgres = server.postgres_id().context("Postgres is not running")?.to_string();
        let mut ticks = [0; 2];
        for process in fs::read_dir("/proc")?.flatten() {
            let stat = fs::read_to_string(process.path().join("stat")).unwrap_or_default();
            let Some((_, fields)) = stat.rsplit_once(") ") else { continue };
            let fields = Vec::from_iter(fields.split(' '));
            let sum =
                |times: &[&str]| times.iter().flat_map(|time| time.parse::<u64>()).sum::<u64>();
            // User and system time, and then the same of children that have ended.
            if process.file_name() == *own {
                ticks[0] += sum(&fields[11..13]);
            } else if process.file_name() == *postgres || fields[1] == postgres {
                ticks[1] += sum(&fields[11..15]);
            }
        }
        Ok(Self { at: Instant::now(), ticks })
    }

    pub fn seconds_since(&self, before: &Self) -> f64 {
        self.cores_since(before).iter().sum::<f64>() * (self.at - before.at).as_secs_f64()
    }

    pub fn cores_since(&self, before: &Self) -> [f64; 2] {
        let ticks_of_one_core = (self.at - before.at).as_secs_f64() * TICKS_PER_SECOND;
        [0, 1].map(|at| (self.ticks[at] - before.ticks[at]) as f64 / ticks_of_one_core)
    }
}

pub fn peak_megabytes(server: &Server) -> Result<f64> {
    peak_megabytes_of(server.process.id())
}

pub fn peak_megabytes_of(process: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}

/// The usual soft limit of 1,024 files is less than one connection for each host.
pub fn allow_many_connections() -> Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?)
}

/// User and system time.
pub fn cpu_seconds_of(process: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit_once(") ").context("no name")?.1.split(' ');
    Ok(fields.skip(11).take(2).flat_map(str::parse::<f64>).sum::<f64>() / TICKS_PER_SECOND)
}
