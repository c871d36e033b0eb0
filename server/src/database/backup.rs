//! The whole database in one file, which needs no `pg_dump` and fits any version of Postgres.
//!
//! It is one zstd stream, with a checksum: [`MAGIC`], then frames, each a 32-bit big-endian length and
//! that many bytes. The first is the [`Manifest`] as JSON. Then each table's binary `COPY` data follows,
//! ended by an empty frame.

use std::io::{BufReader, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{Lock, schema, tables};

const MAGIC: &[u8] = b"gpuherd backup 1\n";
const FRAME_BYTES: usize = 1 << 20;
const MOST_MANIFEST_BYTES: usize = 16 << 20;
const DAMAGED: &str = "the backup is cut off or damaged; nothing was changed";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub taken_at: DateTime<Utc>,
    pub schema: i64,
    tables: Vec<Table>,
    partitions: Vec<Partition>,
    /// Each one's name and last value.
    sequences: Vec<(String, i64)>,
}

#[derive(Serialize, Deserialize, sqlx::FromRow)]
struct Table {
    name: String,
    columns: Vec<String>,
}

#[derive(Serialize, Deserialize, sqlx::FromRow)]
struct Partition {
    name: String,
    parent: String,
    /// As `FOR VALUES FROM (…) TO (…)`.
    bounds: String,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(names.into_iter().map(quoted)).join(", ")
}

impl Table {
    fn column_list(&self) -> String {
        listed(self.columns.iter().map(String::as_str))
    }
}

async fn run(db: &mut PgConnection, sql: String) -> sqlx::Result<()> {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(db).await.map(drop)
}

/// Those that this version of Postgres has.
async fn lift_timeouts(db: &mut PgConnection) -> sqlx::Result<()> {
    let query = sqlx::query(
        "SELECT set_config(name, '0', false) FROM pg_settings
         WHERE name IN ('statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')",
    );
    query.execute(db).await.map(drop)
}

/// From one snapshot, while servers go on working. It blocks on `file`. Close `db` afterwards.
pub async fn write(db: &mut PgConnection, file: impl Write) -> Result<Manifest> {
    schema::check_current(db).await?;
    lift_timeouts(db).await?;
    // Both before the snapshot, so that no partition comes or goes under it.
    Lock::Backup.hold_until_closed(db).await?;
    let mut db = db.begin_with(super::BEGIN_SNAPSHOT).await?;
    run(&mut db, format!("LOCK {} IN ACCESS SHARE MODE", listed(tables::all()))).await?;
    let manifest = manifest(&mut db).await?;

    let mut out = zstd::Encoder::new(file, 1)?;
    out.include_checksum(true)?;
    out.write_all(MAGIC)?;
    write_frame(&mut out, &serde_json::to_vec(&manifest)?)?;
    for table in &manifest.tables {
        let copy = format!(
            "COPY (SELECT {} FROM {}) TO STDOUT (FORMAT binary)",
            table.column_list(),
            quoted(&table.name)
        );
        let (mut rows, mut waiting) = (db.copy_out_raw(&copy).await?, Vec::new());
        while let Some(row) = rows.try_next().await? {
            waiting.extend_from_slice(&row);
            while waiting.len() > FRAME_BYTES {
                write_frame(&mut out, waiting.drain(..FRAME_BYTES).as_slice())?;
            }
        }
        // The trailer of COPY's own format is always in it, so it is not empty.
        write_frame(&mut out, &waiting)?;
        write_frame(&mut out, &[])?;
    }
    out.finish()?.flush()?;
    Ok(manifest)
}

async fn manifest(db: &mut PgConnection) -> Result<Manifest> {
    let names = Vec::from_iter(tables::all());
    let tables = sqlx::query_as(
        "SELECT name, ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = name::regclass
                              AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS columns
         FROM unnest($1::text[]) WITH ORDINALITY AS listed (name, place) ORDER BY place",
    );
    let partitions = sqlx::query_as(
        "SELECT relname::text AS name, parent, pg_get_expr(relpartbound, oid) AS bounds
         FROM unnest($1::text[]) AS parent JOIN pg_inherits ON inhparent = parent::regclass
         JOIN pg_class ON oid = inhrelid",
    );
    let sequences = sqlx::query_as(
        "SELECT sequencename::text, last_value FROM pg_sequences, unnest($1::text[]) AS name
         WHERE schemaname = current_schema() AND sequencename = name || '_id_seq' AND last_value IS NOT NULL",
    );
    Ok(Manifest {
        taken_at: sqlx::query_scalar("SELECT now()").fetch_one(&mut *db).await?,
        schema: schema::newest(),
        tables: tables.bind(&names).fetch_all(&mut *db).await?,
        partitions: partitions.bind(&names).fetch_all(&mut *db).await?,
        sequences: sequences.bind(&names).fetch_all(&mut *db).await?,
    })
}

