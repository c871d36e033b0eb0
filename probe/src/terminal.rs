//! Output that does not panic when the terminal or the pipe has gone.

use std::io::{self, Write};

use anyhow::{Context, Result};

/// A result, on standard output.
pub fn print(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").context("cannot print the result")
}

/// A remark, on standard error.
pub fn say(text: &str) {
    _ = writeln!(io::stderr(), "{text}");
}
