//! Numbers as pages and messages show them. Something small never rounds to a bare zero.

use std::borrow::Borrow;

use chrono::{DateTime, SecondsFormat, Utc};

use crate::money::{Cents, Currency};

pub const ABSENT: &str = "–";

pub fn money(amount: impl Borrow<Option<f64>>, currency: impl Borrow<Currency>) -> String {
    let sign = currency.borrow().sign();
    match *amount.borrow() {
        None => ABSENT.to_owned(),
        Some(amount) if amount > 0.0 && amount < 0.005 => format!("<{sign}0.01"),
        Some(amount) => signed(amount, &sign, if amount.abs() < 1e5 { 2 } else { 0 }),
    }
}

/// However large, for figures that must be seen to add up.
pub fn cents(amount: impl Borrow<Cents>, currency: impl Borrow<Currency>) -> String {
    signed(amount.borrow().amount(), &currency.borrow().sign(), 2)
}

/// To three digits, such as "$3.5M", for amounts that rest on assumptions.
pub fn rough_money(amount: impl Borrow<f64>, currency: impl Borrow<Currency>) -> String {
    let amount = *amount.borrow();
    let units = [(1e9, "B"), (1e6, "M"), (1e3, "K")];
    let fitting = units.into_iter().find(|&(size, _)| amount.abs() >= 0.9995 * size);
    let (size, unit) = fitting.unwrap_or((1.0, ""));
    let decimals = [99.95, 9.995].iter().filter(|&&edge| amount.abs() / size < edge).count();
    let text = signed(amount / size, &currency.borrow().sign(), decimals);
    let text = if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
    format!("{text}{unit}")
}

/// A price as it was entered, which can be finer than a cent.
pub fn price(amount: impl Borrow<f64>, currency: impl Borrow<Currency>) -> String {
    let text = signed(*amount.borrow(), &currency.borrow().sign(), 6);
    let (cents, finer) = text.split_at(text.len() - 4);
    format!("{cents}{}", finer.trim_end_matches('0'))
}

fn signed(amount: f64, sign: &str, decimals: usize) -> String {
    format!("{}{sign}{}", if amount < 0.0 { "−" } else { "" }, grouped(amount.abs(), decimals))
}

pub fn hours(hours: impl Borrow<f64>) -> String {
    match *hours.borrow() {
        0.0 => "0".to_owned(),
        ..0.005 => "<0.01".to_owned(),
        hours if hours < 10.0 => grouped(hours, 2),
        hours if hours < 1e3 => grouped(hours, 1),
        hours => grouped(hours, 0),
    }
}

pub fn count(count: impl Into<f64>) -> String {
    grouped(count.into(), 0)
}

/// Of a list.
pub fn length(count: impl Borrow<usize>) -> String {
    grouped(*count.borrow() as f64, 0)
}

pub fn counted(count: impl Borrow<f64>, noun: &str) -> String {
    let count = *count.borrow();
    format!("{} {noun}{}", grouped(count, 0), if count == 1.0 { "" } else { "s" })
}

pub fn percent(percent: impl Borrow<f64>) -> String {
    let percent = *percent.borrow();
    match percent {
        0.0 => "0%".to_owned(),
        ..0.5 => "<1%".to_owned(),
        99.5..100.0 => ">99%".to_owned(),
        _ => format!("{percent:.0}%"),
    }
}

/// A value in one of the measures' units, or in a currency.
pub fn quantity(unit: &str, value: impl Borrow<f64>) -> String {
    let value = *value.borrow();
    let scaled = |base: f64, units: &[&str]| {
        let power = (value.max(1.0).log(base) as usize).min(units.len() - 1);
        format!("{} {}", grouped(value / base.powi(power as i32), power.min(1)), units[power])
    };
    match unit {
        "%" => percent(value),
        "B" => scaled(1_024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"]),
        "B/s" => scaled(1_000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]),
        "J" => scaled(1_000.0, &["J", "kJ", "MJ", "GJ", "TJ"]),
        "h" => hours(value),
        "kWh" => format!("{} kWh", hours(value)),
        "t" if value > 0.0 && value < 0.000_5 => "<0.001 t".to_owned(),
        "t" => format!("{} t", grouped(value, 3)),
        "GPUs" | "errors" if value.fract() != 0.0 => hours(value),
        "GPUs" | "errors" | "cores" | "pages" | "rows" => count(value),
        "flag" => if value > 0.0 { "Yes" } else { "No" }.to_owned(),
        unit => match Currency::find(unit) {
            Some(currency) => money(Some(value), currency),
            None => format!("{} {unit}", grouped(value, 0)),
        },
    }
}

