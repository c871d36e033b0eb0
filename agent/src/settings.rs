//! Settings from flags, then the environment, then the config file.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Parser, Subcommand};
use gpuherd_client::{Connection, Trust, checked_token, read_text, server_url};
use gpuherd_protocol::{Host, Tags, limits};
use serde::Deserialize;

use crate::host;

const DEFAULT_CONFIG: &str = "/etc/gpuherd/agent.toml";
/// About two weeks of an eight-GPU host at 10 s, and more than a day at 1 s.
const DEFAULT_SPOOL_MIB: u32 = 512;

/// Reads this host's NVIDIA GPUs and pushes their telemetry to a gpuherd server.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Sample and push until stopped
    #[command(after_help = "Example:\n  GPUHERD_TOKEN=... gpuherd-agent run \
                            --server https://gpuherd.example.com --tag cluster=east")]
    Run(RunFlags),
    /// Print one batch as JSON, as it would be pushed; needs no server
    #[command(after_help = "Example:\n  gpuherd-agent once --interval-seconds 10")]
    Once(SamplingFlags),
}

#[derive(Args)]
pub struct SamplingFlags {
    /// TOML config file [default: /etc/gpuherd/agent.toml, if it exists]
    #[arg(long, env = "GPUHERD_AGENT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Tag this host; repeat for more. GPUHERD_TAGS takes a list with commas
    #[arg(long = "tag", value_name = "KEY=VALUE")]
    tags: Vec<String>,
    /// Length of a sample, 1 to 300 [default: 10 for run, 1 for once]
    #[arg(long, env = "GPUHERD_INTERVAL_SECONDS", value_name = "SECONDS")]
    interval_seconds: Option<u32>,
    /// Name to show [default: the host name]
    #[arg(long, env = "GPUHERD_HOST_NAME", value_name = "NAME")]
    host_name: Option<String>,
    /// Identity of this host [default: a hash of the machine id and the name]
    #[arg(long, env = "GPUHERD_HOST_ID", value_name = "ID")]
    host_id: Option<String>,
    /// NVIDIA's management library [default: libnvidia-ml.so.1]
    #[arg(long, env = "GPUHERD_NVML_LIBRARY", value_name = "PATH")]
    nvml_library: Option<PathBuf>,
    /// Where the host's /proc is mounted [default: /proc]
    #[arg(long, env = "GPUHERD_PROC_DIR", value_name = "DIR")]
    proc_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct RunFlags {
    /// The gpuherd server
    #[arg(long, env = "GPUHERD_SERVER", value_name = "URL")]
    server: Option<String>,
    /// File with the agent token; or set GPUHERD_TOKEN
    #[arg(long, env = "GPUHERD_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust only the certificate authority in this PEM file
    #[arg(long, env = "GPUHERD_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Trust only the certificate authority with this SHA-256 fingerprint
    #[arg(long, env = "GPUHERD_CA_FINGERPRINT", value_name = "HEX")]
    ca_fingerprint: Option<String>,
    /// Allow plain HTTP beyond loopback, where anyone on the path can read the token
    #[arg(long, env = "GPUHERD_ALLOW_HTTP", value_parser = clap::builder::BoolishValueParser::new())]
    allow_http: bool,
    /// Where samples wait for the server [default: /var/lib/gpuherd-agent for root, else
    /// ~/.local/state/gpuherd-agent]
    #[arg(long, env = "GPUHERD_SPOOL_DIR", value_name = "DIR")]
    spool_dir: Option<PathBuf>,
    /// Disk that the spool may use; beyond it the oldest samples go [default: 512]
    #[arg(long, env = "GPUHERD_SPOOL_MAX_MIB", value_name = "MIB")]
    spool_max_mib: Option<u32>,
    #[command(flatten)]
    sampling: SamplingFlags,
}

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
    interval_seconds: Option<u32>,
    host_name: Option<String>,
    host_id: Option<String>,
    nvml_library: Option<PathBuf>,
    proc_dir: Option<PathBuf>,
    tags: Tags,
}

