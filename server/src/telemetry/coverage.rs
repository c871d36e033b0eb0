//! The time that is known of each GPU. An agent and an import name a host differently, so between them
//! it is the GPU's UUID that decides: whichever reports a moment first stands.

use std::collections::{BTreeMap, BTreeSet};

use sqlx::{PgConnection, PgExecutor, PgPool};

use super::{SILENT_AFTER_SECONDS, Window};
use crate::accounts::OrganisationId;
use crate::error::Result;

/// No import reaches nearer to the present, so that an agent's live samples need no check.
pub const LIVE_SECONDS: i64 = 300;

/// Windows that do not touch, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Times(Vec<Window>);

impl Times {
    pub fn add(&mut self, Window { from, to }: Window) {
        let first = self.0.partition_point(|own| own.to < from);
        let end = self.0.partition_point(|own| own.from <= to).max(first);
        let joined = self.0[first..end].iter().copied().fold(Window { from, to }, Window::hull);
        self.0.splice(first..end, [joined]);
    }

    pub fn seconds_in(&self, Window { from, to }: Window) -> i64 {
        let later = &self.0[self.0.partition_point(|own| own.to <= from)..];
        let inside = later.iter().take_while(|own| own.from < to);
        inside.map(|own| own.to.min(to) - own.from.max(from)).sum()
    }

    pub fn overlaps(&self, window: Window) -> bool {
        self.seconds_in(window) > 0
    }

    pub fn windows(&self) -> &[Window] {
        &self.0
    }
}

impl FromIterator<Window> for Times {
    fn from_iter<I: IntoIterator<Item = Window>>(windows: I) -> Self {
        let mut times = Self::default();
        windows.into_iter().for_each(|window| times.add(window));
        times
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sources {
    Imports,
    AgentsAndImports,
}

/// By UUID, cut to the window. A GPU is known whenever an agent that has ever listed it was reporting.
pub async fn of_uuids(
    db: impl PgExecutor<'_>,
    organisation: OrganisationId,
    uuids: &[String],
    window: Window,
    sources: Sources,
) -> Result<BTreeMap<String, Times>> {
    // `reported` runs on past each last sample, which is taken off again here.
    let query = sqlx::query_as::<_, (String, i64, i64)>(
        "SELECT uuid, lower(part), upper(part)
         FROM devices, unnest(imported * int8multirange(int8range($3, $4))) AS part
         WHERE organisation_id = $1 AND uuid = ANY($2)
         UNION
         SELECT uuid, lower(part), upper(part) - $5
         FROM devices JOIN hosts ON hosts.id = host_id,
              unnest(reported * int8multirange(int8range($3, $4 + $5))) AS part
         WHERE $6 AND devices.organisation_id = $1 AND uuid = ANY($2)
           AND upper(part) - $5 > lower(part)
         ORDER BY 2",
    );
    let query = query.bind(organisation).bind(uuids).bind(window.from).bind(window.to);
    let query = query.bind(SILENT_AFTER_SECONDS).bind(sources == Sources::AgentsAndImports);
    let mut known = BTreeMap::<_, Times>::new();
    for (uuid, from, to) in query.fetch_all(db).await? {
        known.entry(uuid).or_default().add(Window { from, to });
    }
    Ok(known)
}

/// By device entry. It locks their GPUs for the transaction, so the answer holds until the commit.
pub(super) async fn hold(
    db: &mut PgConnection,
    organisation: OrganisationId,
    device_ids: &[i64],
    window: Window,
    sources: Sources,
) -> Result<BTreeMap<i64, Times>> {
    // In one order, so that two batches cannot wait for each other.
    let query = sqlx::query_as::<_, (i64, String)>(
        "SELECT id, uuid, pg_advisory_xact_lock(hashtextextended(uuid, $1))::text
         FROM (SELECT id, uuid FROM devices WHERE organisation_id = $1 AND id = ANY($2) ORDER BY uuid)
             AS sorted",
    );
    let devices = query.bind(organisation).bind(device_ids).fetch_all(&mut *db).await?;
    let (ids, uuids): (Vec<_>, Vec<_>) = devices.into_iter().unzip();
    let mut known = of_uuids(db, organisation, &uuids, window, sources).await?;
    Ok(ids
        .into_iter()
        .zip(&uuids)
        .filter_map(|(id, uuid)| Some((id, known.remove(uuid)?)))
        .collect())
}

/// Gives each imported host with one of these GPUs to the agent's host that has had most of its GPUs.
/// Of several, as when a cloud hands the same GPUs out again, one of its name comes first.
pub(super) async fn join_hosts(
    pool: &PgPool,
    organisation: OrganisationId,
    uuids: BTreeSet<&str>,
) -> Result<()> {
    let query = sqlx::query(
        "UPDATE hosts SET same_as = agent FROM (
             SELECT id AS own, (
                 SELECT agent.id FROM devices AS own
                 JOIN devices AS other USING (organisation_id, uuid)
                 JOIN hosts AS agent ON agent.id = other.host_id AND agent.imported IS NULL
                 WHERE own.host_id = single.id GROUP BY agent.id
                 HAVING 2 * count(DISTINCT uuid)
                        > (SELECT count(DISTINCT uuid) FROM devices WHERE host_id = single.id)
                 ORDER BY strpos(single.key, agent.description ->> 'name') > 0 IS NOT TRUE, agent.id
                 LIMIT 1) AS agent
             FROM hosts AS single
             WHERE imported IS NOT NULL AND same_as IS NULL AND id IN (
                 SELECT host_id FROM devices WHERE organisation_id = $1 AND uuid = ANY($2))) AS pairs
         WHERE id = own AND agent IS NOT NULL
           -- Most fleets have imported nothing.
           AND (SELECT min(block) FROM hosts WHERE organisation_id = $1) < 0",
    );
    query.bind(organisation).bind(Vec::from_iter(uuids)).execute(pool).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_hold_exactly_the_seconds_that_were_added() {
        let mut rng = fastrand::Rng::with_seed(7);
        let mut window = || {
            let from = rng.i64(0..90);
            Window { from, to: from + rng.i64(1..10) }
        };
        for _ in 0..200 {
            let (added, asked) = (Vec::from_iter((0..12).map(|_| window())), window());
            let has = |second: &i64| added.iter().any(|own| (own.from..own.to).contains(second));
            let times = Times::from_iter(added.iter().copied());
            assert_eq!(times.seconds_in(asked), (asked.from..asked.to).filter(has).count() as i64);
            assert!(times.windows().windows(2).all(|pair| pair[0].to < pair[1].from));
        }
    }
}
