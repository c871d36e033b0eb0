//! The Helm chart on a real API server. No kubelet runs, so the tests start its pods' programs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use gpuherd_tests::{Agent, Api, KubeApi, Program, Reply, Running, Server, eventually, repository};
use serde_json::{Value, json};
use tempfile::TempDir;

const SERVER: &str = "server.image=gpuherd,server.database.secret=database";
const AGENT: &str = "agent.image=gpuherd-agent,agent.token=secret";
const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/gpus/deployments/gpuherd-server";
const DAEMON_SET: &str = "/apis/apps/v1/namespaces/gpus/daemonsets/gpuherd-agent";
const SECRETS: &str = "/api/v1/namespaces/gpus/secrets";
const COLLECTIONS: [&str; 9] = [
    "/api/v1/secrets",
    "/api/v1/serviceaccounts",
    "/api/v1/services",
    "/apis/apps/v1/daemonsets",
    "/apis/apps/v1/deployments",
    "/apis/networking.k8s.io/v1/ingresses",
    "/apis/policy/v1/poddisruptionbudgets",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles",
];

fn helm(api: &KubeApi, arguments: &[&str]) -> Result<(), String> {
    let mut helm = api.helm();
    helm.current_dir(repository()).args(["--namespace", "gpus"]).args(arguments);
    let output = helm.output().expect("helm is installed");
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

/// Or upgrades, with these values alone.
pub fn install(api: &KubeApi, values: &[&str]) -> Result<(), String> {
    let flags = ["--install", "--create-namespace", "--set", &values.join(",")];
    helm(api, &[&["upgrade", "gpuherd", "deploy/helm"], &flags[..]].concat())
}

fn kinds_installed(api: &KubeApi) -> String {
    let is_used = |path: &&str| {
        let list = api.admin.get(&format!("{path}?labelSelector=app.kubernetes.io/name=gpuherd"));
        list.json()["items"] != json!([])
    };
    let used = COLLECTIONS.into_iter().filter(is_used);
    Vec::from_iter(used.map(|path| path.rsplit('/').next().unwrap())).join(" ")
}

pub fn pod_of(api: &KubeApi, controller: &str) -> Value {
    api.admin.get(controller).json()["spec"]["template"]["spec"].take()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Does a kubelet's part: mounts the pod's Secrets under `root`, and returns its variables.
pub fn prepare(api: &KubeApi, pod: &Value, root: &Path) -> BTreeMap<String, String> {
    let container = &pod["containers"][0];
    let under_root = |path: &str| format!("{}{path}", root.display());
    for mount in items(&container["volumeMounts"]) {
        let dir = under_root(text(&mount["mountPath"]));
        fs::create_dir_all(&dir).unwrap();
        let volume = items(&pod["volumes"]).find(|own| own["name"] == mount["name"]).unwrap();
        let Some(name) = volume["secret"]["secretName"].as_str() else { continue };
        let secret = api.admin.get(&format!("{SECRETS}/{name}")).json();
        for (key, data) in secret["data"].as_object().unwrap() {
            let renamed = items(&volume["secret"]["items"]).find(|item| item["key"] == **key);
            let file = renamed.map_or(&**key, |item| text(&item["path"]));
            fs::write(format!("{dir}/{file}"), BASE64_STANDARD.decode(text(data)).unwrap())
                .unwrap();
        }
    }
    let value = |variable: &Value| match variable["value"].as_str() {
        Some(path) if path.starts_with('/') => under_root(path),
        Some(value) => value.to_owned(),
        None => {
            assert_eq!(variable["valueFrom"]["fieldRef"]["fieldPath"], "spec.nodeName");
            "node-1".to_owned()
        }
    };
    items(&container["env"]).map(|own| (text(&own["name"]).to_owned(), value(own))).collect()
}

/// The Deployment's server, once it passes its probes, and its URL.
fn start_server(api: &KubeApi, root: &Path, authority: &Path) -> (Running, String) {
    let pod = pod_of(api, DEPLOYMENT);
    let container = &pod["containers"][0];
    let mut command = Program::Server.command();
    command.args(items(&container["args"]).map(text)).envs(prepare(api, &pod, root));
    command.env("GPUHERD_LISTEN", "127.0.0.1:0").env("GPUHERD_DRAIN_SECONDS", "0");
    let mut server = Running::start(&mut command);
    let url = server.printed_after("listening on ");
    assert!(!server.output().contains("creating a PostgreSQL"), "it ignored the Secret");
    let client = Api::new(&url, fs::read(authority).ok().as_deref());
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let request = &container[probe]["httpGet"];
        assert!(url.starts_with(&format!("{}:", text(&request["scheme"]).to_lowercase())));
        assert_eq!(client.get(text(&request["path"])).status, 200);
    }
    (server, url)
}

/// With the database of another server, which is then a replica.
fn cluster_with_database() -> (KubeApi, Server) {
    let (api, other) = (KubeApi::start(), Server::start(&["serve"]));
    api.create("/api/v1/namespaces", json!({"metadata": {"name": "gpus"}}));
    let uri = Server::database_url_in(other.data_dir());
    api.create(SECRETS, json!({"metadata": {"name": "database"}, "stringData": {"uri": uri}}));
    (api, other)
}

#[test]
#[ignore = "needs Kubernetes' programs: make test-clusters"]
fn either_half_installs_alone_and_uninstalling_leaves_nothing() {
    let api = KubeApi::start();
    for (values, missing) in [
        (&["agent.enabled=false", "server.image=gpuherd"][..], "server.database.secret"),
        (&["server.enabled=false", AGENT], "agent.server"),
        (&[SERVER, "agent.image=gpuherd-agent"], "agent.token"),
        (&[SERVER, "agent.token=secret"], "agent.image"),
    ] {
        let refusal = install(&api, values).unwrap_err();
        assert!(refusal.contains(&format!("Set {missing}")), "{refusal}");
    }

    install(&api, &[SERVER, "agent.enabled=false"]).unwrap();
    assert_eq!(kinds_installed(&api), "services deployments poddisruptionbudgets");

    let agent = "server.enabled=false,agent.server=https://gpus.example.com,agent.privileged=true,\
                 agent.tokenSecret=mine,agent.nodeSelector.pool=gpus";
    install(&api, &[AGENT, agent]).unwrap();
    assert_eq!(
        kinds_installed(&api),
        "serviceaccounts daemonsets clusterrolebindings clusterroles"
    );
    assert_eq!(pod_of(&api, DAEMON_SET)["nodeSelector"], json!({"pool": "gpus"}));

    install(&api, &[SERVER, AGENT, "server.ingress.host=gpus.example.com"]).unwrap();
    assert_eq!(kinds_installed(&api).split(' ').count(), COLLECTIONS.len());

    helm(&api, &["uninstall", "gpuherd"]).unwrap();
    assert_eq!(kinds_installed(&api), "");
}

#[test]
#[ignore = "needs Kubernetes' programs: make test-clusters"]
fn the_pods_and_the_agents_account_have_the_least_rights() {
    let api = KubeApi::start();
    install(&api, &[SERVER, AGENT]).unwrap();

    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    api.create("/api/v1/namespaces", json!({"metadata": {"name": "strict", "labels": labels}}));
    let class = json!({"metadata": {"name": "nvidia"}, "handler": "nvidia"});
    api.create("/apis/node.k8s.io/v1/runtimeclasses", class);
    let admit = |namespace: &str, controller: &str| -> Reply {
        let pod = json!({"metadata": {"generateName": "pod-"}, "spec": pod_of(&api, controller)});
        api.admin.post(&format!("/api/v1/namespaces/{namespace}/pods"), &pod)
    };
    admit("strict", DEPLOYMENT).json();
    admit("gpus", DAEMON_SET).json();
    let refusal = admit("strict", DAEMON_SET).text;
    let reasons = refusal.split_once("latest\\\": ").unwrap().1.split("), ");
    assert_eq!(
        Vec::from_iter(reasons.map(|reason| reason.split(" (").next().unwrap())),
        ["host namespaces", "restricted volume types", "runAsNonRoot != true", "runAsUser=0"],
    );

    let rights = |account: &str| {
        let review = api.use_account("gpus", account).post(
            "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
            &json!({"spec": {"namespace": "gpus"}}),
        );
        let status = review.json()["status"].take();
        assert_eq!(status["incomplete"], false);
        let rules = items(&status["resourceRules"]).chain(items(&status["nonResourceRules"]));
        BTreeSet::from_iter(rules.map(|rule| {
            ["verbs", "apiGroups", "resources", "nonResourceURLs"].map(|key| rule[key].to_string())
        }))
    };
    api.create("/api/v1/namespaces/gpus/serviceaccounts", json!({"metadata": {"name": "anyone"}}));
    let own = &rights("gpuherd-agent") - &rights("anyone");
    assert_eq!(
        Vec::from_iter(own.iter().map(|rule| rule[..3].join(" "))),
        [
            r#"["get"] [""] ["nodes"]"#,
            r#"["list"] [""] ["pods"]"#,
            r#"["list"] ["resource.k8s.io"] ["resourceslices"]"#,
        ]
    );
    assert_eq!(api.use_account("gpus", "gpuherd-agent").get(SECRETS).status, 403);
}

#[test]
#[ignore = "needs Kubernetes' programs: make test-clusters"]
fn the_daemon_sets_agent_reports_its_node_to_the_deployments_server() {
    let ((api, other), root) = (cluster_with_database(), TempDir::new().unwrap());
    let labels = json!({"topology.kubernetes.io/region": "north"});
    api.create("/api/v1/nodes", json!({"metadata": {"name": "node-1", "labels": labels}}));

    install(&api, &[SERVER, "agent.enabled=false"]).unwrap();
    let authority = root.path().join("var/lib/gpuherd/ca.pem");
    let (mut server, url) = start_server(&api, root.path(), &authority);

    let fingerprint = server.printed_after("--ca-fingerprint ");
    let issued = other.api.post("/api/v1/tokens", &json!({"name": "nodes", "scopes": ["enrol"]}));
    let token = text(&issued.json()["secret"]).to_owned();
    let values = format!(
        "agent.server={url},agent.caFingerprint={fingerprint},agent.token={token},agent.tags.row=7"
    );
    install(&api, &[SERVER, AGENT, &values]).unwrap();
    let (agent, pod) = (Agent::new("gpus = [{}]"), pod_of(&api, DAEMON_SET));
    api.use_account("gpus", text(&pod["serviceAccountName"]));
    let mut command = agent.command(text(&pod["containers"][0]["args"][0]));
    command.env_remove("GPUHERD_HOST_NAME").envs(prepare(&api, &pod, &agent.path("")));
    command.args(["--kube-api", &api.url, "--kube-credentials-dir"]).arg(api.credentials_dir());
    let _running = Running::start(&mut command);

    let host = eventually(
        || other.api.get("/api/v1/hosts").json()["hosts"][0].clone(),
        |host| host["tags"] == json!({"cluster": "main", "region": "north", "row": "7"}),
    );
    assert_eq!(host["name"], "node-1");
    assert!(!host.to_string().contains("kube_api_failing"), "{host}");
}

#[test]
#[ignore = "needs Kubernetes' programs: make test-clusters"]
fn the_server_also_starts_with_your_certificate_and_behind_an_ingress() {
    let ((api, _other), root) = (cluster_with_database(), TempDir::new().unwrap());
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let files = json!({"tls.crt": own.cert.pem(), "tls.key": own.signing_key.serialize_pem()});
    let secret =
        json!({"metadata": {"name": "tls"}, "type": "kubernetes.io/tls", "stringData": files});
    api.create(SECRETS, secret);

    for (values, scheme) in [
        ("server.publicUrl=https://gpus.example.com", "https:"),
        ("server.ingress.host=gpus.example.com", "http:"),
    ] {
        install(&api, &[SERVER, "agent.enabled=false,server.tlsSecret=tls", values]).unwrap();
        let (mut server, url) =
            start_server(&api, root.path(), &root.path().join("run/tls/tls.crt"));
        assert!(url.starts_with(scheme), "{url}");
        server.printed_after("https://gpus.example.com/setup?key=");
    }
}

#[test]
fn the_images_build_gets_every_member_of_the_workspace() {
    let read = |name| fs::read_to_string(repository().join(name)).unwrap();
    let (manifest, ignored) = (read("Cargo.toml"), read(".dockerignore"));
    let (members, _) = manifest.split_once("\nmembers").unwrap().1.split_once(']').unwrap();
    for member in members.split('"').skip(1).step_by(2) {
        let kept = [format!("!{member}"), format!("!{member}/Cargo.toml")];
        assert!(ignored.lines().any(|line| kept.contains(&line.into())), "{member}");
    }
}
