//! What admins set: the settings, the teams and the cordons. And the nodes that connectors manage.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use gpuherd_protocol::scheduling::{Quota, Settings, Team};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool};
use utoipa::ToSchema;

use super::nodes::ManagedNode;
use crate::accounts::OrganisationId;
use crate::error::{Result, check_text, require};

const MOST_QUOTAS: usize = 200;
const MOST_WEIGHT: u32 = 1_000_000;
const DAY: u32 = 86_400;

#[derive(Debug, Default)]
pub struct Terms {
    pub settings: Settings,
    pub teams: BTreeMap<String, Team>,
    pub cordons: BTreeMap<i64, Cordon>,
    pub clusters: BTreeMap<String, Vec<ManagedNode>>,
}

/// It replaces all that the team had.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TeamTerms {
    #[serde(default)]
    pub quotas: Vec<Quota>,
    /// Its share of the GPUs that quotas leave idle. 1 by default.
    pub weight: Option<u32>,
}

/// Those that are left out stay as they are. `SchedulerSettings` says what each means.
#[derive(Clone, Copy, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = SchedulerSettingsChange)]
pub struct SettingsChange {
    pub min_runtime_seconds: Option<u32>,
    pub max_grace_seconds: Option<u32>,
    pub hold_after_seconds: Option<u32>,
    pub max_evictions: Option<u32>,
    pub usage_half_life_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCordon {
    /// Its name or its id.
    pub host: String,
    /// A UUID. Without one, the whole host.
    pub device: Option<String>,
    /// Also gives notice to the work there, reserved work too, and queues it again.
    #[serde(default)]
    pub drain: bool,
    pub reason: Option<String>,
}

/// No new work starts on it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cordon {
    pub id: i64,
    pub host: String,
    pub host_id: String,
    pub device: Option<String>,
    pub drain: bool,
    pub reason: Option<String>,
    /// The finding for which the policy on bad GPUs made it. Null if a person did.
    pub finding: Option<i64>,
    pub created_at: DateTime<Utc>,
}

/// What a pass changed. Each is written as it now stands, or deleted.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edited {
    Settings,
    Team(String),
    Cordon(i64),
    Cluster(String),
}

impl TeamTerms {
    pub fn checked(self, name: String) -> Result<Team> {
        check_text(format_args!("name"), &name)?;
        require!(name.trim() == name, "name: begins or ends with a space; remove it");
        let (weight, count) = (self.weight.unwrap_or(1), self.quotas.len());
        require!(
            (1..=MOST_WEIGHT).contains(&weight),
            "weight: is {weight}; use 1 to {MOST_WEIGHT}"
        );
        require!(count <= MOST_QUOTAS, "quotas: has {count}; give at most {MOST_QUOTAS}");
        for (at, Quota { cluster, model, .. }) in self.quotas.iter().enumerate() {
            check_text(format_args!("quotas[{at}].model"), model)?;
            if !cluster.is_empty() {
                check_text(format_args!("quotas[{at}].cluster"), cluster)?;
            }
            let is_same = |other: &Quota| other.cluster == *cluster && other.model == *model;
            require!(
                !self.quotas[..at].iter().any(is_same),
                "quotas[{at}]: repeats a pool; give it once"
            );
        }
        Ok(Team { name, weight, quotas: self.quotas, budget_borrow_limit: None })
    }
}

impl SettingsChange {
    pub(super) fn applied_to(self, mut settings: Settings) -> Result<Settings> {
        let own = &mut settings;
        for (name, asked, value, least, most) in [
            ("min_runtime_seconds", self.min_runtime_seconds, &mut own.min_runtime_seconds, 0, DAY),
            ("max_grace_seconds", self.max_grace_seconds, &mut own.max_grace_seconds, 0, DAY),
            (
                "hold_after_seconds",
                self.hold_after_seconds,
                &mut own.hold_after_seconds,
                0,
                365 * DAY,
            ),
            ("max_evictions", self.max_evictions, &mut own.max_evictions, 0, 1_000),
            (
                "usage_half_life_seconds",
                self.usage_half_life_seconds,
                &mut own.usage_half_life_seconds,
                1,
                365 * DAY,
            ),
        ] {
            *value = asked.unwrap_or(*value);
            require!((least..=most).contains(value), "{name}: is {value}; use {least} to {most}");
        }
        Ok(settings)
    }
}

