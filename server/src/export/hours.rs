//! The Fleet table for each hour of a window, for a warehouse or a notebook.

use std::time::Duration;

use axum::response::Response;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::Instrument;

use super::outlet::{Outlet, ask_patiently};
use super::parquet::ParquetFile;
use crate::accounts::{Access, Audience};
use crate::app::App;
use crate::aside;
use crate::clock::rfc3339;
use crate::download::CSV;
use crate::error::{Error, Result};
use crate::fleet::records::{BYTE_ORDER_MARK, Record, csv_number};
use crate::fleet::{Answer, Fleet, Order, Question};
use crate::telemetry::{HOUR, Level, Store, Window};

const FIRST_COLUMN: &str = "hour";
const LONGEST: Duration = Duration::from_secs(900);

#[derive(Clone, Copy)]
pub enum Format {
    Csv,
    Parquet,
}

enum File {
    /// What is written and not taken.
    Csv(Vec<u8>),
    Parquet(Box<ParquetFile>),
}

/// The window is widened to whole hours of UTC.
pub async fn download(
    app: App,
    access: &Access,
    window: Window,
    question: Question,
    format: Format,
) -> Result<Response> {
    let audience = access.audience();
    let to = Level::Hour.ceil(window.to.min(app.store.clock.unix()));
    let window = Window { from: Level::Hour.floor(window.from), to };
    // Now, while a refusal can still have its status.
    Fleet::open(&app.store, audience)
        .await?
        .check_keys(&question.filter, &question.grouping)
        .await?;
    let file = File::new(format, question.columns())?;
    let (kind, name) = match format {
        Format::Csv => (CSV, "gpuherd-hours.csv"),
        Format::Parquet => ("application/vnd.apache.parquet", "gpuherd-hours.parquet"),
    };
    let (mut outlet, response) = Outlet::open(&app, access, kind, name).await?;
    let work = async move {
        let outcome =
            timeout(LONGEST, write(&app.store, (audience, window, question), file, &mut outlet))
                .await;
        outlet
            .close(
                outcome.unwrap_or_else(|_| Err(Error::TooSlow("it took over 15 minutes".into()))),
            )
            .await;
    };
    tokio::spawn(aside::run(work).in_current_span());
    Ok(response)
}

async fn write(
    store: &Store,
    (audience, window, question): (Audience, Window, Question),
    mut file: File,
    outlet: &mut Outlet,
) -> Result<()> {
    for from in (window.from..window.to).step_by(HOUR as usize) {
        let answer =
            ask_patiently(store, audience, Window { from, to: from + HOUR }, question.clone())
                .await?;
        let bytes;
        (bytes, file) = spawn_blocking(move || (file.add(from, &answer), file)).await?;
        outlet.chunk.extend(bytes?);
        outlet.send().await?;
    }
    outlet.chunk.extend(spawn_blocking(|| file.finish()).await??);
    Ok(())
}

impl File {
    fn new(format: Format, mut columns: Record<&str>) -> anyhow::Result<Self> {
        // A tag's key can be anything, and readers refuse two columns with one name.
        let others = columns.texts[1..].iter().chain(&columns.notes).map(String::as_str);
        if others
            .chain(columns.numbers.iter().copied())
            .chain([FIRST_COLUMN])
            .any(|name| name == columns.texts[0])
        {
            columns.texts[0].insert_str(0, "tag_");
        }
        Ok(match format {
            Format::Csv => {
                let mut header = csv::Writer::from_writer(Vec::from(BYTE_ORDER_MARK));
                header.write_field(FIRST_COLUMN)?;
                header.write_record(columns.csv_fields(|name| (*name).to_owned()))?;
                Self::Csv(header.into_inner().map_err(csv::IntoInnerError::into_error)?)
            }
            Format::Parquet => Self::Parquet(ParquetFile::new(FIRST_COLUMN, &columns)?.into()),
        })
    }

    /// Returns the bytes that are ready.
    fn add(&mut self, hour: i64, answer: &Answer) -> anyhow::Result<Vec<u8>> {
        let records = answer.records(Order::default());
        match self {
            Self::Csv(bytes) => {
                let (mut writer, hour) =
                    (csv::Writer::from_writer(std::mem::take(bytes)), rfc3339(hour));
                for record in records {
                    writer.write_field(&hour)?;
                    writer.write_record(record.csv_fields(csv_number))?;
                }
                Ok(writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
            }
            Self::Parquet(file) => file.add(hour, records),
        }
    }

    fn finish(self) -> anyhow::Result<Vec<u8>> {
        match self {
            Self::Csv(bytes) => Ok(bytes),
            Self::Parquet(file) => file.finish(),
        }
    }
}
