//! The `demand` table: supply, demand and waiting over time.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use gpuherd_scheduler::{Millis, PoolName};
use serde::Serialize;
use sqlx::{PgConnection, PgPool};
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::clock::from_unix;
use crate::error::Result;
use crate::telemetry::{DAY, HOUR, Window};

pub const BUCKET_SECONDS: i64 = 300;
const STEPS: [i64; 5] = [BUCKET_SECONDS, 900, HOUR, 6 * HOUR, DAY];
const MOST_POINTS: i64 = 200;

/// What a pass adds to a pool's row.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub samples: i32,
    pub supply_gpus: i64,
    pub demand_gpus: i64,
    pub starts: i32,
    pub waited_ms: Millis,
}

/// A pool that a connector manages is tallied from its reports alone.
#[derive(Clone, Copy, Debug, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Source {
    Scheduler,
    Connector,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Demand {
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    pub step_seconds: i64,
    /// Over the whole window.
    #[serde(flatten)]
    pub figures: DemandFigures,
    /// One for each step.
    pub points: Vec<DemandPoint>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct DemandPoint {
    /// The end of its step.
    pub time: DateTime<Utc>,
    #[serde(flatten)]
    pub figures: DemandFigures,
}

/// Null where neither the scheduler nor a connector was in use, or nothing started.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema, sqlx::FromRow)]
pub struct DemandFigures {
    /// GPUs that were given out or could be, on average.
    pub supply_gpus: Option<f64>,
    /// GPUs that were allocated or waited for, on average.
    pub demand_gpus: Option<f64>,
    /// A preempted allocation counts again when it starts again.
    pub starts: i64,
    pub mean_wait_minutes: Option<f64>,
}

pub fn bucket(time: i64) -> i64 {
    time - time % BUCKET_SECONDS
}

pub async fn add(
    db: &mut PgConnection,
    organisation: OrganisationId,
    (bucket, source): (i64, Source),
    tallies: &BTreeMap<PoolName, Tally>,
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO demand SELECT $1, $2, pool.*, $4, tally.*
         FROM jsonb_array_elements($3) AS pair,
              jsonb_to_record(pair -> 0) AS pool (cluster text, model text),
              jsonb_to_record(pair -> 1) AS tally (samples integer, supply_gpus bigint,
                  demand_gpus bigint, starts integer, waited_ms bigint)
         ON CONFLICT (organisation_id, bucket, cluster, model, source) DO UPDATE
         SET samples = demand.samples + excluded.samples,
             supply_gpus = demand.supply_gpus + excluded.supply_gpus,
             demand_gpus = demand.demand_gpus + excluded.demand_gpus,
             starts = demand.starts + excluded.starts,
             waited_ms = demand.waited_ms + excluded.waited_ms",
    );
    let query = query.bind(organisation).bind(bucket);
    query.bind(sqlx::types::Json(Vec::from_iter(tallies))).bind(source).execute(db).await?;
    Ok(())
}

/// Of the pools with this cluster, model and source, or of all. The window widens to five minutes.
pub async fn over(
    pool: &PgPool,
    organisation: OrganisationId,
    window: Window,
    [cluster, model]: [Option<&str>; 2],
    source: Option<Source>,
) -> Result<Demand> {
    #[derive(sqlx::FromRow)]
    struct Row {
        /// Null for the whole window.
        start: Option<i64>,
        #[sqlx(flatten)]
        figures: DemandFigures,
    }
    let floor = |time: i64, step: i64| time - time.rem_euclid(step);
    let (from, to) = (floor(window.from, BUCKET_SECONDS), -floor(-window.to, BUCKET_SECONDS));
    let step = STEPS.into_iter().find(|step| (to - from) / step <= MOST_POINTS).unwrap_or(DAY);
    let query = sqlx::query_as(
        "SELECT bucket / $4 * $4 AS start, avg(supply) AS supply_gpus, avg(demand) AS demand_gpus,
                coalesce(sum(starts), 0)::bigint AS starts,
                (sum(waited_ms) / nullif(sum(starts), 0) / 60000)::float8 AS mean_wait_minutes
         FROM (SELECT bucket, sum(supply_gpus::float8 / nullif(samples, 0)) AS supply,
                      sum(demand_gpus::float8 / nullif(samples, 0)) AS demand,
                      sum(starts) AS starts, sum(waited_ms) AS waited_ms
               FROM demand
               WHERE organisation_id = $1 AND bucket >= $2 AND bucket < $3
                 AND (cluster = $5 OR $5 IS NULL) AND (model = $6 OR $6 IS NULL)
                 AND (source = $7 OR $7 IS NULL)
               GROUP BY bucket) AS buckets
         GROUP BY ROLLUP (1)",
    );
    let query = query.bind(organisation).bind(from).bind(to).bind(step).bind(cluster).bind(model);
    let rows: Vec<Row> = query.bind(source).fetch_all(pool).await?;
    let rows = BTreeMap::from_iter(rows.into_iter().map(|row| (row.start, row.figures)));
    let figures = |start| rows.get(&start).copied().unwrap_or_default();
    let point = |start: i64| DemandPoint {
        time: from_unix(to.min(start + step)),
        figures: figures(Some(start)),
    };
    Ok(Demand {
        from: from_unix(from),
        to: from_unix(to),
        step_seconds: step,
        figures: figures(None),
        points: (floor(from, step)..to).step_by(step as usize).map(point).collect(),
    })
}
