//! What was won back, as measured: the work that freed GPUs did in the day after an idle or stalled
//! holder left them. A GPU that then stood unused has recovered nothing.

use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use crate::accounts::{Audience, OrganisationId};
use crate::clock::from_unix;
use crate::error::Result;
use crate::findings::{Record, Resolution, rules};
use crate::fleet::{Filter, Fleet, Grouping, Question};
use crate::money::Currency;
use crate::telemetry::{DAY, Level, Store, Window};

const SHOWN_SECONDS: i64 = 30 * DAY;
const MEASURED_IN_A_PASS: i64 = 5;

#[derive(Debug, Serialize, ToSchema)]
pub struct Recovered {
    /// It counts GPUs that were freed in the last 30 days.
    pub from: DateTime<Utc>,
    /// Freed by the policy on idle allocations.
    pub by_policy: Recovery,
    /// Freed when a workload with a finding ended. It might have ended anyway.
    pub after_findings: Recovery,
}

#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Recovery {
    /// Workloads that left.
    pub count: i64,
    /// Active, in the day that followed.
    pub gpu_hours: f64,
    /// Of those hours. Null when there are hours and none has a price.
    pub cost: Option<f64>,
    #[sqlx(try_from = "String")]
    pub currency: Currency,
    pub estimated: bool,
}

/// Starts watching the GPUs that these findings' workloads have left, and measures those it watches.
pub async fn follow(
    store: &Store,
    organisation: OrganisationId,
    closed: &[(Record, Resolution)],
) -> Result<()> {
    let wasteful = [rules::allocated_idle::RULE.name, rules::stalled::RULE.name];
    for (record, _) in closed
        .iter()
        .filter(|(own, why)| *why == Resolution::Ended && wasteful.contains(&&*own.rule))
    {
        // On a shared GPU, the work afterwards may be a neighbour's that was there all along.
        let whole = record.members.iter().filter(|member| member.share >= 1.0);
        let query = sqlx::query(
            "INSERT INTO recoveries (finding_id, organisation_id, by_policy, uuids, since, until)
             SELECT $1, $2, EXISTS (SELECT FROM actions WHERE finding_id = $1 AND kind = 'reclaim' AND NOT dry_run), uuids, $4, $5
             FROM (SELECT ARRAY(SELECT unnest($3::text[]) EXCEPT
                                SELECT unnest(uuids) FROM recoveries WHERE organisation_id = $2 AND until > $4)) AS new (uuids)
             WHERE uuids <> '{}'",
        );
        let (uuids, since) = (
            Vec::from_iter(whole.map(|member| &*member.uuid)),
            Level::Quarter.ceil(store.clock.unix()),
        );
        query
            .bind(record.id)
            .bind(organisation)
            .bind(uuids)
            .bind(since)
            .bind(since + DAY)
            .execute(&store.pool)
            .await?;
    }
    measure(store, organisation).await
}

/// Brings the few that are most out of date up to the last whole quarter-hour.
async fn measure(store: &Store, organisation: OrganisationId) -> Result<()> {
    // Samples of the quarter-hour that has just ended are still on their way.
    let settled = Level::Quarter.floor(store.clock.unix() - 120);
    let query = sqlx::query_as(
        "SELECT finding_id, uuids, since, least(until, $2) FROM recoveries
         WHERE organisation_id = $1 AND greatest(since, measured_at) < least(until, $2)
         ORDER BY measured_at LIMIT $3",
    );
    let query = query.bind(organisation).bind(settled).bind(MEASURED_IN_A_PASS);
    let due: Vec<(i64, Vec<String>, i64, i64)> = query.fetch_all(&store.pool).await?;
    for (finding, uuids, from, to) in due {
        let mut filter = Filter::default();
        filter.devices = uuids;
        let (fleet, question) = (
            Fleet::open(store, organisation.admins()).await?,
            Question::new(&filter, Grouping::Whole, &[]),
        );
        let figures = fleet.answer(Window { from, to }, question).await?.figures();
        let query = sqlx::query(
            "UPDATE recoveries SET measured_at = $2, gpu_hours = $3, cost = $4, estimated = $5 WHERE finding_id = $1",
        );
        let query =
            query.bind(finding).bind(to).bind(figures.gpu_hours.active).bind(figures.cost.active);
        query.bind(figures.cost.estimated_gpu_hours > 0.0).execute(&store.pool).await?;
    }
    Ok(())
}

pub async fn summary(store: &Store, audience: Audience) -> Result<Recovered> {
    let from = store.clock.unix() - SHOWN_SECONDS;
    let sum = |by_policy: bool| {
        let query = sqlx::query_as(
            "SELECT (SELECT currency FROM organisations WHERE id = $1),
                    count(*), coalesce(sum(gpu_hours), 0) AS gpu_hours, $4 AND coalesce(bool_or(estimated), false) AS estimated,
                    CASE WHEN NOT $4 THEN NULL WHEN sum(gpu_hours) > 0 THEN sum(cost) FILTER (WHERE gpu_hours > 0) ELSE 0 END AS cost
             FROM recoveries WHERE organisation_id = $1 AND until > $2 AND by_policy = $3",
        );
        query
            .bind(audience.organisation)
            .bind(from + DAY)
            .bind(by_policy)
            .bind(audience.sees_costs)
            .fetch_one(&store.pool)
    };
    Ok(Recovered {
        from: from_unix(from),
        by_policy: sum(true).await?,
        after_findings: sum(false).await?,
    })
}
