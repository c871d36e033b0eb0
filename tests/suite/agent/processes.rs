//! Holders that are known by their processes alone.

use std::os::unix::fs::symlink;

use gpuherd_protocol::Metric;
use gpuherd_tests::Agent;
use serde_json::json;

use super::{MIB, codes, held_by, workload};

#[test]
fn containers_have_their_names_and_labels_and_daemons_hold_nothing() {
    let agent = Agent::new(
        "[[gpus]]\nprocesses = [{ pid = 1, memory_mib = 100 }, { pid = 2, memory_mib = 200 }]\n\
         [[gpus]]\nprocesses = [{ pid = 3, memory_mib = 1 }, { pid = 4, memory_mib = 1 }]\n\
         [[gpus]]\nprocesses = [{ pid = 5, memory_mib = 4 }, { pid = 6, memory_mib = 30 },\n\
             { pid = 7, memory_mib = 1 }, { pid = 8, memory_mib = 1 }, { pid = 9, memory_mib = 1 }]",
    );
    let [docker, podman, other] = ["d0", "b0", "c0"].map(|start| start.repeat(32));
    agent.add_process(1, "python", &format!("/system.slice/docker-{docker}.scope"));
    agent.add_process(2, "python", &format!("/docker/{docker}"));
    agent.add_process(3, "python", &format!("/machine.slice/libpod-{podman}.scope/container"));
    agent.add_process(4, "python", &format!("/default/{other}"));
    let daemons = ["Xorg", "nvidia-cuda-mps", "nvidia-persiste", "nv-hostengine", "site-monitor"];
    (5..).zip(daemons).for_each(|(pid, name)| agent.add_process(pid, name, "/system.slice"));
    agent.write("etc/docker/daemon.json", r#"{"data-root": "/data/docker"}"#);
    let config = json!({"Name": "/trainer", "Config": {
        "Image": "torch:2", "Env": ["KEY=SECRET"], "Labels": {"team": "vision", "other": "x"}}});
    agent.write(&format!("data/docker/containers/{docker}/config.v2.json"), &config.to_string());
    let list = json!([{"id": podman, "names": ["notebook"]}]).to_string();
    agent.write("var/lib/containers/storage/overlay-containers/containers.json", &list);

    let batch = agent.once(&["--ignore-processes", "site-monitor"]);
    assert_eq!(held_by(&batch), ["trainer", "c0c0c0c0c0c0+notebook", ""]);
    let trainer = workload(&batch, "trainer");
    assert_eq!(trainer.kind, "container");
    assert_eq!(json!(trainer.tags), json!({"image": "torch:2", "team": "vision"}));
    let own = &batch.samples[0].devices[0].holders[0].metrics;
    assert_eq!(own.get(Metric::MemoryUsed), Some((300 * MIB) as f64));
    assert_eq!(codes(&batch), ["containers_unnamed"]);
}

#[test]
fn a_private_pid_namespace_is_named() {
    for (namespace, expected) in
        [("pid:[4026531836]", &[][..]), ("pid:[4026532999]", &["processes_hidden"])]
    {
        let agent = Agent::new(super::ONE_GPU);
        symlink(namespace, agent.write("proc/self/ns/net", "").with_file_name("pid")).unwrap();
        assert_eq!(codes(&agent.once(&[])), expected);
    }
}

#[test]
fn padding_is_no_process_and_one_that_did_nothing_used_nothing() {
    let agent = Agent::new(
        "[[gpus]]\nmodel = 'a100'\nprocesses = [{ pid = 0, memory_mib = 0 }, { pid = 7, memory_mib = 9 },\n\
             { pid = 4294967295, memory_mib = 0 }, { pid = 822083584, memory_mib = 0 }]",
    );
    let batch = agent.once(&[]);
    assert_eq!((held_by(&batch), codes(&batch)), (vec!["pid 7".to_owned()], vec![]));
    let own = &batch.samples[0].devices[0].holders[0].metrics;
    assert_eq!(own.get(Metric::GraphicsActivity), Some(0.0));
}
