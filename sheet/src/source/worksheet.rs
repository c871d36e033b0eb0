//! Streams a worksheet's cells as text that has one reading. calamine's ranges are dense, so one
//! cell in the far corner would make them take all memory.

use std::borrow::Cow;
use std::io::Cursor;

use calamine::{Cell, DataRef, ExcelDateTime, Style, Xlsx, XlsxCellReader};

use super::archive::{damaged, too_large};
use crate::Error;
use crate::line::{Line, Lines, trimmed};
use crate::value::currency;

/// Excel's own limit.
const MOST_FORMAT_BYTES: usize = 255;

pub struct Worksheet<'a, 'b> {
    reader: XlsxCellReader<'a, Cursor<&'b [u8]>>,
    formats: Vec<Format>,
    /// The first cell of the next row, with its style.
    ahead: Option<(Cell<DataRef<'a>>, usize)>,
    /// Many cells can point to one long shared string, which is a way of expanding too.
    text_bytes: u64,
    most_bytes: u64,
}

/// What a number format shows that the stored number does not say.
#[derive(Default)]
struct Format {
    currency: Option<&'static str>,
    has_date: bool,
    has_time: bool,
}

impl<'a, 'b> Worksheet<'a, 'b> {
    pub fn open(
        book: &'a mut Xlsx<Cursor<&'b [u8]>>,
        name: &str,
        most_bytes: u64,
    ) -> Result<Self, Error> {
        let mut reader = book.worksheet_cells_reader(name).map_err(damaged)?;
        let formats = reader.styles().iter().map(Format::of).collect();
        let ahead = reader.next_cell_with_style_id().map_err(damaged)?;
        Ok(Self { reader, formats, ahead, text_bytes: 0, most_bytes })
    }
}

impl Lines for Worksheet<'_, '_> {
    fn read(&mut self, line: &mut Line) -> Result<bool, Error> {
        line.begin(0);
        while let Some((cell, style)) = &self.ahead {
            let (row, place) = cell.get_position();
            let row = u64::from(row) + 1;
            if row != line.row && !line.is_empty() {
                break;
            }
            line.row = row;
            let (value, plain) = (cell.get_value(), Format::default());
            let text = self.formats.get(*style).unwrap_or(&plain).text(value);
            self.text_bytes += text.len() as u64;
            if self.text_bytes > self.most_bytes {
                return Err(too_large(self.most_bytes));
            }
            line.push(place as usize, trimmed(&text), matches!(value, DataRef::Float(_)));
            self.ahead = self.reader.next_cell_with_style_id().map_err(damaged)?;
        }
        Ok(!line.is_empty())
    }
}

impl Format {
    fn of(style: &Style) -> Self {
        let code = style.number_format.as_ref().map_or("", |format| &format.format_code);
        let code = &code[..code.floor_char_boundary(MOST_FORMAT_BYTES)];
        // Brackets hold colours and locales, and quotes hold literal text.
        let parts = code.split(['[', ']', '"']).step_by(2);
        let fields = String::from_iter(parts).to_lowercase();
        Self {
            // In `[$€-407]` the dollar sign only opens the bracket.
            currency: currency::named_in(&code.replace("[$", "[").replace('\\', "")).next(),
            has_date: fields.contains(['d', 'y']),
            has_time: fields.contains(['h', 's']),
        }
    }

    fn text<'v>(&self, value: &'v DataRef) -> Cow<'v, str> {
        match value {
            DataRef::Empty => "".into(),
            DataRef::SharedString(text) => (*text).into(),
            DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
                text.into()
            }
            DataRef::Bool(truth) => truth.to_string().into(),
            DataRef::Int(number) => number.to_string().into(),
            DataRef::Float(number) => match self.currency {
                Some(currency) => format!("{} {currency}", as_shown(*number)).into(),
                None => as_shown(*number).to_string().into(),
            },
            DataRef::DateTime(time) => self.time(time).into(),
            DataRef::Error(error) => error.to_string().into(),
        }
    }

    fn time(&self, time: &ExcelDateTime) -> String {
        if time.is_duration() || self.has_time && !self.has_date {
            let seconds = (time.as_f64() * 86_400.0).round() as i64;
            return format!("{}:{:02}:{:02}", seconds / 3_600, seconds / 60 % 60, seconds % 60);
        }
        let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
        let date = format!("{year:04}-{month:02}-{day:02}");
        match (self.has_time, hour, minute, second, milli) {
            (false, 0, 0, 0, 0) => date,
            (.., 0) => format!("{date} {hour:02}:{minute:02}:{second:02}"),
            _ => format!("{date} {hour:02}:{minute:02}:{second:02}.{milli:03}"),
        }
    }
}

/// Spreadsheets show 15 digits, which hides a formula's rounding error.
fn as_shown(number: f64) -> f64 {
    if number.fract() == 0.0 { number } else { format!("{number:.14e}").parse().unwrap_or(number) }
}
