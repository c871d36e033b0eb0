//! The names and tags that have been seen, for search and for checking a query.

use gpuherd_protocol::Tags;

use super::Store;
use crate::accounts::OrganisationId;
use crate::error::Result;

const MOST_KEYS: i64 = 1_000;
const SUGGESTIONS_OF_A_KIND: i64 = 8;

/// A filter is `key:value`, so a colon in a key, as in AWS's own tags, becomes an underscore.
pub fn make_filterable(tags: &mut Tags) {
    let renamed = Vec::from_iter(tags.extract_if(.., |key, _| key.contains(':')));
    for (key, value) in renamed {
        tags.entry(key.replace(':', "_")).or_insert(value);
    }
}

/// In order. It steps from key to key through the index, however many values each has.
pub async fn keys(store: &Store, organisation: OrganisationId) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(
        "WITH RECURSIVE keys (key) AS (
             SELECT min(key) FROM tags WHERE organisation_id = $1
             UNION ALL
             SELECT (SELECT min(key) FROM tags WHERE organisation_id = $1 AND key > keys.key)
             FROM keys WHERE key IS NOT NULL)
         SELECT key FROM keys WHERE key IS NOT NULL LIMIT $2",
    );
    Ok(query.bind(organisation).bind(MOST_KEYS).fetch_all(&store.pool).await?)
}

/// The keys that have had at most so many values. Those that people assigned come first, and then those
/// with the most values, which tell the most apart.
pub async fn coarse_keys(
    store: &Store,
    organisation: OrganisationId,
    most_values: i64,
) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(
        "SELECT name FROM unnest($2) AS name, LATERAL (
             SELECT count(*) FROM (SELECT FROM tags WHERE organisation_id = $1 AND key = name LIMIT $3 + 1) AS own
         ) AS seen WHERE count <= $3
         ORDER BY name IN (SELECT jsonb_object_keys(tags) FROM assigned_tags WHERE organisation_id = $1) DESC,
                  name IN ('cluster', 'model') DESC, count DESC, name",
    );
    let all = keys(store, organisation).await?;
    Ok(query.bind(organisation).bind(all).bind(most_values).fetch_all(&store.pool).await?)
}

/// With no value, whether any tag has the key.
pub async fn exists(
    store: &Store,
    organisation: OrganisationId,
    key: &str,
    value: Option<&str>,
) -> Result<bool> {
    let query = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM tags
                        WHERE organisation_id = $1 AND key = $2 AND (value = $3 OR $3 IS NULL))",
    );
    Ok(query.bind(organisation).bind(key).bind(value).fetch_one(&store.pool).await?)
}

/// Whether the key has had more than one value.
pub async fn varies(store: &Store, organisation: OrganisationId, key: &str) -> Result<bool> {
    let query = sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM tags WHERE organisation_id = $1 AND key = $2 OFFSET 1)",
    );
    Ok(query.bind(organisation).bind(key).fetch_one(&store.pool).await?)
}

/// Host names, `key:value` tags and UUIDs with the text in them, in any case.
pub async fn suggest(
    store: &Store,
    organisation: OrganisationId,
    text: &str,
) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(
        "(SELECT DISTINCT description ->> 'name' FROM hosts
          WHERE organisation_id = $1 AND strpos(lower(description ->> 'name'), lower($2)) > 0
            AND same_as IS NULL
          ORDER BY 1 LIMIT $3)
         UNION ALL
         (SELECT key || ':' || value FROM tags
          WHERE organisation_id = $1 AND strpos(lower(key || ':' || value), lower($2)) > 0
          ORDER BY key, value LIMIT $3)
         UNION ALL
         (SELECT DISTINCT uuid FROM devices
          WHERE organisation_id = $1 AND length($2) > 3 AND strpos(lower(uuid), lower($2)) > 0
          ORDER BY 1 LIMIT $3)",
    );
    let query = query.bind(organisation).bind(text).bind(SUGGESTIONS_OF_A_KIND);
    Ok(query.fetch_all(&store.pool).await?)
}
