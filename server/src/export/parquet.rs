//! Records with a time before each, as a Parquet file that is given out in pieces.

use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::{Compression, ConvertedType, Repetition, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::Type;

use crate::fleet::records::Record;

/// About 40 MB with every measure.
const ROWS_IN_A_GROUP: usize = 20_000;

pub struct ParquetFile {
    writer: SerializedFileWriter<Vec<u8>>,
    /// With their times, in Unix seconds.
    waiting: Vec<(i64, Record)>,
}

impl ParquetFile {
    pub fn new(time: &str, columns: &Record<&str>) -> Result<Self> {
        let field = |(name, physical, converted): (&str, _, _)| {
            let field = Type::primitive_type_builder(name, physical).with_converted_type(converted);
            field.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
        };
        let text = |name| (String::as_str(name), Physical::BYTE_ARRAY, ConvertedType::UTF8);
        let fields = [(time, Physical::INT64, ConvertedType::TIMESTAMP_MILLIS)]
            .into_iter()
            .chain(columns.texts.iter().map(text))
            .chain(
                columns.numbers.iter().map(|&name| (name, Physical::DOUBLE, ConvertedType::NONE)),
            )
            .chain(columns.notes.iter().map(text));
        let schema = Type::group_type_builder("gpuherd")
            .with_fields(fields.map(field).collect::<Result<_, _>>()?);
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(Self {
            writer: SerializedFileWriter::new(
                Vec::new(),
                schema.build()?.into(),
                properties.into(),
            )?,
            waiting: Vec::new(),
        })
    }

    /// Returns the bytes that are ready.
    pub fn add(&mut self, time: i64, records: impl Iterator<Item = Record>) -> Result<Vec<u8>> {
        for record in records {
            self.waiting.push((time, record));
            if self.waiting.len() == ROWS_IN_A_GROUP {
                self.write_group()?;
            }
        }
        Ok(std::mem::take(self.writer.inner_mut()))
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.write_group()?;
        Ok(self.writer.into_inner()?)
    }

    fn write_group(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.waiting);
        let Some((_, first)) = rows.first() else { return Ok(()) };
        let mut group = self.writer.next_row_group()?;
        let text = |own: &String| (!own.is_empty()).then(|| ByteArray::from(own.as_str()));
        write::<Int64Type>(&mut group, rows.iter().map(|row| Some(row.0 * 1_000)))?;
        for at in 0..first.texts.len() {
            write::<ByteArrayType>(&mut group, rows.iter().map(|row| text(&row.1.texts[at])))?;
        }
        for at in 0..first.numbers.len() {
            write::<DoubleType>(&mut group, rows.iter().map(|row| row.1.numbers[at]))?;
        }
        for at in 0..first.notes.len() {
            write::<ByteArrayType>(&mut group, rows.iter().map(|row| text(&row.1.notes[at])))?;
        }
        Ok(group.close().map(drop)?)
    }
}

fn write<Kind: DataType>(
    group: &mut SerializedRowGroupWriter<Vec<u8>>,
    cells: impl Iterator<Item = Option<Kind::T>>,
) -> Result<()> {
    let (mut values, mut presences) = (Vec::new(), Vec::new());
    for cell in cells {
        presences.push(cell.is_some().into());
        values.extend(cell);
    }
    let mut column = group.next_column()?.context("a record has too many fields")?;
    column.typed::<Kind>().write_batch(&values, Some(&presences), None)?;
    Ok(column.close()?)
}
