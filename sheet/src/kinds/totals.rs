//! Recognises the row of totals that people put under a table.

use crate::Error;
use crate::table::Cell;

const WORDS: [&str; 5] = ["total", "totals", "subtotal", "sum", "average"];

/// For a table with amounts: `is_sum` says that this row's amount equals all those above it.
pub fn refuse_sum(name: Cell, is_sum: bool) -> Result<(), Error> {
    let mut words = name.text.split(|letter: char| !letter.is_alphabetic());
    if is_sum && words.any(is_total) {
        return Err(name.error("is the sum of the rows above, and no team; delete it"));
    }
    Ok(())
}

/// For a table in which nothing real is called "Total".
pub fn refuse_label(name: Cell) -> Result<(), Error> {
    let label = name.text.to_lowercase();
    if is_total(label.trim_start_matches("grand ").trim_end_matches(':')) {
        return Err(name.error("sums up the other rows; delete its row"));
    }
    Ok(())
}

fn is_total(word: &str) -> bool {
    WORDS.iter().any(|total| total.eq_ignore_ascii_case(word))
}
