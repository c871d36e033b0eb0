//! The flags, and what they come to.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use gpuherd_protocol::scheduling::Class;

use crate::link::LinkFlags;

#[derive(Args)]
pub struct RunFlags {
    /// Schedule the GPU pods of these namespaces, each with the team and the class of pods that name
    /// none. Without it, nothing is written
    #[arg(
        long,
        env = "GPUHERD_MANAGE",
        value_name = "NAMESPACE[=TEAM][:CLASS]",
        value_delimiter = ','
    )]
    manage: Vec<String>,
    /// The resource that is a whole GPU
    #[arg(
        long,
        env = "GPUHERD_GPU_RESOURCE",
        value_name = "NAME",
        default_value = "nvidia.com/gpu"
    )]
    gpu_resource: String,
    /// The node labels that give topology
    #[arg(
        long,
        env = "GPUHERD_TOPOLOGY_LABELS",
        value_name = "LEVEL=LABEL",
        value_delimiter = ',',
        default_value = "rack=gpuherd.io/rack,block=gpuherd.io/block,zone=topology.kubernetes.io/zone"
    )]
    topology_labels: Vec<String>,
    /// Roll back a gang that is not all running, or a pod that has no node, this long after admission
    #[arg(long, env = "GPUHERD_START_SECONDS", value_name = "SECONDS", default_value_t = 600,
          value_parser = clap::value_parser!(u32).range(1..))]
    start_seconds: u32,
    /// Between reports
    #[arg(long, env = "GPUHERD_INTERVAL_SECONDS", value_name = "SECONDS", default_value_t = 2,
          value_parser = clap::value_parser!(u32).range(1..=60))]
    interval_seconds: u32,
    /// The Lease, in the connector's own namespace, by which replicas that manage choose a leader
    #[arg(long, env = "GPUHERD_LEASE", value_name = "NAME", default_value = "gpuherd-connector")]
    pub lease: String,
    /// Serve the admission webhook here, over HTTPS
    #[arg(
        long,
        env = "GPUHERD_WEBHOOK_LISTEN",
        value_name = "ADDRESS:PORT",
        requires = "webhook_tls_dir"
    )]
    pub webhook_listen: Option<SocketAddr>,
    /// The folder with the webhook's tls.crt and tls.key
    #[arg(long, env = "GPUHERD_WEBHOOK_TLS_DIR", value_name = "DIR")]
    pub webhook_tls_dir: Option<PathBuf>,
    #[command(flatten)]
    pub link: LinkFlags,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// By namespace.
    pub managed: BTreeMap<String, Defaults>,
    pub gpu_resource: String,
    /// Pairs of a level and its label.
    pub topology_labels: Vec<(String, String)>,
    pub start_seconds: u32,
    pub interval_seconds: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Defaults {
    pub team: Option<String>,
    pub class: Option<Class>,
}

impl RunFlags {
    /// `home` is the connector's own namespace.
    pub fn settings(&self, home: Option<&str>) -> Result<Settings> {
        let managed = self.manage.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        let level = |text: &String| match text.split_once('=') {
            Some((level @ ("rack" | "block" | "zone"), label)) => Ok((level.into(), label.into())),
            _ => bail!("--topology-labels: {text:?} is not rack=LABEL, block=LABEL or zone=LABEL"),
        };
        Ok(Settings {
            managed: managed.map(|text| managed_namespace(text, home)).collect::<Result<_>>()?,
            gpu_resource: self.gpu_resource.clone(),
            topology_labels: self.topology_labels.iter().map(level).collect::<Result<_>>()?,
            start_seconds: self.start_seconds,
            interval_seconds: self.interval_seconds,
        })
    }
}

fn managed_namespace(text: &str, home: Option<&str>) -> Result<(String, Defaults)> {
    let (rest, class) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
    let (name, team) = rest.split_once('=').map_or((rest, None), |(a, b)| (a, Some(b)));
    ensure!(is_label_value(name), "--manage: {name:?} is not a namespace's name");
    ensure!(
        !name.starts_with("kube-") && !name.starts_with("openshift-") && Some(name) != home,
        "--manage: {name} is a system namespace or the connector's own, whose pods must never wait for gpuherd"
    );
    ensure!(
        team.is_none_or(is_label_value),
        "--manage: the team in {text:?} cannot be a label's value; give the namespace a team rule instead"
    );
    let class = match class.map(Class::named) {
        Some(None) => bail!("--manage: the class in {text:?} is not auto, reserved or elastic"),
        class => class.flatten(),
    };
    Ok((name.to_owned(), Defaults { team: team.map(str::to_owned), class }))
}

fn is_label_value(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_may_have_defaults_and_is_never_a_system_one() {
        let read = |text| managed_namespace(text, Some("gpuherd")).map_err(|why| why.to_string());
        let defaults = Defaults { team: Some("vision".into()), class: Some(Class::Elastic) };
        assert_eq!(read("ml=vision:elastic"), Ok(("ml".into(), defaults)));
        assert_eq!(read("ml"), Ok(("ml".into(), Defaults::default())));
        for (text, word) in [
            ("kube-system", "system"),
            ("gpuherd", "own"),
            ("ml:spot", "class"),
            ("ml=a b", "team"),
        ] {
            assert!(read(text).unwrap_err().contains(word), "{text}");
        }
    }
}
