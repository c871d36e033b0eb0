//! Reading findings, and what people change about one.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use gpuherd_protocol::Tags;
use serde::Serialize;
use serde_json::json;
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor, Postgres, QueryBuilder};
use utoipa::ToSchema;

use super::finding::{Description, Finding, FindingChange, Resolution, Standing};
use super::rule::{Kind, Rule, Severity};
use super::rules;
use crate::accounts::{Access, Audience, OrganisationId, audit};
use crate::cost::settings;
use crate::database::BEGIN_SNAPSHOT;
use crate::error::{Error, Result, require};
use crate::fleet::Filter;
use crate::money::Currency;
use crate::telemetry::{DAY, Store};

const LONGEST_SNOOZE: i64 = 90 * DAY;

/// Something that a finding touches.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    Tag(&'a str, &'a str),
    /// Its id.
    Host(&'a str),
    Device(&'a str),
    Workload(i64),
}

/// Everything here must match. An empty list allows all.
#[derive(Clone, Debug)]
pub struct FindingQuery {
    pub states: Vec<Standing>,
    pub kinds: Vec<Kind>,
    pub severities: Vec<Severity>,
    pub rules: Vec<&'static str>,
    pub filter: Filter,
    pub skip: usize,
    pub limit: usize,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FindingList {
    /// The largest saving first, then the gravest. Resolved ones come latest first.
    pub findings: Vec<Finding>,
    #[serde(flatten)]
    pub totals: Totals,
    /// Pass it back as `cursor` for the next page.
    pub next: Option<String>,
}

/// On all pages together.
#[derive(Debug, Serialize, ToSchema, sqlx::FromRow)]
#[schema(as = FindingTotals)]
pub struct Totals {
    pub count: i64,
    pub critical_count: i64,
    /// Of those that are not resolved. Null if none has one.
    pub monthly_saving: Option<f64>,
    pub saving_estimated: bool,
    #[sqlx(skip)]
    pub currency: Currency,
}

/// The open findings that touch one thing.
#[derive(Clone, Debug)]
pub struct Brief {
    pub count: i64,
    /// Of the gravest.
    pub id: i64,
    pub title: &'static str,
    pub severity: Severity,
}

#[derive(sqlx::FromRow)]
struct Row {
    id: i64,
    rule: String,
    state: Standing,
    description: Json<Description>,
    monthly_saving: Option<f64>,
    #[sqlx(try_from = "String")]
    currency: Currency,
    tags: Json<Tags>,
    first_seen: DateTime<Utc>,
    last_seen: DateTime<Utc>,
    opened_at: DateTime<Utc>,
    acknowledged_at: Option<DateTime<Utc>>,
    snoozed_until: Option<DateTime<Utc>>,
    mute_reason: Option<String>,
    resolved_at: Option<DateTime<Utc>>,
    resolution: Option<Resolution>,
    revision: i32,
}

const ROW: &str = "id, rule, state, description, monthly_saving, tags, first_seen, last_seen, \
    opened_at, acknowledged_at, snoozed_until, mute_reason, resolved_at, resolution, revision, \
    (SELECT currency FROM organisations WHERE organisations.id = organisation_id)";

impl Reach<'_> {
    /// No tag has an empty key, so the other kinds cannot be taken for tags.
    pub fn entry(self) -> String {
        match self {
            Self::Tag(key, value) => format!("{key}:{value}"),
            Self::Host(id) => format!(":h:{id}"),
            Self::Device(uuid) => format!(":d:{uuid}"),
            Self::Workload(number) => format!(":w:{number}"),
        }
    }
}

impl FindingQuery {
    pub fn open(filter: &Filter, limit: usize) -> Self {
        let (kinds, severities, rules) = Default::default();
        Self {
            states: vec![Standing::Open],
            kinds,
            severities,
            rules,
            filter: filter.clone(),
            skip: 0,
            limit,
        }
    }

    fn select(
        &self,
        columns: &'static str,
        organisation: OrganisationId,
        now: DateTime<Utc>,
    ) -> QueryBuilder<Postgres> {
        let mut sql = select(columns, organisation, now);
        if !self.states.contains(&Standing::Resolved) {
            sql.push(" AND resolved_at IS NULL");
        }
        let states = Vec::from_iter(self.states.iter().map(|state| state.name()));
        sql.push(" AND state = ANY(").push_bind(states).push(")");
        let wanted = rules::ALL.iter().filter(|rule| {
            allows(&self.kinds, &rule.kind)
                && allows(&self.severities, &rule.severity)
                && allows(&self.rules, &rule.name)
        });
        sql.push(" AND rule = ANY(")
            .push_bind(Vec::from_iter(wanted.map(|rule| rule.name)))
            .push(")");

        let (filter, (tags, words)) = (&self.filter, self.filter.conditions());
        let ids = [
            Vec::from_iter(filter.hosts.iter().map(|id| Reach::Host(id).entry())),
            filter.devices.iter().map(|uuid| Reach::Device(uuid).entry()).collect(),
            filter
                .workloads
                .iter()
                .flatten()
                .map(|&number| Reach::Workload(number).entry())
                .collect(),
        ];
        for entries in ids.into_iter().filter(|entries| !entries.is_empty()) {
            sql.push(" AND reach && ").push_bind(entries);
        }
        for (key, values) in tags {
            let entries = values.iter().flatten().map(|value| Reach::Tag(key, value).entry());
            sql.push(" AND (reach && ").push_bind(Vec::from_iter(entries));
            if values.contains(&None) {
                sql.push(
                    " OR NOT EXISTS (SELECT FROM unnest(reach) AS entry WHERE starts_with(entry, ",
                );
                sql.push_bind(Reach::Tag(key, "").entry()).push("))");
            }
            sql.push(")");
        }
        for word in words {
            sql.push(" AND strpos(lower(array_to_string(reach, ' ')), ")
                .push_bind(word.clone())
                .push(") > 0");
        }
        sql
    }
}

fn allows<T: PartialEq>(list: &[T], own: &T) -> bool {
    list.is_empty() || list.contains(own)
}

/// Of the organisation's findings that have opened, with `state` and `mute_reason` among the columns.
fn select(
    columns: &'static str,
    organisation: OrganisationId,
    now: DateTime<Utc>,
) -> QueryBuilder<Postgres> {
    let mut sql = QueryBuilder::new("SELECT ");
    sql.push(columns).push(" FROM findings, (SELECT ").push_bind(now).push(
        "::timestamptz) AS clock (now),
         LATERAL (SELECT (
             SELECT reason FROM mutes
             WHERE mutes.organisation_id = findings.organisation_id AND resolved_at IS NULL
               AND coalesce(mutes.rule = findings.rule, true) AND findings.tags @> mutes.tags
               AND coalesce(until > now, true) ORDER BY mutes.id LIMIT 1)) AS mute (mute_reason),
         LATERAL (SELECT CASE WHEN resolved_at IS NOT NULL THEN 'resolved'
                              WHEN mute_reason IS NOT NULL THEN 'muted'
                              WHEN snoozed_until > now THEN 'snoozed' ELSE 'open' END) AS standing (state)
         WHERE opened_at IS NOT NULL AND organisation_id = ",
    );
    sql.push_bind(organisation);
    sql
}

async fn fetch(db: impl PgExecutor<'_>, mut sql: QueryBuilder<Postgres>) -> Result<Vec<Finding>> {
    let finding = |row: Row| {
        let rule = rules::find(&row.rule).ok()?;
        Some(Finding {
            id: row.id,
            rule: row.rule,
            title: rule.title.into(),
            kind: rule.kind,
            severity: rule.severity,
            state: row.state,
            description: row.description.0,
            monthly_saving: row.monthly_saving,
            currency: row.currency,
            tags: row.tags.0,
            first_seen: row.first_seen,
            last_seen: row.last_seen,
            opened_at: row.opened_at,
            acknowledged_at: row.acknowledged_at,
            snoozed_until: row.snoozed_until.filter(|_| row.state == Standing::Snoozed),
            mute_reason: row.mute_reason,
            resolved_at: row.resolved_at,
            resolution: row.resolution,
            revision: row.revision,
        })
    };
    Ok(sql.build_query_as().fetch_all(db).await?.into_iter().filter_map(finding).collect())
}

pub async fn page(
    store: &Store,
    Audience { organisation, sees_costs, .. }: Audience,
    query: &FindingQuery,
) -> Result<FindingList> {
    const TOTALS: &str = "count(*), count(*) FILTER (WHERE gravity = 2) AS critical_count,
        round(sum(monthly_saving::numeric) FILTER (WHERE resolved_at IS NULL), 2)::float8 AS monthly_saving,
        coalesce(bool_or(description @> '{\"saving_estimated\": true}')
            FILTER (WHERE resolved_at IS NULL), false) AS saving_estimated";
    let now = store.clock.now();
    let mut rows = query.select(ROW, organisation, now);
    let by_saving = if sees_costs { "monthly_saving DESC NULLS LAST," } else { "" };
    rows.push(" ORDER BY resolved_at DESC, ").push(by_saving).push(" gravity DESC, id DESC");
    rows.push(" LIMIT ")
        .push_bind(query.limit as i64)
        .push(" OFFSET ")
        .push_bind(query.skip as i64);
    let mut db = store.pool.begin_with(BEGIN_SNAPSHOT).await?;
    let mut findings = fetch(&mut *db, rows).await?;
    let mut totals = query.select(TOTALS, organisation, now);
    let mut totals: Totals = totals.build_query_as().fetch_one(&mut *db).await?;
    totals.currency = settings::get(&mut *db, organisation).await?.currency;
    db.commit().await?;
    if !sees_costs {
        findings.iter_mut().for_each(Finding::hide_saving);
        (totals.monthly_saving, totals.saving_estimated) = (None, false);
    }
    let next = Some(query.skip + query.limit).filter(|&next| (next as i64) < totals.count);
    Ok(FindingList { findings, totals, next: next.map(|next| next.to_string()) })
}

pub async fn by_ids(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
    ids: &[i64],
    now: DateTime<Utc>,
) -> Result<Vec<Finding>> {
    let mut sql = select(ROW, organisation, now);
    sql.push(" AND id = ANY(").push_bind(ids.to_vec()).push(") ORDER BY id");
    fetch(db, sql).await
}

pub async fn get(store: &Store, audience: Audience, id: i64) -> Result<Finding> {
    let missing = || Error::NotFound(format!("id: there is no finding {id}; list them to find it"));
    let mut found = by_ids(&store.pool, audience.organisation, &[id], store.clock.now()).await?;
    found.iter_mut().filter(|_| !audience.sees_costs).for_each(Finding::hide_saving);
    found.pop().ok_or_else(missing)
}

/// Every rule, with the number of its open findings and their saving.
pub async fn open_by_rule(
    store: &Store,
    audience: Audience,
) -> Result<Vec<(&'static Rule, i64, Option<f64>)>> {
    let mut sql =
        select("rule, count(*), sum(monthly_saving)", audience.organisation, store.clock.now());
    sql.push(" AND resolved_at IS NULL AND state = 'open' GROUP BY rule");
    let rows: Vec<(String, i64, Option<f64>)> = sql.build_query_as().fetch_all(&store.pool).await?;
    let of_rule = |&rule: &&'static Rule| match rows.iter().find(|row| row.0 == rule.name) {
        Some(&(_, count, saving)) => (rule, count, saving.filter(|_| audience.sees_costs)),
        None => (rule, 0, None),
    };
    Ok(rules::ALL.iter().map(of_rule).collect())
}

