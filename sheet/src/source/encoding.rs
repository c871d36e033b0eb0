//! Turns bytes into text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::Error;

/// The text with every kind of line ending made one, and the encoding that it was in.
pub fn decode(bytes: &[u8]) -> Result<(Cow<'_, str>, &'static Encoding), Error> {
    let unmarked = match bytes {
        [1..=255, 0, 1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, 0, 1..=255, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    };
    // A byte-order mark overrides the encoding given here.
    let (mut text, encoding, is_damaged) = unmarked.decode(bytes);
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    let flaw = text.find('\0').or_else(|| is_damaged.then(|| text.find('\u{fffd}')).flatten());
    match flaw {
        None => Ok((text, encoding)),
        Some(at) => Err(Error::of_row(
            1 + text[..at].matches('\n').count() as u64,
            "is not text in UTF-8, UTF-16 or Windows-1252; save the file as CSV in UTF-8, or as .xlsx",
        )),
    }
}
