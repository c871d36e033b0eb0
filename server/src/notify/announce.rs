//! Compares what each destination has heard with how things stand, and posts the difference.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use sqlx::PgConnection;

use super::destinations::{self, Destination, DestinationKind};
use super::notice::{Notice, trimmed};
use super::outbox::{self, Purpose};
use crate::accounts::{OrganisationId, organisations};
use crate::error::Result;
use crate::findings::{Finding, Record, list, rules};
use crate::policies::actions;
use crate::telemetry::Store;

/// Alertmanager forgets an alert that is not repeated.
pub const REFRESH_SECONDS: i64 = 300;
/// With so many messages waiting, a destination gets no new findings until it has caught up.
const MOST_WAITING: i64 = 200;
/// For each destination. The rest follow in the next pass.
const MOST_OPENED_IN_A_PASS: usize = 500;
/// In place of a revision: it went quiet after it was announced, and is news again when it wakes.
const ASLEEP: i32 = -1;

#[derive(sqlx::FromRow)]
struct Heard {
    finding_id: i64,
    recipient: String,
    revision: i32,
}

/// Findings by id, each with its recipient.
#[derive(Default)]
struct News {
    opened: Vec<(i64, String)>,
    resolved: Vec<(i64, String)>,
    asleep: Vec<i64>,
    /// Heard of, and still open.
    standing: Vec<i64>,
}

/// Only the pass that holds the organisation's lock may call it.
pub async fn announce(
    store: &Store,
    organisation: OrganisationId,
    findings: &[Record],
    site_url: &str,
) -> Result<()> {
    let (mut db, now) = (store.pool.begin().await?, store.clock.now());
    let acts = actions::take_news(&mut *db, organisation).await?;
    let destinations = destinations::all(&mut *db, organisation).await?;
    let open = BTreeMap::from_iter(
        findings.iter().filter(|own| own.opened_at.is_some()).map(|own| (own.id, own)),
    );
    for destination in &destinations {
        // Deleting it meanwhile would fail the others' news too.
        let query = sqlx::query_scalar(
            "SELECT (SELECT count(*) FROM messages WHERE destination_id = $1 AND state = 'waiting')
             FROM destinations WHERE id = $1 FOR KEY SHARE",
        );
        let Some(waiting): Option<i64> =
            query.bind(destination.id).fetch_optional(&mut *db).await?
        else {
            continue;
        };
        let query = sqlx::query_as("SELECT * FROM announcements WHERE destination_id = $1");
        let heard: Vec<Heard> = query.bind(destination.id).fetch_all(&mut *db).await?;
        let room = if waiting < MOST_WAITING { MOST_OPENED_IN_A_PASS } else { 0 };
        let mut news = compare(destination, &open, heard, room);

        let is_alertmanager = destination.settings.kind == DestinationKind::Alertmanager;
        if !is_alertmanager
            || waiting > 0
            || now.timestamp() - destination.refreshed_at < REFRESH_SECONDS
        {
            news.standing.clear();
        }
        let acts = Vec::from_iter(acts.iter().filter(|_| !is_alertmanager));
        let ids = news.opened.iter().chain(&news.resolved).map(|own| own.0);
        let ids =
            ids.chain(acts.iter().map(|own| own.0.finding)).chain(news.standing.iter().copied());
        let mut views = views(&mut db, organisation, ids.collect(), now).await?;
        // An admin chose every other destination's readers.
        if destination.settings.kind == DestinationKind::Owner
            && organisations::get(&mut *db, organisation).await?.hides_costs
        {
            views.values_mut().for_each(Finding::hide_saving);
        }

        let mut notices = BTreeMap::<String, Vec<Notice>>::new();
        let mut add = |(id, recipient): &(i64, String), notice: &dyn Fn(Finding) -> Notice| {
            notices
                .entry(recipient.clone())
                .or_default()
                .extend(views.get(id).cloned().map(notice));
        };
        news.opened.iter().for_each(|own| add(own, &|finding| Notice::Opened { finding }));
        for (action, secret) in acts {
            let about = views.get(&action.finding);
            let recipient = about.and_then(|own| {
                destination.settings.recipient(own.severity, &own.tags, &own.description.owner)
            });
            let extend_url =
                secret.as_ref().map(|secret| format!("{site_url}/extend?key={secret}"));
            let notice = |finding| Notice::Acted {
                finding,
                action: Box::new(action.clone()),
                extend_url: extend_url.clone(),
            };
            recipient.into_iter().for_each(|recipient| add(&(action.finding, recipient), &notice));
        }
        news.resolved.iter().for_each(|own| add(own, &|finding| Notice::Resolved { finding }));

        let alive = news
            .standing
            .iter()
            .filter_map(|id| Some(Notice::Opened { finding: views.get(id)?.clone() }));
        outbox::post(&mut db, (destination, ""), Purpose::Refresh, &Vec::from_iter(alive), now)
            .await?;
        for (recipient, notices) in &notices {
            outbox::post(&mut db, (destination, recipient), Purpose::News, notices, now).await?;
        }
        remember(&mut db, destination.id, &news, now).await?;
    }
    Ok(db.commit().await?)
}

