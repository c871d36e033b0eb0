//! The commands and their flags.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use serde::Deserialize;

/// Reads this host's NVIDIA GPUs and pushes their telemetry to a gpuherd server.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  gpuherd-agent once")]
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
    /// Check the installation and print the fix for each failure; takes the flags of run
    #[command(after_help = "Example:\n  sudo gpuherd-agent doctor")]
    Doctor(RunFlags),
    /// Make the running agent let go of the driver, for a reset, a MIG change or an upgrade
    #[command(
        after_help = "Example:\n  gpuherd-agent pause && nvidia-smi --gpu-reset; gpuherd-agent resume"
    )]
    Pause {
        /// After this long it resumes by itself
        #[arg(long, default_value_t = 3_600, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
        for_seconds: u32,
        #[command(flatten)]
        folder: FolderFlags,
    },
    /// End a pause
    #[command(after_help = "Example:\n  sudo gpuherd-agent resume")]
    Resume(FolderFlags),
    /// Make the running agent stop listing lost GPUs, once they are taken out
    #[command(after_help = "Example:\n  sudo gpuherd-agent forget")]
    Forget(FolderFlags),
    /// The agent starts this itself
    #[command(hide = true)]
    ReadNvml { library: PathBuf, host_root: PathBuf, skipped: Vec<u32> },
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    Nvml,
    KernelLog,
    Kubernetes,
    Slurm,
}

