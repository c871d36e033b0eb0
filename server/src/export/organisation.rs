//! An organisation's data as JSON lines, for other programs to read. Each line is an object with a `type`.

use std::time::Duration;

use axum::response::Response;
use futures_util::TryStreamExt;
use serde::Serialize;
use serde_json::{Map, Value, json};
use sqlx::{AssertSqlSafe, PgConnection};
use tokio::time::timeout;
use tracing::Instrument;

use super::outlet::{Outlet, ask_patiently};
use crate::accounts::{Access, OrganisationId, organisations};
use crate::app::App;
use crate::aside;
use crate::clock::rfc3339;
use crate::database::tables;
use crate::error::{Error, Result};
use crate::fleet::{Grouping, Measure, Page, Question};
use crate::ownership::TEAM;
use crate::telemetry::{DAY, Reading, Store, StoredSample, WHOLE, Window, samples};

/// A query that stays open keeps Postgres from tidying up, for every organisation.
const LONGEST_TABLE: Duration = Duration::from_secs(600);

struct Lines(Outlet);

/// `samples` says which of them are wanted. They are nearly all of the bytes.
pub async fn download(app: App, access: &Access, samples: Window) -> Result<Response> {
    let organisation = access.organisation;
    let (outlet, response) =
        Outlet::open(&app, access, "application/jsonl", "gpuherd-export.jsonl").await?;
    app.audit(access, "organisation.export", &json!({})).await;
    let work = async move {
        let mut lines = Lines(outlet);
        let outcome = write(&app.store, organisation, samples, &mut lines).await;
        lines.0.close(outcome).await;
    };
    tokio::spawn(aside::run(work).in_current_span());
    Ok(response)
}

impl Lines {
    async fn add(&mut self, kind: &str, fields: impl Serialize) -> Result<()> {
        #[derive(Serialize)]
        struct Line<'a, T> {
            r#type: &'a str,
            #[serde(flatten)]
            fields: T,
        }
        serde_json::to_writer(&mut self.0.chunk, &Line { r#type: kind, fields })
            .map_err(anyhow::Error::from)?;
        self.0.chunk.push(b'\n');
        self.0.send().await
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
    for table in tables::of_tenants()
        .filter(|table| !["samples", "chunks", "rollups", "dirty"].contains(table))
    {
        let late = |_| Error::TooSlow(format!("{table} took over ten minutes"));
        timeout(LONGEST_TABLE, write_table(&mut db, organisation, table, lines))
            .await
            .map_err(late)??;
    }
    lines.add("end", json!({"time": store.clock.now()})).await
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
    for block in samples::blocks(store, organisation).await? {
        for (host, hour) in samples::host_hours(store, organisation, block, window).await? {
            for (entry, _) in samples::of_host(store, organisation, host, hour).await? {
                let mut sample = readable(&entry.sample);
                (sample["host_id"], sample["time"], sample["interval_seconds"]) =
                    (host.id.into(), rfc3339(entry.time).into(), entry.interval_seconds.into());
                lines.add("samples", sample).await?;
            }
        }
    }
    Ok(())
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
            let answer = ask_patiently(
                store,
                organisation.admins(),
                Window { from, to: from + DAY },
                question,
            )
            .await?;
            for row in answer.table(&Page::first(usize::MAX))?.rows {
                let mut line = json!(row);
                line["from"] = rfc3339(from).into();
                lines.add(kind, line).await?;
            }
        }
    }
    Ok(())
}
