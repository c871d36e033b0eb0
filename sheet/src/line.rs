//! One row of a file, whatever its format.

use crate::Error;

/// The width of a worksheet, which a spreadsheet may pad each row to.
pub const MOST_FIELDS: usize = 16_384;

pub trait Lines {
    /// Fills `line` with the next row that is not empty, or returns false at the end.
    fn read(&mut self, line: &mut Line) -> Result<bool, Error>;
}

/// Keeps only the cells that are filled, so a sparse sheet costs nothing for its gaps.
#[derive(Clone, Default)]
pub struct Line {
    pub row: u64,
    /// How many fields it was split into, where a stray delimiter could have added one.
    pub fields: Option<usize>,
    text: String,
    spans: Vec<Span>,
}

#[derive(Clone)]
struct Span {
    place: usize,
    start: usize,
    end: usize,
    is_number: bool,
}

pub struct LineCell<'a> {
    /// From 0, counting empty cells.
    pub place: usize,
    pub text: &'a str,
    pub is_number: bool,
}

impl Line {
    pub fn begin(&mut self, row: u64) {
        (self.row, self.fields) = (row, None);
        self.text.clear();
        self.spans.clear();
    }

    pub fn push(&mut self, place: usize, text: &str, is_number: bool) {
        if !text.is_empty() {
            let start = self.text.len();
            if text.is_ascii() {
                self.text.push_str(text);
            } else {
                // Text pasted from a page has spaces that do not break, and look like any other.
                self.text.push_str(&text.replace(['\u{a0}', '\u{2009}', '\u{202f}'], " "));
            }
            self.spans.push(Span { place, start, end: self.text.len(), is_number });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn cells(&self) -> impl Iterator<Item = LineCell<'_>> {
        self.spans.iter().map(|span| LineCell {
            place: span.place,
            text: &self.text[span.start..span.end],
            is_number: span.is_number,
        })
    }

    pub fn has_text_of(&self, other: &Self) -> bool {
        self.text == other.text && self.spans.len() == other.spans.len()
    }

    /// A cell past the header's end means that the cells before it may have moved too.
    pub fn fit_under(&self, header: &Self) -> Result<(), Error> {
        match (self.fields, header.fields, self.spans.last()) {
            (Some(fields), Some(most), Some(last)) if last.place >= most => {
                let problem = format!(
                    "has {fields} fields, and the header {most}; \
                     put quotes around a value that has the delimiter in it"
                );
                Err(Error::of_row(self.row, problem))
            }
            _ => Ok(()),
        }
    }
}

/// Without spaces at its ends, nor the invisible marks that come with pasted text.
pub fn trimmed(text: &str) -> &str {
    text.trim_matches(|letter: char| {
        letter.is_whitespace()
            || matches!(letter, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}')
    })
}
