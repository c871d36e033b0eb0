//! Which team a user, a namespace or an account belongs to.

use std::collections::HashMap;

use chrono::{DateTime, Utc};

use crate::schema::Schema;
use crate::table::{Cell, Row};
use crate::value::{Edge, Hours};
use crate::{Error, Options, Rows, source};

const KEYS: [&str; 3] = ["user", "namespace", "account"];

const SCHEMA: Schema = Schema {
    holds: "rules",
    columns: &[
        ("key", "kind type"),
        ("value", "name"),
        ("user", "username login"),
        ("namespace", "kubernetesnamespace k8snamespace"),
        ("account", "slurmaccount"),
        ("team", "teamname"),
        ("from", "since start startdate fromdate validfrom effectivefrom effectivedate"),
    ],
    needs: &[
        &["team"],
        &["key", "user", "namespace", "account"],
        &["value", "user", "namespace", "account"],
    ],
    advice: "begin it with key,value,team, or with team and one of user, namespace and account",
    ..Schema::PLAIN
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TeamRule {
    /// "user", "namespace" or "account".
    pub key: String,
    pub value: String,
    pub team: String,
    /// On a whole hour.
    pub from: Option<DateTime<Utc>>,
}

pub fn team_rules(bytes: &[u8], options: Options) -> Result<Rows<TeamRule>, Error> {
    let table = source::read(bytes, options, &[SCHEMA])?;
    let first_key = KEYS.into_iter().find(|key| table.column(key).is_some());
    let (mut hours, mut seen) = (Hours::default(), HashMap::new());
    let mut rules = table.map(|row| {
        let (key, value) = first_key.map_or_else(|| keyed(row), |first| named(row, first))?;
        let (team, from) = (row.need("team")?.text, hours.read(row.get("from"), Edge::From)?);
        match seen.insert((key, value.text, from), row.number) {
            None => {
                Ok(TeamRule { key: key.into(), value: value.text.into(), team: team.into(), from })
            }
            Some(first) => Err(value.error(format!(
                "is given a team in row {first} too; keep one, or give them different from dates"
            ))),
        }
    })?;
    rules.notes.extend(hours.note(options.zone));
    Ok(rules)
}

fn keyed(row: Row<'_>) -> Result<(&str, Cell<'_>), Error> {
    let given = row.need("key")?;
    let key = KEYS.into_iter().find(|key| key.eq_ignore_ascii_case(given.text));
    let key = key.ok_or_else(|| given.error("is not a key; write user, namespace or account"))?;
    Ok((key, row.need("value")?))
}

fn named<'a>(row: Row<'a>, first_key: &str) -> Result<(&'a str, Cell<'a>), Error> {
    let mut filled = row.cells().filter(|cell| KEYS.contains(&cell.name()));
    match (filled.next(), filled.next()) {
        (Some(only), None) => Ok((only.name(), only)),
        (Some(first), Some(second)) => Err(second.error(format!(
            "is beside a {}, and a rule matches one thing; give each its own row",
            first.name()
        ))),
        _ if row.get("key").is_some() && row.get("value").is_some() => keyed(row),
        _ => Err(row.error(first_key, "is empty; give a user, a namespace or an account")),
    }
}
