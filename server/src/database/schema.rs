//! The schema's version, and the migrations that raise it.

use anyhow::{Context, Result, ensure};
use sqlx::PgConnection;
use sqlx::migrate::Migrator;

pub(super) static MIGRATIONS: Migrator = sqlx::migrate!("../migrations");

pub fn newest() -> i64 {
    MIGRATIONS.iter().map(|migration| migration.version).max().unwrap_or(0)
}

/// Zero for an empty database.
pub async fn version(db: &mut PgConnection) -> sqlx::Result<i64> {
    let is_empty = sqlx::query_scalar("SELECT to_regclass('_sqlx_migrations') IS NULL");
    if is_empty.fetch_one(&mut *db).await? {
        return Ok(0);
    }
    sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM _sqlx_migrations").fetch_one(db).await
}

/// `what` has a schema of this version.
pub(super) fn check_known(what: &str, version: i64) -> Result<()> {
    let (newest, release) = (newest(), env!("CARGO_PKG_VERSION"));
    ensure!(
        version <= newest,
        "{what} is from a newer gpuherd: it has schema {version}, and gpuherd {release} knows only up to \
         {newest}, so it could damage the data; run the newer gpuherd, or restore a backup from before the upgrade"
    );
    Ok(())
}

/// Replicas may call it together. Returns the version that it found.
pub async fn migrate(db: &mut PgConnection) -> Result<i64> {
    let found = version(db).await?;
    check_known("the database", found)?;
    MIGRATIONS.run(db).await.context("cannot migrate the database")?;
    Ok(found)
}

/// For commands that must not change the schema under a running server.
pub async fn check_current(db: &mut PgConnection) -> Result<()> {
    let found = version(db).await?;
    check_known("the database", found)?;
    ensure!(found > 0, "the database is empty; check the settings with `gpuherd config`");
    ensure!(
        found == newest(),
        "the database has schema {found} and this gpuherd {}; use the gpuherd that serves it, or run `gpuherd migrate`",
        newest()
    );
    Ok(())
}
