//! Rules that give a team to work that has none, by its user, namespace or account. They apply when
//! a query runs, so correcting one corrects history.

use std::borrow::Cow;
use std::cmp::Reverse;

use chrono::{DateTime, Utc};
use foldhash::HashMap;
use gpuherd_protocol::Tags;
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgExecutor, PgPool};
use utoipa::ToSchema;

use crate::accounts::OrganisationId;
use crate::error::{Error, Result, check_deleted, check_text, check_whole_hour, require};

pub const TEAM: &str = "team";
/// Every query reads them all.
const MOST_RULES: i64 = 10_000;

/// In the order in which their rules win.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, sqlx::Type,
)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
#[schema(as = TeamRuleKey)]
pub enum RuleKey {
    User,
    Namespace,
    Account,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, sqlx::FromRow)]
#[serde(deny_unknown_fields)]
#[schema(as = NewTeamRule)]
pub struct NewRule {
    pub key: RuleKey,
    /// The tag's value, or its beginning followed by `*`.
    pub value: String,
    pub team: String,
    /// A whole hour. Left out, the rule has always held.
    #[sqlx(rename = "starts_at")]
    pub from: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Serialize, ToSchema, sqlx::FromRow)]
#[schema(as = TeamRule)]
pub struct Rule {
    pub id: i64,
    pub key: RuleKey,
    pub value: String,
    pub team: String,
    #[sqlx(rename = "starts_at")]
    pub from: Option<DateTime<Utc>>,
}

#[derive(Clone, Default)]
pub struct RuleBook {
    /// Best first.
    rules: Vec<Rule>,
    /// The places of those with no `*`, which come first, by their value.
    exact: HashMap<String, Vec<usize>>,
    exact_count: usize,
}

impl RuleKey {
    pub const ALL: [Self; 3] = [Self::User, Self::Namespace, Self::Account];

    pub fn tag(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Namespace => "namespace",
            Self::Account => "account",
        }
    }
}

impl NewRule {
    pub fn validate(&self) -> Result<()> {
        check_text(format_args!("value"), &self.value)?;
        let prefix = self.value.strip_suffix('*').unwrap_or(&self.value);
        require!(!prefix.contains('*'), "value: has a * inside; use one only at the end");
        check_text(format_args!("team"), &self.team)?;
        check_whole_hour("from", self.from)
    }
}

impl RuleBook {
    /// An exact value beats a `*`, and a longer beginning a shorter. Then user beats namespace beats
    /// account, and then the latest start and the newest rule win.
    pub fn new(mut rules: Vec<Rule>) -> Self {
        rules.sort_by_key(|rule| {
            let prefix_length = rule.value.strip_suffix('*').map(|prefix| Reverse(prefix.len()));
            (prefix_length, rule.key, Reverse((rule.from, rule.id)))
        });
        let exact_count = rules.partition_point(|rule| !rule.value.ends_with('*'));
        let mut exact = HashMap::<_, Vec<_>>::default();
        (0..exact_count).for_each(|at| exact.entry(rules[at].value.clone()).or_default().push(at));
        Self { rules, exact, exact_count }
    }

    /// As it would be with this rule added.
    #[must_use]
    pub fn with(&self, NewRule { key, value, team, from }: NewRule) -> Self {
        Self::new([&self.rules[..], &[Rule { id: i64::MAX, key, value, team, from }]].concat())
    }

    /// The times at which some rule starts.
    pub fn changes(&self) -> impl Iterator<Item = i64> {
        self.rules.iter().filter_map(|rule| Some(rule.from?.timestamp()))
    }

    /// The tags for the stretch that starts at `time`. A `team` among them stands.
    pub fn apply<'a>(&self, tags: &'a Tags, time: i64) -> Cow<'a, Tags> {
        let mut mapped = Cow::Borrowed(tags);
        if let Some(rule) = self.matching(tags, time) {
            mapped.to_mut().insert(TEAM.to_owned(), rule.team.clone());
        }
        mapped
    }

    pub fn matching(&self, tags: &Tags, time: i64) -> Option<&Rule> {
        if self.rules.is_empty() || tags.contains_key(TEAM) {
            return None;
        }
        let values = RuleKey::ALL.map(|key| tags.get(key.tag()));
        let applies = |rule: &&Rule| {
            let matches = |own: &String| match rule.value.strip_suffix('*') {
                Some(prefix) => own.starts_with(prefix),
                None => *own == rule.value,
            };
            values[rule.key as usize].is_some_and(matches)
                && rule.from.is_none_or(|from| from.timestamp() <= time)
        };
        let named = values.into_iter().filter_map(|value| self.exact.get(value?)).flatten();
        let best = named.filter(|&&at| applies(&&self.rules[at])).min();
        best.map(|&at| &self.rules[at])
            .or_else(|| self.rules[self.exact_count..].iter().find(applies))
    }
}

