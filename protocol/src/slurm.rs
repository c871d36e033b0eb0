//! Slurm's short forms for lists, such as `0-1,3` and `login,node[08-11]`, for the agent and the connector.

use std::ops::RangeInclusive;

/// The digits of the largest `u64`.
const MOST_WIDTH: usize = 20;

/// Such as `08-11`, or `250`.
pub struct Range {
    pub numbers: RangeInclusive<u64>,
    width: usize,
}

impl Range {
    /// As it stands in a name: padded to the width of the range's first number.
    pub fn written(&self, number: u64) -> String {
        format!("{number:0width$}", width = self.width)
    }
}

/// Splits at the commas that are outside brackets.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_i32;
    let at_comma = move |c: char| {
        depth += i32::from(matches!(c, '[' | '(')) - i32::from(matches!(c, ']' | ')'));
        c == ',' && depth <= 0
    };
    list.split(at_comma).filter(|item| !item.is_empty())
}

/// Of `08-11,250`. What is no range is left out.
pub fn ranges(list: &str) -> impl Iterator<Item = Range> {
    list.split(',').filter_map(|range| {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let numbers = low.parse::<u64>().ok()?..=high.parse::<u64>().ok()?;
        Some(Range { numbers, width: low.len().min(MOST_WIDTH) })
    })
}
