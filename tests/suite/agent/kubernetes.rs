//! Pods as holders.

use gpuherd_protocol::Metric;
use gpuherd_tests::{Agent, KubeApi, Server, eventually};
use serde_json::json;

use super::kubelet::Given::{Claimed, Devices};
use super::kubelet::Kubelet;
use super::{codes, held_by, uuid, workload};
use crate::fixtures::number;

const GPU: &str = "nvidia.com/gpu";
const DRA: &str = "gpu.nvidia.com";

fn uid(number: u32) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

fn add_pod_process(agent: &Agent, pid: u32, uid: &str) {
    agent.add_process(pid, "python", &format!("/kubepods/burstable/pod{uid}/{}", "c1".repeat(32)));
}

/// Its process has the pod's number, and the kubelet has made its log folder.
fn add_pod(agent: &Agent, name: &str, number: u32) {
    agent.write(&format!("var/log/pods/ml_{name}_{}/main/0.log", uid(number)), "");
    add_pod_process(agent, number, &uid(number));
}

#[test]
fn every_form_of_id_finds_its_gpu_even_with_no_process_on_it() {
    let sliced = "slices = [{ instance_id = 1, units = 3 }, { instance_id = 5, units = 2 }, \
                  { instance_id = 9, units = 1 }, { instance_id = 10, units = 1 }]";
    let agent = Agent::new(&format!(
        "gpus = [{{ minor = 3 }}, {{ minor = 2 }}, {{ minor = 1 }}, {{ minor = 0 }}, {{}}, {{}}, {{ {sliced} }}]"
    ));
    let kubelet = Kubelet::start(&agent.path(""));
    kubelet.set_pods(&[
        ("uuid", Devices(GPU, &[&uuid(0)])),
        ("gke", Devices(GPU, &["nvidia2"])),
        ("index", Devices("example.com/accelerator", &["2"])),
        ("dra", Claimed(DRA, "gpu-0")),
        ("renamed", Devices("example.com/h100", &[&uuid(4)])),
        ("nic", Devices("nvidia.com/mlnxnics", &["5"])),
        ("fpga", Claimed("fpga.example.com", "gpu-5")),
        ("mig", Devices("nvidia.com/mig-3g.40gb", &["MIG-7e570000-0001-4000-8000-000000000007"])),
        ("dra-mig", Claimed(DRA, "gpu-6-mig-2g20gb-14-4")),
        ("gke-mig", Devices(GPU, &["nvidia6/gi9/vgpu1"])),
        ("old-mig", Devices(GPU, &[&format!("MIG-{}/10/0", uuid(6))])),
    ]);
    let batch = agent.once(&["--gpu-resources", "example.com/accelerator"]);
    let expected =
        ["uuid", "gke", "index", "dra", "renamed", "", "mig", "dra-mig", "gke-mig", "old-mig"];
    assert_eq!(held_by(&batch), expected);
    assert_eq!(batch.host.managed_by.as_deref(), Some("kubernetes"));
    assert_eq!(json!(workload(&batch, "gke").tags), json!({"namespace": "ml"}));
    assert_eq!(codes(&batch), ["kube_api_failing"]);

    kubelet.set_pods(&[("which", Claimed(DRA, "gpu-6-mig-1g10gb-19-0"))]);
    let batch = agent.once(&[]);
    assert!(batch.workloads.is_empty() && codes(&batch).contains(&"unmatched_booking"));
}

#[test]
fn sharers_split_a_gpu_by_their_bookings_and_its_use_by_their_processes() {
    let agent = Agent::new(
        "[[gpus]]\nbusy_percent = 60\nprocesses = [{ pid = 1, memory_mib = 9, busy_percent = 60 },\n\
             { pid = 2, memory_mib = 9, busy_percent = 30 }]\n[[gpus]]",
    );
    let kubelet = Kubelet::start(&agent.path(""));
    let replicas = Vec::from_iter((0..8).map(|replica| format!("{}::{replica}", uuid(0))));
    let replicas = Vec::from_iter(replicas.iter().map(String::as_str));
    kubelet.set_allocatable("nvidia.com/gpu.shared", &replicas);
    kubelet.set_pods(&[
        ("a", Devices("nvidia.com/gpu.shared", &replicas[..4])),
        ("b", Devices("nvidia.com/gpu.shared", &replicas[4..5])),
        ("c", Devices("nvidia.com/gpu.shared", &replicas[5..6])),
        ("d", Devices(GPU, &["nvidia1/vgpu0"])),
        ("e", Devices(GPU, &["nvidia1/vgpu1"])),
    ]);
    [("a", 1), ("b", 2), ("c", 3)]
        .into_iter()
        .for_each(|(name, number)| add_pod(&agent, name, number));
    let batch = agent.once(&[]);
    assert_eq!(held_by(&batch), ["a+b+c", "d+e"]);
    let split = |gpu: usize| {
        let holders = batch.samples[0].devices[gpu].holders.iter();
        Vec::from_iter(
            holders.map(|own| (own.share.unwrap(), own.metrics.get(Metric::GraphicsActivity))),
        )
    };
    assert_eq!(split(0), [(0.5, Some(40.0)), (0.125, Some(20.0)), (0.125, Some(0.0))]);
    assert_eq!(split(1), [(0.5, None), (0.5, None)]);
}

