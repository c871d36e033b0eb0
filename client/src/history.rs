//! The routes for importing history.

use std::time::Duration;

use gpuherd_protocol::history::{Coverage, CoverageQuestion, HistoryLimits, HistoryReceipt};
use reqwest::Method;

use crate::transport::{with_json, with_zstd_json};
use crate::{Client, Error};

/// Longer than the server's own limit, so that it can say why it gave up.
const PATIENCE: Duration = Duration::from_secs(90);

impl Client {
    pub async fn history_limits(&self) -> Result<HistoryLimits, Error> {
        self.send(self.request(Method::GET, "history")).await
    }

    pub async fn coverage(&self, question: &CoverageQuestion) -> Result<Coverage, Error> {
        let post = self.request(Method::POST, "history/coverage").timeout(PATIENCE);
        self.send(with_json(post, question)).await
    }

    /// Takes a batch's JSON, compressed with zstd. Sending it again adds nothing.
    pub async fn add_history(&self, batch_zstd: Vec<u8>) -> Result<HistoryReceipt, Error> {
        let post = self.request(Method::POST, "history").timeout(PATIENCE);
        self.send(with_zstd_json(post, batch_zstd)).await
    }
}
