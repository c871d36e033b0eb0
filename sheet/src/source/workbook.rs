//! Chooses the worksheet of an XLSX workbook that holds the table.

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use calamine::{Reader, SheetType, SheetVisible, Xlsx};

use super::archive::{self, damaged};
use super::worksheet::Worksheet;
use super::{advice, false_blanks};
use crate::header::Header;
use crate::schema::Schema;
use crate::table::Table;
use crate::wording::{listed, quoted};
use crate::{Error, Options};

/// Sheets can share one part of the archive, so its size does not bound the search.
const MOST_SHEETS_SEARCHED: usize = 50;

pub fn read(bytes: &[u8], options: Options, schemas: &[Schema]) -> Result<Table, Error> {
    // The zip and workbook parsers do not promise to survive every damaged file.
    catch_unwind(AssertUnwindSafe(|| parse(bytes, options, schemas)))
        .unwrap_or_else(|_| Err(damaged("it is damaged")))
}

fn parse(bytes: &[u8], options: Options, schemas: &[Schema]) -> Result<Table, Error> {
    let most_bytes = options.limits.expanded_bytes;
    archive::check(bytes, most_bytes)?;
    let mut book = Xlsx::new(Cursor::new(bytes)).map_err(damaged)?;
    let visible = book.sheets_metadata().iter().filter(|sheet| {
        sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible
    });
    let names = Vec::from_iter(visible.map(|sheet| sheet.name.clone()));
    let mut best = None::<(Header, &String)>;
    for name in names.iter().take(MOST_SHEETS_SEARCHED) {
        if let Some(header) =
            Header::find(&mut Worksheet::open(&mut book, name, most_bytes)?, schemas)?
            && header.likeness.beats(best.as_ref().map(|(header, _)| header))
        {
            let is_sure = header.likeness.is_sure;
            best = Some((header, name));
            if is_sure {
                break;
            }
        }
    }
    let Some((header, name)) = best else {
        return Err(Error::of_file(format!(
            "no visible worksheet has a header; {}",
            advice(schemas)
        )));
    };
    let mut table =
        Table::below(&header, &mut Worksheet::open(&mut book, name, most_bytes)?, options)?;
    false_blanks::refuse(&table, &mut book, name)?;
    let others = Vec::from_iter(names.iter().filter(|&other| other != name).map(|n| quoted(n)));
    let others =
        if others.is_empty() { String::new() } else { format!(", and not {}", listed(&others)) };
    table.notes.insert(0, format!("Read the worksheet {}{others}.", quoted(name)));
    Ok(table)
}
