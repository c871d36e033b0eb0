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
        let is_styles = part.name_raw().to_ascii_lowercase().ends_with(b"styles.xml");
        // The declared size is only a claim.
        let mut part = part.take(left_bytes.saturating_add(1));
        let real_bytes = if is_styles {
            let mut xml = Vec::new();
            part.read_to_end(&mut xml).map_err(damaged)?;
            loaded_style_bytes(&xml)
        } else {
            io::copy(&mut part, &mut io::sink()).map_err(damaged)?
        };
        left_bytes = left_bytes.checked_sub(real_bytes).ok_or_else(|| too_large(most_bytes))?;
    }
    Ok(())
}

/// calamine copies a font's name and a number format into each style (`xf`) that uses them, so a
/// small part can fill memory. This is the most that it can come to.
fn loaded_style_bytes(xml: &[u8]) -> u64 {
    let longest_value = |quote: u8| {
        let pieces = || xml.split(move |&byte| byte == quote);
        let pairs = pieces().zip(pieces().skip(1));
        let values = pairs.filter(|(before, _)| before.trim_ascii_end().ends_with(b"="));
        values.map(|(_, value)| value.len()).max().unwrap_or(0)
    };
    let longest_text = xml.split(|&byte| byte == b'<').map(<[u8]>::len).max().unwrap_or(0);
    let longest = longest_text.max(longest_value(b'"')).max(longest_value(b'\''));
    let styles = xml.windows(3).filter(|tag| matches!(tag, [b'<' | b':', b'x', b'f'])).count();
    let each_bytes = (size_of::<calamine::Style>() + 2 * longest) as u64;
    each_bytes.saturating_mul(styles as u64).saturating_add(xml.len() as u64)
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
