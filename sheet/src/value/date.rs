//! The usual spellings of a date and a time of day, before any zone is applied.

use chrono::{FixedOffset, Month, NaiveDate, NaiveTime, Weekday};

use crate::table::DateOrder;

pub struct Spelling {
    pub day: Day,
    pub time: Option<NaiveTime>,
    pub offset: Option<FixedOffset>,
}

#[derive(Clone, Copy)]
pub enum Day {
    /// With the order that it shows, as 25/12/2026 does.
    Sure(NaiveDate, Option<DateOrder>),
    Either {
        day_first: NaiveDate,
        month_first: NaiveDate,
    },
}

impl Spelling {
    pub fn of(text: &str) -> Option<Self> {
        let Some(colon) = text.find(':') else {
            return Some(Self { day: day(text)?, time: None, offset: None });
        };
        let date = text[..colon].trim_end_matches(|letter: char| letter.is_ascii_digit());
        let (time, offset) = time_and_offset(&text[date.len()..])?;
        let date = date.strip_suffix(['T', 't']).unwrap_or(date);
        Some(Self { day: day(date)?, time: Some(time), offset })
    }
}

fn day(text: &str) -> Option<Day> {
    let is_filler = |word: &str| {
        word.is_empty() || matches!(word, "at" | "of") || word.parse::<Weekday>().is_ok()
    };
    let is_gap = |letter: char| letter.is_whitespace() || "-/.,年月日".contains(letter);
    let mut words = text.split(is_gap).filter(|word| !is_filler(word));
    let [first, second, third] = match [words.next(), words.next(), words.next(), words.next()] {
        [Some(first), Some(second), Some(third), None] => [first, second, third],
        [Some(all), None, ..] if all.len() == 8 => [all.get(..4)?, all.get(4..6)?, all.get(6..)?],
        _ => return None,
    };
    let sure = |date: Option<NaiveDate>| Some(Day::Sure(date?, None));
    if first.len() == 4 && digits(first).is_some() {
        return sure(date(first, digits(second).or_else(|| month(second))?, third));
    }
    if let Some(month) = month(first) {
        return sure(date(third, month, second));
    }
    if let Some(month) = month(second) {
        return sure(date(third, month, first));
    }
    // 26-03-04 may as well have the year first.
    if third.len() == 2 && text.contains('-') {
        return None;
    }
    match (date(third, digits(second)?, first), date(third, digits(first)?, second)) {
        // Wherever dates are written with points, the day is first.
        (Some(date), _) if text.contains('.') => sure(Some(date)),
        (_, _) if text.contains('.') => None,
        (Some(day_first), Some(month_first)) if day_first == month_first => sure(Some(day_first)),
        (Some(day_first), Some(month_first)) => Some(Day::Either { day_first, month_first }),
        (Some(date), None) => Some(Day::Sure(date, Some(DateOrder::DayFirst))),
        (None, date) => Some(Day::Sure(date?, Some(DateOrder::MonthFirst))),
    }
}

fn date(year: &str, month: u32, day: &str) -> Option<NaiveDate> {
    let year = match (year.len(), digits(year)?) {
        (2, short @ ..70) => 2000 + short,
        (2, short) => 1900 + short,
        (4, year @ 1970..) => year,
        _ => return None,
    };
    let bare = ["st", "nd", "rd", "th"].iter().find_map(|ending| day.strip_suffix(ending));
    NaiveDate::from_ymd_opt(year as i32, month, digits(bare.unwrap_or(day))?)
}

fn month(word: &str) -> Option<u32> {
    let word = if word.eq_ignore_ascii_case("sept") { "sep" } else { word };
    Some(word.parse::<Month>().ok()?.number_from_month())
}

pub(super) fn digits(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn time_and_offset(text: &str) -> Option<(NaiveTime, Option<FixedOffset>)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || ":.,".contains(c));
    let clock = &text[..text.len() - rest.len()];
    let (clock, fraction) = clock.split_once(['.', ',']).unwrap_or((clock, "0"));
    let mut parts = clock.split(':').map(digits);
    let (hour, minute, second) = (parts.next()??, parts.next()??, parts.next().unwrap_or(Some(0))?);
    let milli = fraction
        .bytes()
        .chain([b'0'; 3])
        .take(3)
        .try_fold(0, |milli, byte| Some(milli * 10 + char::from(byte).to_digit(10)?))?;
    let rest = rest.to_ascii_lowercase().replace(|c: char| c.is_whitespace() || c == '.', "");
    let (hour, zone) = match (rest.split_at_checked(2), hour) {
        (Some(("am", zone)), 1..=12) => (hour % 12, zone),
        (Some(("pm", zone)), 1..=12) => (hour % 12 + 12, zone),
        _ => (hour, &*rest),
    };
    let time = NaiveTime::from_hms_milli_opt(hour, minute, second, milli)?;
    let offset = if zone.is_empty() { None } else { Some(offset(zone)?) };
    parts.next().is_none().then_some((time, offset))
}

/// Names such as CST and IST stand for several offsets, and are not read.
fn offset(zone: &str) -> Option<FixedOffset> {
    let shift = ["utc", "gmt", "z"].iter().find_map(|name| zone.strip_prefix(name)).unwrap_or(zone);
    let shift = shift.strip_suffix("utc").unwrap_or(shift);
    let (sign, amount) = match shift.split_at_checked(1) {
        _ if shift.is_empty() => return FixedOffset::east_opt(0),
        Some(("+", amount)) => (1, amount),
        Some(("-", amount)) => (-1, amount),
        _ => return None,
    };
    let (hours, minutes) = match amount.split_once(':') {
        Some(parts) => parts,
        None if amount.len() == 4 => amount.split_at_checked(2)?,
        None => (amount, "0"),
    };
    let (hours @ ..15, minutes @ ..60) = (digits(hours)?, digits(minutes)?) else { return None };
    FixedOffset::east_opt(sign * (hours * 3_600 + minutes * 60) as i32)
}
