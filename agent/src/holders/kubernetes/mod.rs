//! Pods as holders. The kubelet knows their devices by name, a cgroup has only their uid, and the API
//! server joins the two. Without it, the names of the kubelet's log folders do.

mod api;
mod kubelet;

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuherd_protocol::{Cause, Problem, Tags, Workload, limits};
use reqwest::Url;

use self::api::{Api, Directory, Pod, Subject};
use self::kubelet::{Given, Kubelet};
use super::{AttributionSettings, Bookings, Claim, DeviceId, Owner, PodName};
use crate::errand::Errand;
use crate::host::{self, HostFiles};

/// Under the host's root.
pub const KUBELET_SOCKET: &str = "var/lib/kubelet/pod-resources/kubelet.sock";
const KIND: &str = "pod";
/// Its last answer stands while the kubelet restarts.
const KUBELET_MEMORY: Duration = Duration::from_secs(60);
const POD_CGROUPS: [&str; 4] =
    ["kubepods.slice", "kubepods", "memory/kubepods.slice", "memory/kubepods"];

#[derive(Clone)]
pub struct KubernetesSettings {
    pub socket: PathBuf,
    pub resources: Vec<String>,
    pub api_server: Option<Url>,
    pub credentials_dir: PathBuf,
}

pub struct Kubernetes {
    root: PathBuf,
    settings: AttributionSettings,
    /// Started when first needed, so that other hosts pay nothing.
    kubelet: Option<Errand<(), Result<Vec<Given>>>>,
    api: Option<Errand<BTreeSet<Subject>, Arc<Directory>>>,
    given: Option<(Instant, Vec<Given>)>,
    directory: Arc<Directory>,
    logged: Vec<Pod>,
}

impl Kubernetes {
    pub fn new(files: &HostFiles, settings: &AttributionSettings) -> Self {
        let (root, settings) = (files.root.clone(), settings.clone());
        Self {
            root,
            settings,
            kubelet: None,
            api: None,
            given: None,
            directory: Arc::default(),
            logged: Vec::new(),
        }
    }

    /// `None` on a host that is no node. `uids` are of the pods that have a process on a GPU.
    pub fn bookings(
        &mut self,
        uids: Vec<String>,
        hearsay: &[Claim],
        deadline: Instant,
    ) -> Option<Bookings> {
        let is_node = self.is_node() || !uids.is_empty();
        let Some(own) = self.settings.kubernetes.clone().filter(|_| is_node) else {
            return is_node.then(|| super::switched_off("Kubernetes", "kubernetes"));
        };
        let mut bookings = Bookings::default();
        match self.ask_kubelet(&own, deadline) {
            Ok((given, is_fresh)) => (self.given, bookings.is_complete) = (Some((Instant::now(), given)), is_fresh),
            Err(error) => bookings.problems.push(Cause::KubeletFailing.problem(format!(
                "cannot ask the kubelet at {} ({error:#}), so a pod that holds an unused GPU is not \
                 seen; run the agent as root with that folder mounted, or pass --kubelet-socket",
                own.socket.display()
            ))),
        }
        self.given.take_if(|(at, _)| at.elapsed() > KUBELET_MEMORY);
        let given = self.given.as_ref().map(|(_, given)| given.clone()).unwrap_or_default();

        let heard = hearsay.iter().filter_map(|claim| match &claim.owner {
            Owner::Pod(name) => Some(name),
            Owner::Job(_) => None,
        });
        let names = given.iter().map(|own| &own.pod).chain(heard).cloned().map(Subject::Named);
        let dra =
            given.iter().filter(|own| own.is_dra).map(|own| Subject::DraDevice(own.device.clone()));
        let subjects = names.chain(dra).chain(uids.into_iter().map(Subject::Uid)).collect();
        bookings.problems.extend(self.ask_api(&own, subjects, deadline));
        self.logged = self.logged_pods();

        let claim = |Given { pod, device, is_dra, share }| {
            let device = match (is_dra, self.directory.dra_uuids.get(&device)) {
                (true, Some(uuid)) => DeviceId::parse(uuid),
                (true, None) => DeviceId::of_dra(&device),
                (false, _) => DeviceId::parse(&device),
            };
            Claim { owner: Owner::Pod(pod), device, share }
        };
        bookings.claims = given.into_iter().map(claim).collect();
        Some(bookings)
    }

    pub fn node_tags(&self) -> Tags {
        self.directory.node_tags.clone()
    }

    pub fn named(&self, name: &PodName) -> Workload {
        let unlisted =
            || workload(&bare(name.clone(), format!("{}/{}", name.namespace, name.name)));
        self.pods().find(|pod| pod.name == *name).map_or_else(unlisted, workload)
    }

