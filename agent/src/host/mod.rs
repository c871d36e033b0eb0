//! The machine itself: who it is, where it runs, and how busy it is.

mod identity;
mod meter;

use std::fs;
use std::path::{Path, PathBuf};

use gpuherd_protocol::{Cause, Problem, Tags, limits};

pub use self::identity::{id, name, short_hash};
pub use self::meter::HostMeter;

/// The kernel gives its first PID namespace this number on every machine.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// A provider, and the start of the DMI value that gives it away.
const PROVIDERS: [(&str, &str, &str); 12] = [
    ("aws", "sys_vendor", "Amazon EC2"),
    ("aws", "board_asset_tag", "i-0"),
    ("gcp", "product_name", "Google Compute Engine"),
    // The vendor alone would also match Hyper-V on premises.
    ("azure", "chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77"),
    ("oci", "chassis_asset_tag", "OracleCloud.com"),
    ("alibaba", "product_name", "Alibaba Cloud ECS"),
    ("digitalocean", "sys_vendor", "DigitalOcean"),
    ("hetzner", "sys_vendor", "Hetzner"),
    ("vultr", "sys_vendor", "Vultr"),
    ("linode", "sys_vendor", "Linode"),
    ("linode", "sys_vendor", "Akamai"),
    ("upcloud", "sys_vendor", "UpCloud"),
];

/// Where the host's files are, which differs in a container.
#[derive(Clone)]
pub struct HostFiles {
    pub root: PathBuf,
    pub proc_dir: PathBuf,
}

impl HostFiles {
    pub fn boot_id(&self) -> String {
        text(&self.proc_dir.join("sys/kernel/random/boot_id"))
    }

    /// From the firmware's tables. A metadata service would know more, and is never asked.
    pub fn provider_tags(&self) -> Tags {
        let dmi = |name: &str| text(&self.root.join("sys/class/dmi/id").join(name));
        let named = PROVIDERS.iter().find(|(_, file, start)| dmi(file).starts_with(start));
        let on_xen = || text(&self.root.join("sys/hypervisor/uuid")).starts_with("ec2");
        let provider = named.map(|&(name, ..)| name).or_else(|| on_xen().then_some("aws"));
        let mut tags = Tags::new();
        tag(&mut tags, "provider", provider.unwrap_or_default());
        if dmi("sys_vendor") == "Amazon EC2" {
            tag(&mut tags, "instance_type", &dmi("product_name"));
        }
        tags
    }

    pub fn check_pid_namespace(&self) -> Option<Problem> {
        let own = fs::read_link(self.proc_dir.join("self/ns/pid")).ok()?;
        (own != Path::new(HOST_PID_NAMESPACE)).then(|| {
            Cause::ProcessesHidden.problem(
                "the agent has a PID namespace of its own, so a GPU that others hold can look \
                 unallocated; run it with `--pid=host`, or `hostPID: true` in Kubernetes",
            )
        })
    }
}

/// A small file without its line end, or nothing.
pub fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim().to_owned()
}

/// The names in a folder, each with its path.
pub fn entries(dir: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

/// Adds a tag that has a value, unless there is one already or the server would refuse it.
pub fn tag(tags: &mut Tags, key: &str, value: &str) {
    if !value.is_empty() && tags.len() < limits::TAGS {
        tags.entry(limits::fitted(key)).or_insert_with(|| limits::fitted(value));
    }
}
