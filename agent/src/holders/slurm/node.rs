//! What the files of this host say of Slurm: whether it runs here, and which jobs have a cgroup.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::holders::cgroup::{self, JobCgroup};
use crate::host::{self, HostFiles, entries};

/// In version 1, a job is in whichever of these the site has turned on.
const V1_HIERARCHIES: [&str; 4] = ["freezer", "devices", "cpuset", "memory"];
const DAEMON_SIGNS: [&str; 3] =
    ["run/slurmd.pid", "run/slurm/slurmd.pid", "sys/fs/cgroup/system.slice/slurmd.service"];
/// The last two are where a node without files of its own keeps the controller's.
const CONFIG_DIRS: [&str; 4] =
    ["etc/slurm", "etc/slurm-llnl", "run/slurm/conf", "var/spool/slurmd/conf-cache"];

pub struct JobDir {
    pub cgroup: JobCgroup,
    pub path: PathBuf,
    /// A requeued job keeps its number, and gets a new folder.
    pub inode: u64,
}

fn trees(root: &Path) -> impl Iterator<Item = PathBuf> {
    let holds_trees = |name: &str| name.ends_with(".slice") || V1_HIERARCHIES.contains(&name);
    let parents = entries(&root.join("sys/fs/cgroup")).filter(move |(name, _)| holds_trees(name));
    let children = parents.flat_map(|(_, dir)| entries(&dir));
    children.filter(|(name, _)| cgroup::slurm_node(name).is_some()).map(|(_, dir)| dir)
}

pub fn runs_slurm(root: &Path) -> bool {
    DAEMON_SIGNS.iter().any(|sign| root.join(sign).exists()) || trees(root).next().is_some()
}

pub fn job_dirs(root: &Path) -> Vec<JobDir> {
    let children = trees(root).flat_map(|tree| entries(&tree));
    let candidates = children.flat_map(|(name, dir)| match name.starts_with("uid_") {
        true => Vec::from_iter(entries(&dir).map(|(_, dir)| dir)),
        false => vec![dir],
    });
    let job_dir = |path: PathBuf| {
        let cgroup = cgroup::job(path.strip_prefix(root).ok()?.to_str()?)?;
        Some(JobDir { cgroup, inode: path.metadata().ok()?.ino(), path })
    };
    let mut dirs = Vec::from_iter(candidates.filter_map(job_dir));
    dirs.sort_by(|a, b| (&a.cgroup.key, &a.path).cmp(&(&b.cgroup.key, &b.path)));
    dirs.dedup_by(|a, b| a.cgroup.key == b.cgroup.key);
    dirs
}

pub fn gres_conf(root: &Path) -> String {
    let beside_config =
        std::env::var_os("SLURM_CONF").map(|file| PathBuf::from(file).with_file_name(""));
    let dirs = beside_config.into_iter().chain(CONFIG_DIRS.map(|dir| root.join(dir)));
    dirs.map(|dir| host::text(&dir.join("gres.conf")))
        .find(|text| !text.is_empty())
        .unwrap_or_default()
}

impl JobDir {
    /// From the title of a step's own daemon, `slurmstepd: [JOB.STEP]`, which no user can change.
    pub fn number(&self, files: &HostFiles) -> Option<String> {
        let daemons =
            entries(&self.path).map(|(_, step)| host::text(&step.join("slurm/cgroup.procs")));
        let number = |pid: &str| {
            let title = host::text(&files.proc_dir.join(pid).join("cmdline"));
            let (number, _) = title.strip_prefix("slurmstepd: [")?.split_once('.')?;
            Some(number.parse::<u64>().ok()?.to_string())
        };
        daemons.filter_map(|pids| pids.lines().find_map(number)).next()
    }

    pub fn is_empty(&self) -> bool {
        fn has_process(dir: &Path, depth: u8) -> bool {
            !host::text(&dir.join("cgroup.procs")).is_empty()
                || depth > 0
                    && entries(dir).any(|(_, own)| own.is_dir() && has_process(&own, depth - 1))
        }
        !has_process(&self.path, 3)
    }
}
