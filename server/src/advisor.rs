//! Runs each organisation's pass in turn: the budgets, the rules, then the policies, the news and sharing.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use tracing::warn;
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::allocations::{Pressure, Scheduler, State};
use crate::billing::outlook;
use crate::cost::budgets::Budget;
use crate::database::{BEGIN_LEASE, Lock, within};
use crate::error::{Error, Result};
use crate::findings::tuning::{self, RuleView, Tuned, Tunings};
use crate::findings::{self, Circumstances, Failures, Roster};
use crate::notify;
use crate::policies::{self, recoveries};
use crate::sharing;
use crate::telemetry::{DAY, Store};

/// Passes take about this share of one core, within the two bounds.
const REST_FOR_WORK: u32 = 50;
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(90);
const LONGEST_STATEMENT: Duration = Duration::from_secs(25);
const LONGEST_PASS: Duration = Duration::from_secs(120);
/// Correcting closed months can take longer, and goes on from the month that it had reached.
const LONGEST_REVIEW: Duration = Duration::from_secs(60);
/// The review of sharing takes a quarter of that share, and is at most this far apart.
const LONGEST_SHARING_PAUSE_SECONDS: i64 = 600;
const TIDY_EVERY: Duration = Duration::from_secs(3_600);
/// A longer gap between passes was an outage.
const OUTAGE_SECONDS: i64 = 120;
/// Agents back off for less than this.
const RESUMING_SECONDS: i64 = 300;
const MESSAGE_LOG_SECONDS: i64 = 30 * DAY;

#[derive(Clone, Copy)]
pub struct Advisor<'a> {
    pub store: &'a Store,
    pub scheduler: &'a Scheduler,
    /// For links in messages.
    pub site_url: &'a str,
}

