//! Tags for hosts. A cell sets one, an empty cell removes it, and keys that have no column stay.

use std::collections::BTreeMap;

use gpuherd_protocol::Tags;
use gpuherd_sheet::{HostTags, Rows};
use sqlx::PgConnection;

use super::in_row;
use super::preview::{Change, Preview};
use crate::accounts::OrganisationId;
use crate::error::{Result, check_tags, check_text, require};
use crate::format;
use crate::telemetry::assigned;

/// These make pools, which only what agents report may do.
const AGENTS_KEYS: [&str; 2] = ["cluster", "model"];
const MOST_HOSTS: usize = 100_000;

pub async fn load(
    db: &mut PgConnection,
    organisation: OrganisationId,
    Rows { rows, notes }: Rows<HostTags>,
) -> Result<Preview> {
    let (stored, reported) = (
        assigned::all(&mut *db, organisation).await?,
        assigned::reported(&mut *db, organisation).await?,
    );
    let by_id = reported.iter().map(|(id, name, tags)| (id, (name, &tags.0)));
    let hosts = BTreeMap::from_iter(
        by_id.chain(reported.iter().map(|(_, name, tags)| (name, (name, &tags.0)))),
    );
    let (mut preview, mut changed, mut unknown) =
        (Preview::with_notes(notes), BTreeMap::new(), Vec::new());
    for (number, HostTags { host, tags: cells }) in rows {
        let known = hosts.get(&host);
        let name = known.map_or(&host, |own| own.0);
        unknown.extend(known.is_none().then(|| host.clone()));
        let mut tags = changed.get(name).or(stored.get(name)).cloned().unwrap_or_default();
        for (key, value) in cells {
            let key = key.replace(':', "_");
            if AGENTS_KEYS.contains(&&*key) {
                preview.note(format!(
                    "The column {key} is ignored, since only a host's agent can say that."
                ));
                continue;
            }
            let sent = known.and_then(|own| own.1.get(&key));
            if sent.zip(value.as_ref()).is_some_and(|(sent, value)| sent != value) {
                preview.note(format!("Some hosts' agents send another {key}, which wins."));
            }
            tags.remove(&key);
            tags.extend(value.map(|value| (key, value)));
        }
        check_text(format_args!("host"), name)
            .and(check_tags(format_args!("tags"), &tags))
            .map_err(in_row(number))?;
        let before = stored.get(name).map(words).or(tags.is_empty().then(|| words(&tags)));
        if preview.compare(Change {
            row: Some(number),
            subject: name.clone(),
            before,
            after: words(&tags),
        }) {
            changed.insert(name.clone(), tags);
        }
    }
    if let Some(first) = unknown.first() {
        let count = format::counted(unknown.len() as f64, "host");
        preview.note(format!(
            "No agent has reported {count}, such as {first:?}. Their tags apply once one does."
        ));
    }
    require!(
        stored.len() + preview.added <= MOST_HOSTS,
        "over {MOST_HOSTS} hosts would have tags; empty some"
    );
    assigned::set(db, organisation, &changed).await?;
    Ok(preview)
}

fn words(tags: &Tags) -> String {
    let pairs = Vec::from_iter(tags.iter().map(|(key, value)| format!("{key}:{value}")));
    if pairs.is_empty() { "No tags".into() } else { pairs.join(", ") }
}
