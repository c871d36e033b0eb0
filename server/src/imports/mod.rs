//! Loads the spreadsheets that people already have. A preview does all of the work and then takes it back,
//! so it refuses what applying would, and applying is all or nothing.

mod host_tags;
mod models;
mod preview;
mod prices;
pub mod quotas;
mod team_rules;
mod trace;

use gpuherd_sheet::{Limits, Options, TeamFrom};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

pub use self::preview::{Change, Preview};
use crate::accounts::{Access, audit};
use crate::allocations::Scheduler;
use crate::cost::settings;
use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::telemetry::{Store, hosts};
use crate::what_if::traces::MOST_JOBS;

/// Reading a file takes up to ten times its size in memory.
static IMPORTS: Gate = Gate::new(1, "imports");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = ImportKind)]
pub enum FileOf {
    Prices,
    Quotas,
    TeamRules,
    HostTags,
    Trace,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub kind: FileOf,
    /// Otherwise it is a preview.
    pub apply: bool,
    /// For a trace.
    pub name: String,
    pub team_from: TeamFrom,
}

impl FileOf {
    pub const ALL: [Self; 5] =
        [Self::Prices, Self::Quotas, Self::TeamRules, Self::HostTags, Self::Trace];

    pub fn name(self) -> &'static str {
        match self {
            Self::Prices => "prices",
            Self::Quotas => "quotas",
            Self::TeamRules => "team-rules",
            Self::HostTags => "host-tags",
            Self::Trace => "trace",
        }
    }

    pub fn limits(self) -> Limits {
        match self {
            Self::Trace => Limits { bytes: 48 << 20, expanded_bytes: 256 << 20, rows: MOST_JOBS },
            _ => Limits { bytes: 4 << 20, expanded_bytes: 32 << 20, rows: 20_000 },
        }
    }
}

/// The error names the choices.
pub fn team_from(name: &str) -> Result<TeamFrom, &'static str> {
    match name {
        "account" => Ok(TeamFrom::Account),
        "user" => Ok(TeamFrom::User),
        "partition" => Ok(TeamFrom::Partition),
        _ => Err("account, user or partition"),
    }
}

pub async fn run(
    (store, scheduler): (&Store, &Scheduler),
    by: &Access,
    request: Request,
    file: impl AsRef<[u8]> + Send + 'static,
) -> Result<Preview> {
    let (Request { kind, apply, name, team_from }, organisation) = (request, by.organisation);
    let _slot = IMPORTS.enter().await?;
    let settings = settings::get(&store.pool, organisation).await?;
    let options = Options { limits: kind.limits(), zone: settings.time_zone };
    let begin = || settings::begin_change(&store.pool, organisation, Some(settings.currency));
    let (mut preview, db) = match kind {
        FileOf::Quotas => {
            let rows = read(file, move |bytes| gpuherd_sheet::quotas(bytes, options)).await?;
            (quotas::load(scheduler, organisation, rows, apply).await?, None)
        }
        FileOf::Prices => {
            let rows = read(file, move |bytes| {
                gpuherd_sheet::prices(bytes, options, settings.currency.code())
            })
            .await?;
            let (models, mut db) = (hosts::models(store, organisation).await?, begin().await?);
            let context =
                prices::Context { organisation, models, settings, now: store.clock.now() };
            (prices::load(&mut db, &context, rows).await?, Some(db))
        }
        FileOf::TeamRules => {
            let rows = read(file, move |bytes| gpuherd_sheet::team_rules(bytes, options)).await?;
            let mut db = begin().await?;
            (team_rules::load(&mut db, organisation, rows, options.zone).await?, Some(db))
        }
        FileOf::HostTags => {
            let rows = read(file, move |bytes| gpuherd_sheet::host_tags(bytes, options)).await?;
            let mut db = begin().await?;
            (host_tags::load(&mut db, organisation, rows).await?, Some(db))
        }
        FileOf::Trace => {
            let trace =
                read(file, move |bytes| gpuherd_sheet::jobs(bytes, options, team_from)).await?;
            let mut db = begin().await?;
            (
                trace::load(&mut db, organisation, (&name, team_from), trace, store.clock.now())
                    .await?,
                Some(db),
            )
        }
    };
    match db {
        Some(db) if apply => db.commit().await?,
        Some(db) => db.rollback().await?,
        None => {}
    }
    preview.applied = apply;
    if apply {
        audit::record(&store.pool, by, &format!("import.{}", kind.name()), &preview).await;
    }
    Ok(preview)
}

async fn read<T: Send + 'static>(
    file: impl AsRef<[u8]> + Send + 'static,
    reader: impl FnOnce(&[u8]) -> Result<T, gpuherd_sheet::Error> + Send + 'static,
) -> Result<T> {
    Ok(spawn_blocking(move || reader(file.as_ref())).await??)
}

/// Says which row a refusal is about.
fn in_row(row: u64) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Invalid(why) | Error::Conflict(why) => Error::Invalid(format!("row {row}, {why}")),
        other => other,
    }
}
