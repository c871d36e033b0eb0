//! Chooses one replica by a Lease. Expiry is timed on each replica's own clock, so clocks need not agree.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::PostParams;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::writer::unless_overtaken;
use crate::link::Trouble;

const LEASE: Duration = Duration::from_secs(15);
/// After its last renewal, the leader stops this much sooner than another may take over.
const MARGIN: Duration = Duration::from_secs(5);
const PERIOD: Duration = Duration::from_secs(2);

pub struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    leads_until: Mutex<Option<Instant>>,
}

impl Election {
    pub fn new(client: kube::Client, name: String) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "connector".into());
        let identity = format!("{host}-{:08x}", fastrand::u32(..));
        Self { api: Api::default_namespaced(client), name, identity, leads_until: Mutex::default() }
    }

    fn term(&self) -> MutexGuard<'_, Option<Instant>> {
        self.leads_until.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn leads(&self) -> bool {
        self.term().is_some_and(|until| Instant::now() < until)
    }

    pub async fn stand(&self) {
        let (mut trouble, mut seen) = (Trouble::default(), (None, Instant::now()));
        loop {
            let (began, led) = (Instant::now(), self.leads());
            let attempt = timeout(MARGIN, self.attempt(&mut seen))
                .await
                .unwrap_or_else(|late| Err(late.into()));
            if let Some(has_won) = trouble.note("the election", attempt) {
                *self.term() = has_won.then(|| began + LEASE - MARGIN);
            }
            if self.leads() != led {
                info!("this replica {}", if led { "no longer leads" } else { "leads" });
            }
            sleep(PERIOD).await;
        }
    }

    /// `seen` is the lease's last version, and when that was first read.
    async fn attempt(&self, seen: &mut (Option<String>, Instant)) -> Result<bool> {
        let mut lease = self.api.get_opt(&self.name).await?.unwrap_or_default();
        if lease.metadata.resource_version != seen.0 {
            *seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let holder = lease.spec.and_then(|own| own.holder_identity);
        if holder.is_some_and(|own| own != self.identity) && seen.1.elapsed() < LEASE {
            return Ok(false);
        }
        lease.metadata.name = Some(self.name.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let written = match seen.0 {
            Some(_) => self.api.replace(&self.name, &PostParams::default(), &lease).await,
            None => self.api.create(&PostParams::default(), &lease).await,
        };
        Ok(unless_overtaken(written)?.is_some())
    }

    /// Lets another take over at once.
    pub async fn resign(&self) {
        let resign = async {
            let lease = self.api.get(&self.name).await?;
            if lease.spec.as_ref().and_then(|own| own.holder_identity.as_ref())
                == Some(&self.identity)
            {
                self.api
                    .replace(&self.name, &PostParams::default(), &Lease { spec: None, ..lease })
                    .await?;
            }
            anyhow::Ok(())
        };
        // If it fails, the lease runs out.
        _ = timeout(PERIOD, resign).await;
    }
}
