use chrono::{DateTime, Utc};
use sqlx::PgPool;

use super::secret;
use crate::database::Lock;
use crate::error::{Result, require};

/// Whose data a query is about. Only this module makes one, from a row that it has found, and every
/// function that touches tenant data takes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::Type)]
#[sqlx(transparent)]
pub struct OrganisationId(i32);

impl OrganisationId {
    pub fn number(self) -> i32 {
        self.0
    }
}

/// The first real or the first simulated organisation, made if there is none. Only an unclaimed one gets
/// the admin token, so a token that was revoked does not come back at the next start.
pub async fn ensure_first(
    pool: &PgPool,
    simulated: bool,
    admin_token: Option<&str>,
    now: DateTime<Utc>,
) -> Result<OrganisationId> {
    let mut db = pool.begin().await?;
    Lock::FirstAccount.hold(&mut db).await?;
    let (existing, in_use): (Option<OrganisationId>, bool) = sqlx::query_as(
        "SELECT min(id), coalesce(bool_or(claimed), false) FROM organisations WHERE simulated = $1",
    )
    .bind(simulated)
    .fetch_one(&mut *db)
    .await?;
    let id = match existing {
        Some(id) => id,
        None => {
            sqlx::query_scalar(
                "INSERT INTO organisations (name, simulated, created_at) VALUES ($1, $2, $3)
                 RETURNING id",
            )
            .bind(if simulated { "Simulated fleet" } else { "My organisation" })
            .bind(simulated)
            .bind(now)
            .fetch_one(&mut *db)
            .await?
        }
    };
    if let Some(token) = admin_token.filter(|_| !in_use) {
        let added = sqlx::query(
            "WITH claim AS (UPDATE organisations SET claimed = true WHERE id = $1)
             INSERT INTO tokens (organisation_id, name, kind, secret_hash, created_at)
             VALUES ($1, 'Bootstrap', 'admin', $2, $3) ON CONFLICT DO NOTHING",
        );
        let added = added.bind(id).bind(secret::hash(token)).bind(now).execute(&mut *db).await?;
        require!(
            added.rows_affected() == 1,
            "GPUHERD_BOOTSTRAP_TOKEN belongs to another organisation in this database; choose another"
        );
    }
    db.commit().await?;
    Ok(id)
}
