//! The way out: lets every gated pod go, and lifts gpuherd's cordons. It needs no gpuherd server.

use std::fmt::Debug;

use anyhow::{Context, Result, bail};
use kube::api::ListParams;
use kube::{Api, Client};
use serde::de::DeserializeOwned;

use super::mirror::Mirror;
use super::node::Node;
use super::pod::Pod;
use super::settings::Settings;
use super::writer::Writer;

/// An object that changed under a write is tried again.
const ROUNDS: usize = 5;

pub async fn release(client: Client, gpu_resource: String) -> Result<()> {
    let settings = &Settings { gpu_resource, ..Settings::default() };
    let writer = Writer { client: &client, settings, pods: &Mirror::new(), nodes: &Mirror::new() };
    let (mut released, mut failure) = (0, None);
    for _ in 0..ROUNDS {
        let pending = ListParams::default().fields("status.phase=Pending");
        let gated = |pod| Pod::new(pod, settings).filter(Pod::is_gated);
        let pods =
            list(Api::all(client.clone()), pending, gated).await.context("cannot list pods")?;
        let cordoned =
            |node| Node::new(node, &settings.gpu_resource).filter(|own| own.cordon.is_some());
        let nodes = list(Api::all(client.clone()), ListParams::default(), cordoned)
            .await
            .context("cannot list nodes")?;
        if pods.is_empty() && nodes.is_empty() {
            println!(
                "Pods released: {released}. None waits for gpuherd, and no node has its taint."
            );
            return Ok(());
        }
        for node in &nodes {
            failure = writer.cordon(node, None).await.err().or(failure);
        }
        for pod in &pods {
            match writer.ungate(pod).await {
                Ok(is_released) => released += usize::from(is_released),
                Err(error) => failure = Some(error),
            }
        }
    }
    match failure {
        Some(error) => Err(error.context(format!("released {released} pods, but not all"))),
        None => bail!("released {released} pods, but more keep coming; stop the connector first"),
    }
}

async fn list<K, T>(
    api: Api<K>,
    parameters: ListParams,
    keep: impl Fn(K) -> Option<T>,
) -> Result<Vec<T>>
where
    K: Clone + DeserializeOwned + Debug,
{
    let (mut kept, mut parameters) = (Vec::new(), parameters.limit(250));
    loop {
        let page = api.list(&parameters).await?;
        kept.extend(page.items.into_iter().filter_map(&keep));
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok(kept);
        }
    }
}