/// In its two largest units, such as "3 h 20 min".
pub fn duration(seconds: i64) -> String {
    let units = [
        (seconds / 86_400, "d"),
        (seconds / 3_600 % 24, "h"),
        (seconds / 60 % 60, "min"),
        (seconds % 60, "s"),
    ];
    let largest =
        units.iter().skip_while(|(count, _)| *count <= 0).take(2).filter(|(count, _)| *count > 0);
    let parts = Vec::from_iter(largest.map(|(count, unit)| format!("{count} {unit}")));
    if parts.is_empty() { "0 s".to_owned() } else { parts.join(" ") }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Its two ends, which is how people compare them.
pub fn short_uuid(uuid: &str) -> String {
    let (head, tail) =
        (uuid.floor_char_boundary(8), uuid.ceil_char_boundary(uuid.len().saturating_sub(6)));
    if head + 2 < tail { format!("{}…{}", &uuid[..head], &uuid[tail..]) } else { uuid.to_owned() }
}

/// Such as "8 × H100 80GB HBM3".
pub fn hardware(count: &u32, models: &[String]) -> String {
    let names = Vec::from_iter(models.iter().map(|model| model.trim_start_matches("NVIDIA ")));
    match names[..] {
        [only] if *count == 1 => only.to_owned(),
        [only] => format!("{} × {only}", self::count(*count)),
        _ => format!("{} GPUs: {}", self::count(*count), names.join(", ")),
    }
}

/// A `<time>` element in UTC, which `app.js` rewrites in the viewer's zone.
pub fn time(time: impl Borrow<DateTime<Utc>>) -> askama::filters::Safe<String> {
    let time = time.borrow();
    let exact = time.to_rfc3339_opts(SecondsFormat::Secs, true);
    let text = time.format("%-d %b %Y, %H:%M UTC");
    askama::filters::Safe(format!(r#"<time datetime="{exact}">{text}</time>"#))
}

fn grouped(value: f64, decimals: usize) -> String {
    let mut text = format!("{value:.decimals$}");
    let whole_digits = text.find('.').unwrap_or(text.len());
    for at in (1..whole_digits).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_has_cents_until_it_is_large_and_unknown_is_not_zero() {
        let amounts = [None, Some(0.0), Some(0.004), Some(0.07), Some(999.999), Some(1_234_567.8)];
        assert_eq!(
            amounts.map(|amount| money(amount, Currency::USD)),
            ["–", "$0.00", "<$0.01", "$0.07", "$1,000.00", "$1,234,568"]
        );
        assert_eq!([4.0, 0.526].map(|own| price(own, Currency::USD)), ["$4.00", "$0.526"]);
        let rough = [3_504_000.0, 876_000.0, 999_900.0, -20_000.0, 0.0]
            .map(|own| rough_money(own, Currency::USD));
        assert_eq!(rough, ["$3.5M", "$876K", "$1M", "−$20K", "$0"]);
        let [euros, francs] =
            ["EUR", "CHF"].map(|code| cents(Cents(-123_456_789), Currency::find(code).unwrap()));
        assert_eq!([euros, francs], ["−€1,234,567.89", "−CHF\u{a0}1,234,567.89"]);
    }

    #[test]
    fn quantities_take_a_fitting_unit() {
        let cases =
            [("B", 0.0), ("B", 85_520_809_984.0), ("B/s", 2.5e9), ("GPUs", 1_024.0), ("t", 1e-5)];
        assert_eq!(
            cases.map(|(unit, value)| quantity(unit, value)),
            ["0 B", "79.6 GiB", "2.5 GB/s", "1,024", "<0.001 t"]
        );
        assert_eq!([0, 900, 3_601, 93_700].map(duration), ["0 s", "15 min", "1 h", "1 d 2 h"]);
    }

    #[test]
    fn rounding_hides_neither_a_little_nor_a_shortfall() {
        assert_eq!(
            [0.0, 0.2, 41.6, 99.7, 100.0].map(percent),
            ["0%", "<1%", "42%", ">99%", "100%"]
        );
        assert_eq!([0.0, 0.001, 0.5, 12_096.04].map(hours), ["0", "<0.01", "0.50", "12,096"]);
    }
}
