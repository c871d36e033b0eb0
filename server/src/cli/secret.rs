use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use gpuherd_client::read_text;

/// A secret that was given as itself, or as a file. `name` is its key.
pub fn read(name: &str, value: &Option<String>, file: &Option<PathBuf>) -> Result<Option<String>> {
    let text = match (value, file) {
        (Some(_), Some(_)) => bail!("{name} and {name}_file are both set; keep one"),
        (None, Some(path)) => read_text(path).with_context(|| format!("for {name}_file"))?,
        (value, None) => {
            return Ok(value
                .as_ref()
                .map(|text| text.trim().to_owned())
                .filter(|text| !text.is_empty()));
        }
    };
    ensure!(!text.trim().is_empty(), "{name}_file names a file that is empty");
    Ok(Some(text.trim().to_owned()))
}
