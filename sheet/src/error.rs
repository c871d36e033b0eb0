//! Why a file was refused, and where.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{problem}", place(*row, column.as_deref()))]
pub struct Error {
    /// As an editor or a spreadsheet numbers it.
    pub row: Option<u64>,
    /// As the file's header spells it.
    pub column: Option<String>,
    /// The cause, then the fix.
    pub problem: String,
    /// The file is past one of the [`Limits`](crate::Limits).
    pub too_large: bool,
}

impl Error {
    pub(crate) fn of_file(problem: impl Into<String>) -> Self {
        Self { row: None, column: None, problem: problem.into(), too_large: false }
    }

    pub(crate) fn of_size(problem: String) -> Self {
        Self { too_large: true, ..Self::of_file(problem) }
    }

    pub(crate) fn of_row(row: u64, problem: impl Into<String>) -> Self {
        Self { row: Some(row), ..Self::of_file(problem) }
    }

    pub(crate) fn of_cell(row: u64, column: &str, problem: impl Into<String>) -> Self {
        Self { column: Some(column.into()), ..Self::of_row(row, problem) }
    }
}

fn place(row: Option<u64>, column: Option<&str>) -> String {
    match (row, column) {
        (Some(row), Some(column)) => format!("row {row}, column {column}: "),
        (Some(row), None) => format!("row {row}: "),
        (None, Some(column)) => format!("column {column}: "),
        (None, None) => String::new(),
    }
}
