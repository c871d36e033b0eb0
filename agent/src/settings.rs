//! Settings from flags, then the environment, then the config file.

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gpuherd_client::{Connection, Trust, checked_token, read_text, server_url};
use gpuherd_protocol::{Host, Tags, limits};
use reqwest::Url;
use serde::Deserialize;

use crate::cli::{FolderFlags, RunFlags, SamplingFlags, Source};
use crate::holders::{AttributionSettings, ChosenLabels, KUBELET_SOCKET, KubernetesSettings};
use crate::host::{self, HostFiles};
use crate::state::State;

const DEFAULT_CONFIG: &str = "/etc/gpuherd/agent.toml";
/// About two weeks of an eight-GPU host at 10 s, and more than a day at 1 s.
const DEFAULT_SPOOL_MIB: u32 = 512;
const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigFile {
    server: Option<String>,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    ca_fingerprint: Option<String>,
    allow_http: bool,
    spool_dir: Option<PathBuf>,
    spool_max_mib: Option<u32>,
    metrics_listen: Option<SocketAddr>,
    interval_seconds: Option<u32>,
    host_name: Option<String>,
    host_id: Option<String>,
    ephemeral: bool,
    nvml_library: Option<PathBuf>,
    dcgm_url: Option<String>,
    without: Vec<Source>,
    host_root: Option<PathBuf>,
    proc_dir: Option<PathBuf>,
    node_name: Option<String>,
    labels: Vec<String>,
    ignore_processes: Vec<String>,
    kubelet_socket: Option<PathBuf>,
    gpu_resources: Vec<String>,
    kube_api: Option<String>,
    kube_credentials_dir: Option<PathBuf>,
    scontrol: Option<PathBuf>,
    tags: Tags,
}

pub struct Sampling {
    pub host: Host,
    pub detected_tags: Tags,
    pub interval_seconds: u32,
    pub files: HostFiles,
    pub spool_dir: PathBuf,
    pub state: State,
    /// `None` where it is switched off.
    pub nvml_library: Option<PathBuf>,
    pub dcgm_url: Option<Url>,
    pub reads_kernel_log: bool,
    pub attribution: AttributionSettings,
}

pub struct Delivery {
    pub connection: Connection,
    pub spool_max_bytes: u64,
    pub metrics_address: Option<SocketAddr>,
}

fn config_file(flags: &FolderFlags) -> Result<ConfigFile> {
    let default = Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.exists());
    let Some(path) = flags.config.as_deref().or(default) else { return Ok(ConfigFile::default()) };
    toml::from_str(&read_text(path)?).with_context(|| format!("in {}", path.display()))
}

pub fn spool_dir(flags: &FolderFlags) -> Result<PathBuf> {
    let given = flags.spool_dir.clone().or(config_file(flags)?.spool_dir);
    Ok(given.unwrap_or_else(default_spool_dir))
}

/// The file's interval is meant for `run`; nobody wants to wait that long for one batch.
pub fn for_one_batch(flags: &SamplingFlags) -> Result<Sampling> {
    let interval_seconds = flags.interval_seconds.unwrap_or(1);
    Ok(Sampling { interval_seconds, ..sampling(flags, State::reading)? })
}

