use gpuherd_protocol::Tags;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::types::Json;
use sqlx::{PgExecutor, PgPool};
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::error::{Result, check_text, require};
use crate::json;

const HOUR: u32 = 3_600;
const LONGEST: u32 = 30 * 24 * HOUR;
const MOST_EXEMPTIONS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = PolicyMode)]
pub enum Mode {
    Off,
    /// It writes what it would do in the history, and changes nothing.
    DryRun,
    On,
}

/// In a change, what is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policies {
    pub bad_gpus: BadGpus,
    pub idle_allocations: IdleAllocations,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BadGpus {
    pub mode: Mode,
    /// From a GPU's last fault until it returns.
    pub clean_seconds: u32,
    /// With this many faults in a week, it stays out until a person clears it.
    pub repeat_faults: u32,
    /// The most of a pool that it may take out. It can always take one GPU.
    pub breaker_percent: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IdleAllocations {
    pub mode: Mode,
    /// From the warning until preemptible work is reclaimed.
    pub elastic_wait_seconds: u32,
    pub reserved_wait_seconds: u32,
    pub extension_seconds: u32,
    /// Each is `key:value`. Work with any of them is left alone.
    pub exempt_tags: Vec<String>,
}

impl Default for BadGpus {
    fn default() -> Self {
        Self { mode: Mode::On, clean_seconds: 6 * HOUR, repeat_faults: 2, breaker_percent: 20 }
    }
}

impl Default for IdleAllocations {
    fn default() -> Self {
        Self {
            mode: Mode::DryRun,
            elastic_wait_seconds: HOUR,
            reserved_wait_seconds: 4 * HOUR,
            extension_seconds: 24 * HOUR,
            exempt_tags: Vec::new(),
        }
    }
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::Off, Self::DryRun, Self::On];

    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::DryRun => "dry_run",
            Self::On => "on",
        }
    }

    /// Whether an action of this sort is one that the policy would take now.
    pub(super) fn makes(self, dry_run: bool) -> bool {
        self == if dry_run { Self::DryRun } else { Self::On }
    }
}

impl IdleAllocations {
    pub(super) fn exempts(&self, tags: &Tags) -> bool {
        let mut pairs = self.exempt_tags.iter().filter_map(|tag| tag.split_once(':'));
        pairs.any(|(key, value)| tags.get(key).is_some_and(|own| own == value))
    }
}

impl Policies {
    fn check(&self) -> Result<()> {
        let Self { bad_gpus: bad, idle_allocations: idle } = self;
        for (field, value, allowed) in [
            ("bad_gpus.clean_seconds", bad.clean_seconds, 60..=LONGEST),
            ("bad_gpus.repeat_faults", bad.repeat_faults, 1..=100),
            ("bad_gpus.breaker_percent", bad.breaker_percent, 1..=100),
            ("idle_allocations.elastic_wait_seconds", idle.elastic_wait_seconds, 60..=LONGEST),
            (
                "idle_allocations.reserved_wait_seconds",
                idle.reserved_wait_seconds,
                idle.elastic_wait_seconds..=LONGEST,
            ),
            ("idle_allocations.extension_seconds", idle.extension_seconds, 60..=LONGEST),
        ] {
            require!(
                allowed.contains(&value),
                "{field}: is {value}; use {} to {}",
                allowed.start(),
                allowed.end()
            );
        }
        const FIELD: &str = "idle_allocations.exempt_tags";
        require!(
            idle.exempt_tags.len() <= MOST_EXEMPTIONS,
            "{FIELD}: has too many; keep {MOST_EXEMPTIONS}"
        );
        for tag in &idle.exempt_tags {
            check_text(format_args!("{FIELD}"), tag)?;
            let is_pair = tag.split_once(':').is_some_and(|(key, _)| !key.is_empty());
            require!(is_pair, "{FIELD}: {tag:?} is not key:value, as in team:vision");
        }
        Ok(())
    }
}

pub async fn load(db: impl PgExecutor<'_>, organisation: OrganisationId) -> Result<Policies> {
    let query = sqlx::query_scalar("SELECT policies FROM advisors WHERE organisation_id = $1");
    let found = query.bind(organisation).fetch_optional(db).await?;
    Ok(found.map(|Json(policies)| policies).unwrap_or_default())
}

/// `change` has the shape of [`Policies`], with any part left out.
pub async fn change(
    pool: &PgPool,
    organisation: OrganisationId,
    change: Value,
) -> Result<Policies> {
    require!(
        change.is_object(),
        "body: is not an object; send one such as {{\"bad_gpus\": {{\"mode\": \"on\"}}}}"
    );
    let mut db = pool.begin().await?;
    let lock = sqlx::query(
        "INSERT INTO advisors (organisation_id) VALUES ($1) ON CONFLICT (organisation_id) DO UPDATE SET due_at = 0",
    );
    lock.bind(organisation).execute(&mut *db).await?;
    let mut merged = serde_json::json!(load(&mut *db, organisation).await?);
    merge(&mut merged, change);
    let policies: Policies = json::parse(merged.to_string().as_bytes())?;
    policies.check()?;
    let query = sqlx::query("UPDATE advisors SET policies = $2 WHERE organisation_id = $1");
    query.bind(organisation).bind(Json(&policies)).execute(&mut *db).await?;
    db.commit().await?;
    Ok(policies)
}

fn merge(into: &mut Value, change: Value) {
    match (into, change) {
        (Value::Object(into), Value::Object(change)) => {
            change
                .into_iter()
                .for_each(|(key, own)| merge(into.entry(key).or_insert(Value::Null), own));
        }
        (into, change) => *into = change,
    }
}
