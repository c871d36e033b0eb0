//! Reads JSON from outside, with errors that name the field.

use gpuherd_protocol::limits::NESTING_DEPTH;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use crate::error::{Error, Result};

/// serde quotes the offending value, which could be most of the body.
const QUOTED_BYTES: usize = 300;

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if nests_too_deep(body) {
        return Err(Error::Malformed(format!(
            "body: is nested more than {NESTING_DEPTH} levels deep; flatten it"
        )));
    }
    // UTF-8 is quicker to check as a whole. Tracking the path costs time, so it is done only to explain a failure.
    if let Some(value) = str::from_utf8(body).ok().and_then(|text| serde_json::from_str(text).ok())
    {
        return Ok(value);
    }
    let mut reader = serde_json::Deserializer::from_slice(body);
    let read = serde_path_to_error::deserialize(&mut reader)
        .map_err(|error| (Some(error.path().to_string()), error.into_inner()))
        .and_then(|value| reader.end().map(|()| value).map_err(|error| (None, error)));
    read.map_err(|(path, error)| {
        let field = shorten(path.as_deref().filter(|&p| p != "." && p != "?").unwrap_or("body"));
        let cause = shorten(&error.to_string());
        match error.classify() {
            Category::Data => Error::Invalid(format!("{field}: {cause}; see /api/v1/openapi.json")),
            _ => Error::Malformed(format!("{field}: {cause}; send one whole JSON value in UTF-8")),
        }
    })
}

fn shorten(text: &str) -> String {
    if text.len() <= QUOTED_BYTES {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(QUOTED_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len() - QUOTED_BYTES / 2);
    format!("{}…{}", &text[..head], &text[tail..])
}

/// serde's own limit does not apply inside fields that it ignores.
fn nests_too_deep(json: &[u8]) -> bool {
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (true, b'\\') => _ = bytes.next(),
            (_, b'"') => in_string = !in_string,
            (false, b'[' | b'{') if depth == NESTING_DEPTH => return true,
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_brackets_outside_strings_nest() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(!nests_too_deep(nested(NESTING_DEPTH).repeat(3).as_bytes()));
        assert!(nests_too_deep(nested(NESTING_DEPTH + 1).as_bytes()));
        assert!(!nests_too_deep(format!(r#"["\"{}"]"#, nested(99)).as_bytes()));
    }

    #[test]
    fn an_error_does_not_echo_a_huge_value() {
        let body = format!(r#"["{}"]"#, "é".repeat(100_000));
        let text = parse::<Vec<u8>>(body.as_bytes()).unwrap_err().to_string();
        assert!(text.starts_with("[0]: ") && text.contains("expected u8") && text.len() < 400);
    }
}
