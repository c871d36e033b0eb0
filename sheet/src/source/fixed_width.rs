//! What `sacct` prints by default: padded columns, with a rule of dashes under the header.

use std::ops::Range;

use crate::header::{MOST_COLUMNS, MOST_LINES_ABOVE};
use crate::line::{Line, Lines, trimmed};
use crate::{Error, SACCT_COMMAND};

#[derive(Clone)]
pub struct FixedWidth<'a> {
    lines: std::str::Lines<'a>,
    next_row: u64,
    rule: &'a str,
    /// In bytes, which is how `sacct` pads.
    columns: Vec<Range<usize>>,
}

impl<'a> FixedWidth<'a> {
    pub fn recognise(text: &'a str, first_row: u64) -> Option<Self> {
        let is_rule =
            |line: &str| line.starts_with('-') && line.bytes().all(|b| b"- ".contains(&b));
        let pairs = text.lines().zip(text.lines().skip(1)).take(MOST_LINES_ABOVE);
        let (above, (_, rule)) = pairs
            .enumerate()
            .find(|(_, (header, rule))| header.contains("JobID") && is_rule(rule))?;
        let (mut columns, mut start) = (Vec::new(), 0);
        for dashes in rule.split(' ').take(MOST_COLUMNS) {
            columns.extend((!dashes.is_empty()).then_some(start..start + dashes.len()));
            start += dashes.len() + 1;
        }
        let mut lines = text.lines();
        lines.by_ref().take(above).for_each(drop);
        Some(Self { lines, next_row: first_row + above as u64, rule, columns })
    }
}

impl Lines for FixedWidth<'_> {
    fn read(&mut self, line: &mut Line) -> Result<bool, Error> {
        for text in self.lines.by_ref() {
            line.begin(self.next_row);
            self.next_row += 1;
            if text == self.rule {
                continue;
            }
            let columns = self.columns.iter().take_while(|column| column.start < text.len());
            for (place, column) in columns.enumerate() {
                let has_gap = text.as_bytes().get(column.end).is_none_or(|&byte| byte == b' ');
                let field = text.get(column.start..column.end.min(text.len())).filter(|_| has_gap);
                let Some(field) = field else {
                    let problem = format!("does not line up with the header; run {SACCT_COMMAND}");
                    return Err(Error::of_row(line.row, problem));
                };
                line.push(place, trimmed(field), false);
            }
            if !line.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
