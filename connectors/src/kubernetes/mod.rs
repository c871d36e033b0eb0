//! Pods wait behind a scheduling gate, are pinned and ungated on gpuherd's order, and are reclaimed by
//! eviction: `mirror` -> `survey` -> gpuherd -> `steps` -> `writer`.

mod constraints;
mod gang;
mod kueue;
mod leader;
mod memory;
mod mirror;
mod names;
mod node;
mod passes;
mod pod;
mod release;
mod resources;
mod settings;
mod steps;
mod survey;
#[cfg(test)]
mod tests;
mod webhook;
mod writer;

use std::future::pending;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Subcommand;
use kube::{Client, Config};
use tracing::info;

use self::leader::Election;
use self::passes::Connector;
use self::settings::RunFlags;
use crate::link::Link;

#[derive(Subcommand)]
pub enum Command {
    /// Report the cluster, and schedule the namespaces in --manage
    #[command(
        after_help = "Example:\n  gpuherd-connector kubernetes run --cluster east --server https://gpus.example.com --manage ml=vision"
    )]
    Run(Box<RunFlags>),
    /// Let every pod that waits for gpuherd go, and lift its cordons. It needs no gpuherd server
    #[command(after_help = "Example:\n  gpuherd-connector kubernetes release")]
    Release {
        /// The resource that is a whole GPU
        #[arg(
            long,
            env = "GPUHERD_GPU_RESOURCE",
            value_name = "NAME",
            default_value = "nvidia.com/gpu"
        )]
        gpu_resource: String,
    },
}

pub async fn execute(command: Command, stop: impl Future<Output = Result<()>>) -> Result<()> {
    match command {
        Command::Run(flags) => run(*flags, stop).await,
        Command::Release { gpu_resource } => release::release(client().await?, gpu_resource).await,
    }
}

async fn client() -> Result<Client> {
    let mut config =
        Config::infer().await.context("cannot find a cluster; set KUBECONFIG, or run in a pod")?;
    // A disruption budget refuses with 429, which must not be retried. Each pass is a retry anyway.
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

async fn run(flags: RunFlags, stop: impl Future<Output = Result<()>>) -> Result<()> {
    let client = client().await?;
    let is_in_a_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let settings = Arc::new(flags.settings(is_in_a_pod.then(|| client.default_namespace()))?);
    let mut connector =
        Connector::new(client.clone(), Arc::clone(&settings), Link::new(flags.link)?);
    // Even a lease is a write.
    let election = (!settings.managed.is_empty()).then(|| Election::new(client, flags.lease));
    match election {
        Some(_) => {
            info!("managing {}", Vec::from_iter(settings.managed.keys().cloned()).join(", "))
        }
        None => info!("observing, and writing nothing"),
    }
    let webhook = async {
        match flags.webhook_listen.zip(flags.webhook_tls_dir) {
            Some((address, dir)) => webhook::serve(address, &dir, settings).await,
            None => pending().await,
        }
    };
    let standing = async {
        match &election {
            Some(election) => election.stand().await,
            None => pending().await,
        }
    };
    let outcome = tokio::select! {
        () = connector.forever(|| election.as_ref().is_none_or(Election::leads)) => Ok(()),
        () = standing => Ok(()),
        outcome = webhook => outcome,
        outcome = stop => outcome,
    };
    if let Some(election) = &election {
        election.resign().await;
    }
    outcome
}
