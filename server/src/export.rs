//! An organisation's data as JSON lines, for other programs to read. Each line is an object with a `type`.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{TryStreamExt, stream};
use serde::Serialize;
use serde_json::{Map, Value, json};
use sqlx::{AssertSqlSafe, PgConnection};
use tokio::sync::mpsc::{Sender, channel};
use tokio::time::timeout;
use tracing::{Instrument, warn};

use crate::accounts::{Access, OrganisationId, organisations};
use crate::app::App;
use crate::clock::rfc3339;
use crate::database::tables;
use crate::error::{Error, Result};
use crate::fleet::{Fleet, Grouping, Measure, Page, Question};
use crate::gate::{Gate, Shares};
use crate::ownership::TEAM;
use crate::telemetry::{DAY, Reading, Store, StoredSample, WHOLE, Window};

const CHUNK_BYTES: usize = 64 << 10;
/// A reader may keep it waiting this long, and a second more for each [`SLOWEST_BYTES_A_SECOND`] that it takes.
const PATIENCE: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_A_SECOND: f64 = 1e6;
/// A query that stays open keeps Postgres from tidying up, for every organisation.
const LONGEST_TABLE: Duration = Duration::from_secs(600);
const SAMPLES_AT_ONCE: i64 = 1_000;

static EXPORTS: Gate = Gate::new(3, "exports");
static SHARES: Shares = Shares::new();

struct Lines {
    chunk: Vec<u8>,
    patience: Duration,
    reader: Sender<Result<Vec<u8>>>,
}

/// `samples` says which of them are wanted. They are nearly all of the bytes.
pub async fn download(app: App, access: &Access, samples: Window) -> Result<Response> {
    let organisation = access.organisation;
    let share = SHARES.enter(organisation.number(), 1).await.ok_or_else(|| EXPORTS.busy())?;
    let turn = (share, EXPORTS.enter().await?);
    app.audit(access, "organisation.export", &json!({})).await;
    let (reader, mut chunks) = channel(2);
    let work = async move {
        let (_turn, mut lines) = (turn, Lines { chunk: Vec::new(), patience: PATIENCE, reader });
        if let Err(error) = write(&app.store, organisation, samples, &mut lines).await {
            warn!("an export was cut off: {}", error.with_causes());
            _ = lines.reader.send_timeout(Err(error), PATIENCE).await;
        }
    };
    tokio::spawn(work.in_current_span());
    let headers = [
        (CONTENT_TYPE, "application/jsonl"),
        (CONTENT_DISPOSITION, "attachment; filename=\"gpuherd-export.jsonl\""),
    ];
    Ok((headers, Body::from_stream(stream::poll_fn(move |task| chunks.poll_recv(task))))
        .into_response())
}

