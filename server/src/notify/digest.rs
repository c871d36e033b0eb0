//! Each team's waste in the week that ended on Monday.

use super::destinations::{self, Destination, week_start};
use super::notice::{Digest, Notice, trimmed};
use super::outbox::{self, Purpose};
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::findings::list::{self, FindingQuery};
use crate::fleet::{Derived, Fleet, Grouping, Measure, Page, Question, Row};
use crate::ownership::TEAM;
use crate::telemetry::{DAY, HOUR, Store, Window};

const MOST_TEAMS: usize = 100;
const FINDINGS_SHOWN: usize = 3;

/// One destination's in each pass, since each reads a week.
pub async fn send_digests(store: &Store, organisation: OrganisationId) -> Result<()> {
    // An hour's wait lets the last samples in.
    let to = week_start(store.clock.unix() - HOUR);
    let all = destinations::all(&store.pool, organisation).await?;
    let due = Vec::from_iter(all.iter().filter(|own| own.settings.digest && own.digested_to < to));
    // The clock picks, so that one that keeps failing holds up no other.
    let Some(&destination) = due.get(store.clock.unix() as usize % due.len().max(1)) else {
        return Ok(());
    };
    let notices =
        digests(store, organisation, destination, Window { from: to - 7 * DAY, to }).await?;
    let mut db = store.pool.begin().await?;
    let query = sqlx::query("UPDATE destinations SET digested_to = $2 WHERE id = $1");
    query.bind(destination.id).bind(to).execute(&mut *db).await?;
    outbox::post(&mut db, (destination, ""), Purpose::Digest, &notices, store.clock.now()).await?;
    Ok(db.commit().await?)
}

async fn digests(
    store: &Store,
    organisation: OrganisationId,
    destination: &Destination,
    week: Window,
) -> Result<Vec<Notice>> {
    let (filter, waste) = (destination.settings.filter()?, Measure::Derived(Derived::Waste));
    let question = Question::new(&filter, Grouping::tag(TEAM), &[waste]);
    let table = match Fleet::open(store, organisation.admins()).await?.answer(week, question).await
    {
        Ok(answer) => answer.table(&Page::largest(waste, MOST_TEAMS))?,
        // One of its tags is on nothing in the fleet.
        Err(why) if why.status().is_client_error() => return Ok(Vec::new()),
        Err(other) => return Err(other),
    };
    let mut notices = Vec::new();
    for Row { name: team, figures, .. } in table.rows {
        let query = FindingQuery::open(&filter.within(TEAM, team.as_deref()), FINDINGS_SHOWN);
        let findings = list::page(store, organisation.admins(), &query).await?.findings;
        let digest = Digest {
            from: table.from,
            to: table.to,
            gpu_hours: figures.gpu_hours.total,
            idle_gpu_hours: figures.gpu_hours.idle,
            unallocated_gpu_hours: figures.gpu_hours.unallocated,
            waste: figures.cost.waste,
            currency: figures.cost.currency,
            estimated: figures.cost.estimated_gpu_hours > 0.0,
            findings: findings.into_iter().map(trimmed).collect(),
            team,
        };
        notices.push(Notice::Digest { digest });
    }
    Ok(notices)
}