    pub fn with_uid(&self, uid: &str) -> Workload {
        let name = PodName { namespace: String::new(), name: format!("pod {uid}") };
        let unlisted = || workload(&bare(name, uid.to_owned()));
        self.pods().find(|pod| pod.uid == uid).map_or_else(unlisted, workload)
    }

    fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.directory.pods.iter().chain(&self.logged)
    }

    /// Any user can see the cgroups, so a socket that is out of reach is noticed too.
    fn is_node(&self) -> bool {
        let (default, own) = (self.root.join(KUBELET_SOCKET), self.settings.kubernetes.as_ref());
        let has_socket = match own.map_or(&default, |own| &own.socket).metadata() {
            Ok(_) => true,
            Err(error) => error.kind() == ErrorKind::PermissionDenied,
        };
        has_socket
            || own.is_some_and(|own| own.api_server.is_some() || own.socket != default)
            || POD_CGROUPS.iter().any(|name| self.root.join("sys/fs/cgroup").join(name).exists())
    }

    /// Also says whether the answer is to this question.
    fn ask_kubelet(
        &mut self,
        own: &KubernetesSettings,
        deadline: Instant,
    ) -> Result<(Vec<Given>, bool)> {
        let errand = match &mut self.kubelet {
            Some(errand) => errand,
            None => {
                let kubelet = Kubelet::new(&own.socket, &own.resources)?;
                self.kubelet.insert(Errand::new(move |()| kubelet.list()))
            }
        };
        errand.send(());
        let fresh = errand.wait(deadline);
        let is_fresh = fresh.is_some();
        Ok((fresh.or_else(|| errand.late()).context("it did not answer in time")??, is_fresh))
    }

    fn ask_api(
        &mut self,
        own: &KubernetesSettings,
        subjects: BTreeSet<Subject>,
        deadline: Instant,
    ) -> Option<Problem> {
        let Some(server) = &own.api_server else {
            return Some(Cause::KubeApiFailing.problem(
                "the agent knows no API server, so pods have no labels or owners and the host has no \
                 region; run it in a pod, or pass --kube-api and --kube-credentials-dir",
            ));
        };
        let errand = self.api.get_or_insert_with(|| {
            let AttributionSettings { node_name, labels, .. } = self.settings.clone();
            let mut api = Api::new(server.clone(), own.credentials_dir.clone(), node_name, labels);
            Errand::new(move |subjects| api.directory(subjects))
        });
        errand.send(subjects);
        if let Some(directory) = errand.wait(deadline) {
            self.directory = directory;
        }
        self.directory.failure.as_ref().map(|failure| {
            Cause::KubeApiFailing.problem(format!(
                "the agent cannot {failure}; let its service account list pods and resourceslices, \
                 and get nodes"
            ))
        })
    }

    /// Folders are named `NAMESPACE_NAME_UID`. An ended pod's stays a while, so the newest come first.
    fn logged_pods(&self) -> Vec<Pod> {
        let folders =
            host::entries(&self.root.join("var/log/pods")).filter_map(|(folder, path)| {
                let mut words = folder.splitn(3, '_').map(str::to_owned);
                let name = PodName { namespace: words.next()?, name: words.next()? };
                Some((path.metadata().ok()?.modified().ok()?, bare(name, words.next()?)))
            });
        let mut pods = Vec::from_iter(folders);
        pods.sort_by_key(|&(modified, _)| std::cmp::Reverse(modified));
        pods.into_iter().map(|(_, pod)| pod).collect()
    }
}

fn bare(name: PodName, uid: String) -> Pod {
    let mut tags = Tags::new();
    host::tag(&mut tags, "namespace", &name.namespace);
    Pod { name, uid, tags }
}

fn workload(pod: &Pod) -> Workload {
    let name = if pod.name.name.is_empty() { &pod.uid } else { &pod.name.name };
    Workload {
        id: limits::fitted(&format!("pod-{}", pod.uid)),
        kind: KIND.to_owned(),
        name: limits::fitted(name),
        tags: pod.tags.clone(),
    }
}

/// The holder that a process of this workload counts for. With nothing to join names and uids, one pod
/// would hold its GPU twice: its processes then go to the booker, or to nobody if there are several.
pub fn reconcile(
    id: &str,
    booked: &BTreeMap<String, f64>,
    workloads: &BTreeMap<String, Workload>,
) -> Option<String> {
    let is_pod = |id: &str| workloads[id].kind == KIND;
    let has_uid_only = is_pod(id) && !workloads[id].tags.contains_key("namespace");
    let by_name_only = Vec::from_iter(booked.keys().filter(|id| is_pod(id) && id.contains('/')));
    match by_name_only[..] {
        [booker] if has_uid_only => Some(booker.clone()),
        [_, _, ..] if has_uid_only => None,
        _ => Some(id.to_owned()),
    }
}