fn write_frame(out: &mut impl Write, bytes: &[u8]) -> Result<()> {
    out.write_all(&u32::try_from(bytes.len())?.to_be_bytes())?;
    Ok(out.write_all(bytes)?)
}

fn read_frame(input: &mut impl Read, most_bytes: usize) -> Result<Vec<u8>> {
    let mut length = [0; 4];
    input.read_exact(&mut length).context(DAMAGED)?;
    let length = u32::from_be_bytes(length) as usize;
    ensure!(length <= most_bytes, DAMAGED);
    let mut bytes = vec![0; length];
    input.read_exact(&mut bytes).context(DAMAGED)?;
    Ok(bytes)
}

/// All or nothing, and then up to this release's schema. It blocks on `file`.
pub async fn restore(db: &mut PgConnection, file: impl Read, replace: bool) -> Result<Manifest> {
    let (mut input, mut magic) = (BufReader::new(zstd::Decoder::new(file)?), [0; MAGIC.len()]);
    ensure!(
        input.read_exact(&mut magic).is_ok() && magic == MAGIC,
        "this is not a file that `gpuherd backup` wrote, or it is cut off, or a newer gpuherd wrote it"
    );
    let manifest = read_frame(&mut input, MOST_MANIFEST_BYTES)?;
    let manifest: Manifest = serde_json::from_slice(&manifest).context(DAMAGED)?;
    schema::check_known("the backup", manifest.schema)?;

    lift_timeouts(db).await?;
    let mut db = db.begin().await?;
    clear(&mut db, replace).await?;
    schema::MIGRATIONS.run_to(manifest.schema, &mut *db).await?;
    // Migrations put in a row or two.
    run(&mut db, format!("TRUNCATE {}", listed(manifest.tables.iter().map(|table| &*table.name))))
        .await?;
    for Partition { name, parent, bounds } in &manifest.partitions {
        ensure!(bounds.chars().all(|c| c.is_ascii_alphanumeric() || " (),'-".contains(c)), DAMAGED);
        run(
            &mut db,
            format!("CREATE TABLE {} PARTITION OF {} {bounds}", quoted(name), quoted(parent)),
        )
        .await?;
    }
    for table in &manifest.tables {
        fill(&mut db, table, &mut input)
            .await
            .with_context(|| format!("cannot restore {}", table.name))?;
    }
    // The checksum is at the very end.
    ensure!(input.read(&mut [0]).context(DAMAGED)? == 0, DAMAGED);
    for (name, last) in &manifest.sequences {
        sqlx::query("SELECT setval($1::regclass, $2)")
            .bind(quoted(name))
            .bind(last)
            .execute(&mut *db)
            .await?;
    }
    schema::MIGRATIONS.run(&mut *db).await?;
    // It holds ids of transactions, which mean nothing to another Postgres.
    run(&mut db, format!("UPDATE hosts SET changed_by = 0; ANALYZE {}", listed(tables::all())))
        .await?;
    db.commit().await?;
    Ok(manifest)
}

async fn clear(db: &mut PgConnection, replace: bool) -> Result<()> {
    let in_use = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM pg_stat_activity
                        WHERE datname = current_database() AND application_name = 'gpuherd')",
    );
    if in_use.fetch_one(&mut *db).await? {
        bail!("a server is using this database; stop every replica first");
    }
    let found = schema::version(db).await?;
    // Tables of the same names are then somebody else's, and the migrations fail on them.
    if found == 0 {
        return Ok(());
    }
    ensure!(
        replace,
        "the database is not empty; restore into a new one, or pass --replace to lose what it has"
    );
    ensure!(
        found <= schema::newest(),
        "the database is from a newer gpuherd; restore into a new one"
    );
    let all = listed(tables::all().chain(["_sqlx_migrations"]));
    Ok(run(db, format!("DROP TABLE IF EXISTS {all} CASCADE")).await?)
}

async fn fill(db: &mut PgConnection, table: &Table, input: &mut impl Read) -> Result<()> {
    let copy = format!(
        "COPY {} ({}) FROM STDIN (FORMAT binary)",
        quoted(&table.name),
        table.column_list()
    );
    let mut rows = db.copy_in_raw(&copy).await?;
    loop {
        match read_frame(input, FRAME_BYTES) {
            Ok(frame) if frame.is_empty() => return Ok(rows.finish().await.map(drop)?),
            Ok(frame) => _ = rows.send(frame).await?,
            Err(error) => {
                _ = rows.abort(DAMAGED).await;
                return Err(error);
            }
        }
    }
}
