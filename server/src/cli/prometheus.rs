//! `gpuherd import prometheus`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, NaiveDate, NaiveTime};
use clap::Args;
use gpuherd_client::{ConnectionFlags, Trust, checked_token, is_loopback, read_text};
use gpuherd_protocol::history::HistoryLimits;
use reqwest::Url;

use super::{progress, table};
use crate::clock::{from_unix, rfc3339};
use crate::error::check_tags;
use crate::prometheus::{Credentials, Import, Naming, STEP_SECONDS, Source, Summary, gpu_hours};
use crate::telemetry::{DAY, Window};

const HELP: &str = "\
It needs an admin's token. It leaves out what is already known, so it can be stopped and repeated.
It goes back as far as the server keeps samples: 30 days, unless --sample-retention-days is raised.

Example:
  gpuherd import prometheus --url http://prometheus:9090 --from 2026-12-01 --tag cluster:east";

#[derive(Args)]
#[command(after_help = HELP)]
#[group(id = "prometheus")]
pub struct Flags {
    /// Prometheus' address, without /api/v1
    #[arg(long)]
    url: String,
    /// Where to begin: a date, which means 00:00 UTC, or an RFC 3339 time
    #[arg(long, value_name = "DATE", value_parser = time)]
    from: i64,
    /// Where to end [default: five minutes ago]
    #[arg(long, value_name = "DATE", value_parser = time)]
    to: Option<i64>,
    /// Take only the series that match, such as 'cluster="east",job=~"dcgm.*"'
    #[arg(long, value_name = "MATCHERS")]
    selector: Option<String>,
    /// Tag every host; repeat for more
    #[arg(long, value_name = "KEY:VALUE", value_parser = tag)]
    tag: Vec<(String, String)>,
    /// Tag each host with the value of a label; repeat for more
    #[arg(long, value_name = "[KEY:]LABEL", value_parser = tag_label)]
    tag_label: Vec<(String, String)>,
    /// The label with the host's name [default: Hostname, hostname, node, kubernetes_node or instance]
    #[arg(long, value_name = "LABEL", value_parser = label)]
    host_label: Option<String>,
    /// Read everything and print the summary, but store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Access to Prometheus")]
struct AccessFlags {
    /// File with a bearer token
    #[arg(long, value_name = "FILE", conflicts_with = "prometheus_user")]
    prometheus_token_file: Option<PathBuf>,
    /// User for basic authentication
    #[arg(long, value_name = "NAME", requires = "prometheus_password_file")]
    prometheus_user: Option<String>,
    /// File with that user's password
    #[arg(long, value_name = "FILE", requires = "prometheus_user")]
    prometheus_password_file: Option<PathBuf>,
    /// Trust only the certificate authority in this PEM file
    #[arg(long, value_name = "FILE")]
    prometheus_ca_file: Option<PathBuf>,
    /// Send the token or the password over plain HTTP beyond loopback
    #[arg(long)]
    prometheus_allow_http: bool,
}

pub async fn run(flags: Flags) -> Result<()> {
    let selector = flags.selector.as_deref().map(|text| text.trim().trim_matches(['{', '}']));
    let naming = Naming {
        selector: selector.filter(|text| !text.is_empty()).map(str::to_owned),
        host_label: flags.host_label,
        tags: flags.tag.into_iter().collect(),
        tag_labels: flags.tag_label.into_iter().collect(),
    };
    let tags = naming.tags.clone().into_iter().chain(naming.tag_labels.clone());
    check_tags(format_args!("--tag and --tag-label"), &tags.collect())?;
    let (source, server) = (flags.access.source(&flags.url)?.into(), flags.connection.client()?);
    let (window, cut) = window(flags.from, flags.to, &server.history_limits().await?)?;
    cut.iter().for_each(table::say);

    let bar = progress::bar("import", window.to.abs_diff(window.from));
    let progress = |time: i64, summary: &Summary| {
        let (day, added) = (from_unix(time).date_naive(), summary.receipt.added_gpu_seconds);
        bar.set_message(format!("{day}  {}", gpu_hours(added)));
        bar.set_position(time.abs_diff(window.from));
    };
    progress(window.from, &Summary::default());
    let import = Import { source, server, naming, is_dry_run: flags.dry_run };
    let summary = import.run(window, progress).await;
    bar.finish_and_clear();

    let summary = summary?;
    table::print(&summary.figures(window, flags.dry_run))?;
    summary.remarks(window).iter().try_for_each(|remark| table::print(&format!("\n{remark}")))
}

/// The whole steps that the server accepts, and a remark if that leaves out the beginning.
fn window(from: i64, to: Option<i64>, limits: &HistoryLimits) -> Result<(Window, Option<String>)> {
    let (oldest, newest) = (limits.oldest.timestamp(), limits.newest.timestamp());
    let floor = |time: i64| time - time.rem_euclid(STEP_SECONDS);
    let ceil = |time: i64| floor(time + STEP_SECONDS - 1);
    let to = floor(to.unwrap_or(newest).min(newest));
    ensure!(
        ceil(from) < to,
        "--from: {} is not before the import's end, {}; make it earlier",
        rfc3339(from),
        rfc3339(to)
    );
    let kept_days = limits.sample_retention_days;
    let cut = (from < oldest).then(|| {
        // With a day to spare, for the restart and the import.
        let days = i64::from(kept_days) + (oldest - from) / DAY + 2;
        format!(
            "the server keeps samples for {kept_days} days, so nothing before {} can be imported; \
             to go back to {}, restart it with --sample-retention-days {days} (at most 400) and \
             run this again",
            rfc3339(ceil(oldest)),
            rfc3339(from)
        )
    });
    let from = ceil(from.max(oldest));
    ensure!(from < to, "{}", cut.as_deref().unwrap_or_default());
    Ok((Window { from, to }, cut))
}

impl AccessFlags {
    fn source(self, url: &str) -> Result<Source> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--url: is not an address like http://prometheus:9090")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "--url: has a user or a password, which others can see; use --prometheus-user and \
             --prometheus-password-file"
        );
        let basic = self.prometheus_user.zip(self.prometheus_password_file);
        let credentials = match (self.prometheus_token_file, basic) {
            (Some(path), _) => Credentials::Bearer(
                checked_token(&read_text(&path)?).context("--prometheus-token-file")?,
            ),
            (None, Some((user, path))) => {
                let password = read_text(&path)?.trim_end_matches(['\r', '\n']).to_owned();
                Credentials::Basic { user, password }
            }
            (None, None) => Credentials::None,
        };
        let is_private = url.scheme() == "https" || is_loopback(&url) || self.prometheus_allow_http;
        ensure!(
            is_private || matches!(credentials, Credentials::None),
            "refusing plain HTTP to {url}, which would expose the secret; use https://, or pass \
             --prometheus-allow-http on a network that you trust"
        );
        Source::new(url, Trust::new(self.prometheus_ca_file, None)?, credentials)
    }
}

