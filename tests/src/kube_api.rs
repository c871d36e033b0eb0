//! A real kube-apiserver and its etcd, on loopback. No node and no controller runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::programs::{free_port, search_path};
use crate::{Api, Running, eventually};

const TOKENS: &str = "admin-token,admin,1,system:masters\nagent-token,agent,2\n";

pub struct KubeApi {
    pub url: String,
    pub admin: Api,
    credentials_dir: PathBuf,
    _programs: [Running; 2],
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
        ];
        files.iter().for_each(|(name, text)| fs::write(at(name), text).expect("a file"));
        fs::write(at("public"), key.public_key_pem()).expect("a file");
        let port = free_port();
        let mut server =
            Running::start(Command::new("kube-apiserver").env("PATH", search_path()).args([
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
                "--disable-admission-plugins=ServiceAccount",
            ]));
        let url = format!("https://127.0.0.1:{port}");
        let admin = Api::new(&url, Some(certificate.as_bytes())).with_token(Some("admin-token"));
        // An open port proves nothing: another test's fork can hold `free_port`'s listener a moment.
        let status = || {
            assert!(server.is_alive(), "kube-apiserver ended");
            admin.request(Method::GET, "/readyz").send().ok().map(|reply| reply.status().as_u16())
        };
        eventually(status, |&status| status == Some(200));
        Self {
            url,
            admin,
            credentials_dir: dir.path().to_owned(),
            _programs: [server, etcd],
            _dir: dir,
        }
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
