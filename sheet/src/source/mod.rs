//! From a file's bytes to lines of cells, and from those to a table.

mod archive;
mod delimited;
mod encoding;
mod false_blanks;
mod fixed_width;
mod parsable;
mod realign;
mod text;
mod workbook;
mod worksheet;

pub use delimited::Delimited;
pub use encoding::decode;

use crate::schema::Schema;
use crate::table::Table;
use crate::wording::size;
use crate::{Error, Options};

/// Reads the file by whichever of the schemas its header fits best.
pub fn read(bytes: &[u8], options: Options, schemas: &[Schema]) -> Result<Table, Error> {
    if bytes.len() > options.limits.bytes {
        return Err(Error::of_size(format!(
            "the file is larger than the limit of {}; split it, or delete columns that are not needed",
            size(options.limits.bytes as u64)
        )));
    }
    match bytes {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => workbook::read(bytes, options, schemas),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => Err(Error::of_file(
            "the file is an old .xls workbook, or is encrypted with a password; \
             save it as .xlsx with no password, or as CSV",
        )),
        [0x1f, 0x8b, ..] => {
            Err(Error::of_file("the file is compressed with gzip; unpack it first"))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Err(Error::of_file("the file is compressed; unpack it first"))
        }
        _ => text::read(bytes, options, schemas),
    }
}

fn advice<'a>(schemas: &[Schema<'a>]) -> &'a str {
    schemas.first().map_or("", |schema| schema.advice)
}
