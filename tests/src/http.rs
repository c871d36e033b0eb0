//! A client that keeps every answer, refusals too, for a test to look at.

use gpuherd_client::install_crypto;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Method};
use serde_json::Value;

use crate::{Running, eventually};

#[derive(Clone)]
pub struct Api {
    client: Client,
    url: String,
    token: Option<String>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Api {
    pub fn new(url: &str, authority_pem: Option<&[u8]>) -> Self {
        install_crypto();
        let authority = authority_pem.map(|pem| Certificate::from_pem(pem).expect("PEM"));
        let builder = Client::builder()
            .pool_idle_timeout(gpuherd_protocol::limits::REUSED_CONNECTION)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        let client = builder.tls_certs_only(authority).build().expect("a client");
        Self { client, url: url.to_owned(), token: None }
    }

    #[must_use]
    pub fn with_token(&self, token: Option<&str>) -> Self {
        Self { token: token.map(str::to_owned), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// Until the program that has just started answers 200 here. An open port proves nothing: another
    /// test's fork can hold `free_port`'s listener a moment.
    #[track_caller]
    pub(crate) fn await_ready(&self, path: &str, process: &mut Running) {
        let status = || {
            assert!(process.is_alive(), "the program for {} ended", self.url);
            self.request(Method::GET, path).send().ok().map(|reply| reply.status().as_u16())
        };
        eventually(status, |&status| status == Some(200));
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path))
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(body))
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::PUT, path).json(body))
    }

    #[track_caller]
    pub fn patch(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::PATCH, path).json(body))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path))
    }
}

impl Reply {
    #[track_caller]
    pub fn to(request: RequestBuilder) -> Self {
        let response = request.send().expect("the server answers");
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: response.text().expect("a whole body") }
    }

    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The body of a success.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.text);
        serde_json::from_str(&self.text).expect("JSON")
    }

    /// Checks that this is a problem document whose detail has all of the words.
    #[track_caller]
    pub fn assert_problem(&self, status: u16, words: &[&str]) {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self.header("content-type"), "application/problem+json");
        let problem: Value = serde_json::from_str(&self.text).expect("JSON");
        assert_eq!(problem["status"], status);
        let detail = problem["detail"].as_str().expect("a detail");
        assert!(words.iter().all(|word| detail.contains(word)), "{detail:?} lacks {words:?}");
    }
}
