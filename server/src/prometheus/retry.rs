//! An import can take hours, in which either side may restart.

use std::time::Duration;

use anyhow::Result;
use tracing::warn;

use super::source::Trouble;

/// Together over the minute for which the server asks at one of its limits.
const PAUSES_SECONDS: [u64; 5] = [1, 2, 5, 15, 45];

pub async fn patiently<T, E: Into<anyhow::Error>, F: Future<Output = Result<T, E>>>(
    attempt: impl Fn() -> F,
) -> Result<T> {
    for seconds in PAUSES_SECONDS {
        match attempt().await.map_err(Into::into) {
            Err(error) if may_pass(&error) => warn!("trying again in {seconds} s: {error}"),
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_secs(seconds)).await;
    }
    attempt().await.map_err(Into::into)
}

fn may_pass(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Trouble::Passing(_)))
        || matches!(error.downcast_ref(), Some(gpuherd_client::Error::Unavailable(_)))
}
