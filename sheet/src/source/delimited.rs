//! CSV, with any one-byte delimiter.

use std::borrow::Cow;
use std::io::{Chain, Read};

use csv::{Reader, ReaderBuilder, StringRecord};

use crate::Error;
use crate::line::{Line, Lines, MOST_FIELDS, trimmed};

/// Follows the text. It is a blank row of its own unless an open quote has swallowed it.
const END: &str = "\n\0";

pub struct Delimited<'a> {
    text: &'a [u8],
    reader: Reader<Chain<&'a [u8], &'static [u8]>>,
    record: StringRecord,
    row: u64,
    counted_bytes: usize,
}

impl<'a> Delimited<'a> {
    pub fn new(text: &'a str, first_row: u64, delimiter: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true);
        let text = text.trim_start_matches('\u{feff}').as_bytes();
        let reader = builder.from_reader(text.chain(END.as_bytes()));
        Self { text, reader, record: StringRecord::new(), row: first_row, counted_bytes: 0 }
    }

    /// The reader's own count of lines is off after blank ones.
    fn count_rows(&mut self) {
        let start = self.record.position().map_or(0, |position| position.byte() as usize);
        let start = start.clamp(self.counted_bytes, self.text.len());
        let start = start + self.text[start..].iter().take_while(|&&byte| byte == b'\n').count();
        let passed = &self.text[self.counted_bytes..start];
        self.row += passed.iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.counted_bytes = start;
    }
}

impl Lines for Delimited<'_> {
    fn read(&mut self, line: &mut Line) -> Result<bool, Error> {
        loop {
            let is_read = self.reader.read_record(&mut self.record).map_err(|error| {
                Error::of_row(self.row, format!("is not CSV ({error}); save the file again"))
            })?;
            if !is_read || self.record.as_slice() == "\0" {
                return Ok(false);
            }
            self.count_rows();
            if self.record.as_slice().ends_with(END) {
                let problem = "has a quote that is never closed; close it or delete it";
                return Err(Error::of_row(self.row, problem));
            }
            if self.record.len() > MOST_FIELDS {
                let problem = format!("has over {MOST_FIELDS} fields; give each row its own line");
                return Err(Error::of_row(self.row, problem));
            }
            line.begin(self.row);
            line.fields = Some(self.record.len());
            for (place, field) in self.record.iter().enumerate() {
                line.push(place, &unguarded(unquoted(field)), false);
            }
            if !line.is_empty() {
                return Ok(true);
            }
        }
    }
}

/// Takes off the quotes that CSV itself leaves: after a space, and in Excel's `="007"`.
fn unquoted(field: &str) -> &str {
    let text = trimmed(field);
    let opening = if field.starts_with(' ') { "\"" } else { "=\"" };
    let inner = text.strip_prefix(opening).and_then(|rest| rest.strip_suffix('"'));
    inner.filter(|inner| !inner.contains('"')).map_or(text, trimmed)
}

/// Our exports put an apostrophe before whatever a spreadsheet would run as a formula: at the start
/// of a field, and after each semicolon or line break in it.
fn unguarded(text: &str) -> Cow<'_, str> {
    if !text.contains('\'') {
        return text.into();
    }
    let would_run = |part: &&str| {
        part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '\t', '\n'])
    };
    let parts = text.split_inclusive([';', '\n']);
    parts.map(|part| part.strip_prefix('\'').filter(would_run).unwrap_or(part)).collect()
}
