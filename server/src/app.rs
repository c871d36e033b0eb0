//! What every request handler shares.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::http::header::HOST;
use axum::http::{Extensions, HeaderMap};
use gpuherd_protocol::scheduling::Allocation;
use gpuherd_scheduler::JobId;
use serde::Serialize;

use crate::accounts::rates::Rates;
use crate::accounts::tokens::Bearer;
use crate::accounts::{Access, audit, oidc};
use crate::advisor::Advisor;
use crate::allocations::Scheduler;
use crate::error::Result;
use crate::gate::Gate;
use crate::gather::Gather;
use crate::ingest::Intake;
use crate::metrics::Meters;
use crate::notify::Courier;
use crate::policies::{self, actions::Action};
use crate::telemetry::Store;

/// Anybody can cause one, so they get only some of the database's connections.
pub static LOOKUPS: Gate =
    Gate::with_queue(8, (2_048, Duration::from_secs(4)), "requests to the database");

pub type App = Arc<Shared>;

pub struct Shared {
    pub store: Store,
    pub intake: Intake,
    /// These two look tokens up, by hash.
    pub agents: Gather<Vec<u8>, Option<Bearer>>,
    pub callers: Gather<Vec<u8>, Option<Bearer>>,
    pub scheduler: Scheduler,
    pub courier: Courier,
    pub site: Site,
    pub identity_provider: Option<oidc::Provider>,
    /// Anybody may make an account and an organisation.
    pub open_sign_up: bool,
    pub rates: Rates,
    pub meters: Meters,
    pub metrics_token_hash: Option<Vec<u8>>,
    /// The data directory, if Postgres runs in it.
    pub own_database: Option<PathBuf>,
    pub is_stopping: Arc<AtomicBool>,
}

impl Shared {
    pub fn advisor(&self) -> Advisor<'_> {
        Advisor { store: &self.store, scheduler: &self.scheduler, site_url: &self.courier.site_url }
    }

    /// What a policy acts through.
    pub fn services(&self) -> (&Store, &Scheduler) {
        (&self.store, &self.scheduler)
    }

    /// After a change has been made.
    pub async fn audit(&self, access: &Access, action: &str, detail: &(impl Serialize + Sync)) {
        audit::record(&self.store.pool, access, action, detail).await;
    }

    pub async fn release(&self, by: &Access, id: JobId) -> Result<Allocation> {
        let actor = by.actor.clone();
        self.scheduler
            .act(by.organisation, &by.teams, id, move |state, id| state.release(id, &actor))
            .await
    }

    /// Answers an idle warning.
    pub async fn extend(&self, by: &Access, id: JobId) -> Result<Action> {
        self.scheduler.act(by.organisation, &by.teams, id, |_, _| Ok(())).await?;
        let extension = policies::extend(self.services(), by.organisation, id).await?;
        self.audit(by, "allocation.extend", &extension).await;
        Ok(extension)
    }
}

/// How the outside reaches this server.
pub struct Site {
    /// Without one, a request's own `Host` stands in.
    pub public_url: Option<String>,
    /// Here or at a proxy.
    pub https: bool,
    pub behind_proxy: bool,
    /// No other machine can reach it.
    pub local_only: bool,
    /// Of the generated authority, when that is in use.
    pub ca_fingerprint: Option<String>,
}

impl Site {
    pub fn url(&self, request: &HeaderMap) -> String {
        let scheme = if self.https { "https" } else { "http" };
        let host = request.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or("SERVER");
        self.public_url.clone().unwrap_or_else(|| format!("{scheme}://{host}"))
    }

    /// Behind a proxy, the address that the proxy added. Those before it are only the client's word.
    pub fn client(&self, headers: &HeaderMap, extensions: &Extensions) -> IpAddr {
        let forwarded = || {
            let last = headers
                .get_all("x-forwarded-for")
                .into_iter()
                .next_back()?
                .to_str()
                .ok()?
                .rsplit(',')
                .next()?
                .trim();
            last.parse().ok().or_else(|| Some(last.parse::<SocketAddr>().ok()?.ip()))
        };
        let peer = extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip());
        let known = self.behind_proxy.then(forwarded).flatten().or(peer);
        known.unwrap_or(Ipv4Addr::UNSPECIFIED.into()).to_canonical()
    }
}
