//! The scheduling routes.

use std::time::Duration;

use gpuherd_protocol::scheduling::{Allocation, AllocationList, PoolList, Request, TeamList};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;

use crate::transport::{PATIENCE, with_json};
use crate::{Client, Error};

impl Client {
    /// Sending it again with the same key makes no second allocation.
    pub async fn submit(&self, request: &Request, key: &str) -> Result<Allocation, Error> {
        let post = self.request(Method::POST, "allocations").header("Idempotency-Key", key);
        self.send(with_json(post, request)).await
    }

    /// Answers once its version is past `after`, or else when the time is up.
    pub async fn watch(&self, id: u64, after: u64, wait: Duration) -> Result<Allocation, Error> {
        let path = format!("allocations/{id}?after={after}&wait_seconds={}", wait.as_secs());
        self.send(self.request(Method::GET, &path).timeout(wait + PATIENCE)).await
    }

    pub async fn renew(&self, id: u64) -> Result<Allocation, Error> {
        self.send(self.request(Method::POST, &format!("allocations/{id}/renew"))).await
    }

    pub async fn confirm(&self, id: u64) -> Result<Allocation, Error> {
        self.send(self.request(Method::POST, &format!("allocations/{id}/confirm"))).await
    }

    pub async fn release(&self, id: u64) -> Result<Allocation, Error> {
        self.send(self.request(Method::DELETE, &format!("allocations/{id}"))).await
    }

    /// Posts a file to a route under `/api/v1`.
    pub async fn upload<T: DeserializeOwned>(
        &self,
        route: &str,
        file: Vec<u8>,
    ) -> Result<T, Error> {
        let post =
            self.request(Method::POST, route).header(CONTENT_TYPE, "application/octet-stream");
        self.send(post.timeout(4 * PATIENCE).body(file)).await
    }

    /// Every page of them, newest first.
    pub async fn live(&self, team: Option<&str>) -> Result<Vec<Allocation>, Error> {
        let (mut all, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let mut url = self.connection.url("allocations?limit=1000");
            let given = [("team", team), ("cursor", cursor.as_deref())].into_iter();
            url.query_pairs_mut()
                .extend_pairs(given.filter_map(|(name, value)| Some((name, value?))));
            let page: AllocationList = self.send(self.http.get(url).timeout(PATIENCE)).await?;
            all.extend(page.allocations);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn teams(&self) -> Result<TeamList, Error> {
        self.send(self.request(Method::GET, "teams")).await
    }

    pub async fn pools(&self) -> Result<PoolList, Error> {
        self.send(self.request(Method::GET, "pools")).await
    }
}
