//! What `/proc` says of a process. Only `stat`, `status` and `cgroup` are read: command lines and
//! environments hold secrets, and a process can write what it likes in them.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use gpuherd_protocol::{Cause, Problem, Tags, Workload, limits};
use nix::unistd::{Uid, User};

use super::cgroup::{self, Cgroup};
use crate::errand::Errand;
use crate::host::{self, HostFiles};

/// Far more users than share one host's GPUs.
const REMEMBERED_USERS: usize = 1_024;
const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);
/// The kernel keeps this much of a name.
const NAME_BYTES: usize = 15;

/// Display servers, daemons and monitors, which open a GPU without taking it.
const BYSTANDERS: [&str; 22] = [
    "X",
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "kwin_wayland",
    "kwin_x11",
    "plasmashell",
    "sddm-greeter",
    "sway",
    "weston",
    "nvidia-persistenced",
    "nvidia-powerd",
    "nv-fabricmanager",
    MPS_DAEMON,
    "nvidia-device-plugin",
    "nv-hostengine",
    "dcgm-exporter",
    "nvidia-smi",
    "nvtop",
    "nvitop",
    "gpustat",
    "gpuherd-nvml",
];
/// The server's name and its controller's are the same once cut.
const MPS_DAEMON: &str = "nvidia-cuda-mps";

#[derive(Clone)]
pub struct Process {
    pub cgroup: Option<Cgroup>,
    pub is_bystander: bool,
    pub user: Option<Account>,
    /// For how many samples `/proc` has not shown it, if it never has.
    unseen_samples: u32,
    pid: u32,
    name: String,
    start_ticks: u64,
}

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub home: Option<std::path::PathBuf>,
}

pub struct ProcessTable {
    files: HostFiles,
    /// Process numbers start again at each boot, and other hosts have the same ones.
    boot: String,
    ignored: Vec<String>,
    known: HashMap<u32, Process>,
    accounts: HashMap<u32, Account>,
    /// A lookup can go over the network to a directory service.
    directory: Errand<u32, Option<User>>,
}

impl Process {
    pub fn is_mps_daemon(&self) -> bool {
        self.name == MPS_DAEMON
    }
}

impl ProcessTable {
    pub fn new(files: &HostFiles, host_id: &str, also_ignored: &[String]) -> Self {
        let ignored = BYSTANDERS.into_iter().chain(also_ignored.iter().map(String::as_str));
        Self {
            files: files.clone(),
            boot: host::short_hash(&format!("{host_id} {}", files.boot_id())),
            ignored: ignored
                .map(|name| name[..name.floor_char_boundary(NAME_BYTES)].into())
                .collect(),
            known: HashMap::new(),
            accounts: HashMap::new(),
            directory: Errand::new(|uid| User::from_uid(Uid::from_raw(uid)).ok().flatten()),
        }
    }

    /// Learns of these processes, and forgets all others.
    pub fn refresh(&mut self, pids: &BTreeSet<u32>) {
        let mut before = std::mem::take(&mut self.known);
        for &pid in pids {
            let dir = self.files.proc_dir.join(pid.to_string());
            let stat = host::text(&dir.join("stat"));
            let process = match (name_and_start(&stat), before.remove(&pid)) {
                // It has ended since the driver listed it.
                (None, Some(known)) if known.unseen_samples == 0 => known,
                (None, Some(known)) => {
                    Process { unseen_samples: known.unseen_samples.saturating_add(1), ..known }
                }
                (Some((_, ticks)), Some(known)) if ticks == known.start_ticks => known,
                // One that `/proc` does not show still holds its GPU, under its number.
                (found, _) => {
                    let (name, start_ticks) = found.unwrap_or_default();
                    Process {
                        cgroup: cgroup::parse(&host::text(&dir.join("cgroup"))),
                        is_bystander: self.ignored.iter().any(|ignored| ignored == name),
                        user: real_uid(&host::text(&dir.join("status")))
                            .map(|uid| self.account(uid)),
                        name: limits::fitted(name),
                        unseen_samples: found.is_none().into(),
                        pid,
                        start_ticks,
                    }
                }
            };
            self.known.insert(pid, process);
        }
    }