pub fn sampling(flags: &SamplingFlags, open_state: fn(&Path) -> State) -> Result<Sampling> {
    let (file, spool_dir) = (config_file(&flags.folder)?, spool_dir(&flags.folder)?);
    let interval_seconds = either(&flags.interval_seconds, &file.interval_seconds).unwrap_or(10);
    ensure!(
        limits::INTERVAL_SECONDS.contains(&interval_seconds),
        "the interval is {interval_seconds} s; use 1 to 300"
    );
    let root = either(&flags.host_root, &file.host_root).unwrap_or_else(|| "/".into());
    ensure!(root.is_dir(), "the host's root {} is no folder; correct --host-root", root.display());
    let proc_dir = either(&flags.proc_dir, &file.proc_dir).unwrap_or_else(|| root.join("proc"));
    let (files, state) = (HostFiles { root, proc_dir }, open_state(&spool_dir));

    let node_name = either(&flags.node_name, &file.node_name).map_or_else(host::name, Ok)?;
    let name = either(&flags.host_name, &file.host_name).unwrap_or_else(|| node_name.clone());
    check_text("the host name", &name)?;
    let id = either(&flags.host_id, &file.host_id)
        .unwrap_or_else(|| host::id(&name, &files.root, &state));
    check_text("the host id", &id)?;
    let host = Host {
        id,
        name,
        tags: merge_tags(
            file.tags.clone(),
            &env::var("GPUHERD_TAGS").unwrap_or_default(),
            &flags.tags,
        )?,
        agent_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        ephemeral: flags.ephemeral || file.ephemeral,
        ..Host::default()
    };

    let uses = |source| !listed(&flags.without, &file.without).contains(&source);
    let dcgm_url = either(&flags.dcgm_url, &file.dcgm_url).as_deref().map(dcgm_url).transpose()?;
    ensure!(
        uses(Source::Nvml) || dcgm_url.is_some(),
        "without nvml there is no source; pass --dcgm-url URL"
    );
    let library = either(&flags.nvml_library, &file.nvml_library)
        .unwrap_or_else(|| "libnvidia-ml.so.1".into());
    let scontrol = either(&flags.scontrol, &file.scontrol).unwrap_or_else(|| "scontrol".into());
    let attribution = AttributionSettings {
        kubernetes: uses(Source::Kubernetes)
            .then(|| kubernetes(flags, &file, &files.root))
            .transpose()?,
        scontrol: uses(Source::Slurm).then_some(scontrol),
        node_name,
        labels: ChosenLabels::parse(&listed(&flags.labels, &file.labels))?,
        ignored_processes: listed(&flags.ignore_processes, &file.ignore_processes),
    };
    Ok(Sampling {
        host,
        detected_tags: files.provider_tags(),
        interval_seconds,
        files,
        spool_dir,
        state,
        nvml_library: uses(Source::Nvml).then_some(library),
        dcgm_url,
        reads_kernel_log: uses(Source::KernelLog),
        attribution,
    })
}

fn kubernetes(flags: &SamplingFlags, file: &ConfigFile, root: &Path) -> Result<KubernetesSettings> {
    let in_pod = || {
        let (host, port) =
            (env::var("KUBERNETES_SERVICE_HOST").ok()?, env::var("KUBERNETES_SERVICE_PORT").ok()?);
        Some(if host.contains(':') {
            format!("https://[{host}]:{port}")
        } else {
            format!("https://{host}:{port}")
        })
    };
    let https = |text: String| {
        let url = Url::parse(&text).ok().filter(|url| url.scheme() == "https");
        url.with_context(|| format!("the API server {text:?} is not like https://HOST:PORT"))
    };
    let credentials_dir = either(&flags.kube_credentials_dir, &file.kube_credentials_dir);
    Ok(KubernetesSettings {
        socket: either(&flags.kubelet_socket, &file.kubelet_socket)
            .unwrap_or_else(|| root.join(KUBELET_SOCKET)),
        resources: listed(&flags.gpu_resources, &file.gpu_resources),
        api_server: either(&flags.kube_api, &file.kube_api)
            .or_else(in_pod)
            .map(https)
            .transpose()?,
        credentials_dir: credentials_dir.unwrap_or_else(|| SERVICE_ACCOUNT_DIR.into()),
    })
}

