//! A progress bar, drawn only on a terminal and wiped at the end.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bar(label: &'static str, length: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{prefix} [{bar:40}] {percent:>3}%, {eta} left  {msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("## ");
    ProgressBar::new(length)
        .with_style(style)
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear)
}
