//! One thing to tell. A message is a list of them, and a webhook gets them as they are.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::findings::Finding;
use crate::money::Currency;
use crate::policies::actions::Action;

/// Keeps a message small. `gpu_count` still counts all.
const MOST_NAMES: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Notice {
    /// Also when a critical finding spreads, and when a snooze or a mute ends.
    Opened {
        finding: Finding,
    },
    Resolved {
        finding: Finding,
    },
    /// A policy did something.
    Acted {
        finding: Finding,
        action: Box<Action>,
        /// For an idle warning: a page that extends the allocation, with no sign-in.
        extend_url: Option<String>,
    },
    Digest {
        digest: Digest,
    },
    Test,
}

/// One team's week.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Digest {
    /// Null for GPUs that are no team's.
    pub team: Option<String>,
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    pub gpu_hours: f64,
    pub idle_gpu_hours: f64,
    pub unallocated_gpu_hours: f64,
    /// Of the idle and unallocated hours. Null if none of them has a price.
    pub waste: Option<f64>,
    pub currency: Currency,
    pub estimated: bool,
    /// Its three largest that are open now.
    pub findings: Vec<Finding>,
}

impl Notice {
    pub fn finding(&self) -> Option<&Finding> {
        match self {
            Self::Opened { finding } | Self::Resolved { finding } | Self::Acted { finding, .. } => {
                Some(finding)
            }
            Self::Digest { .. } | Self::Test => None,
        }
    }
}

pub fn trimmed(mut finding: Finding) -> Finding {
    let own = &mut finding.description;
    [&mut own.hosts, &mut own.host_ids, &mut own.devices]
        .into_iter()
        .for_each(|names| names.truncate(MOST_NAMES));
    own.workloads.truncate(MOST_NAMES);
    finding
}
