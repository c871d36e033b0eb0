//! A real OpenID Connect provider on loopback.

use reqwest::Method;
use serde_json::{Value, json};

use crate::programs::free_port;
use crate::{Api, Reply, Running, python_tool, repository};

pub struct IdentityProvider {
    pub url: String,
    pub api: Api,
    _process: Running,
}

impl IdentityProvider {
    pub fn start() -> Self {
        let port = free_port();
        let script = repository().join("tests/identity-provider");
        let mut process = Running::start(python_tool("python").arg(script).arg(port.to_string()));
        let url = format!("http://127.0.0.1:{port}");
        let api = Api::new(&url, None);
        api.await_ready("/.well-known/openid-configuration", &mut process);
        Self { api, url, _process: process }
    }

    /// The client's id and secret.
    pub fn register(&self, redirect_url: &str) -> [String; 2] {
        let client =
            self.api.post("/oauth2/clients", &json!({"redirect_uris": [redirect_url]})).json();
        ["client_id", "client_secret"].map(|name| client[name].as_str().expect("text").to_owned())
    }

    pub fn set_claims(&self, subject: &str, claims: &Value) {
        assert_eq!(self.api.put(&format!("/users/{subject}"), claims).status, 204);
    }

    /// Signs in at the address that a client sent the browser to, and returns where it is sent back to.
    pub fn authorise(&self, url: &str, subject: &str) -> String {
        let path = url.strip_prefix(&self.url).expect("the provider's address");
        let reply = Reply::to(self.api.request(Method::POST, path).form(&[("sub", subject)]));
        assert_eq!(reply.status, 302, "{}", reply.text);
        reply.header("location").to_owned()
    }
}
