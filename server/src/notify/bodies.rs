//! What each kind of receiver is sent.

use chrono::{DateTime, TimeDelta, Utc};
use ring::hmac;
use serde_json::{Value, json};

use super::announce::REFRESH_SECONDS;
use super::notice::Notice;
use super::outbox::Parcel;
use super::wording::{self, SIMULATED};

/// Slack cuts a message at 40,000 letters, and Mattermost at 16,383.
const MOST_CHAT_BYTES: usize = 14_000;

pub fn subject(parcel: &Parcel) -> String {
    let subject = wording::subject(&parcel.notices);
    if parcel.simulated { format!("{SIMULATED} {subject}") } else { subject }
}

fn paragraphs(parcel: &Parcel, site_url: &str) -> Vec<String> {
    let has_title = parcel.simulated || matches!(parcel.notices[..], [Notice::Digest { .. }, ..]);
    let own = parcel.notices.iter().map(|notice| wording::paragraph(notice, site_url));
    has_title.then(|| subject(parcel)).into_iter().chain(own).collect()
}

pub fn mail(parcel: &Parcel, site_url: &str) -> String {
    paragraphs(parcel, site_url).join("\n\n") + "\n"
}

pub fn slack(parcel: &Parcel, site_url: &str) -> Value {
    let (mut room, all) = (MOST_CHAT_BYTES, paragraphs(parcel, site_url));
    let fits = |own: &String| room.checked_sub(own.len()).map(|left| room = left).is_some();
    let mut shown = Vec::from_iter(all.iter().map(|own| inert(own)).take_while(fits));
    if shown.len() < all.len() {
        shown.push(format!("And {} more: {site_url}/recommendations", all.len() - shown.len()));
    }
    json!({"text": shown.join("\n\n"), "mrkdwn": false, "unfurl_links": false})
}

/// Slack acts on `<…>`. Its look-alikes act on `@name` and on Markdown's links, which a zero-width
/// space breaks.
fn inert(text: &str) -> String {
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    escaped.replace('@', "@\u{200b}").replace("](", "]\u{200b}(")
}

pub fn webhook(parcel: &Parcel, site_url: &str) -> Value {
    json!({"id": parcel.id, "site": site_url, "simulated": parcel.simulated, "notices": parcel.notices})
}

/// It covers the time too, so that a receiver can refuse a replay.
pub fn signature(secret: &str, time: i64, body: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    format!("t={time},v1={}", hex::encode(hmac::sign(&key, format!("{time}.{body}").as_bytes())))
}

/// An alert is known by its labels, so it has only those that hold for the finding's whole life.
pub fn alertmanager(parcel: &Parcel, site_url: &str, now: DateTime<Utc>) -> Value {
    let alert = |notice: &Notice| {
        let Some(finding) = notice.finding() else {
            let labels = json!({"alertname": "gpuherd_test", "severity": "info"});
            return json!({"labels": labels, "annotations": {"summary": subject(parcel)}, "endsAt": now + TimeDelta::minutes(1)});
        };
        let own = &finding.description;
        let mut labels = json!({"alertname": finding.rule, "severity": finding.severity, "kind": finding.kind, "finding": finding.id.to_string()});
        let simulated = parcel.simulated.then(|| "true".to_owned());
        for (name, value) in [
            ("team", own.owner.team.as_ref()),
            ("cluster", finding.tags.get("cluster")),
            ("simulated", simulated.as_ref()),
        ] {
            value
                .filter(|value| !value.is_empty())
                .into_iter()
                .for_each(|value| labels[name] = json!(value));
        }
        let mut annotations = json!({
            "summary": format!("{}: {}", finding.title, own.subject.name),
            "description": own.words.detail,
            "next_step": own.words.next_step,
            "hosts": own.hosts.join(", "),
        });
        for (name, value) in
            [("command", own.words.command.clone()), ("saving", wording::saving(finding))]
        {
            value.into_iter().for_each(|value| annotations[name] = json!(value));
        }
        let ends = finding.resolved_at.unwrap_or(now + TimeDelta::seconds(4 * REFRESH_SECONDS));
        json!({"labels": labels, "annotations": annotations, "startsAt": finding.opened_at, "endsAt": ends, "generatorURL": wording::link(finding, site_url)})
    };
    parcel.notices.iter().map(alert).collect()
}
