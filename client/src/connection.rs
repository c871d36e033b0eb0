//! Where the server is, whom to believe, and the token.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{ClientBuilder, Url};

use crate::trust::Trust;

pub struct Connection {
    pub server: Url,
    pub token: String,
    pub trust: Trust,
}

impl Connection {
    pub fn builder(&self, program: &str) -> Result<ClientBuilder> {
        let builder = ClientBuilder::new()
            .user_agent(format!("{program}/{}", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            .pool_idle_timeout(gpuherd_protocol::limits::REUSED_CONNECTION)
            .http1_only()
            // A redirect could lead to plain HTTP, or to a sign-in page that answers 200.
            .redirect(reqwest::redirect::Policy::none());
        let builder = if is_loopback(&self.server) { builder.no_proxy() } else { builder };
        self.trust.apply(builder, &self.server)
    }

    /// Of a route under `/api/v1`, which may have a query.
    pub fn url(&self, route: &str) -> Url {
        let (path, query) =
            route.split_once('?').map_or((route, None), |(path, query)| (path, Some(query)));
        let mut url = self.server.clone();
        url.set_path(&format!("{}/api/v1/{path}", self.server.path().trim_end_matches('/')));
        url.set_query(query);
        url
    }

    /// Says why, and what to do if that is known.
    pub fn unreachable(error: &anyhow::Error) -> String {
        let reason = format!("cannot reach the server: {error:#}");
        match reason.contains("UnknownIssuer") {
            true => reason + " (for a private authority, pass --ca-file or --ca-fingerprint)",
            false => reason,
        }
    }
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

pub fn server_url(text: &str, allow_http: bool) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.with_context(|| format!("the server {text:?} is not like https://HOST:PORT"))?;
    ensure!(
        url.scheme() == "https" || allow_http || is_loopback(&url),
        "refusing plain HTTP to {url}, which would expose the token; use https://, or pass \
         --allow-http on a network that you trust"
    );
    Ok(url)
}

pub fn checked_token(text: &str) -> Result<String> {
    let token = text.trim();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token is empty or holds spaces or odd characters; give the token alone"
    );
    Ok(token.to_owned())
}

pub fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_unless_allowed() {
        for url in ["http://localhost:1", "http://127.0.0.2", "http://[::1]", "https://a.example"] {
            assert!(server_url(url, false).is_ok(), "{url}");
        }
        for url in ["http://192.0.2.1", "http://localhost.example", "http://127.0.0.1@a.example"] {
            assert!(server_url(url, false).unwrap_err().to_string().contains("--allow-http"));
            assert!(server_url(url, true).is_ok(), "{url}");
        }
        assert!(server_url("gpuherd.example:8443", true).is_err());
    }
}