/// How the last pass went.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PassReport {
    /// Of the last pass whose rules ran. Null before the first.
    pub finished_at: Option<DateTime<Utc>>,
    pub seconds: f64,
    /// Findings that did not open, because 5,000 are open.
    pub left_out: usize,
    /// What went wrong, apart from single rules.
    pub problems: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct LastPass {
    report: PassReport,
    failures: Failures,
    tunings: Tunings,
    /// Unix seconds: when passes began again after an outage.
    resumed_at: i64,
    /// Unix seconds.
    sharing_due_at: i64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RuleStatus {
    /// Causes before their symptoms.
    pub rules: Vec<RuleView>,
    pub last_pass: PassReport,
}

impl Advisor<'_> {
    pub async fn forever(self) {
        let tidy = async {
            loop {
                tokio::time::sleep(TIDY_EVERY).await;
                if let Err(error) = within(TIDY_EVERY, forget_old(self.store)).await {
                    warn!("old findings and messages were not removed: {}", error.with_causes());
                }
            }
        };
        // Two, so that one slow organisation holds up no other.
        tokio::join!(self.work(), self.work(), tidy);
    }

    async fn work(self) {
        loop {
            // The rollups log a database that is away.
            match within(LONGEST_STATEMENT, self.claim()).await {
                Ok(Some(organisation)) => self.take_turn(organisation).await,
                _ => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }

    /// The organisation that has waited longest, if any is due.
    async fn claim(self) -> Result<Option<OrganisationId>> {
        let query = sqlx::query_scalar(
            "INSERT INTO advisors (organisation_id, due_at)
             SELECT id, $2 FROM organisations LEFT JOIN advisors ON organisation_id = id
             WHERE deleted_at IS NULL AND coalesce(due_at, 0) NOT BETWEEN $1 + 1 AND $2 ORDER BY due_at NULLS FIRST LIMIT 1
             ON CONFLICT (organisation_id) DO UPDATE SET due_at = $2 WHERE advisors.due_at NOT BETWEEN $1 + 1 AND $2
             RETURNING organisation_id",
        );
        let now = self.store.clock.unix();
        Ok(query
            .bind(now)
            .bind(now + LONGEST_PAUSE.as_secs() as i64)
            .fetch_optional(&self.store.pool)
            .await?)
    }

    async fn take_turn(self, organisation: OrganisationId) {
        let started = Instant::now();
        let pass = tokio::time::timeout(
            LONGEST_PASS,
            AssertUnwindSafe(self.pass(organisation)).catch_unwind(),
        );
        let problem = match pass.await {
            Ok(Ok(Ok(()))) => None,
            Ok(Ok(Err(error))) => Some((error.to_string(), error.with_causes())),
            Ok(Err(_)) => {
                Some(("the server failed; its log has the cause".into(), "it panicked".into()))
            }
            Err(late) => Some(("it took over two minutes".into(), late.to_string())),
        };
        let problems = problem.map(|(shown, cause)| {
            warn!("a pass of the rules failed: {cause}");
            Json([format!("The last pass failed: {shown}.")])
        });
        // A pass that was asked for meanwhile stays due.
        let query = sqlx::query(
            "UPDATE advisors SET due_at = least(due_at, $2), last_pass = CASE WHEN $3::jsonb IS NULL THEN last_pass
                 ELSE jsonb_set('{\"report\": {}}' || last_pass, '{report,problems}', $3) END
             WHERE organisation_id = $1",
        );
        let pause = (started.elapsed() * REST_FOR_WORK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let due = self.store.clock.unix() + pause.as_secs() as i64;
        let query = query.bind(organisation).bind(due).bind(problems);
        _ = within(LONGEST_STATEMENT, query.execute(&self.store.pool)).await;
    }

    /// It does nothing if another is under way, here or on another replica.
    pub async fn pass(self, organisation: OrganisationId) -> Result<()> {
        Advisor { scheduler: &self.scheduler.for_own_work(), ..self }.own_pass(organisation).await
    }

    async fn own_pass(self, organisation: OrganisationId) -> Result<()> {
        let (Self { store, scheduler, site_url }, started) = (self, Instant::now());

        let mut turn = store.pool.begin_with(BEGIN_LEASE).await?;
        if !Lock::Rules.try_for(&mut turn, organisation.number()).await? {
            return Ok(());
        }
        let (last, now) = (last_pass(store, organisation).await?, store.clock.unix());
        let was_away =
            last.report.finished_at.is_some_and(|time| now - time.timestamp() > OUTAGE_SECONDS);
        let resumed_at = if was_away { now } else { last.resumed_at };
        let is_resuming = now - resumed_at < RESUMING_SECONDS;

        let reviewed = self.review_budgets(organisation).await;
        let (pools, tunings) =
            (&self.pools(organisation).await?, tuning::load(&store.pool, organisation).await?);
        let roster = &Roster::load(store, organisation, pools).await?;
        let circumstances = Circumstances {
            roster,
            pools,
            tunings: &tunings,
            last_tunings: &last.tunings,
            is_resuming,
        };
        let outcome = findings::judge(store, organisation, circumstances).await?;

        let acted = policies::act(
            (store, scheduler),
            organisation,
            roster,
            &outcome.unresolved,
            is_resuming,
        )
        .await;
        let mut sharing_due_at = last.sharing_due_at;
        let mut problems = Vec::from_iter(acted.as_ref().ok().cloned().flatten());
        for (what, result) in [
            ("Budgets were not reviewed", reviewed),
            ("The policies did not run", acted.map(drop)),
            (
                "News was not posted",
                notify::announce(store, organisation, &outcome.unresolved, site_url).await,
            ),
            (
                "Recoveries were not noted",
                recoveries::follow(store, organisation, &outcome.closed).await,
            ),
            ("A digest was not made", notify::send_digests(store, organisation).await),
            (
                "Sharing was not reviewed",
                self.review_sharing(organisation, roster, &mut sharing_due_at).await,
            ),
        ] {
            if let Err(error) = result {
                warn!("{what}: {}", error.with_causes());
                problems.push(format!("{what}: {error}."));
            }
        }
        let (finished_at, seconds) = (Some(store.clock.now()), started.elapsed().as_secs_f64());
        let report = PassReport { finished_at, seconds, left_out: outcome.left_out, problems };
        let query = sqlx::query(
            "INSERT INTO advisors (organisation_id, last_pass) VALUES ($1, $2)
             ON CONFLICT (organisation_id) DO UPDATE SET last_pass = $2",
        );
        let last =
            LastPass { report, failures: outcome.failures, tunings, resumed_at, sharing_due_at };
        // Outside the turn, since ingest would wait for this row if the commit were cut off.
        query.bind(organisation).bind(Json(last)).execute(&store.pool).await?;
        Ok(turn.commit().await?)
    }

    /// The next pass finds what it proposes.
    async fn review_sharing(
        self,
        organisation: OrganisationId,
        roster: &Roster,
        due_at: &mut i64,
    ) -> Result<()> {
        let (started, now) = (Instant::now(), self.store.clock.unix());
        if (now + 1..=now + LONGEST_SHARING_PAUSE_SECONDS).contains(due_at) {
            return Ok(());
        }
        let reviewed = sharing::review::run(self.store, organisation, |workload, uuid| {
            roster.can_vacate(uuid, workload)
        })
        .await;
        let pause = (started.elapsed() * 4 * REST_FOR_WORK).as_secs() as i64;
        *due_at = now + pause.min(LONGEST_SHARING_PAUSE_SECONDS);
        reviewed
    }

    async fn review_budgets(self, organisation: OrganisationId) -> Result<()> {
        let reviewed =
            tokio::time::timeout(LONGEST_REVIEW, outlook::review_if_due(self.store, organisation))
                .await;
        // Whatever came of that, since a limit must lift with a new month or a larger budget.
        let budgets = outlook::standing(self.store, organisation).await?;
        let limit = |own: &Budget| Some((own.team.clone(), own.borrow_limit()?));
        let limits = budgets.iter().filter_map(limit).collect();
        let apply = move |state: &mut State| {
            state.limit_by_budget(&limits);
            Ok(())
        };
        if self.schedules(organisation).await? {
            self.scheduler.run(organisation, apply).await?;
        }
        reviewed.map_err(|_| Error::Busy("closed months are still being corrected".into()))?
    }

    /// The scheduler is not woken for an organisation that does not use it.
    async fn schedules(self, organisation: OrganisationId) -> Result<bool> {
        let query =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM teams WHERE organisation_id = $1)");
        Ok(query.bind(organisation).fetch_one(&self.store.pool).await?)
    }

    pub async fn pools(self, organisation: OrganisationId) -> Result<Vec<Pressure>> {
        match self.schedules(organisation).await? {
            true => self.scheduler.read(organisation, |state| Ok(state.pressure())).await,
            false => Ok(Vec::new()),
        }
    }
}

async fn last_pass(store: &Store, organisation: OrganisationId) -> Result<LastPass> {
    let query = sqlx::query_scalar("SELECT last_pass FROM advisors WHERE organisation_id = $1");
    Ok(query
        .bind(organisation)
        .fetch_optional(&store.pool)
        .await?
        .map(|Json(last)| last)
        .unwrap_or_default())
}

pub async fn status(store: &Store, organisation: OrganisationId) -> Result<RuleStatus> {
    let LastPass { report, failures, .. } = last_pass(store, organisation).await?;
    let rules = Tuned::all(&tuning::load(&store.pool, organisation).await?);
    Ok(RuleStatus {
        rules: rules.iter().map(|tuned| tuned.view(&failures)).collect(),
        last_pass: report,
    })
}

/// Resolved findings are kept as long as the rollups that show their evidence, and their actions with them.
pub async fn forget_old(store: &Store) -> Result<()> {
    let query = sqlx::query(
        "WITH messages AS (DELETE FROM messages WHERE ended_at < to_timestamp($2))
         DELETE FROM findings WHERE resolved_at < to_timestamp($1)
           AND NOT EXISTS (SELECT FROM actions WHERE finding_id = findings.id AND ended_at IS NULL)",
    );
    let now = store.clock.unix();
    query
        .bind(now - store.retention.rollup_seconds())
        .bind(now - MESSAGE_LOG_SECONDS)
        .execute(&store.pool)
        .await?;
    Ok(())
}
