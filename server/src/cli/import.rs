//! `gpuherd import`: the server reads the file, so a page and the command line take it alike.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use gpuherd_client::ConnectionFlags;

use super::prometheus;
use super::table::{plain, print, print_json, table};
use crate::imports::{FileOf, Preview};

#[derive(Subcommand)]
pub enum Source {
    /// Prices and commitments, from columns such as model, provider, per_gpu_hour and from
    #[command(after_help = "Example:\n  gpuherd import prices prices.xlsx --apply")]
    Prices(FileFlags),
    /// Teams' quotas, from the columns team and gpus, with cluster and model if there are several pools
    #[command(after_help = "Example:\n  gpuherd import quotas quotas.csv --apply")]
    Quotas(FileFlags),
    /// Team rules, from a column user, namespace or account, and a column team
    #[command(after_help = "Example:\n  gpuherd import team-rules people.csv --apply")]
    TeamRules(FileFlags),
    /// Tags for hosts, from a column host and one for each tag
    #[command(after_help = "Example:\n  gpuherd import host-tags racks.csv --apply")]
    HostTags(FileFlags),
    /// Jobs for what-ifs, from sacct's output or the columns that simulate reads
    #[command(after_help = "Example:\n  gpuherd import trace jobs.txt --name November --apply")]
    Trace {
        /// What to call it [default: the file's name]
        #[arg(long)]
        name: Option<String>,
        /// The field of sacct's output that stands for the team
        #[arg(long, value_name = "FIELD", default_value = "account", value_parser = ["account", "user", "partition"])]
        team_from: String,
        #[command(flatten)]
        flags: FileFlags,
    },
    /// History, from dcgm-exporter's series in Prometheus
    Prometheus(prometheus::Flags),
}

#[derive(Args)]
pub struct FileFlags {
    /// CSV or XLSX
    file: PathBuf,
    /// Make the changes, all or none. Without it they are only shown
    #[arg(long)]
    apply: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

pub async fn run(source: Source) -> Result<()> {
    match source {
        Source::Prometheus(flags) => prometheus::run(flags).await,
        Source::Prices(flags) => send(FileOf::Prices, flags, &[]).await,
        Source::Quotas(flags) => send(FileOf::Quotas, flags, &[]).await,
        Source::TeamRules(flags) => send(FileOf::TeamRules, flags, &[]).await,
        Source::HostTags(flags) => send(FileOf::HostTags, flags, &[]).await,
        Source::Trace { name, team_from, flags } => {
            let name = name.unwrap_or_else(|| {
                flags.file.file_name().unwrap_or_default().display().to_string()
            });
            send(FileOf::Trace, flags, &[("name", &name), ("team_from", &team_from)]).await
        }
    }
}

async fn send(kind: FileOf, flags: FileFlags, more: &[(&str, &str)]) -> Result<()> {
    let file = read(&flags.file, kind.limits().bytes)?;
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(more)
        .append_pair("apply", &flags.apply.to_string())
        .finish();
    let sent =
        flags.connection.client()?.upload(&format!("imports/{}?{query}", kind.name()), file).await;
    let preview: Preview = sent.with_context(|| flags.file.display().to_string())?;
    if flags.json {
        return print_json(&preview);
    }
    let mut parts = Vec::from_iter(preview.notes.iter().map(|note| plain(note)));
    if !preview.changes.is_empty() {
        let rows = preview.changes.iter().map(|own| {
            let row = own.row.map(|row| row.to_string()).unwrap_or_default();
            [row, own.subject.clone(), own.before.clone().unwrap_or("-".into()), own.after.clone()]
        });
        parts.insert(0, table([">ROW", "WHAT", "BEFORE", "AFTER"], rows) + "\n");
    }
    parts.push(match (preview.applied, preview.added + preview.changed) {
        (true, _) => format!("Applied: {}.", preview.summary()),
        (false, 0) => format!("There is nothing to change: {}.", preview.summary()),
        (false, _) => {
            format!("A preview: {}. Pass --apply to make these changes.", preview.summary())
        }
    });
    print(&parts.join("\n"))
}

pub fn read(path: &Path, most_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let too_large =
        || format!("{} is over {} MiB; cut it shorter", path.display(), most_bytes >> 20);
    ensure!(path.metadata().map_or(0, |own| own.len()) <= most_bytes as u64, too_large());
    let read =
        File::open(path).and_then(|file| file.take(most_bytes as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= most_bytes, too_large());
    Ok(bytes)
}
