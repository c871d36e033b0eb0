//! Checks a workbook's zip archive before anything in it is parsed.

use std::fmt::Display;
use std::io::{self, Cursor, Read};

use zip::ZipArchive;

use crate::Error;
use crate::wording::size;

/// A workbook has a few parts for each sheet and picture.
const MOST_PARTS: usize = 10_000;

pub fn check(bytes: &[u8], most_bytes: u64) -> Result<(), Error> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let has = |name| archive.index_for_name(name).is_some();
    if !has("[Content_Types].xml") || has("xl/workbook.bin") {
        let kind = match (has("mimetype"), has("xl/workbook.bin")) {
            (true, _) => "an OpenDocument file (.ods)",
            (_, true) => "a binary workbook (.xlsb)",
            _ => "a zip archive with no workbook in it",
        };
        return Err(Error::of_file(format!("the file is {kind}; save the table as .xlsx or CSV")));
    }
    if archive.len() > MOST_PARTS {
        return Err(Error::of_size(format!(
            "the workbook has over {MOST_PARTS} parts; save the one worksheet as CSV"
        )));
    }
    let mut left_bytes = most_bytes;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        if part.size() > left_bytes {
            return Err(too_large(most_bytes));
        }
        // The declared size is only a claim.
        let mut part = part.take(left_bytes.saturating_add(1));
        let real_bytes = io::copy(&mut part, &mut io::sink()).map_err(damaged)?;
        left_bytes = left_bytes.checked_sub(real_bytes).ok_or_else(|| too_large(most_bytes))?;
    }
    Ok(())
}

pub fn too_large(most_bytes: u64) -> Error {
    Error::of_size(format!(
        "the workbook expands to more than the limit of {}; split it, or save the one worksheet as CSV",
        size(most_bytes)
    ))
}

pub fn damaged(cause: impl Display) -> Error {
    let cause = String::from_iter(cause.to_string().chars().take(120));
    Error::of_file(format!(
        "the workbook cannot be read ({cause}); save it again as .xlsx with no password, or as CSV"
    ))
}
