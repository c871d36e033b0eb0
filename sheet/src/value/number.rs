//! Numbers with either decimal mark, and with their digits grouped or not.

use super::{agreed, currency};
use crate::Error;
use crate::table::{Cell, DecimalMark};

/// What the text means under each decimal mark.
#[derive(Clone, Copy)]
pub struct Readings {
    point: Option<f64>,
    comma: Option<f64>,
}

impl Cell<'_> {
    /// None if the cell is no number.
    pub fn number(self) -> Result<Option<f64>, Error> {
        self.settle(self.text, false)
    }

    /// `text` is the part of the cell that is the number.
    pub(super) fn number_in(self, text: &str) -> Result<Option<f64>, Error> {
        self.settle(text, false)
    }

    pub fn whole(self, least: u32, most: u32) -> Result<u32, Error> {
        let range = f64::from(least)..=f64::from(most);
        let number = self.settle(self.text, true)?;
        let number = number.filter(|number| number.fract() == 0.0 && range.contains(number));
        number.map(|number| number as u32).ok_or_else(|| {
            self.error(format!("is not a whole number from {least} to {most}; correct it"))
        })
    }

    fn settle(self, text: &str, is_count: bool) -> Result<Option<f64>, Error> {
        let readings = Readings::of(text);
        if self.is_number {
            return Ok(readings.point);
        }
        let (point, comma) = match (readings.point, readings.comma) {
            (Some(point), Some(comma)) if point != comma => (point, comma),
            (point, comma) => return Ok(point.or(comma)),
        };
        let mark = self.table.habits[self.column].decimal_mark.get_or_init(|| {
            let typed = || self.whole_column().filter(|cell| !cell.is_number);
            let readings = typed().map(|cell| Readings::of(&currency::split(cell.text).0));
            // Where commas part the fields and no number has one, the file is a plain one.
            let is_plain = self.table.has_commas_between_fields
                && !typed()
                    .any(|cell| cell.text.contains(',') || cell.text.matches('.').count() > 1);
            let shown = readings.filter_map(|readings| readings.mark(is_count));
            if is_plain { Some(DecimalMark::Point) } else { agreed(shown) }
        });
        match mark {
            Some(DecimalMark::Point) => Ok(Some(point)),
            Some(DecimalMark::Comma) => Ok(Some(comma)),
            None => {
                let (small, large) =
                    if point.abs() < comma.abs() { (point, comma) } else { (comma, point) };
                Err(self.error(format!(
                    "may be {large} or {small}, and the rest of the column does not say which; \
                     write it without digit grouping, or with a fourth decimal"
                )))
            }
        }
    }
}

impl Readings {
    pub fn of(text: &str) -> Self {
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            let number = text.parse().ok().filter(|number: &f64| number.is_finite());
            return Self { point: number, comma: number };
        }
        let (sign, digits) = signed(text);
        let read = |mark, group| Some(sign * unsigned(digits, mark, group)? + 0.0);
        Self { point: read('.', ','), comma: read(',', '.') }
    }

    /// `None` if it is no number, or could be two and the mark is not known.
    pub fn under(self, mark: Option<DecimalMark>) -> Option<f64> {
        match (self.point, self.comma) {
            (Some(point), Some(comma)) if point != comma => {
                Some(if mark? == DecimalMark::Point { point } else { comma })
            }
            (point, comma) => point.or(comma),
        }
    }

    /// The mark, if only one gives a number that the column can hold.
    pub fn mark(self, is_count: bool) -> Option<DecimalMark> {
        let fits = |number: Option<f64>| number.is_some_and(|n| !is_count || n.fract() == 0.0);
        match (fits(self.point), fits(self.comma)) {
            (true, false) => Some(DecimalMark::Point),
            (false, true) => Some(DecimalMark::Comma),
            _ => None,
        }
    }
}

/// Accountants write a negative number in brackets, or with the sign last.
fn signed(text: &str) -> (f64, &str) {
    const MINUS: [char; 3] = ['-', '−', '–'];
    let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    match bracketed.or_else(|| text.strip_prefix(MINUS)).or_else(|| text.strip_suffix(MINUS)) {
        Some(digits) => (-1.0, digits.trim()),
        None => (1.0, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn unsigned(text: &str, mark: char, group: char) -> Option<f64> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
    let is_gap = |letter| letter == group || " '’".contains(letter);
    let groups = Vec::from_iter(whole.split(is_gap));
    let is_grouped_well = match groups[..] {
        [first, ref middle @ .., last] => {
            // India groups by two above the thousands.
            let is_even = |length| middle.iter().all(|group| group.len() == length);
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && last.len() == 3
                && (is_even(3) || is_even(2) && first.len() < 3)
                && digits.len() == text.len()
        }
        _ => true,
    };
    let whole = groups.concat();
    if !(is_grouped_well && is_digits(&whole) && is_digits(fraction)) {
        return None;
    }
    format!("{whole}.{fraction}e{exponent}").parse().ok().filter(|number: &f64| number.is_finite())
}