fn compare(
    destination: &Destination,
    open: &BTreeMap<i64, &Record>,
    heard: Vec<Heard>,
    room: usize,
) -> News {
    let (mut news, mut heard) =
        (News::default(), BTreeMap::from_iter(heard.into_iter().map(|own| (own.finding_id, own))));
    for (&id, record) in open {
        let before = heard.remove(&id);
        let revision = before.as_ref().map(|own| own.revision);
        if record.is_quiet {
            news.asleep.extend(revision.filter(|&own| own != ASLEEP).map(|_| id));
        } else if revision == Some(record.revision) {
            news.standing.push(id);
        } else if let Ok(rule) = rules::find(&record.rule) {
            let routed = || {
                destination.settings.recipient(
                    rule.severity,
                    &record.tags,
                    &record.description.owner,
                )
            };
            news.opened.extend(
                before.map(|own| own.recipient).or_else(routed).map(|recipient| (id, recipient)),
            );
        }
    }
    let worth = |id: &i64| (open[id].gravity, open[id].monthly_saving.unwrap_or(0.0) as i64);
    news.opened.sort_by_key(|(id, _)| std::cmp::Reverse(worth(id)));
    news.opened.truncate(room);
    news.resolved = heard.into_values().map(|own| (own.finding_id, own.recipient)).collect();
    news
}

async fn views(
    db: &mut PgConnection,
    organisation: OrganisationId,
    ids: BTreeSet<i64>,
    now: DateTime<Utc>,
) -> Result<BTreeMap<i64, Finding>> {
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let found = list::by_ids(db, organisation, &Vec::from_iter(ids), now).await?;
    Ok(found.into_iter().map(|finding| (finding.id, trimmed(finding))).collect())
}

async fn remember(
    db: &mut PgConnection,
    destination: i64,
    news: &News,
    now: DateTime<Utc>,
) -> Result<()> {
    let News { opened, resolved, asleep, standing } = news;
    if opened.len() + resolved.len() + asleep.len() + standing.len() == 0 {
        return Ok(());
    }
    let (ids, recipients): (Vec<i64>, Vec<String>) = opened.iter().cloned().unzip();
    let query = sqlx::query(
        "WITH resolved AS (DELETE FROM announcements WHERE destination_id = $1 AND finding_id = ANY($4)),
              asleep AS (UPDATE announcements SET revision = $6 WHERE destination_id = $1 AND finding_id = ANY($5)),
              refreshed AS (UPDATE destinations SET refreshed_at = $7 WHERE id = $1 AND $7 IS NOT NULL)
         INSERT INTO announcements (destination_id, finding_id, recipient, revision)
         SELECT $1, id, recipient, revision FROM unnest($2::bigint[], $3::text[]) AS new (id, recipient) JOIN findings USING (id)
         ON CONFLICT (destination_id, finding_id) DO UPDATE SET revision = excluded.revision",
    );
    let query = query
        .bind(destination)
        .bind(ids)
        .bind(recipients)
        .bind(Vec::from_iter(resolved.iter().map(|own| own.0)));
    query
        .bind(asleep)
        .bind(ASLEEP)
        .bind((!standing.is_empty()).then(|| now.timestamp()))
        .execute(db)
        .await?;
    Ok(())
}
