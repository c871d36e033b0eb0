//! What every request handler shares.

use std::sync::Arc;

use crate::advisor::Advisor;
use crate::allocations::Scheduler;
use crate::notify::Courier;
use crate::telemetry::Store;

pub type App = Arc<Shared>;

pub struct Shared {
    pub store: Store,
    pub scheduler: Scheduler,
    pub courier: Courier,
    pub site: Site,
}

impl Shared {
    pub fn advisor(&self) -> Advisor<'_> {
        Advisor { store: &self.store, scheduler: &self.scheduler, site_url: &self.courier.site_url }
    }

    /// What a policy acts through.
    pub fn services(&self) -> (&Store, &Scheduler) {
        (&self.store, &self.scheduler)
    }
}

/// How the outside reaches this server.
pub struct Site {
    /// Without one, a request's own `Host` stands in.
    pub public_url: Option<String>,
    /// Here or at a proxy.
    pub https: bool,
    /// No other machine can reach it.
    pub local_only: bool,
    /// Of the generated authority, when that is in use.
    pub ca_fingerprint: Option<String>,
}

impl Site {
    pub fn url(&self, host: &str) -> String {
        let scheme = if self.https { "https" } else { "http" };
        self.public_url.clone().unwrap_or_else(|| format!("{scheme}://{host}"))
    }
}
