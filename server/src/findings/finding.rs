//! A finding as the API, the pages and messages show it.

use chrono::{DateTime, Utc};
use gpuherd_protocol::Tags;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::case::{Subject, Words};
use super::rule::{Kind, Severity};
use crate::accounts::Access;
use crate::money::Currency;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub id: i64,
    pub rule: String,
    pub title: String,
    pub kind: Kind,
    pub severity: Severity,
    pub state: Standing,
    #[serde(flatten)]
    pub description: Description,
    /// At 730 hours. Null where it saves nothing that can be priced, or another finding has the saving.
    pub monthly_saving: Option<f64>,
    pub currency: Currency,
    /// Those that all of its GPUs have. Mutes and routes match these.
    #[schema(value_type = BTreeMap<String, String>)]
    pub tags: Tags,
    /// The edges of its evidence, on the telemetry's clock.
    pub first_seen: DateTime<Utc>,
    pub last_seen: DateTime<Utc>,
    pub opened_at: DateTime<Utc>,
    pub acknowledged_at: Option<DateTime<Utc>>,
    pub snoozed_until: Option<DateTime<Utc>>,
    /// Of the mute that covers it.
    pub mute_reason: Option<String>,
    pub resolved_at: Option<DateTime<Utc>>,
    pub resolution: Option<Resolution>,
    /// Grows when a critical finding spreads to more GPUs.
    pub revision: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = FindingDescription)]
pub struct Description {
    pub subject: Subject,
    /// Names. It may be empty.
    pub hosts: Vec<String>,
    /// In the same order.
    pub host_ids: Vec<String>,
    pub gpu_count: usize,
    /// UUIDs, of the first 256.
    pub devices: Vec<String>,
    /// Numbers, of the first 256.
    pub workloads: Vec<i64>,
    pub owner: Owner,
    #[serde(flatten)]
    pub words: Words,
    /// The saving rests partly on built-in prices.
    pub saving_estimated: bool,
    /// It leaves out GPUs that have no price.
    pub saving_partial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = FindingOwner)]
pub struct Owner {
    pub team: Option<String>,
    pub user: Option<String>,
    /// Its workload's `email` tag, or a `user` that is an address.
    pub email: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
#[schema(as = FindingState)]
pub enum Standing {
    Open,
    Snoozed,
    Muted,
    Resolved,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, sqlx::Type,
)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Resolution {
    /// Its workload ended, or its GPUs left the fleet.
    Ended,
    /// The readings were clear for long enough.
    Cleared,
    /// Another finding names the cause.
    Superseded,
    /// The rule no longer applies to it.
    Withdrawn,
}

/// What is left out stays as it is.
#[derive(Clone, Copy, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FindingChange {
    /// Somebody is on it. It stays in the list, and policies still act.
    pub acknowledged: Option<bool>,
    /// Hides it, and holds back messages and policies, for up to 90 days. 0 wakes it.
    pub snooze_seconds: Option<u32>,
}

impl Finding {
    /// Whether the caller acts for the team that owns it.
    pub fn is_for(&self, caller: &Access) -> bool {
        self.description.owner.team.as_ref().is_some_and(|team| caller.acts_for(team))
    }

    /// For those who may not see costs.
    pub fn hide_saving(&mut self) {
        self.monthly_saving = None;
        (self.description.saving_estimated, self.description.saving_partial) = (false, false);
    }
}

impl Standing {
    pub const ALL: [Self; 4] = [Self::Open, Self::Snoozed, Self::Muted, Self::Resolved];

    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Snoozed => "snoozed",
            Self::Muted => "muted",
            Self::Resolved => "resolved",
        }
    }
}

impl Resolution {
    pub fn words(self) -> &'static str {
        match self {
            Self::Ended => "Its workload ended, or its GPUs left the fleet.",
            Self::Cleared => "The readings are clear again.",
            Self::Superseded => "Another finding now names the cause.",
            Self::Withdrawn => "The rule no longer applies to it.",
        }
    }
}

impl Owner {
    /// Such as "vision, user-1".
    pub fn words(&self) -> Option<String> {
        let names =
            Vec::from_iter([&self.team, &self.user].into_iter().flatten().map(String::as_str));
        (!names.is_empty()).then(|| names.join(", "))
    }
}
