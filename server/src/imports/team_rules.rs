//! Team rules. A row replaces the rule for the same value and start.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use gpuherd_sheet::{Rows, TeamRule};
use sqlx::PgConnection;

use super::in_row;
use super::preview::{Change, Preview};
use crate::accounts::OrganisationId;
use crate::error::{Error, Result};
use crate::ownership::{self, NewRule, RuleKey};

pub async fn load(
    db: &mut PgConnection,
    organisation: OrganisationId,
    Rows { rows, notes }: Rows<TeamRule>,
    zone: Tz,
) -> Result<Preview> {
    let stored = ownership::list(&mut *db, organisation).await?;
    // Backwards, so that the one in force stands for any twins.
    let stored = BTreeMap::from_iter(
        stored.iter().rev().map(|rule| ((rule.key, rule.value.as_str(), rule.from), rule)),
    );
    let (mut preview, mut replaced, mut new) = (Preview::with_notes(notes), Vec::new(), Vec::new());
    for (number, TeamRule { key, value, team, from }) in rows {
        let key = RuleKey::ALL.into_iter().find(|own| own.tag() == key);
        let key = key.ok_or_else(|| {
            in_row(number)(Error::Invalid("key: is not user, namespace or account".into()))
        })?;
        let rule = NewRule { key, value, team, from };
        rule.validate().map_err(in_row(number))?;
        let old =
            stored.get(&(key, rule.value.as_str(), from)).map(|own| (own.id, own.team.clone()));
        let start =
            from.map(|time| format!(", from {}", time.with_timezone(&zone).format("%-d %b %Y %R")));
        let subject = format!("{} {}{}", key.tag(), rule.value, start.unwrap_or_default());
        let (id, before) = old.unzip();
        if preview.compare(Change { row: Some(number), subject, before, after: rule.team.clone() })
        {
            replaced.extend(id);
            new.push(rule);
        }
    }
    ownership::replace(db, organisation, &replaced, &new).await?;
    Ok(preview)
}
