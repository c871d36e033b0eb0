//! Cells of a worksheet that are stored as empty, though the user sees or expects a value in them.

use std::io::Cursor;

use calamine::{DataRef, Dimensions, Xlsx};

use super::archive::damaged;
use crate::Error;
use crate::table::Table;

type Book<'a> = Xlsx<Cursor<&'a [u8]>>;

pub fn refuse(table: &Table, book: &mut Book, sheet: &str) -> Result<(), Error> {
    refuse_merged(table, &book.merge_cells_by_sheet_name(sheet).map_err(damaged)?)?;
    refuse_uncalculated(table, book, sheet)
}

/// A merged cell shows its value beside several rows, and stores it only in the first.
fn refuse_merged(table: &Table, merged: &[Dimensions]) -> Result<(), Error> {
    let last_row = table.rows().last().map_or(0, |row| row.number);
    for &Dimensions { start: (top, left), end: (bottom, right) } in merged {
        let (top, bottom) = (u64::from(top) + 1, u64::from(bottom) + 1);
        let places = left as usize..=right as usize;
        if (table.header_row + 1..bottom.min(last_row)).contains(&top)
            && let Some(column) = table.columns.iter().find(|column| places.contains(&column.place))
        {
            let problem =
                format!("is merged down to row {bottom}; unmerge it and give each row its value");
            return Err(Error::of_cell(top, &column.title, problem));
        }
    }
    Ok(())
}

/// Scripts write formulas without their results, and leave those to the next spreadsheet.
fn refuse_uncalculated(table: &Table, book: &mut Book, sheet: &str) -> Result<(), Error> {
    let mut cells = book.worksheet_cells_reader(sheet).map_err(damaged)?;
    // This reader leaves shared formulas as they are, where the others copy them out to each cell.
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        let (row, place) = (u64::from(cell.pos.0) + 1, cell.pos.1 as usize);
        if cell.formula.is_some()
            && cell.value == DataRef::Empty
            && row > table.header_row
            && let Some(column) = table.columns.iter().find(|column| column.place == place)
        {
            let problem = "is a formula with no saved result; open the workbook and save it again";
            return Err(Error::of_cell(row, &column.title, problem));
        }
    }
    Ok(())
}