#[test]
fn a_pod_on_a_gpu_that_it_never_asked_for_is_found_and_marked() {
    let on = |pid| format!("[[gpus]]\nprocesses = [{{ pid = {pid}, memory_mib = 9 }}]\n");
    let agent = Agent::new(&[on(1), on(2), on(3)].concat());
    let kubelet = Kubelet::start(&agent.path(""));
    kubelet.set_pods(&[
        ("honest", Devices(GPU, &[&uuid(0)])),
        ("unlogged", Devices(GPU, &[&uuid(2)])),
    ]);
    add_pod(&agent, "honest", 1);
    add_pod(&agent, "intruder", 2);
    // Nothing joins this uid to a name, and still the pod holds its GPU only once.
    add_pod_process(&agent, 3, &uid(3));
    let batch = agent.once(&[]);
    assert_eq!(held_by(&batch), ["honest", "intruder", "unlogged"]);
    let is_marked = |name| workload(&batch, name).tags.contains_key("unbooked");
    assert_eq!(["honest", "intruder", "unlogged"].map(is_marked), [false, true, false]);
}

#[test]
fn a_gpu_is_one_device_through_its_pods_and_an_unused_one_is_idle() {
    let (agent, server) = (Agent::new(super::ONE_GPU), Server::start(&["serve"]));
    let kubelet = Kubelet::start(&agent.path(""));
    let _running = agent.run(&server.url, &server.new_agent_token(), &[]);
    for (count, name) in [(1, "first"), (2, "second")] {
        kubelet.set_pods(&[(name, Devices(GPU, &[&uuid(0)]))]);
        let listed = || server.api.get("/api/v1/workloads").json();
        eventually(listed, |listed| listed["row_count"] == count);
    }
    let rows = server.api.get("/api/v1/fleet?by=device").json()["rows"].clone();
    assert_eq!((rows.as_array().unwrap().len(), &rows[0]["name"]), (1, &json!(uuid(0))));
    assert!(number(&rows[0]["gpu_hours"]["idle"]) > 0.0 && rows[0]["gpu_hours"]["active"] == 0.0);
}

#[test]
fn a_kubelet_that_is_away_or_stuck_is_named_and_stops_nothing() {
    let agent = Agent::new(super::ONE_GPU);
    agent.write("sys/fs/cgroup/kubepods.slice/cgroup.procs", "");
    assert_eq!(codes(&agent.once(&["--without", "kubernetes"])), ["attribution_off"]);
    let _running = agent.run_offline(&[]);
    let failing = |why: &str| {
        agent.next(|batch| {
            batch
                .host
                .advice
                .iter()
                .any(|own| own.code == "kubelet_failing" && own.message.contains(why))
        })
    };
    assert_eq!(held_by(&failing("No such file")), [""]);

    // A kubelet that restarts makes a new socket.
    for name in ["before", "after"] {
        let kubelet = Kubelet::start(&agent.path(""));
        kubelet.set_pods(&[(name, Devices(GPU, &[&uuid(0)]))]);
        agent.next(|batch| held_by(batch) == [name]);
        if name == "after" {
            kubelet.refuse("rejected%20by%20rate%20limit");
            failing("gRPC status 8: rejected by rate limit");
            kubelet.stop_answering();
            assert_eq!(held_by(&failing("did not answer in time")), [name]);
        }
    }
}