    pub fn is_unseen(&self, pid: u32) -> bool {
        self.known.get(&pid).is_some_and(|process| process.unseen_samples > 0)
    }

    /// Not for one that merely ended before it could be looked at.
    pub fn problem(&self) -> Option<Problem> {
        self.known.values().any(|process| process.unseen_samples > 2).then(|| {
            Cause::ProcessesHidden.problem(
                "/proc does not show a process that is on a GPU, so it has no name or owner; run the \
                 agent as root in the host's PID namespace",
            )
        })
    }

    pub fn all(&self) -> impl Iterator<Item = (u32, &Process)> {
        self.known.iter().map(|(&pid, process)| (pid, process))
    }

    pub fn workload(&self, process: &Process) -> Workload {
        let Process { pid, start_ticks, name, .. } = process;
        let mut tags = Tags::new();
        host::tag(&mut tags, "user", process.user.as_ref().map_or("", |user| &user.name));
        Workload {
            // Numbers come round again, but not in the same tick.
            id: format!("pid-{pid}-{start_ticks}-{}", self.boot),
            kind: "process".to_owned(),
            name: if name.is_empty() { format!("pid {pid}") } else { name.clone() },
            tags,
        }
    }

    fn account(&mut self, uid: u32) -> Account {
        if let Some(account) = self.accounts.get(&uid) {
            return account.clone();
        }
        let unnamed = Account { name: uid.to_string(), home: None };
        self.directory.send(uid);
        let Some(found) = self.directory.wait(Instant::now() + LOOKUP_PATIENCE) else {
            return unnamed;
        };
        if self.accounts.len() >= REMEMBERED_USERS {
            self.accounts.clear();
        }
        let account =
            found.map_or(unnamed, |user| Account { name: user.name, home: Some(user.dir) });
        self.accounts.entry(uid).or_insert(account).clone()
    }
}

/// The name sits in brackets and may hold brackets and spaces itself.
fn name_and_start(stat: &str) -> Option<(&str, u64)> {
    let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
    Some((name, fields.split_whitespace().nth(19)?.parse().ok()?))
}

fn real_uid(status: &str) -> Option<u32> {
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    ids.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    fn table(proc_dir: &Path) -> ProcessTable {
        ProcessTable::new(
            &HostFiles { root: proc_dir.into(), proc_dir: proc_dir.into() },
            "host",
            &[],
        )
    }

    fn start(proc_dir: &Path, start_ticks: u64) {
        let dir = proc_dir.join("42");
        fs::create_dir_all(&dir).unwrap();
        let zeros = "0 ".repeat(18);
        fs::write(dir.join("stat"), format!("42 (a) (b c) S {zeros}{start_ticks} 0")).unwrap();
        fs::write(dir.join("status"), "Name:\ta\nUid:\t0\t7\t7\t7\n").unwrap();
    }

    fn describe(table: &mut ProcessTable) -> Workload {
        table.refresh(&[42].into());
        table.workload(&table.known[&42])
    }

    #[test]
    fn a_process_keeps_its_id_to_the_end_and_a_reused_number_is_another() {
        let dir = tempfile::tempdir().unwrap();
        let mut table = table(dir.path());
        start(dir.path(), 900);
        let first = describe(&mut table);
        assert_eq!((first.name.as_str(), first.tags["user"].as_str()), ("a) (b c", "root"));
        fs::remove_dir_all(dir.path().join("42")).unwrap();
        assert_eq!(describe(&mut table), first);
        start(dir.path(), 901);
        assert_ne!(describe(&mut table).id, first.id);
    }

    #[test]
    fn a_hidden_process_is_still_a_holder() {
        let workload = describe(&mut table(Path::new("/nonexistent")));
        assert_eq!((workload.name.as_str(), workload.tags.len()), ("pid 42", 0));
    }
}
