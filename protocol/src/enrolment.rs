//! Exchanging an enrolment token for one that reports as a single host.

use serde::{Deserialize, Serialize};

/// Enrolment tokens begin with it, which tells an agent to exchange one.
pub const ENROLMENT_PREFIX: &str = "gph_enrol_";

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Enrolment {
    /// As its batches will have it.
    pub host_id: String,
    pub host_name: String,
    /// The new token's secret, of 32 or more random ASCII characters. A host that stores it first can
    /// repeat the request after a lost reply. By default the server makes one.
    pub secret: Option<String>,
}
