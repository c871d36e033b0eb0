//! What a person chose on the pages, kept for their next visit from any browser.

use sqlx::PgPool;

use super::sign_ins::Viewer;
use crate::error::Result;

/// Empty if they have not chosen.
pub async fn get(pool: &PgPool, viewer: &Viewer, name: &str) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(
        "SELECT value FROM preferences
         WHERE organisation_id = $1 AND user_id IS NOT DISTINCT FROM $2 AND name = $3",
    );
    let query = query.bind(viewer.organisation).bind(viewer.person.user_id()).bind(name);
    Ok(query.fetch_optional(pool).await?.unwrap_or_default())
}

pub async fn set(pool: &PgPool, viewer: &Viewer, name: &str, value: &[&str]) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO preferences (organisation_id, user_id, name, value) VALUES ($1, $2, $3, $4)
         ON CONFLICT (organisation_id, user_id, name) DO UPDATE SET value = $4",
    );
    query
        .bind(viewer.organisation)
        .bind(viewer.person.user_id())
        .bind(name)
        .bind(value)
        .execute(pool)
        .await?;
    Ok(())
}
