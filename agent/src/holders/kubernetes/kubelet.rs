//! The kubelet's pod-resources service: which devices each pod was given.
//!
//! The messages are the parts of `k8s.io/kubelet/pkg/apis/podresources/v1/api.proto` that matter
//! here. A unary gRPC call is one HTTP/2 request with five bytes before each message.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gpuherd_client::Trust;
use prost::Message;
use reqwest::Url;
use reqwest::blocking::Client;
use reqwest::header::{CONTENT_TYPE, TE};

use crate::fetch;
use crate::holders::PodName;

const SERVICE: &str = "http://localhost/v1.PodResourcesLister/";
const DRA_DRIVER: &str = "gpu.nvidia.com";
/// Not compressed, and of no length.
const EMPTY_MESSAGE: [u8; 5] = [0; 5];

#[derive(Message)]
struct ListPodResourcesResponse {
    #[prost(message, repeated, tag = 1)]
    pod_resources: Vec<PodResources>,
}

#[derive(Message)]
struct AllocatableResourcesResponse {
    #[prost(message, repeated, tag = 1)]
    devices: Vec<ContainerDevices>,
}

#[derive(Message)]
struct PodResources {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    namespace: String,
    #[prost(message, repeated, tag = 3)]
    containers: Vec<ContainerResources>,
}

#[derive(Message)]
struct ContainerResources {
    #[prost(message, repeated, tag = 2)]
    devices: Vec<ContainerDevices>,
    #[prost(message, repeated, tag = 5)]
    dynamic_resources: Vec<DynamicResource>,
}

#[derive(Message)]
struct ContainerDevices {
    #[prost(string, tag = 1)]
    resource_name: String,
    #[prost(string, repeated, tag = 2)]
    device_ids: Vec<String>,
}

#[derive(Message)]
struct DynamicResource {
    #[prost(message, repeated, tag = 4)]
    claim_resources: Vec<ClaimResource>,
}

#[derive(Message)]
struct ClaimResource {
    #[prost(string, tag = 2)]
    driver_name: String,
    #[prost(string, tag = 4)]
    device_name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Given {
    pub pod: PodName,
    pub device: String,
    /// The device's name is then the DRA driver's, and not a plugin's id.
    pub is_dra: bool,
    pub share: f64,
}

pub struct Kubelet {
    client: Client,
    /// Besides NVIDIA's own.
    resources: Vec<String>,
}

impl Kubelet {
    pub fn new(socket: &Path, resources: &[String]) -> Result<Self> {
        let client = fetch::client(&Url::parse(SERVICE)?, &Trust::System, |builder| {
            builder.unix_socket(socket).http2_prior_knowledge()
        })?;
        Ok(Self { client, resources: resources.to_vec() })
    }

    pub fn list(&self) -> Result<Vec<Given>> {
        let pods = self.call::<ListPodResourcesResponse>("List")?.pod_resources;
        let mut given = Vec::new();
        let mut offered: Option<Vec<String>> = None;
        for PodResources { name, namespace, containers } in pods {
            let pod = PodName { namespace, name };
            // Containers of one pod can name the same device.
            let ids =
                BTreeSet::from_iter(containers.iter().flat_map(|own| self.gpu_ids(&own.devices)));
            for id in ids {
                let device = without_replica(id);
                let replicas = match device == id {
                    true => 1,
                    false => {
                        let offered = offered.get_or_insert_with(|| self.offered());
                        offered.iter().filter(|own| without_replica(own) == device).count()
                    }
                };
                // Where the kubelet does not say how many there are, the replicas in use split it.
                let share = 1.0 / replicas.max(1) as f64;
                given.push(Given {
                    pod: pod.clone(),
                    device: device.to_owned(),
                    is_dra: false,
                    share,
                });
            }
            let claims = containers.iter().flat_map(|own| &own.dynamic_resources);
            let claimed = claims
                .flat_map(|own| &own.claim_resources)
                .filter(|own| own.driver_name == DRA_DRIVER);
            for device in BTreeSet::from_iter(claimed.map(|own| own.device_name.clone())) {
                given.push(Given { pod: pod.clone(), device, is_dra: true, share: 1.0 });
            }
        }
        Ok(given)
    }

    fn offered(&self) -> Vec<String> {
        let offered = self.call::<AllocatableResourcesResponse>("GetAllocatableResources");
        self.gpu_ids(&offered.unwrap_or_default().devices).map(str::to_owned).collect()
    }

    fn gpu_ids<'a>(&self, devices: &'a [ContainerDevices]) -> impl Iterator<Item = &'a str> {
        devices.iter().flat_map(|ContainerDevices { resource_name: name, device_ids }| {
            // NVIDIA's network cards are offered under the same domain.
            let is_gpu =
                ["nvidia.com/gpu", "nvidia.com/mig-"].iter().any(|own| name.starts_with(own))
                    || self.resources.contains(name);
            let names_itself = |id: &str| id.starts_with("GPU-") || id.starts_with("MIG-");
            device_ids.iter().map(String::as_str).filter(move |id| is_gpu || names_itself(id))
        })
    }

    fn call<Response: Message + Default>(&self, method: &str) -> Result<Response> {
        let request = (self.client.post(format!("{SERVICE}{method}")))
            .header(CONTENT_TYPE, "application/grpc")
            .header(TE, "trailers")
            .body(&EMPTY_MESSAGE[..]);
        let reply = fetch::send(request)?;
        ensure!(reply.status.is_success(), "it answered {}", reply.status);
        // A call that fails sends no message, and has its status among the headers.
        let header = |name| reply.headers.get(name).and_then(|value| value.to_str().ok());
        match reply.body.split_first_chunk() {
            Some((&[0, a, b, c, d], message))
                if u32::from_be_bytes([a, b, c, d]) as usize == message.len() =>
            {
                Response::decode(message).context("its answer cannot be read")
            }
            _ => bail!(
                "it answered with gRPC status {}: {}",
                header("grpc-status").unwrap_or("unknown"),
                header("grpc-message").unwrap_or("no message").replace("%20", " ")
            ),
        }
    }
}

/// NVIDIA's plugin writes `ID::N` for a replica, and GKE's `ID/vgpuN`.
fn without_replica(id: &str) -> &str {
    id.split_once("::").or(id.split_once("/vgpu")).map_or(id, |(device, _)| device)
}