fn time(text: &str) -> Result<i64> {
    let date = text.parse().map(|date: NaiveDate| date.and_time(NaiveTime::MIN).and_utc());
    let time = date.or_else(|_| DateTime::parse_from_rfc3339(text).map(|time| time.to_utc()));
    Ok(time.ok().context("write it like 2026-12-01 or 2026-12-01T08:00:00+01:00")?.timestamp())
}

/// With `=` too, as the agent takes it.
fn tag(text: &str) -> Result<(String, String)> {
    let pair =
        text.split_once([':', '=']).filter(|(key, value)| !key.is_empty() && !value.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).context("write it like cluster:east")
}

fn tag_label(text: &str) -> Result<(String, String)> {
    let (key, name) = tag(text).unwrap_or_else(|_| (text.into(), text.into()));
    Ok((key, label(&name)?))
}

fn label(text: &str) -> Result<String> {
    let is_name = text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|own| own.is_ascii_alphanumeric() || own == '_');
    ensure!(is_name, "a label's name has only letters, digits and underscores");
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_is_cut_to_whole_steps_that_the_server_accepts() {
        let (oldest, newest) = (from_unix(10 * DAY + 1), from_unix(40 * DAY + 29));
        let limits = HistoryLimits { oldest, newest, sample_retention_days: 30 };
        let (whole, cut) = window(5 * DAY, Some(50 * DAY), &limits).unwrap();
        assert_eq!(whole, Window { from: 10 * DAY + 30, to: 40 * DAY });
        assert!(cut.unwrap().contains("--sample-retention-days 37"));
        assert_eq!(window(11 * DAY, None, &limits).unwrap().1, None);
        let refusal = |from, to| window(from, to, &limits).unwrap_err().to_string();
        assert!(refusal(DAY, Some(2 * DAY)).contains("--sample-retention-days"));
        assert!(refusal(41 * DAY, None).contains("make it earlier"));
    }

    #[test]
    fn a_secret_goes_over_plain_http_only_to_loopback() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "secret\n").unwrap();
        let source = |url, prometheus_allow_http| {
            let flags = AccessFlags {
                prometheus_token_file: Some(file.path().into()),
                prometheus_user: None,
                prometheus_password_file: None,
                prometheus_ca_file: None,
                prometheus_allow_http,
            };
            flags.source(url).is_ok()
        };
        assert!(source("http://localhost", false) && source("http://a.example", true));
        assert!(!source("http://a.example", false) && !source("https://me:secret@a.example", true));
    }
}