/// Of the snoozed and the muted.
pub(super) async fn quiet_ids(
    db: &mut PgConnection,
    organisation: OrganisationId,
    now: DateTime<Utc>,
) -> Result<BTreeSet<i64>> {
    let mut sql = select("id", organisation, now);
    sql.push(" AND resolved_at IS NULL AND state <> 'open'");
    Ok(sql.build_query_scalar().fetch_all(db).await?.into_iter().collect())
}

/// By [`Reach::entry`], for those of `entries` that one of the query's findings touches.
pub async fn briefs(
    store: &Store,
    organisation: OrganisationId,
    query: &FindingQuery,
    entries: Vec<String>,
) -> Result<BTreeMap<String, Brief>> {
    let mut sql = query.select("id, rule, reach", organisation, store.clock.now());
    // `&&` would compare every pair. This form hashes the entries once.
    sql.push(" AND EXISTS (SELECT FROM unnest(reach) AS entry WHERE (entry IN (SELECT unnest(");
    sql.push_bind(entries.clone()).push("))) IS TRUE)");
    sql.push(" ORDER BY gravity DESC, monthly_saving DESC NULLS LAST, id");
    let rows: Vec<(i64, String, Vec<String>)> = sql.build_query_as().fetch_all(&store.pool).await?;
    let (wanted, mut briefs) = (BTreeSet::from_iter(entries), BTreeMap::new());
    for (id, rule, reach) in rows {
        let &Rule { title, severity, .. } = rules::find(&rule)?;
        for entry in reach.into_iter().filter(|entry| wanted.contains(entry)) {
            briefs.entry(entry).or_insert(Brief { count: 0, id, title, severity }).count += 1;
        }
    }
    Ok(briefs)
}

