//! Describes a process as a workload. Only `stat` and `status` are read: command lines and
//! environments hold secrets.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use gpuherd_protocol::{Tags, Workload};
use nix::unistd::{Uid, User};

use crate::host::short_hash;

/// Far more users than share one host's GPUs.
const REMEMBERED_USERS: usize = 1_024;

pub struct ProcessTable {
    proc_dir: PathBuf,
    boot_id: String,
    /// A lookup can go over the network to a directory service.
    user_names: HashMap<u32, String>,
}

impl ProcessTable {
    pub fn new(proc_dir: &Path) -> Self {
        let boot_id = fs::read_to_string(proc_dir.join("sys/kernel/random/boot_id"));
        Self {
            proc_dir: proc_dir.to_owned(),
            boot_id: boot_id.unwrap_or_default(),
            user_names: HashMap::new(),
        }
    }

    /// A process that `/proc` does not show still holds its GPU, under its number.
    pub fn workload(&mut self, host_id: &str, pid: u32) -> Workload {
        let file = |name| {
            let bytes = fs::read(self.proc_dir.join(pid.to_string()).join(name));
            String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
        };
        let (stat, status) = (file("stat"), file("status"));
        let (name, start_ticks) = name_and_start(&stat).unwrap_or_default();
        // Process numbers come round again, and start again at each boot.
        let instance = short_hash(&format!("{host_id} {} {start_ticks}", self.boot_id));
        let user = real_uid(&status).map(|uid| ("user".to_owned(), self.user_name(uid)));
        Workload {
            id: format!("pid-{pid}-{instance}"),
            kind: "process".to_owned(),
            name: if name.is_empty() { format!("pid {pid}") } else { name.to_owned() },
            tags: Tags::from_iter(user),
        }
    }

    fn user_name(&mut self, uid: u32) -> String {
        if self.user_names.len() >= REMEMBERED_USERS {
            self.user_names.clear();
        }
        let look_up = || match User::from_uid(Uid::from_raw(uid)) {
            Ok(Some(user)) => user.name,
            _ => uid.to_string(),
        };
        self.user_names.entry(uid).or_insert_with(look_up).clone()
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
    use super::*;

    fn describe(proc_dir: &Path, start_ticks: u64) -> Workload {
        let dir = proc_dir.join("42");
        fs::create_dir_all(&dir).unwrap();
        let zeros = "0 ".repeat(18);
        fs::write(dir.join("stat"), format!("42 (a) (b c) S {zeros}{start_ticks} 0")).unwrap();
        fs::write(dir.join("status"), "Name:\ta\nUid:\t0\t7\t7\t7\n").unwrap();
        ProcessTable::new(proc_dir).workload("host", 42)
    }

    #[test]
    fn a_process_has_its_name_and_user() {
        let workload = describe(tempfile::tempdir().unwrap().path(), 900);
        assert_eq!((workload.name.as_str(), workload.tags["user"].as_str()), ("a) (b c", "root"));
    }

    #[test]
    fn a_reused_number_is_another_workload() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(describe(dir.path(), 900).id, describe(dir.path(), 900).id);
        assert_ne!(describe(dir.path(), 900).id, describe(dir.path(), 901).id);
    }

    #[test]
    fn a_hidden_process_is_still_a_holder() {
        let workload = ProcessTable::new(Path::new("/nonexistent")).workload("host", 7);
        assert_eq!((workload.name.as_str(), workload.tags.len()), ("pid 7", 0));
    }
}
