//! Works out how a text file is split into fields: the way that finds the best header.

use encoding_rs::WINDOWS_1252;

use super::delimited::Delimited;
use super::fixed_width::FixedWidth;
use super::parsable::Parsable;
use super::{advice, encoding};
use crate::header::Header;
use crate::line::Lines;
use crate::schema::Schema;
use crate::table::Table;
use crate::{Error, Options};

#[derive(Clone)]
enum Layout<'a> {
    Delimited(u8),
    Parsable(Parsable<'a>),
    FixedWidth(FixedWidth<'a>),
}

pub fn read(bytes: &[u8], options: Options, schemas: &[Schema]) -> Result<Table, Error> {
    let (text, encoding) = encoding::decode(bytes)?;
    // DOS programs end a file with Ctrl-Z.
    let text = text.trim_end_matches('\u{1a}');
    let (text, first_row, delimiters) = match stated_delimiter(text) {
        Some((delimiter, rest)) => (rest, 2, vec![delimiter]),
        None => (text, 1, b",;\t|".to_vec()),
    };
    let open = |layout| -> Box<dyn Lines> {
        match layout {
            Layout::Delimited(delimiter) => Box::new(Delimited::new(text, first_row, delimiter)),
            Layout::Parsable(lines) => Box::new(lines),
            Layout::FixedWidth(lines) => Box::new(lines),
        }
    };
    let mut layouts = Vec::new();
    if let Some(sacct) = schemas.iter().find(|schema| schema.is_sacct) {
        let fixed = FixedWidth::recognise(text, first_row).map(Layout::FixedWidth);
        let layout = fixed.or_else(|| Parsable::recognise(text, first_row).map(Layout::Parsable));
        layouts.extend(layout.map(|layout| (layout, std::slice::from_ref(sacct))));
    }
    layouts.extend(delimiters.into_iter().map(|byte| (Layout::Delimited(byte), schemas)));

    let mut best = None::<(Header, Layout)>;
    for (layout, schemas) in layouts {
        if let Some(header) = Header::find(&mut *open(layout.clone()), schemas)?
            && header.likeness.beats(best.as_ref().map(|(header, _)| header))
        {
            best = Some((header, layout));
        }
    }
    let Some((header, layout)) = best else {
        let cause = if text.trim().is_empty() { "is empty" } else { "has no header" };
        return Err(Error::of_row(first_row, format!("the file {cause}; {}", advice(schemas))));
    };
    let mut table = Table::below(&header, &mut *open(layout.clone()), options)?;
    table.has_commas_between_fields = matches!(layout, Layout::Delimited(b','));
    if encoding == WINDOWS_1252 {
        table.notes.insert(0, "Read the file as Windows-1252, since it is not UTF-8.".into());
    }
    Ok(table)
}

/// Excel's `sep=;` line, and the text after it.
fn stated_delimiter(text: &str) -> Option<(u8, &str)> {
    let (first, rest) = text.split_once('\n')?;
    let (word, after) = first.trim_start_matches('"').split_at_checked(4)?;
    let (&delimiter, padding) = after.as_bytes().split_first()?;
    let is_bare = padding.iter().all(|byte| b"\",;\t ".contains(byte));
    (word.eq_ignore_ascii_case("sep=") && is_bare).then_some((delimiter, rest))
}