pub async fn create(pool: &PgPool, organisation: OrganisationId, rule: NewRule) -> Result<Rule> {
    rule.validate()?;
    let query = sqlx::query_as(
        "INSERT INTO team_rules (organisation_id, key, value, team, starts_at)
         SELECT $1, $2, $3, $4, $5
         WHERE (SELECT count(*) FROM team_rules WHERE organisation_id = $1) < $6
         RETURNING *",
    );
    let query = query.bind(organisation).bind(rule.key).bind(rule.value).bind(rule.team);
    let full = || Error::Invalid(format!("there are {MOST_RULES} rules already; join some with *"));
    query.bind(rule.from).bind(MOST_RULES).fetch_optional(pool).await?.ok_or_else(full)
}

/// Deletes some, and adds valid ones. The caller rolls back on failure.
pub async fn replace(
    db: &mut PgConnection,
    organisation: OrganisationId,
    old: &[i64],
    new: &[NewRule],
) -> Result<()> {
    let query = sqlx::query_scalar(
        r#"WITH old AS (DELETE FROM team_rules WHERE organisation_id = $1 AND id = ANY($2)),
                new AS (INSERT INTO team_rules (organisation_id, key, value, team, starts_at) SELECT $1, *
                        FROM jsonb_to_recordset($3) AS rule (key text, value text, team text, "from" timestamptz))
           SELECT count(*) FROM team_rules WHERE organisation_id = $1 AND id <> ALL($2)"#,
    );
    let kept: i64 =
        query.bind(organisation).bind(old).bind(sqlx::types::Json(new)).fetch_one(db).await?;
    require!(
        kept + new.len() as i64 <= MOST_RULES,
        "there would be over {MOST_RULES} rules; join some with *"
    );
    Ok(())
}

/// In the order in which they are tried.
pub async fn list(db: impl PgExecutor<'_>, organisation: OrganisationId) -> Result<Vec<Rule>> {
    Ok(book(db, organisation).await?.rules)
}

pub async fn book(db: impl PgExecutor<'_>, organisation: OrganisationId) -> Result<RuleBook> {
    let query = sqlx::query_as("SELECT * FROM team_rules WHERE organisation_id = $1");
    Ok(RuleBook::new(query.bind(organisation).fetch_all(db).await?))
}

pub async fn delete(pool: &PgPool, organisation: OrganisationId, id: i64) -> Result<()> {
    let query = sqlx::query("DELETE FROM team_rules WHERE organisation_id = $1 AND id = $2");
    check_deleted(&query.bind(organisation).bind(id).execute(pool).await?, "rule", id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::from_unix;

    #[test]
    fn the_most_specific_rule_in_force_wins_and_a_team_tag_beats_them_all() {
        let rule = |(id, (key, value, team, from)): (i64, (_, &str, &str, Option<i64>))| Rule {
            id,
            key,
            value: value.into(),
            team: team.into(),
            from: from.map(from_unix),
        };
        let rules = [
            (RuleKey::Namespace, "ml-*", "ml", None),
            (RuleKey::Namespace, "ml-vision", "later", Some(3_600)),
            (RuleKey::Namespace, "ml-vision", "vision", None),
            (RuleKey::User, "u1", "own", None),
            (RuleKey::User, "*", "everyone", None),
        ];
        let book = RuleBook::new((0..).zip(rules).map(rule).collect());
        let team = |pairs: &[(&str, &str)], time| {
            let tags: Tags = pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
            book.apply(&tags, time).get(TEAM).cloned().unwrap_or_default()
        };
        assert_eq!(team(&[("namespace", "ml-vision")], 3_540), "vision");
        assert_eq!(team(&[("namespace", "ml-vision")], 3_600), "later");
        assert_eq!(team(&[("namespace", "ml-speech"), ("user", "u2")], 0), "ml");
        assert_eq!(team(&[("namespace", "ml-vision"), ("user", "u1")], 0), "own");
        assert_eq!(team(&[("user", "u1"), ("team", "tagged")], 0), "tagged");
        assert_eq!(team(&[("account", "ml-vision")], 0), "");
    }
}
