//! Files, as the API, the pages and the command line give them out.

use std::borrow::Cow;

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};

pub const CSV: &str = "text/csv; charset=utf-8";
pub const XLSX: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";

pub struct Download {
    /// Only of letters, digits and punctuation that needs no quoting.
    pub name: String,
    pub kind: &'static str,
    pub body: Vec<u8>,
}

impl Download {
    pub fn csv(stem: impl Into<String>, body: Vec<u8>) -> Self {
        Self { name: stem.into() + ".csv", kind: CSV, body }
    }
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        attachment(&self.name, self.kind, self.body)
    }
}

pub fn attachment(name: &str, kind: &str, body: impl IntoResponse) -> Response {
    let disposition = format!("attachment; filename=\"{name}\"");
    ([(CONTENT_TYPE, kind), (CONTENT_DISPOSITION, disposition.as_str())], body).into_response()
}

/// A spreadsheet runs a field that begins with one of these signs, unless an apostrophe comes first.
/// Where the list separator is a semicolon, a field also begins after each of those.
pub fn as_text(text: &str) -> Cow<'_, str> {
    let runs = |field: &str| {
        field.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '\t', '\r'])
    };
    let fields = || text.split_inclusive([';', '\n']);
    if !fields().any(runs) {
        return text.into();
    }
    fields()
        .flat_map(|field| [if runs(field) { "'" } else { "" }, field])
        .collect::<String>()
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_spreadsheet_would_run_is_left_bare() {
        let texts = ["gpu-01", "=1+1", " @SUM(A1)", "-2", "a;=1", "a=b"];
        assert_eq!(texts.map(as_text), ["gpu-01", "'=1+1", "' @SUM(A1)", "'-2", "a;'=1", "a=b"]);
    }
}
