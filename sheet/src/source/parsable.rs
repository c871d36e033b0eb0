//! What `sacct --parsable` prints. Nothing is quoted, so a job's name or command can break a row
//! over several lines, or add delimiters to it.

use super::realign::{Shape, realign, split};
use crate::header::{MOST_COLUMNS, MOST_LINES_ABOVE};
use crate::line::{Line, Lines, trimmed};
use crate::wording::counted;
use crate::{Error, SACCT_COMMAND};

/// A script given to `sbatch --wrap` may be long, but each try at joining reads the row again.
const MOST_TRIES: usize = 20;

#[derive(Clone)]
pub struct Parsable<'a> {
    rest: &'a str,
    next_row: u64,
    header: &'a str,
    delimiter: &'a str,
    shapes: Vec<Shape>,
}

impl<'a> Parsable<'a> {
    pub fn recognise(text: &'a str, first_row: u64) -> Option<Self> {
        let mut rest = text;
        for next_row in (first_row..).take(MOST_LINES_ABOVE) {
            let (header, after) = first_line(rest);
            if let Some(delimiter) = delimiter_of(header) {
                // Quotes mean that a spreadsheet has saved it since, as proper CSV.
                let is_csv = matches!(delimiter, "," | ";" | "\t")
                    && rest.contains(&format!("{delimiter}\""));
                let shapes = header.split(delimiter).map(Shape::of).collect();
                return (!is_csv).then_some(Self { rest, next_row, header, delimiter, shapes });
            }
            rest = after;
        }
        None
    }

    fn take_line(&mut self) -> &'a str {
        let (line, rest) = first_line(self.rest);
        (self.rest, self.next_row) = (rest, self.next_row + 1);
        line
    }

    fn is_at_whole_row(&self) -> bool {
        let (line, _) = first_line(self.rest);
        let fields = split(line, self.delimiter);
        line == self.header || realign(&fields, &self.shapes).is_some()
    }

    /// The fields of the row that begins here, or else how many its first line has.
    fn take_row(&mut self) -> Result<Vec<&'a str>, usize> {
        let (start, width) = (self.rest, self.shapes.len());
        let fields = split(self.take_line(), self.delimiter);
        if fields.len() == width {
            return Ok(fields);
        }
        let (first_count, mut count, mut tries) = (fields.len(), fields.len(), 0);
        while tries < MOST_TRIES {
            if count >= width {
                let row = &start[..start.len() - self.rest.len()];
                if let Some(fields) = realign(&split(row, self.delimiter), &self.shapes) {
                    return Ok(fields);
                }
                tries += 1;
            }
            if self.rest.is_empty() || self.is_at_whole_row() && count > 1 {
                break;
            }
            count += split(self.take_line(), self.delimiter).len() - 1;
        }
        Err(first_count)
    }

    /// Passes the further lines of free text in the last column, which no row needs.
    fn skip_overflow(&mut self) {
        while self.shapes.last() == Some(&Shape::FreeText) && !self.rest.is_empty() {
            let (line, _) = first_line(self.rest);
            let mut fields = line.split(self.delimiter).zip(&self.shapes);
            let has_id = fields.any(|(field, shape)| *shape == Shape::JobId && shape.fits(field));
            if has_id && line.contains(self.delimiter) || self.has_fields_for_row(line) {
                break;
            }
            self.take_line();
        }
    }

    fn has_fields_for_row(&self, line: &str) -> bool {
        let before_text = self.shapes.iter().take_while(|&&shape| shape != Shape::FreeText).count();
        line.split(self.delimiter).count() > before_text.max(1)
    }
}

impl Lines for Parsable<'_> {
    fn read(&mut self, line: &mut Line) -> Result<bool, Error> {
        while !self.rest.is_empty() {
            line.begin(self.next_row);
            let (first, _) = first_line(self.rest);
            if first.split(self.delimiter).all(|field| field.trim().is_empty()) {
                self.take_line();
                continue;
            }
            let fields = self.take_row().map_err(|count| {
                let width = self.shapes.len();
                let problem = format!(
                    "has {}, and the header {width}, so its columns cannot be told apart; \
                     run {SACCT_COMMAND}",
                    counted(count, "field")
                );
                Error::of_row(line.row, problem)
            })?;
            for (place, field) in fields.into_iter().enumerate() {
                line.push(place, trimmed(field), false);
            }
            if first != self.header {
                self.skip_overflow();
            }
            return Ok(true);
        }
        Ok(false)
    }
}

fn first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// `--delimiter` takes any string, so it is whatever stands between the names in the header.
fn delimiter_of(header: &str) -> Option<&str> {
    let is_letter = |letter: char| letter.is_ascii_alphanumeric();
    let after_name = header.trim_start_matches(is_letter);
    let delimiter = &after_name[..after_name.find(is_letter).filter(|&end| end > 0)?];
    let names = || header.split(delimiter);
    let is_header = names().any(|name| matches!(name, "JobID" | "JobIDRaw"))
        && names().all(|name| name.chars().all(is_letter))
        && names().count() <= MOST_COLUMNS;
    is_header.then_some(delimiter)
}
