//! The loop, and the watches that feed it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use chrono::Utc;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use tokio::time::{sleep, timeout};

use super::kueue::{self, Workload};
use super::memory::Memory;
use super::mirror::{Mirror, Versioned};
use super::node::Node;
use super::pod::Pod;
use super::settings::Settings;
use super::steps::{self, Step};
use super::survey::{Scene, survey};
use super::writer::Writer;
use crate::link::{Link, Trouble};

const WRITES_AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(30);
const LOOK_FOR_KUEUE: Duration = Duration::from_secs(60);

pub struct Connector {
    client: Client,
    settings: Arc<Settings>,
    link: Link,
    pods: Mirror<Pod>,
    nodes: Mirror<Node>,
    workloads: Mirror<Workload>,
    /// Nothing is decided on these, so no pass waits for them to be listed.
    last_workloads: Vec<Arc<Workload>>,
    memory: Memory,
}

impl Connector {
    pub fn new(client: Client, settings: Arc<Settings>, link: Link) -> Self {
        let (pods, nodes, workloads) = (Mirror::new(), Mirror::new(), Mirror::new());
        Self {
            client,
            settings,
            link,
            pods,
            nodes,
            workloads,
            last_workloads: Vec::new(),
            memory: Memory::default(),
        }
    }

    /// A replica that does not lead keeps its copies warm, and does nothing else.
    pub async fn forever(&mut self, leads: impl Fn() -> bool) {
        self.start_watches();
        let (mut trouble, interval) =
            (Trouble::default(), Duration::from_secs(self.settings.interval_seconds.into()));
        loop {
            let began = Instant::now();
            let admitted =
                if leads() { trouble.note("a pass", self.pass(&leads).await) } else { None };
            if admitted.is_none_or(|count| count < WRITES_AT_ONCE) {
                sleep(interval.saturating_sub(began.elapsed())).await;
            }
        }
    }

    fn start_watches(&self) {
        let (client, settings) = (self.client.clone(), Arc::clone(&self.settings));
        let cut_down = move |pod| Pod::new(pod, &settings);
        tokio::spawn(self.pods.clone().follow("watching pods", Api::all(client.clone()), cut_down));
        let resource = self.settings.gpu_resource.clone();
        let cut_down = move |node| Node::new(node, &resource);
        tokio::spawn(self.nodes.clone().follow(
            "watching nodes",
            Api::all(client.clone()),
            cut_down,
        ));
        let (workloads, resource) = (self.workloads.clone(), self.settings.gpu_resource.clone());
        tokio::spawn(async move {
            let kind = loop {
                match kueue::resource(&client).await {
                    Ok(Some(kind)) => break kind,
                    _ => sleep(LOOK_FOR_KUEUE).await,
                }
            };
            let cut_down = |object| Workload::new(object, &resource);
            workloads
                .follow("watching Kueue's workloads", Api::all_with(client, &kind), cut_down)
                .await;
        });
    }

    /// Returns how many pods it admitted.
    async fn pass(&mut self, leads: &impl Fn() -> bool) -> Result<usize> {
        // This also shows that the API server answers, so that no stale copy is reported as the truth.
        let namespaces = Api::<Namespace>::all(self.client.clone());
        let system = timeout(PATIENCE, namespaces.get("kube-system"))
            .await
            .context("the API server is silent")?;
        let instance = system
            .context("cannot read the namespace kube-system")?
            .metadata
            .uid
            .unwrap_or_default();
        let Some((pods, nodes)) = self.pods.snapshot().zip(self.nodes.snapshot()) else {
            return Ok(0);
        };
        self.workloads.snapshot().into_iter().for_each(|newer| self.last_workloads = newer);
        let mut scene = Scene {
            settings: &self.settings,
            nodes: nodes.iter().map(AsRef::as_ref).collect(),
            pods: pods.iter().map(AsRef::as_ref).collect(),
            workloads: self.last_workloads.iter().map(AsRef::as_ref).collect(),
            now: Utc::now().timestamp(),
        };
        scene.nodes.sort_unstable_by_key(|node| &node.name);
        scene.pods.sort_unstable_by_key(|pod| (pod.created_at, &pod.name, &pod.uid));

        let (report, gangs) = survey(&scene, &self.memory, instance);
        let holding = gangs.iter().filter(|(gang, _)| !gang.holding.is_empty());
        self.memory.forget_the_old(&holding.map(|(gang, _)| &*gang.key).collect(), scene.now);
        let Some(orders) = self.link.exchange(report).await else { return Ok(0) };
        let steps = steps::plan(&scene, &gangs, &orders, &mut self.memory);
        let admitted = steps.iter().filter(|step| matches!(step, Step::Admit { .. })).count();

        let writer = Writer {
            client: &self.client,
            settings: &self.settings,
            pods: &self.pods,
            nodes: &self.nodes,
        };
        let steps = steps.into_iter().take_while(|_| leads());
        let mut outcomes = stream::iter(steps)
            .map(|step| timeout(PATIENCE, writer.take(step)))
            .buffer_unordered(WRITES_AT_ONCE);
        let mut failure = None;
        while let Some(outcome) = outcomes.next().await {
            match outcome.context("the API server is silent").flatten() {
                Ok(learnt) => learnt
                    .into_iter()
                    .for_each(|(gang, lesson)| self.memory.learn(gang, lesson, scene.now)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(admitted), Err)
    }
}

macro_rules! versioned {
    ($($kind:ty),*) => {$(
        impl Versioned for $kind {
            fn uid(&self) -> &str {
                &self.uid
            }

            fn version(&self) -> &str {
                &self.version
            }
        }
    )*};
}

versioned!(Pod, Node, Workload);
