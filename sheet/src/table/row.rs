//! A table's rows and cells, which know their place for the sake of errors.

use std::fmt::Display;

use super::{Span, Table};
use crate::Error;
use crate::wording::quoted;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) table: &'a Table,
    pub number: u64,
    pub(super) spans: &'a [Span],
}

/// Never empty.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub table: &'a Table,
    pub row: u64,
    pub column: usize,
    pub text: &'a str,
    /// A workbook stored it as a number, so a point in it is a decimal point.
    pub is_number: bool,
}

impl<'a> Row<'a> {
    pub fn cells(self) -> impl Iterator<Item = Cell<'a>> {
        self.spans.iter().map(move |span| self.cell(span))
    }

    /// None if the cell is empty or there is no such column.
    pub fn get(self, name: &str) -> Option<Cell<'a>> {
        let is_named = |span: &&Span| self.table.columns[usize::from(span.column)].name == name;
        self.spans.iter().find(is_named).map(|span| self.cell(span))
    }

    pub fn need(self, name: &str) -> Result<Cell<'a>, Error> {
        self.get(name).ok_or_else(|| self.error(name, "is empty; fill it in, or delete the row"))
    }

    pub fn has_column(self, name: &str) -> bool {
        self.table.column(name).is_some()
    }

    pub fn text(self, name: &str) -> Option<String> {
        self.get(name).map(|cell| cell.text.to_owned())
    }

    pub fn error(self, name: &str, problem: impl Into<String>) -> Error {
        let title = self.table.column(name).map_or(name, |column| &column.title);
        Error::of_cell(self.number, title, problem)
    }

    fn cell(self, span: &Span) -> Cell<'a> {
        Cell {
            table: self.table,
            row: self.number,
            column: span.column.into(),
            text: &self.table.text[span.start..][..span.bytes.into()],
            is_number: span.is_number,
        }
    }
}

impl<'a> Cell<'a> {
    pub fn name(self) -> &'a str {
        &self.table.columns[self.column].name
    }

    pub fn error(self, problem: impl Display) -> Error {
        let title = &self.table.columns[self.column].title;
        Error::of_cell(self.row, title, format!("{} {problem}", quoted(self.text)))
    }

    /// Every cell of its column, itself included.
    pub fn whole_column(self) -> impl Iterator<Item = Cell<'a>> {
        self.table.cells().filter(move |cell| cell.column == self.column)
    }
}
