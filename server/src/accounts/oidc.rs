//! Single sign-on with OpenID Connect: the code flow, with PKCE.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreProviderMetadata,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::Mutex;
use tracing::warn;

use super::groups::Identity;
use crate::error::{Error, Result};
use crate::gate::Gate;

const PATIENCE: Duration = Duration::from_secs(10);
/// Providers publish a key well before they sign with it.
const METADATA_LIFE: Duration = Duration::from_secs(60);
const MOST_REPLY_BYTES: usize = 1 << 20;

static EXCHANGES: Gate = Gate::new(8, "single sign-ons");

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

#[derive(Clone)]
pub struct Settings {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// Beside `openid`.
    pub scopes: Vec<String>,
    /// A claim's name, or a path with dots between.
    pub groups_claim: String,
}

pub struct Provider {
    settings: Settings,
    http: reqwest::Client,
    discovered: Mutex<Option<(Instant, Arc<Client>)>>,
}

/// What the browser keeps while it is at the provider.
#[derive(Serialize, Deserialize)]
pub struct Pending {
    state: String,
    nonce: String,
    verifier: String,
    redirect_url: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Unreachable(anyhow::Error);

impl Provider {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        gpuherd_client::install_crypto();
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let http =
            http.timeout(PATIENCE).user_agent("gpuherd").pool_max_idle_per_host(0).build()?;
        Ok(Self { settings, http, discovered: Mutex::default() })
    }

    /// The address to send the browser to.
    pub async fn begin(&self, redirect_url: String) -> Result<(String, Pending)> {
        let client = self.client().await.map_err(|error| failed(Error::Busy, &error))?;
        let redirect = RedirectUrl::new(redirect_url.clone())
            .map_err(|_| Error::Malformed("Host: is not a host's name".into()))?;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(self.settings.scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(challenge)
            .set_redirect_uri(std::borrow::Cow::Owned(redirect))
            .url();
        let [state, nonce, verifier] =
            [state.secret(), nonce.secret(), verifier.secret()].map(String::clone);
        Ok((url.into(), Pending { state, nonce, verifier, redirect_url }))
    }

    pub async fn finish(
        &self,
        pending: Option<Pending>,
        state: &str,
        code: &str,
    ) -> Result<Identity> {
        let pending = pending.filter(|pending| pending.state == state).ok_or_else(|| {
            Error::Forbidden(
                "this sign-in did not begin in this browser, or took too long; start again".into(),
            )
        })?;
        let _slot = EXCHANGES.enter().await?;
        let claims =
            self.claims(pending, code).await.map_err(|error| failed(Error::Forbidden, &error))?;
        identity(&claims, &self.settings.groups_claim)
    }

    /// The ID token's, once its signature, issuer, audience, time and nonce are checked.
    async fn claims(&self, pending: Pending, code: &str) -> anyhow::Result<Map<String, Value>> {
        let client = self.client().await?;
        let tokens = client
            .exchange_code(AuthorizationCode::new(code.to_owned()))?
            .set_pkce_verifier(PkceCodeVerifier::new(pending.verifier))
            .set_redirect_uri(std::borrow::Cow::Owned(RedirectUrl::new(pending.redirect_url)?))
            .request_async(&|request| send(self.http.clone(), request))
            .await?;
        let id_token = tokens.id_token().context("it gave no ID token")?;
        id_token.claims(&client.id_token_verifier(), &Nonce::new(pending.nonce))?;
        let text = id_token.to_string();
        let payload = BASE64_URL_SAFE_NO_PAD.decode(text.split('.').nth(1).unwrap_or_default())?;
        let claims: Map<String, Value> = serde_json::from_slice(&payload)?;

        // Some providers keep the ID token small, and tell the rest only here.
        let is_whole =
            claims.contains_key("email") && claim(&claims, &self.settings.groups_claim).is_some();
        let Some(url) = client.user_info_url().filter(|_| !is_whole) else { return Ok(claims) };
        let request = self.http.get(url.as_str()).bearer_auth(tokens.access_token().secret());
        let mut more: Map<_, _> =
            serde_json::from_slice(&body(request.send().await?.error_for_status()?).await?)?;
        ensure!(more.get("sub") == claims.get("sub"), "its user info is about somebody else");
        more.extend(claims);
        Ok(more)
    }

    async fn client(&self) -> anyhow::Result<Arc<Client>> {
        let mut discovered = self.discovered.lock().await;
        if let Some((_, client)) =
            discovered.as_ref().filter(|(at, _)| at.elapsed() < METADATA_LIFE)
        {
            return Ok(Arc::clone(client));
        }
        let Settings { issuer, client_id, client_secret, .. } = self.settings.clone();
        let http = |request| send(self.http.clone(), request);
        let metadata = CoreProviderMetadata::discover_async(IssuerUrl::new(issuer)?, &http).await?;
        let takes_basic = (metadata.token_endpoint_auth_methods_supported())
            .is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let client = CoreClient::from_provider_metadata(
            metadata,
            ClientId::new(client_id),
            client_secret.map(ClientSecret::new),
        )
        .set_auth_type(if takes_basic {
            AuthType::BasicAuth
        } else {
            AuthType::RequestBody
        });
        Ok(Arc::clone(&discovered.insert((Instant::now(), Arc::new(client))).1))
    }
}

fn failed(kind: fn(String) -> Error, cause: &anyhow::Error) -> Error {
    warn!("single sign-on failed: {cause:#}");
    kind("single sign-on failed; try again, or tell the operator, whose log has the cause".into())
}

async fn send(http: reqwest::Client, request: HttpRequest) -> Result<HttpResponse, Unreachable> {
    let exchange = async {
        let response = http.execute(request.try_into()?).await?;
        let mut reply = HttpResponse::default();
        (*reply.status_mut(), *reply.headers_mut()) =
            (response.status(), response.headers().clone());
        *reply.body_mut() = body(response).await?;
        Ok(reply)
    };
    exchange.await.map_err(Unreachable)
}

async fn body(mut response: reqwest::Response) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if bytes.len() + chunk.len() > MOST_REPLY_BYTES {
            bail!("its reply is over {MOST_REPLY_BYTES} bytes");
        }
        bytes.extend(chunk);
    }
    Ok(bytes)
}