pub fn delivery(flags: &RunFlags) -> Result<Delivery> {
    let file = config_file(&flags.sampling.folder)?;
    let server = either(&flags.server, &file.server).context("no server; pass --server URL")?;
    let server = server_url(&server, flags.allow_http || file.allow_http)?;
    let token = match (&flags.token_file, env::var("GPUHERD_TOKEN"), &file.token_file) {
        (None, Ok(token), _) => token,
        (Some(path), ..) | (.., Some(path)) => read_text(path)?,
        _ => bail!("no token; set GPUHERD_TOKEN or pass --token-file FILE"),
    };
    let token = checked_token(&token)?;
    let trust = match (flags.ca_file.clone(), flags.ca_fingerprint.clone()) {
        (None, None) => Trust::new(file.ca_file, file.ca_fingerprint),
        (path, fingerprint) => Trust::new(path, fingerprint),
    }?;
    let spool_max_mib = flags.spool_max_mib.or(file.spool_max_mib).unwrap_or(DEFAULT_SPOOL_MIB);
    ensure!(spool_max_mib > 0, "the spool's size is 0; give it at least 1 MiB");
    Ok(Delivery {
        connection: Connection { server, token, trust },
        spool_max_bytes: u64::from(spool_max_mib) << 20,
        metrics_address: flags.metrics_listen.or(file.metrics_listen),
    })
}

fn either<T: Clone>(flag: &Option<T>, in_file: &Option<T>) -> Option<T> {
    flag.as_ref().or(in_file.as_ref()).cloned()
}

fn listed<T: Clone>(flags: &[T], in_file: &[T]) -> Vec<T> {
    if flags.is_empty() { in_file } else { flags }.to_vec()
}

/// The exporter's bare address will do.
fn dcgm_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.context("--dcgm-url is not like http://localhost:9400/metrics")?;
    if url.path() == "/" {
        url.set_path("metrics");
    }
    Ok(url)
}

fn default_spool_dir() -> PathBuf {
    let home = || env::home_dir().map(|home| home.join(".local/state"));
    let own = env::var_os("XDG_STATE_HOME").map(PathBuf::from).or_else(home);
    let base = own.filter(|_| !nix::unistd::geteuid().is_root());
    base.unwrap_or_else(|| "/var/lib".into()).join("gpuherd-agent")
}

fn merge_tags(mut tags: Tags, from_env: &str, from_flags: &[String]) -> Result<Tags> {
    let from_env = from_env.split(',').filter(|tag| !tag.trim().is_empty());
    for tag in from_env.chain(from_flags.iter().map(String::as_str)) {
        // The API's filters write `key:value`, so people will try that here too.
        let (key, value) = (tag.split_once('=').or_else(|| tag.split_once(':')))
            .with_context(|| format!("the tag {tag:?} has no value; write KEY=VALUE"))?;
        tags.insert(key.trim().to_owned(), value.trim().to_owned());
    }
    ensure!(tags.len() <= limits::TAGS, "{} tags; use at most {}", tags.len(), limits::TAGS);
    for (key, value) in &tags {
        check_text("a tag's key", key)?;
        check_text(&format!("the tag {key}"), value)?;
    }
    Ok(tags)
}

/// The server would refuse every batch, so it is better not to start.
fn check_text(what: &str, text: &str) -> Result<()> {
    ensure!(
        (1..=limits::TEXT_BYTES).contains(&text.len()) && !text.contains('\0'),
        "{what} must be text of 1 to {} bytes",
        limits::TEXT_BYTES
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_beat_the_environment_which_beats_the_file() {
        let file = ["a", "b", "c"].map(|key| (key.to_owned(), "file".to_owned())).into();
        let tags = merge_tags(file, "b=env, c:env,", &["c=flag, with=more".into()]).unwrap();
        assert_eq!(Vec::from_iter(tags.values()), ["file", "env", "flag, with=more"]);
    }

    #[test]
    fn a_tag_needs_a_key_and_a_value() {
        for tag in ["east", "=east", "cluster="] {
            assert!(merge_tags(Tags::new(), "", &[tag.into()]).is_err(), "{tag}");
        }
    }
}