pub async fn change(
    store: &Store,
    by: &Access,
    id: i64,
    FindingChange { acknowledged, snooze_seconds }: FindingChange,
) -> Result<Finding> {
    let (now, seconds) = (store.clock.now(), snooze_seconds.map(i64::from));
    require!(
        seconds <= Some(LONGEST_SNOOZE),
        "snooze_seconds: is over 90 days; use at most {LONGEST_SNOOZE}, or a mute"
    );
    let finding = get(store, by.audience(), id).await?;
    if !by.is_admin() && (seconds.is_some() || !finding.is_for(by)) {
        return Err(Error::Forbidden(
            "a team can only acknowledge its own findings; ask an admin for anything else".into(),
        ));
    }
    if finding.state == Standing::Resolved {
        return Err(Error::Conflict(format!(
            "id: finding {id} is resolved, so there is nothing to change"
        )));
    }
    let query = sqlx::query(
        "UPDATE findings SET snoozed_until = coalesce($5, snoozed_until), acknowledged_at = CASE
             WHEN $4 IS NULL THEN acknowledged_at WHEN $4 THEN coalesce(acknowledged_at, $3) END
         WHERE organisation_id = $1 AND id = $2",
    );
    let until = seconds.map(|seconds| now + TimeDelta::seconds(seconds));
    query
        .bind(by.organisation)
        .bind(id)
        .bind(now)
        .bind(acknowledged)
        .bind(until)
        .execute(&store.pool)
        .await?;
    let detail = json!({"id": id, "rule": finding.rule, "acknowledged": acknowledged, "snoozed_until": until});
    audit::record(&store.pool, by, "finding.change", &detail).await;
    get(store, by.audience(), id).await
}
