//! Notices as plain text. Whatever a name holds, it stays on its own line.

use super::notice::{Digest, Notice};
use crate::findings::Finding;
use crate::format;
use crate::money::Currency;

pub const SIMULATED: &str = "[Simulated]";
const MOST_SUBJECT_LETTERS: usize = 150;

pub fn subject(notices: &[Notice]) -> String {
    let first = match notices.first() {
        Some(Notice::Digest { digest }) => {
            return format!("GPU waste in the week from {}", digest.from.format("%-d %B"));
        }
        first => first.map(headline).unwrap_or_default(),
    };
    let first = String::from_iter(one_line(&first).chars().take(MOST_SUBJECT_LETTERS));
    if notices.len() > 1 { format!("{first}, and {} more", notices.len() - 1) } else { first }
}

fn headline(notice: &Notice) -> String {
    let about =
        |finding: &Finding| format!("{}: {}", finding.title, finding.description.subject.name);
    match notice {
        Notice::Opened { finding } => format!("[{}] {}", finding.severity.name(), about(finding)),
        Notice::Resolved { finding } => format!("[resolved] {}", about(finding)),
        Notice::Acted { finding, .. } => format!("[action] {}", about(finding)),
        Notice::Digest { digest } => {
            digest.team.as_ref().map_or("No team".into(), |team| format!("Team {team}"))
        }
        Notice::Test => "A test from gpuherd".into(),
    }
}

pub fn paragraph(notice: &Notice, site_url: &str) -> String {
    let mut lines = vec![headline(notice)];
    match notice {
        Notice::Opened { finding } => {
            let own = &finding.description;
            lines.push(own.words.detail.clone());
            lines.extend(saving(finding).map(|saving| format!("It could save {saving}.")));
            lines.extend(own.owner.words().map(|owner| format!("Owner: {owner}")));
            lines.push(format!("Next: {}", own.words.next_step));
            lines.extend(own.words.command.iter().map(|command| format!("    {command}")));
        }
        Notice::Resolved { finding } => {
            lines.extend(finding.resolution.map(|why| why.words().to_owned()))
        }
        Notice::Acted { action, extend_url, .. } => {
            lines.push(format!("gpuherd took this step: {}", action.text));
            lines.extend(extend_url.iter().map(|url| format!("Keep it: {url}")));
        }
        Notice::Digest { digest } => lines.extend(week(digest)),
        Notice::Test => lines.push("This destination works.".into()),
    }
    lines.extend(notice.finding().map(|finding| link(finding, site_url)));
    Vec::from_iter(lines.iter().map(|line| one_line(line))).join("\n")
}

fn week(digest: &Digest) -> Vec<String> {
    let [all, idle, free] =
        [digest.gpu_hours, digest.idle_gpu_hours, digest.unallocated_gpu_hours].map(format::hours);
    let cost = digest
        .waste
        .map(|waste| format!(", which cost {}", money(waste, digest.currency, digest.estimated)));
    let first = format!(
        "Of {all} GPU-hours, {idle} were held idle and {free} unallocated{}.",
        cost.unwrap_or_default()
    );
    let finding = |own: &Finding| {
        let saving = saving(own).map(|saving| format!(" ({saving})")).unwrap_or_default();
        format!("- {}: {}{saving}", own.title, own.description.subject.name)
    };
    [first].into_iter().chain(digest.findings.iter().map(finding)).collect()
}

pub fn saving(finding: &Finding) -> Option<String> {
    Some(format!(
        "{} a month",
        money(finding.monthly_saving?, finding.currency, finding.description.saving_estimated)
    ))
}

fn money(amount: f64, currency: Currency, estimated: bool) -> String {
    format!(
        "{}{}",
        if estimated { "an estimated " } else { "" },
        format::money(Some(amount), currency)
    )
}

pub fn link(finding: &Finding, site_url: &str) -> String {
    format!("{site_url}/recommendations/{}", finding.id)
}

pub fn one_line(text: &str) -> String {
    text.replace(|own: char| own.is_control() || matches!(own, '\u{2028}' | '\u{2029}'), " ")
}
