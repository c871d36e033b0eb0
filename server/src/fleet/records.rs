//! Every row of an answer, flat, for a file.

use std::borrow::Cow;

use super::answer::Answer;
use super::query::{Grouping, Order, Question};
use crate::download::as_text;
use crate::error::Result;

/// They name the numbers that are not exact.
const NOTES: [&str; 2] = ["estimated", "partial"];
/// Without it, Excel misreads anything but ASCII.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A row, or the names of its columns.
pub struct Record<Number = Option<f64>> {
    pub texts: Vec<String>,
    pub numbers: Vec<Number>,
    pub notes: [String; 2],
}

impl Question {
    pub fn columns(&self) -> Record<&'static str> {
        let names: &[&str] = match &self.grouping {
            Grouping::Device => &["uuid", "index", "host", "host_id", "cluster"],
            Grouping::Host => &["host", "host_id", "cluster"],
            Grouping::Tag(key) => &[key],
            Grouping::Whole | Grouping::Workload => &["name"],
        };
        Record {
            texts: names.iter().chain(&["models"]).map(|&name| name.to_owned()).collect(),
            numbers: self.measures.iter().map(|measure| measure.name()).collect(),
            notes: NOTES.map(Into::into),
        }
    }
}

impl Answer {
    pub fn records(&self, order: Order) -> impl Iterator<Item = Record> {
        self.sorted(order).into_iter().map(|group| {
            let (row, entry, host) = (self.row(group), &group.device.entry, &group.device.host);
            let (index, models) = (entry.index.to_string(), row.models.join("; "));
            let cluster = entry.tags.get("cluster").map_or("", String::as_str);
            let texts: &[&str] = match self.question.grouping {
                Grouping::Device => &[&entry.uuid, &index, &host.name, &host.id, cluster, &models],
                Grouping::Host => &[&host.name, &host.id, cluster, &models],
                _ => &[group.name().unwrap_or_default(), &models],
            };
            let number = |&measure| Some(row.figures.value(measure)?.number);
            Record {
                texts: texts.iter().map(|&text| text.to_owned()).collect(),
                numbers: self.question.measures.iter().map(number).collect(),
                notes: [&row.figures.estimated_metrics, &row.figures.partial_metrics]
                    .map(|names| names.join(" ")),
            }
        })
    }

    pub fn csv(&self, order: Order) -> Result<Vec<u8>> {
        Ok(self.write_csv(order)?)
    }

    fn write_csv(&self, order: Order) -> anyhow::Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::from(BYTE_ORDER_MARK));
        writer.write_record(self.question.columns().csv_fields(|name| (*name).to_owned()))?;
        self.records(order)
            .try_for_each(|record| writer.write_record(record.csv_fields(csv_number)))?;
        Ok(writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
    }
}

impl<Number> Record<Number> {
    pub fn csv_fields(&self, number: impl Fn(&Number) -> String) -> impl Iterator<Item = String> {
        let texts = self.texts.iter().map(|text| as_text(text)).map(Cow::into_owned);
        texts.chain(self.numbers.iter().map(number)).chain(self.notes.clone())
    }
}

/// An unknown value is an empty field.
pub fn csv_number(number: &Option<f64>) -> String {
    number.map(|own| own.to_string()).unwrap_or_default()
}
