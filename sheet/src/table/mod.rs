//! The cells that a schema wants, held in one buffer so that a column can be read twice.

mod habits;
mod row;

use std::collections::BTreeSet;
use std::ops::Range;

pub use self::habits::{DateOrder, DecimalMark, Habits};
pub use self::row::{Cell, Row};
use crate::header::{Column, Header, MOST_COLUMNS};
use crate::line::{Line, Lines};
use crate::wording::{counted, letters, listed, quoted};
use crate::{Error, Options, Rows};

/// Room for a long list of tags.
const MOST_CELL_BYTES: usize = 4_096;

pub struct Table {
    pub options: Options,
    pub is_sacct: bool,
    pub header_row: u64,
    pub columns: Vec<Column>,
    /// Titles of the columns that were not kept.
    pub ignored: Vec<String>,
    /// The text of each cell above the header, with its row.
    pub preamble: Vec<(u64, String)>,
    pub notes: Vec<String>,
    /// Spreadsheets put commas between fields only where the decimal mark is a point.
    pub has_commas_between_fields: bool,
    /// For each column, worked out when one of its cells first turns out to be ambiguous.
    pub habits: Vec<Habits>,
    text: String,
    spans: Vec<Span>,
    rows: Vec<(u64, Range<usize>)>,
}

struct Span {
    start: usize,
    bytes: u16,
    column: u16,
    is_number: bool,
}

impl Table {
    /// `lines` is at the top of the file.
    pub fn below(header: &Header, lines: &mut dyn Lines, options: Options) -> Result<Self, Error> {
        let mut table = Self::empty(header, options)?;
        let (mut line, mut repeats, mut untitled) = (Line::default(), 0, BTreeSet::new());
        let titled = BTreeSet::from_iter(header.line.cells().map(|cell| cell.place));
        while lines.read(&mut line)? {
            if line.row < header.line.row {
                table.preamble.extend(line.cells().map(|cell| (line.row, cell.text.to_owned())));
            } else if line.has_text_of(&header.line) {
                repeats += usize::from(line.row != header.line.row);
            } else {
                line.fit_under(&header.line)?;
                let places = line.cells().map(|cell| cell.place);
                untitled.extend(places.filter(|place| !titled.contains(place)));
                table.push(&line)?;
            }
        }
        if table.rows.is_empty() {
            let problem =
                format!("there are no {}; add them below the header", header.schema.holds);
            return Err(Error::of_row(header.line.row + 1, problem));
        }
        table.note_what_was_left(repeats, untitled);
        Ok(table)
    }

    fn empty(header: &Header, options: Options) -> Result<Self, Error> {
        if header.line.cells().nth(MOST_COLUMNS).is_some() {
            let problem = format!("has over {MOST_COLUMNS} columns; delete those not needed");
            return Err(Error::of_row(header.line.row, problem));
        }
        let columns = header.columns()?;
        let is_kept = |place| columns.iter().any(|column| column.place == place);
        let ignored = header.line.cells().filter(|cell| !is_kept(cell.place));
        Ok(Self {
            options,
            is_sacct: header.schema.is_sacct,
            header_row: header.line.row,
            ignored: ignored.map(|cell| cell.text.to_owned()).collect(),
            habits: columns.iter().map(|_| Habits::default()).collect(),
            columns,
            preamble: Vec::new(),
            notes: Vec::new(),
            has_commas_between_fields: false,
            text: String::new(),
            spans: Vec::new(),
            rows: Vec::new(),
        })
    }

    fn push(&mut self, line: &Line) -> Result<(), Error> {
        let most_rows = self.options.limits.rows;
        if self.rows.len() == most_rows {
            return Err(Error::of_size(format!(
                "the file has more than the limit of {most_rows} rows; split it into smaller files"
            )));
        }
        let first = self.spans.len();
        for cell in line.cells() {
            let Ok(at) = self.columns.binary_search_by_key(&cell.place, |column| column.place)
            else {
                continue;
            };
            if let Some(problem) = flaw(cell.text) {
                let problem = format!("{} {problem}", quoted(cell.text));
                return Err(Error::of_cell(line.row, &self.columns[at].title, problem));
            }
            let (start, bytes) = (self.text.len(), cell.text.len() as u16);
            self.spans.push(Span { start, bytes, column: at as u16, is_number: cell.is_number });
            self.text.push_str(cell.text);
        }
        self.rows.push((line.row, first..self.spans.len()));
        Ok(())
    }

    fn note_what_was_left(&mut self, repeats: usize, untitled: BTreeSet<usize>) {
        if let Some((_, title)) = self.preamble.first() {
            let (row, title) = (self.header_row, quoted(title));
            self.notes.push(format!("Skipped the text above the header in row {row}: {title}."));
        }
        let untitled = untitled.into_iter().map(|place| format!("{} (no title)", letters(place)));
        let ignored = Vec::from_iter(self.ignored.iter().map(|text| quoted(text)).chain(untitled));
        if !ignored.is_empty() {
            let count = counted(ignored.len(), "column");
            self.notes.push(format!("Ignored {count}: {}.", listed(&ignored)));
        }
        if repeats > 0 {
            self.notes.push(format!("Skipped {} of the header.", counted(repeats, "repeat")));
        }
        let is_accent = |letter| ('\u{300}'..='\u{36f}').contains(&letter);
        let note = self.cells().find(|cell| cell.text.contains(is_accent)).map(|cell| {
            format!(
                "Row {} stores an accent apart from its letter, so its text will not match the \
                 same text typed elsewhere.",
                cell.row
            )
        });
        self.notes.extend(note);
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        self.rows.iter().map(|(number, spans)| Row {
            table: self,
            number: *number,
            spans: &self.spans[spans.clone()],
        })
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.rows().flat_map(Row::cells)
    }

    /// One value for each row, or the first error.
    pub fn map<'a, T>(
        &'a self,
        mut read: impl FnMut(Row<'a>) -> Result<T, Error>,
    ) -> Result<Rows<T>, Error> {
        let rows = self.rows().map(|row| Ok((row.number, read(row)?)));
        Ok(Rows { rows: rows.collect::<Result<_, _>>()?, notes: self.notes.clone() })
    }
}

/// What is wrong with the text whichever column it is in.
fn flaw(text: &str) -> Option<&'static str> {
    // A failed formula is saved to CSV as its error, in the spreadsheet's language.
    let is_failed_formula = text.strip_prefix('#').is_some_and(|rest| {
        let is_shouted = rest.ends_with(['!', '?']) && !rest.contains(char::is_lowercase);
        is_shouted || matches!(rest, "N/A" | "NV") || rest.starts_with("###")
    });
    if is_failed_formula {
        Some("is a spreadsheet's error, not a value; correct the formula")
    } else if text.len() > MOST_CELL_BYTES {
        Some("is too long for a cell; shorten it, or look for a stray quote")
    } else {
        text.contains('\0').then_some("has a null character; type it again")
    }
}
