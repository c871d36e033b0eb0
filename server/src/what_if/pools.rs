//! The pools that can be asked about: GPUs of one model in one cluster, whoever schedules them.

use std::collections::BTreeMap;

use gpuherd_scheduler::PoolName;
use sqlx::PgPool;

use crate::accounts::OrganisationId;
use crate::clusters::registry;
use crate::error::{Error, Result};
use crate::telemetry::Window;

const MOST_POOLS: i64 = 1_000;

/// The hosts of a pool that have so many GPUs and the same `team` tag, as they reported last.
#[derive(sqlx::FromRow)]
struct Row {
    cluster: String,
    model: String,
    team: Option<String>,
    gpus: i32,
    hosts: i32,
}

#[derive(Clone, Debug, Default)]
pub struct KnownPool {
    pub name: PoolName,
    pub gpus: u32,
    /// Of the hosts that have the most of its GPUs.
    pub gpus_per_host: u32,
    /// GPUs on hosts with a `team` tag.
    pub owned: BTreeMap<String, u32>,
    /// From its connector's first report to its last.
    pub reported: Option<Window>,
}

/// The largest first. Hosts that are gone count too, since their history does.
pub async fn list(pool: &PgPool, organisation: OrganisationId) -> Result<Vec<KnownPool>> {
    let query = sqlx::query_as(
        "SELECT cluster, model, team, gpus, count(*)::integer AS hosts FROM (
             SELECT coalesce(own.tags ->> 'cluster', '') AS cluster, own.tags ->> 'model' AS model,
                    own.tags ->> 'team' AS reported_team, min(assigned.tags ->> 'team') AS assigned_team,
                    count(*)::integer AS gpus
             FROM hosts JOIN devices ON devices.id = ANY(device_ids)
             JOIN tag_sets AS own ON own.id = tag_set_id
             LEFT JOIN assigned_tags AS assigned ON assigned.organisation_id = $1 AND host = description ->> 'name'
             WHERE hosts.organisation_id = $1 AND life IS DISTINCT FROM 'personal' AND same_as IS NULL
             GROUP BY hosts.id, 1, 2, 3) AS of_hosts, coalesce(reported_team, assigned_team) AS team
         GROUP BY 1, 2, 3, 4 ORDER BY gpus * count(*) DESC, 1, 2, 3 LIMIT $2",
    );
    let rows: Vec<Row> = query.bind(organisation).bind(100 * MOST_POOLS).fetch_all(pool).await?;
    let mut pools = BTreeMap::<PoolName, KnownPool>::new();
    for Row { cluster, model, team, gpus, hosts } in rows {
        let new = |name: &PoolName| KnownPool {
            name: name.clone(),
            gpus_per_host: gpus.cast_unsigned(),
            ..KnownPool::default()
        };
        let (own, gpus) = (
            pools.entry(PoolName { cluster, model }).or_insert_with_key(new),
            (gpus * hosts).cast_unsigned(),
        );
        own.gpus += gpus;
        team.into_iter().for_each(|team| *own.owned.entry(team).or_default() += gpus);
    }
    for cluster in registry::list(pool, organisation, 0).await? {
        for own in cluster.pools.into_iter().filter(|own| own.gpus > 0) {
            let name = PoolName { cluster: cluster.name.clone(), model: own.model };
            let known = pools.entry(name.clone()).or_insert(KnownPool {
                name,
                gpus_per_host: own.gpus_per_node,
                ..KnownPool::default()
            });
            known.gpus = known.gpus.max(own.gpus.try_into().unwrap_or(u32::MAX));
            known.reported = Some(Window {
                from: cluster.first_reported_at.timestamp(),
                to: cluster.reported_at.timestamp(),
            });
        }
    }
    let mut pools = Vec::from_iter(pools.into_values());
    pools.sort_by_key(|own| std::cmp::Reverse(own.gpus));
    pools.truncate(MOST_POOLS as usize);
    Ok(pools)
}

/// The largest with this cluster and this model, where each is given.
pub(super) async fn find(
    pool: &PgPool,
    organisation: OrganisationId,
    [cluster, model]: [Option<&str>; 2],
) -> Result<KnownPool> {
    let all = list(pool, organisation).await?;
    let fits = |own: &&KnownPool| {
        cluster.is_none_or(|name| name == own.name.cluster)
            && model.is_none_or(|name| name == own.name.model)
    };
    all.iter().find(fits).cloned().ok_or_else(|| {
        Error::Invalid(
            match Vec::from_iter(all.iter().take(10).map(|own| own.name.to_string())).join(", ") {
                names if names.is_empty() => {
                    "no host has reported yet; add one, or import a trace of jobs".into()
                }
                names => format!("cluster and model: match no pool; there are {names}"),
            },
        )
    })
}