impl Cordon {
    /// Of the host, of its GPUs and of the node that a connector knows it as, oldest first.
    pub async fn on_host(
        pool: &PgPool,
        organisation: OrganisationId,
        id: &str,
    ) -> Result<Vec<Self>> {
        let query = sqlx::query_scalar::<_, Json<Self>>(
            "SELECT cordon FROM cordons WHERE organisation_id = $1 AND (
                 cordon ->> 'host_id' = $2 OR cordon ->> 'host_id' IN (
                     SELECT cluster || '/' || (node ->> 'name')
                     FROM managed_nodes, jsonb_array_elements(nodes) AS node
                     WHERE organisation_id = $1 AND node ->> 'agent' = $2))
             ORDER BY id",
        );
        let cordons = query.bind(organisation).bind(id).fetch_all(pool).await?;
        Ok(cordons.into_iter().map(|own| own.0).collect())
    }
}

impl Terms {
    pub async fn load(db: &mut PgConnection, organisation: OrganisationId) -> Result<Self> {
        let query = sqlx::query_as(
            "SELECT coalesce((SELECT settings FROM schedulers WHERE organisation_id = $1), '{}'),
                    coalesce((SELECT jsonb_object_agg(name, team) FROM teams
                              WHERE organisation_id = $1), '{}'),
                    coalesce((SELECT jsonb_object_agg(id, cordon) FROM cordons
                              WHERE organisation_id = $1), '{}'),
                    coalesce((SELECT jsonb_object_agg(cluster, nodes) FROM managed_nodes
                              WHERE organisation_id = $1), '{}')",
        );
        let (Json(settings), Json(teams), Json(cordons), Json(clusters)) =
            query.bind(organisation).fetch_one(db).await?;
        Ok(Self { settings, teams, cordons, clusters })
    }

    pub async fn write(
        &self,
        db: &mut PgConnection,
        organisation: OrganisationId,
        edited: &Edited,
    ) -> Result<()> {
        let query = |sql: &'static str| sqlx::query(sql).bind(organisation);
        let query = match edited {
            Edited::Settings => {
                query("UPDATE schedulers SET settings = $2 WHERE organisation_id = $1")
                    .bind(Json(self.settings))
            }
            Edited::Team(name) => match self.teams.get(name) {
                None => {
                    query("DELETE FROM teams WHERE organisation_id = $1 AND name = $2").bind(name)
                }
                Some(team) => query(
                    "INSERT INTO teams VALUES ($1, $2, $3)
                     ON CONFLICT (organisation_id, name) DO UPDATE SET team = $3",
                )
                .bind(name)
                .bind(Json(team)),
            },
            Edited::Cordon(id) => match self.cordons.get(id) {
                None => {
                    query("DELETE FROM cordons WHERE organisation_id = $1 AND id = $2").bind(id)
                }
                Some(cordon) => {
                    query("INSERT INTO cordons VALUES ($1, $2, $3)").bind(id).bind(Json(cordon))
                }
            },
            Edited::Cluster(name) => match self.clusters.get(name) {
                None => {
                    query("DELETE FROM managed_nodes WHERE organisation_id = $1 AND cluster = $2")
                        .bind(name)
                }
                Some(nodes) => query(
                    "INSERT INTO managed_nodes VALUES ($1, $2, $3)
                     ON CONFLICT (organisation_id, cluster) DO UPDATE SET nodes = $3",
                )
                .bind(name)
                .bind(Json(nodes)),
            },
        };
        query.execute(db).await?;
        Ok(())
    }
}
