//! The routes under `/api/v1/history`, which take samples that some other system recorded.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// For one question about coverage.
pub const DEVICES_ASKED: usize = 1_000;
pub const SECONDS_ASKED: i64 = 86_400;

/// The time for which history is accepted now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct HistoryLimits {
    pub oldest: DateTime<Utc>,
    /// What is newer is left to the agents.
    pub newest: DateTime<Utc>,
    /// The server's setting that decides `oldest`.
    pub sample_retention_days: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CoverageQuestion {
    pub from: DateTime<Utc>,
    /// At most a day after `from`.
    pub to: DateTime<Utc>,
    /// UUIDs.
    #[cfg_attr(feature = "openapi", schema(max_items = 1000))]
    pub devices: Vec<String>,
}

/// The time that is already known, from agents or from imports.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Coverage {
    /// By UUID, oldest first. A GPU with none is left out.
    pub devices: BTreeMap<String, Vec<CoveredTime>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CoveredTime {
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
}

/// What became of a batch of history. The five times sum to the batch's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct HistoryReceipt {
    pub added_gpu_seconds: i64,
    /// An agent or an import had already reported the GPU then.
    pub known_gpu_seconds: i64,
    /// Before `oldest` or after `newest`.
    pub untimely_gpu_seconds: i64,
    /// Retention has dropped samples that were imported for then, so its totals cannot be rebuilt.
    pub sealed_gpu_seconds: i64,
    /// An import has already given a host of this id other GPUs for then.
    pub clashing_gpu_seconds: i64,
    /// Readings and holders' shares outside their valid range.
    pub dropped_readings: usize,
}

impl std::ops::AddAssign for HistoryReceipt {
    fn add_assign(&mut self, other: Self) {
        self.added_gpu_seconds += other.added_gpu_seconds;
        self.known_gpu_seconds += other.known_gpu_seconds;
        self.untimely_gpu_seconds += other.untimely_gpu_seconds;
        self.sealed_gpu_seconds += other.sealed_gpu_seconds;
        self.clashing_gpu_seconds += other.clashing_gpu_seconds;
        self.dropped_readings += other.dropped_readings;
    }
}
