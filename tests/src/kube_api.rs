//! A real kube-apiserver and its etcd, on loopback. The scheduler and some controllers can run too, but no kubelet.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::programs::{free_port, search_path};
use crate::{Api, Reply, Running};

const TOKENS: &str = "admin-token,admin,1,system:masters\nagent-token,agent,2\n";
const AUDIT_POLICY: &str = r#"{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata",
    "users": ["system:serviceaccount:gpus:gpuherd-connector"], "verbs": ["create", "update", "patch", "delete", "deletecollection"]}]}"#;

pub struct KubeApi {
    pub url: String,
    pub admin: Api,
    credentials_dir: PathBuf,
    controllers: Vec<Running>,
    server: Running,
    server_command: Command,
    _etcd: Running,
    _dir: TempDir,
}

impl KubeApi {
    pub fn start() -> Self {
        let dir = TempDir::new().expect("a temporary folder");
        let at = |name: &str| dir.path().join(name).display().to_string();
        let [store, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let etcd = Running::start(Command::new("etcd").env("PATH", search_path()).args([
            format!("--data-dir={}", at("etcd")),
            format!("--listen-client-urls={store}"),
            format!("--advertise-client-urls={store}"),
            format!("--listen-peer-urls={peers}"),
        ]));
        let key = rcgen::KeyPair::generate().expect("a key");
        let certificate = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])
            .and_then(|own| own.self_signed(&key));
        let certificate = certificate.expect("a certificate").pem();
        let files = [
            ("ca.crt", &*certificate),
            ("key", &key.serialize_pem()),
            ("tokens", TOKENS),
            ("token", "agent-token"),
            ("audit-policy", AUDIT_POLICY),
        ];
        files.iter().for_each(|(name, text)| fs::write(at(name), text).expect("a file"));
        fs::write(at("public"), key.public_key_pem()).expect("a file");
        let port = free_port();
        let mut server_command = Command::new("kube-apiserver");
        let server = Running::start(server_command.env("PATH", search_path()).args([
            &format!("--etcd-servers={store}"),
            &format!("--secure-port={port}"),
            &format!("--tls-cert-file={}", at("ca.crt")),
            &format!("--tls-private-key-file={}", at("key")),
            &format!("--token-auth-file={}", at("tokens")),
            &format!("--service-account-key-file={}", at("public")),
            &format!("--service-account-signing-key-file={}", at("key")),
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            &format!("--audit-policy-file={}", at("audit-policy")),
            &format!("--audit-log-path={}", at("audit")),
        ]));
        let url = format!("https://127.0.0.1:{port}");
        let admin = Api::new(&url, Some(certificate.as_bytes())).with_token(Some("admin-token"));
        let credentials_dir = dir.path().to_owned();
        let mut api = Self {
            url,
            admin,
            credentials_dir,
            controllers: Vec::new(),
            server,
            server_command,
            _etcd: etcd,
            _dir: dir,
        };
        api.await_ready();
        api
    }

    fn await_ready(&mut self) {
        self.admin.await_ready("/readyz", &mut self.server);
    }

    /// Every watch breaks, and those that were behind expire.
    pub fn restart(&mut self) {
        self.server.stop(Signal::SIGKILL);
        self.server = Running::start(&mut self.server_command);
        self.await_ready();
    }

    /// kube-scheduler, and the controllers of Jobs and of disruption budgets.
    pub fn start_controllers(&mut self) {
        let config =
            format!("--kubeconfig={}", self.kubeconfig("default", Some("admin-token")).display());
        for (program, flags) in [
            ("kube-scheduler", &[][..]),
            ("kube-controller-manager", &["--controllers=job,disruption"]),
        ] {
            let mut command = Command::new(program);
            command
                .env("PATH", search_path())
                .args([&config, "--leader-elect=false", "--secure-port=0"])
                .args(flags);
            self.controllers.push(Running::start(&mut command));
        }
    }

    /// A file that signs in with this token, or else with the credentials.
    pub fn kubeconfig(&self, namespace: &str, token: Option<&str>) -> PathBuf {
        let at = |name: &str| self.credentials_dir.join(name);
        let user = token.map_or(json!({"tokenFile": at("token")}), |token| json!({"token": token}));
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "own",
            "clusters": [{"name": "own", "cluster": {"server": self.url, "certificate-authority": at("ca.crt")}}],
            "users": [{"name": "own", "user": user}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own", "namespace": namespace}}],
        });
        let path = at(&format!("kubeconfig-{}", token.unwrap_or("own")));
        if !path.exists() {
            fs::write(&path, config.to_string()).expect("a file");
        }
        path
    }

    /// As the admin.
    pub fn kubectl(&self) -> Command {
        let mut kubectl = Command::new("kubectl");
        kubectl.env_clear().env("PATH", search_path()).env("HOME", &self.credentials_dir);
        kubectl.env("KUBECONFIG", self.kubeconfig("default", Some("admin-token")));
        kubectl
    }

    /// Ready, with 64 CPUs. Its hostname label is not its name, as on many clouds.
    pub fn add_node(&self, name: &str, gpus: usize) {
        let room = json!({"nvidia.com/gpu": gpus, "cpu": 64, "memory": "512Gi", "pods": 110});
        self.create("/api/v1/nodes", json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": format!("host-of-{name}")}},
            "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
        }));
    }

    /// From the API server's own audit log, refused ones included.
    pub fn writes_by_connectors(&self) -> Vec<String> {
        let log = fs::read_to_string(self.credentials_dir.join("audit")).expect("an audit log");
        log.lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, change: Value) {
        let patch = self
            .admin
            .request(Method::PATCH, path)
            .header("content-type", "application/merge-patch+json");
        Reply::to(patch.body(change.to_string())).json();
    }

    /// With the token of a user who may do nothing yet.
    pub fn credentials_dir(&self) -> &Path {
        &self.credentials_dir
    }

    /// From now on the credentials are this service account's. Returns a client with them.
    pub fn use_account(&self, namespace: &str, name: &str) -> Api {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let issued = self.create(&path, json!({"spec": {}}));
        let token = issued["status"]["token"].as_str().expect("a token");
        fs::write(self.credentials_dir.join("token"), token).expect("a file");
        self.admin.with_token(Some(token))
    }

    /// As the admin, and with none of the developer's own clusters.
    pub fn helm(&self) -> Command {
        let mut helm = Command::new("helm");
        helm.env_clear().env("PATH", search_path()).env("HOME", &self.credentials_dir);
        helm.env("HELM_KUBEAPISERVER", &self.url).env("HELM_KUBETOKEN", "admin-token");
        helm.env("HELM_KUBECAFILE", self.credentials_dir.join("ca.crt"));
        helm
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: Value) -> Value {
        self.admin.post(collection, &object).json()
    }

    pub fn allow_agent(&self, rules: Value) {
        let (group, metadata) = ("rbac.authorization.k8s.io", json!({"name": "agent"}));
        self.create(
            &format!("/apis/{group}/v1/clusterroles"),
            json!({"metadata": metadata, "rules": rules}),
        );
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "agent"},
            "subjects": [{"apiGroup": group, "kind": "User", "name": "agent"}],
        });
        self.create(&format!("/apis/{group}/v1/clusterrolebindings"), binding);
    }
}