/// A name may have dots of its own, as one that is a URL does.
fn claim<'a>(claims: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| {
        let (outer, rest) = name.split_once('.')?;
        claim(claims.get(outer)?.as_object()?, rest)
    })
}

fn identity(claims: &Map<String, Value>, groups_claim: &str) -> Result<Identity> {
    let text = |name: &str| {
        let missing =
            || Error::Forbidden(format!("the identity provider gave no {name}; tell the operator"));
        claims.get(name).and_then(Value::as_str).map(str::to_owned).ok_or_else(missing)
    };
    if claims.get("email_verified").is_some_and(|verified| verified == false || verified == "false")
    {
        return Err(Error::Forbidden(
            "your address is not verified at the identity provider; verify it there".into(),
        ));
    }
    let groups = match claim(claims, groups_claim) {
        Some(Value::Array(groups)) => {
            groups.iter().filter_map(Value::as_str).map(str::to_owned).collect()
        }
        one => Vec::from_iter(one.and_then(Value::as_str).map(str::to_owned)),
    };
    Ok(Identity { issuer: text("iss")?, subject: text("sub")?, email: text("email")?, groups })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn groups_are_found_wherever_providers_put_them() {
        let claims = json!({"iss": "i", "sub": "s", "email": "e", "groups": "one", "realm_access": {"roles": ["a", "b"]},
                            "https://example.com/groups": ["c"]});
        let groups = |name| identity(claims.as_object().unwrap(), name).unwrap().groups.join(" ");
        let names = ["groups", "realm_access.roles", "https://example.com/groups", "absent"];
        assert_eq!(names.map(groups), ["one", "a b", "c", ""]);
    }
}