#[test]
#[ignore = "needs Kubernetes' programs: make test-clusters"]
fn a_real_api_server_gives_owners_labels_and_the_nodes_place_with_the_least_rights() {
    let agent = Agent::new(
        "[[gpus]]\nprocesses = [{ pid = 1, memory_mib = 9 }]\n\
         [[gpus]]\nslices = [{ instance_id = 9, units = 1 }, { instance_id = 10, units = 1 }]",
    );
    let (kubelet, api) = (Kubelet::start(&agent.path("")), KubeApi::start());
    let labels = json!({"node.kubernetes.io/instance-type": "p5.48xlarge", "topology.kubernetes.io/region": "us-east-1",
        "topology.kubernetes.io/zone": "us-east-1b", "eks.amazonaws.com/capacityType": "SPOT"});
    api.create("/api/v1/nodes", json!({"metadata": {"name": "node-1", "labels": labels}}));
    api.create("/api/v1/namespaces", json!({"metadata": {"name": "ml"}}));
    let add_pod = |name: &str, node: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "serve-5d9c", "uid": uid(9), "controller": true});
        let labels = json!({"team": "vision", "app.kubernetes.io/name": "ranker", "pod-template-hash": "5d9c", "other": "x"});
        let pod = api.create(
            "/api/v1/namespaces/ml/pods",
            json!({
            "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
            "spec": {"nodeName": node, "containers": [{"name": "main", "image": "none"}]}}),
        );
        pod["metadata"]["uid"].as_str().unwrap().to_owned()
    };
    let own_uid = add_pod("serve-5d9c-a", "node-1");
    add_pod_process(&agent, 1, &own_uid);
    add_pod("elsewhere", "node-2");
    let slice = json!({"name": "gpu-1-mig-1g10gb-19-1", "attributes": {"uuid": {"string": "MIG-7e570000-000a-4000-8000-000000000002"}}});
    api.create(
        "/apis/resource.k8s.io/v1/resourceslices",
        json!({"metadata": {"name": "node-1-gpus"}, "spec": {
        "driver": DRA, "nodeName": "node-1", "devices": [slice],
        "pool": {"name": "node-1", "generation": 1, "resourceSliceCount": 1}}}),
    );
    kubelet.set_pods(&[
        ("serve-5d9c-a", Devices(GPU, &[&uuid(0)])),
        ("elsewhere", Claimed(DRA, "gpu-1-mig-1g10gb-19-1")),
    ]);
    let credentials = api.credentials_dir().to_str().unwrap().to_owned();
    let flags = [
        "--kube-api",
        &api.url,
        "--kube-credentials-dir",
        &credentials,
        "--node-name",
        "node-1",
        "--tag",
        "zone=mine",
    ];

    let refused = agent.once(&flags);
    assert!(
        refused.host.advice.iter().any(|own| own.message.contains("list pods: it answered 403"))
    );
    assert_eq!(held_by(&refused)[0], "serve-5d9c-a");

    api.allow_agent(json!([
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]},
        {"apiGroups": ["resource.k8s.io"], "resources": ["resourceslices"], "verbs": ["list"]},
    ]));
    let batch = eventually(|| agent.once(&flags), |batch| codes(batch).is_empty());
    assert_eq!(held_by(&batch), ["serve-5d9c-a", "", "elsewhere"]);
    let pod = workload(&batch, "serve-5d9c-a");
    assert_eq!(pod.id, format!("pod-{own_uid}"));
    let tags = json!({"namespace": "ml", "owner": "serve", "owner_kind": "Deployment", "service": "ranker", "team": "vision"});
    assert_eq!(json!(pod.tags), tags);
    assert_eq!(workload(&batch, "elsewhere").tags.len(), 1, "another node's pods are not fetched");
    let place = json!({"instance_type": "p5.48xlarge", "region": "us-east-1", "spot": "true", "zone": "mine"});
    assert_eq!((json!(batch.host.tags), batch.host.ephemeral), (place, true));
}

#[test]
fn a_process_that_proc_does_not_show_takes_no_share_from_the_booker() {
    let agent = Agent::new(
        "[[gpus]]\nprocesses = [{ pid = 11, memory_mib = 1 }, { pid = 12, memory_mib = 1 }]",
    );
    let kubelet = Kubelet::start(&agent.path(""));
    kubelet.set_pods(&[("train", Devices(GPU, &[&uuid(0)]))]);
    let _running = agent.run_offline(&[]);
    assert_eq!(held_by(&agent.next(|batch| codes(batch).contains(&"processes_hidden"))), ["train"]);
}
