//! Names of Docker's and Podman's containers, from their files. The daemon's socket would know too,
//! but whoever may use it is as good as root.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use gpuherd_protocol::{Cause, Problem, Tags, Workload, limits};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::labels::{ChosenLabels, Labels};
use super::process::Process;
use crate::host;

const PODMAN_LIST: &str = "containers/storage/overlay-containers/containers.json";
const FILE_BYTES: u64 = 4 << 20;

/// The same file has the container's environment, which is skipped.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerContainer {
    name: String,
    config: DockerConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerConfig {
    image: Option<String>,
    labels: Option<Labels>,
}

#[derive(Deserialize)]
struct DockerDaemon {
    #[serde(rename = "data-root")]
    data_root: PathBuf,
}

#[derive(Deserialize)]
struct PodmanContainer {
    id: String,
    #[serde(default)]
    names: Vec<String>,
}

pub struct Containers {
    root: PathBuf,
    labels: ChosenLabels,
    /// By id, each with whether its name was found.
    known: HashMap<String, (Workload, bool)>,
}

impl Containers {
    pub fn new(root: &Path, labels: &ChosenLabels) -> Self {
        Self { root: root.to_owned(), labels: labels.clone(), known: HashMap::new() }
    }

    pub fn keep_only(&mut self, is_running: impl Fn(&str) -> bool) {
        self.known.retain(|id, _| is_running(id));
    }

    pub fn workload(&mut self, id: &str, process: &Process) -> Workload {
        if !self.known.contains_key(id) {
            let mut tags = Tags::new();
            let name = self.in_docker(id, &mut tags).or_else(|| self.in_podman(id, process));
            let name = name.filter(|name| !name.is_empty());
            // Most containers run as root, whoever started them.
            let user = process.user.as_ref().map(|user| &*user.name).filter(|&name| name != "root");
            host::tag(&mut tags, "user", user.unwrap_or_default());
            let short_id = &id[..12];
            let workload = Workload {
                id: format!("container-{short_id}"),
                kind: "container".to_owned(),
                name: limits::fitted(name.as_deref().unwrap_or(short_id)),
                tags,
            };
            self.known.insert(id.to_owned(), (workload, name.is_some()));
        }
        self.known[id].0.clone()
    }

    pub fn problem(&self) -> Option<Problem> {
        self.known.values().any(|(_, is_named)| !is_named).then(|| {
            Cause::ContainersUnnamed.problem(
                "a container shows by its id, without its name or labels; run the agent as root, \
                 with /var/lib/docker or /var/lib/containers in reach",
            )
        })
    }

    fn in_docker(&self, id: &str, tags: &mut Tags) -> Option<String> {
        let daemon = read::<DockerDaemon>(&self.root.join("etc/docker/daemon.json"));
        let data =
            self.on_host(&daemon.map_or("/var/lib/docker".into(), |daemon| daemon.data_root));
        let found: DockerContainer =
            read(&data.join("containers").join(id).join("config.v2.json"))?;
        self.labels.add(&found.config.labels.unwrap_or_default(), tags);
        host::tag(tags, "image", &found.config.image.unwrap_or_default());
        Some(found.name.trim_start_matches('/').to_owned())
    }

    fn in_podman(&self, id: &str, process: &Process) -> Option<String> {
        let rootless =
            process.user.as_ref().and_then(|user| Some(user.home.as_ref()?.join(".local/share")));
        let lists = [PathBuf::from("/var/lib")].into_iter().chain(rootless);
        let lists = lists
            .filter_map(|dir| read::<Vec<PodmanContainer>>(&self.on_host(&dir).join(PODMAN_LIST)));
        lists.flatten().find(|container| container.id == id)?.names.into_iter().next()
    }

    fn on_host(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }
}

/// A user's own folder can hold anything, and opening a pipe would never return.
fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    use std::os::unix::fs::OpenOptionsExt;
    let flags = nix::fcntl::OFlag::O_NONBLOCK | nix::fcntl::OFlag::O_NOFOLLOW;
    let file = File::options().read(true).custom_flags(flags.bits()).open(path).ok()?;
    serde_json::from_reader(BufReader::new(file.take(FILE_BYTES))).ok()
}