#[derive(Args)]
pub struct FolderFlags {
    /// TOML config file [default: /etc/gpuherd/agent.toml, if it exists]
    #[arg(long, env = "GPUHERD_AGENT_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where samples wait for the server, and the agent keeps its state [default:
    /// /var/lib/gpuherd-agent for root, else ~/.local/state/gpuherd-agent]
    #[arg(long, env = "GPUHERD_SPOOL_DIR", value_name = "DIR")]
    pub spool_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct SamplingFlags {
    #[command(flatten)]
    pub folder: FolderFlags,
    /// Tag this host; repeat for more. GPUHERD_TAGS takes a list with commas
    #[arg(long = "tag", value_name = "KEY=VALUE")]
    pub tags: Vec<String>,
    /// Length of a sample, 1 to 300 [default: 10 for run, 1 for once]
    #[arg(long, env = "GPUHERD_INTERVAL_SECONDS", value_name = "SECONDS")]
    pub interval_seconds: Option<u32>,
    /// Name to show [default: the node's name, else the host name]
    #[arg(long, env = "GPUHERD_HOST_NAME", value_name = "NAME")]
    pub host_name: Option<String>,
    /// Identity of this host [default: a hash of the machine id, the name and the hardware]
    #[arg(long, env = "GPUHERD_HOST_ID", value_name = "ID")]
    pub host_id: Option<String>,
    /// The host is autoscaled, so silence means that it is gone; the tag spot=true implies it
    #[arg(long, env = "GPUHERD_EPHEMERAL", value_parser = BoolishValueParser::new())]
    pub ephemeral: bool,

    /// NVIDIA's management library [default: libnvidia-ml.so.1]
    #[arg(long, env = "GPUHERD_NVML_LIBRARY", value_name = "PATH", help_heading = "Sources")]
    pub nvml_library: Option<PathBuf>,
    /// Read this dcgm-exporter too, or alone where there is no NVML
    #[arg(
        long,
        env = "GPUHERD_DCGM_URL",
        value_name = "URL",
        hide_env_values = true,
        help_heading = "Sources"
    )]
    pub dcgm_url: Option<String>,
    /// Leave these sources alone
    #[arg(
        long,
        env = "GPUHERD_WITHOUT",
        value_name = "SOURCE",
        value_delimiter = ',',
        help_heading = "Sources"
    )]
    pub without: Vec<Source>,
    /// Where the host's / is mounted, in a container [default: /]
    #[arg(long, env = "GPUHERD_HOST_ROOT", value_name = "DIR", help_heading = "Sources")]
    pub host_root: Option<PathBuf>,
    /// Where the host's /proc is mounted [default: proc under the host's root]
    #[arg(long, env = "GPUHERD_PROC_DIR", value_name = "DIR", help_heading = "Sources")]
    pub proc_dir: Option<PathBuf>,

    /// This host's name in Kubernetes or Slurm [default: the host name]
    #[arg(long, env = "GPUHERD_NODE_NAME", value_name = "NAME", help_heading = "Holders")]
    pub node_name: Option<String>,
    /// Labels of pods and containers that become tags [default: gpuherd.io/team=team, team, user, env,
    /// service, app.kubernetes.io/name=service]
    #[arg(
        long,
        env = "GPUHERD_LABELS",
        value_name = "LABEL[=TAG]",
        value_delimiter = ',',
        help_heading = "Holders"
    )]
    pub labels: Vec<String>,
    /// Names of more programs that open a GPU without holding it
    #[arg(
        long,
        env = "GPUHERD_IGNORE_PROCESSES",
        value_name = "NAME",
        value_delimiter = ',',
        help_heading = "Holders"
    )]
    pub ignore_processes: Vec<String>,
    /// The kubelet's pod-resources socket [default: var/lib/kubelet/pod-resources/kubelet.sock under
    /// the host's root]
    #[arg(long, env = "GPUHERD_KUBELET_SOCKET", value_name = "PATH", help_heading = "Holders")]
    pub kubelet_socket: Option<PathBuf>,
    /// More Kubernetes resources that are GPUs; needed only where their ids are not UUIDs
    #[arg(
        long,
        env = "GPUHERD_GPU_RESOURCES",
        value_name = "NAME",
        value_delimiter = ',',
        help_heading = "Holders"
    )]
    pub gpu_resources: Vec<String>,
    /// The Kubernetes API server [default: the pod's own]
    #[arg(long, env = "GPUHERD_KUBE_API", value_name = "URL", help_heading = "Holders")]
    pub kube_api: Option<String>,
    /// Folder with its `token` and `ca.crt` [default: the pod's service account]
    #[arg(
        long,
        env = "GPUHERD_KUBE_CREDENTIALS_DIR",
        value_name = "DIR",
        help_heading = "Holders"
    )]
    pub kube_credentials_dir: Option<PathBuf>,
    /// Slurm's scontrol [default: the one on PATH]
    #[arg(long, env = "GPUHERD_SCONTROL", value_name = "PATH", help_heading = "Holders")]
    pub scontrol: Option<PathBuf>,
}

#[derive(Args)]
pub struct RunFlags {
    /// The gpuherd server
    #[arg(long, env = "GPUHERD_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// File with the agent token; or set GPUHERD_TOKEN
    #[arg(long, env = "GPUHERD_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Trust only the certificate authority in this PEM file
    #[arg(long, env = "GPUHERD_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Trust only the certificate authority with this SHA-256 fingerprint
    #[arg(long, env = "GPUHERD_CA_FINGERPRINT", value_name = "HEX")]
    pub ca_fingerprint: Option<String>,
    /// Allow plain HTTP beyond loopback, where anyone on the path can read the token
    #[arg(long, env = "GPUHERD_ALLOW_HTTP", value_parser = BoolishValueParser::new())]
    pub allow_http: bool,
    /// Disk that the spool may use; beyond it the oldest samples go [default: 512]
    #[arg(long, env = "GPUHERD_SPOOL_MAX_MIB", value_name = "MIB")]
    pub spool_max_mib: Option<u32>,
    /// Serve the readings to Prometheus at /metrics, to anyone who can reach this address
    #[arg(long, env = "GPUHERD_METRICS_LISTEN", value_name = "ADDRESS:PORT")]
    pub metrics_listen: Option<SocketAddr>,
    #[command(flatten)]
    pub sampling: SamplingFlags,
}