pub struct Sampling {
    pub host: Host,
    pub interval_seconds: u32,
    pub nvml_library: PathBuf,
    pub proc_dir: PathBuf,
}

pub struct Delivery {
    pub connection: Connection,
    pub spool_dir: PathBuf,
    pub spool_max_bytes: u64,
}

impl SamplingFlags {
    pub fn resolve(self) -> Result<Sampling> {
        // The file's interval is meant for `run`; nobody wants to wait that long for `once`.
        let file = ConfigFile { interval_seconds: Some(1), ..self.config_file()? };
        self.over(&file)
    }

    fn config_file(&self) -> Result<ConfigFile> {
        let default = Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.exists());
        let Some(path) = self.config.as_deref().or(default) else {
            return Ok(ConfigFile::default());
        };
        toml::from_str(&read_text(path)?).with_context(|| format!("in {}", path.display()))
    }

    fn over(self, file: &ConfigFile) -> Result<Sampling> {
        let interval_seconds = self.interval_seconds.or(file.interval_seconds).unwrap_or(10);
        ensure!(
            limits::INTERVAL_SECONDS.contains(&interval_seconds),
            "the interval is {interval_seconds} s; use 1 to 300"
        );
        let name = self.host_name.or(file.host_name.clone()).map_or_else(host::name, Ok)?;
        let id = self.host_id.or(file.host_id.clone()).unwrap_or_else(|| host::id(&name));
        check_text("the host name", &name)?;
        check_text("the host id", &id)?;
        let from_env = env::var("GPUHERD_TAGS").unwrap_or_default();
        let tags = merge_tags(file.tags.clone(), &from_env, &self.tags)?;
        let agent_version = Some(env!("CARGO_PKG_VERSION").to_owned());
        let nvml_library = self.nvml_library.or(file.nvml_library.clone());
        Ok(Sampling {
            host: Host { id, name, tags, agent_version, ..Host::default() },
            interval_seconds,
            nvml_library: nvml_library.unwrap_or_else(|| "libnvidia-ml.so.1".into()),
            proc_dir: self.proc_dir.or(file.proc_dir.clone()).unwrap_or_else(|| "/proc".into()),
        })
    }
}

impl RunFlags {
    pub fn resolve(self) -> Result<(Sampling, Delivery)> {
        let file = self.sampling.config_file()?;
        let sampling = self.sampling.over(&file)?;
        let server = self.server.or(file.server).context("no server; pass --server URL")?;
        let server = server_url(&server, self.allow_http || file.allow_http)?;
        let token = match (self.token_file, env::var("GPUHERD_TOKEN"), file.token_file) {
            (None, Ok(token), _) => token,
            (Some(path), ..) | (.., Some(path)) => read_text(&path)?,
            _ => bail!("no token; set GPUHERD_TOKEN or pass --token-file FILE"),
        };
        let token = checked_token(&token)?;
        let trust = match (self.ca_file, self.ca_fingerprint) {
            (None, None) => Trust::new(file.ca_file, file.ca_fingerprint),
            (path, fingerprint) => Trust::new(path, fingerprint),
        }?;
        let spool_dir = self.spool_dir.or(file.spool_dir).map_or_else(default_spool_dir, Ok)?;
        let spool_max_mib = self.spool_max_mib.or(file.spool_max_mib).unwrap_or(DEFAULT_SPOOL_MIB);
        ensure!(spool_max_mib > 0, "the spool's size is 0; give it at least 1 MiB");
        let spool_max_bytes = u64::from(spool_max_mib) << 20;
        let connection = Connection { server, token, trust };
        Ok((sampling, Delivery { connection, spool_dir, spool_max_bytes }))
    }
}

fn default_spool_dir() -> Result<PathBuf> {
    let base = if nix::unistd::geteuid().is_root() {
        Some("/var/lib".into())
    } else {
        let home = || env::home_dir().map(|home| home.join(".local/state"));
        env::var_os("XDG_STATE_HOME").map(PathBuf::from).or_else(home)
    };
    Ok(base.context("no home directory; pass --spool-dir DIR")?.join("gpuherd-agent"))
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
