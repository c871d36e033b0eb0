//! The tag keys that can be filtered and grouped by.

use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::telemetry::{Store, tags};

/// Each one's tag and label.
pub const QUICK_FILTERS: [(&str, &str); 8] = [
    ("provider", "Provider"),
    ("model", "Device Type"),
    ("cluster", "Cluster"),
    ("region", "Region"),
    ("service", "Service"),
    ("data_center", "Data Center"),
    ("env", "Environment"),
    ("team", "Team"),
];
const OTHER_STANDARD_KEYS: [&str; 5] = ["user", "namespace", "account", "instance_type", "spot"];

/// These may be asked about before anything has them.
pub(super) fn is_standard_key(key: &str) -> bool {
    QUICK_FILTERS.iter().any(|&(own, _)| own == key) || OTHER_STANDARD_KEYS.contains(&key)
}

/// Every key that has been seen, and `cluster` and `team`, in order.
pub async fn tag_keys(store: &Store, organisation: OrganisationId) -> Result<Vec<String>> {
    let mut keys = tags::keys(store, organisation).await?;
    keys.extend(["cluster", "team"].map(String::from));
    keys.sort_unstable();
    keys.dedup();
    Ok(keys)
}