impl Lines {
    async fn add(&mut self, kind: &str, fields: impl Serialize) -> Result<()> {
        #[derive(Serialize)]
        struct Line<'a, T> {
            r#type: &'a str,
            #[serde(flatten)]
            fields: T,
        }
        serde_json::to_writer(&mut self.chunk, &Line { r#type: kind, fields })
            .map_err(anyhow::Error::from)?;
        self.chunk.push(b'\n');
        if self.chunk.len() < CHUNK_BYTES { Ok(()) } else { self.flush().await }
    }

    async fn flush(&mut self) -> Result<()> {
        self.patience += Duration::from_secs_f64(self.chunk.len() as f64 / SLOWEST_BYTES_A_SECOND);
        let started = Instant::now();
        let sent =
            self.reader.send_timeout(Ok(std::mem::take(&mut self.chunk)), self.patience).await;
        self.patience = self.patience.saturating_sub(started.elapsed());
        sent.map_err(|_| Error::TooSlow("its reader left, or takes under 1 MB a second".into()))
    }
}

async fn write(
    store: &Store,
    organisation: OrganisationId,
    samples: Window,
    lines: &mut Lines,
) -> Result<()> {
    lines.add("organisation", organisations::get(&store.pool, organisation).await?).await?;
    // Samples first, so that the tables then have every device and workload that they name.
    write_samples(store, organisation, samples, lines).await?;
    write_days(store, organisation, lines).await?;
    let mut db = store.pool.acquire().await?;
    for table in
        tables::of_tenants().filter(|table| !["samples", "rollups", "dirty"].contains(table))
    {
        let late = |_| Error::TooSlow(format!("{table} took over ten minutes"));
        timeout(LONGEST_TABLE, write_table(&mut db, organisation, table, lines))
            .await
            .map_err(late)??;
    }
    lines.add("end", json!({"time": store.clock.now()})).await?;
    lines.flush().await
}

async fn write_table(
    db: &mut PgConnection,
    organisation: OrganisationId,
    table: &str,
    lines: &mut Lines,
) -> Result<()> {
    // A destination's address is often its secret, and a message can have a link that needs no sign-in.
    let fields = match table {
        "members" => {
            "to_jsonb(own) || (SELECT jsonb_build_object('email', email) FROM users WHERE id = user_id)"
        }
        "destinations" => "to_jsonb(own) #- '{settings,url}'",
        "messages" => "to_jsonb(own) - 'notices'",
        _ => "to_jsonb(own)",
    };
    let sql = format!(
        "SELECT ({fields}) - '{{organisation_id,secret,secret_hash,digest}}'::text[] FROM {table} AS own WHERE organisation_id = $1"
    );
    let mut rows = sqlx::query_scalar::<_, Value>(AssertSqlSafe(sql)).bind(organisation).fetch(db);
    while let Some(row) = rows.try_next().await? {
        lines.add(table, row).await?;
    }
    Ok(())
}

async fn write_samples(
    store: &Store,
    organisation: OrganisationId,
    window: Window,
    lines: &mut Lines,
) -> Result<()> {
    let mut after = (-1, 0, 0);
    loop {
        let query = sqlx::query_as(
            "SELECT block, time, host_id, interval_seconds, payload FROM samples
             WHERE organisation_id = $1 AND (block, time, host_id) > ($2, $3, $4) AND time > $6 AND time <= $7
             ORDER BY block, time, host_id LIMIT $5",
        );
        let query = query
            .bind(organisation)
            .bind(after.0)
            .bind(after.1)
            .bind(after.2)
            .bind(SAMPLES_AT_ONCE)
            .bind(window.from)
            .bind(window.to);
        let rows: Vec<(i32, i64, i64, i32, Vec<u8>)> = query.fetch_all(&store.pool).await?;
        let Some(&(block, time, host, ..)) = rows.last() else { return Ok(()) };
        after = (block, time, host);
        for (_, time, host, seconds, payload) in rows {
            let mut sample = readable(&StoredSample::unpack(&payload)?);
            (sample["host_id"], sample["time"], sample["interval_seconds"]) =
                (host.into(), rfc3339(time).into(), seconds.into());
            lines.add("samples", sample).await?;
        }
    }
}

fn readable(sample: &StoredSample) -> Value {
    let metrics = |readings: &[Reading]| {
        let named = |reading: &Reading| {
            let metric = reading.metric()?;
            let name = format!(
                "{}{}",
                if reading.estimated() { "estimated_" } else { "" },
                metric.spec().name
            );
            Some((name, metric.from_steps(reading.steps.into()).into()))
        };
        Map::from_iter(readings.iter().filter_map(named))
    };
    let id = |id: i64| (id != 0).then_some(id);
    let devices = sample.devices.iter().map(|device| {
        let parts = device.parts.iter().map(|part| {
            json!({
                "share": f64::from(part.size) / f64::from(WHOLE),
                "state": format!("{:?}", part.state).to_lowercase(),
                "workload_id": id(part.workload),
                "tag_set_id": id(part.owner),
                "metrics": metrics(&part.holder),
                "slice_metrics": part.slice.as_deref().map(metrics),
            })
        });
        json!({"device_id": device.device, "metrics": metrics(&device.readings), "parts": Vec::from_iter(parts)})
    });
    json!({"metrics": metrics(&sample.host), "devices": Vec::from_iter(devices)})
}

/// A busy moment must not waste all that has been sent.
async fn open_patiently(store: &Store, organisation: OrganisationId) -> Result<Fleet<'_>> {
    for _ in 0..20 {
        match Fleet::open(store, organisation.admins()).await {
            Err(Error::Busy(_)) => tokio::time::sleep(Duration::from_secs(5)).await,
            outcome => return outcome,
        }
    }
    Fleet::open(store, organisation.admins()).await
}

/// Rollups outlive the samples, and are given as each day's figures.
async fn write_days(store: &Store, organisation: OrganisationId, lines: &mut Lines) -> Result<()> {
    let query = sqlx::query_scalar(
        "SELECT DISTINCT bucket / $2 * $2 FROM rollups WHERE organisation_id = $1 AND level <= 900 ORDER BY 1",
    );
    let days: Vec<i64> = query.bind(organisation).bind(DAY).fetch_all(&store.pool).await?;
    for from in days {
        for (kind, grouping) in
            [("device_days", Grouping::Device), ("team_days", Grouping::tag(TEAM))]
        {
            let question =
                Question { grouping, measures: Measure::all().collect(), ..Question::default() };
            let fleet = open_patiently(store, organisation).await?;
            let answer = fleet.answer(Window { from, to: from + DAY }, question).await?;
            drop(fleet);
            for row in answer.table(&Page::first(usize::MAX))?.rows {
                let mut line = json!(row);
                line["from"] = rfc3339(from).into();
                lines.add(kind, line).await?;
            }
        }
    }
    Ok(())
}
