//! Every row of an answer as CSV.

use std::borrow::Cow;

use super::answer::Answer;
use super::query::{Grouping, Order};
use crate::download::as_text;
use crate::error::Result;

impl Answer {
    /// An unknown value is an empty field. The last two columns name those that are not exact.
    pub fn csv(&self, order: Order) -> Result<Vec<u8>> {
        let (grouping, measures) = (&self.question.grouping, &self.question.measures);
        let names: &[&str] = match grouping {
            Grouping::Device => &["uuid", "index", "host", "host_id", "cluster"],
            Grouping::Host => &["host", "host_id", "cluster"],
            Grouping::Tag(key) => &[key],
            Grouping::Whole | Grouping::Workload => &["name"],
        };
        // Without the byte-order mark, Excel misreads anything but ASCII.
        let mut writer = csv::Writer::from_writer(Vec::from("\u{feff}"));
        let header = (names.iter().copied().chain(["models"]))
            .chain(measures.iter().map(|measure| measure.name()))
            .chain(["estimated", "partial"]);
        let mut write =
            |fields: Vec<Cow<str>>| writer.write_record(fields.iter().map(|f| f.as_bytes()));
        write(header.map(as_text).collect()).map_err(anyhow::Error::from)?;
        for group in self.sorted(order) {
            let (row, entry, host) = (self.row(group), &group.device.entry, &group.device.host);
            let (index, models) = (entry.index.to_string(), row.models.join("; "));
            let cluster = entry.tags.get("cluster").map_or("", String::as_str);
            let texts: &[&str] = match grouping {
                Grouping::Device => &[&entry.uuid, &index, &host.name, &host.id, cluster, &models],
                Grouping::Host => &[&host.name, &host.id, cluster, &models],
                _ => &[group.name().unwrap_or_default(), &models],
            };
            let number =
                |&measure| row.figures.value(measure).map(|value| value.number.to_string());
            let notes = [&row.figures.estimated_metrics, &row.figures.partial_metrics];
            let fields = (texts.iter().copied().map(as_text))
                .chain(measures.iter().map(|measure| number(measure).unwrap_or_default().into()))
                .chain(notes.map(|names| names.join(" ").into()));
            write(fields.collect()).map_err(anyhow::Error::from)?;
        }
        Ok(writer.into_inner().map_err(|error| anyhow::Error::from(error.into_error()))?)
    }
}
