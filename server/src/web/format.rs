//! Numbers as pages show them. Something small never rounds to a bare zero.

use std::borrow::Borrow;

use chrono::{DateTime, SecondsFormat, Utc};
use gpuherd_protocol::Metric;

pub const ABSENT: &str = "–";

pub fn money(amount: impl Borrow<Option<f64>>) -> String {
    match *amount.borrow() {
        None => ABSENT.to_owned(),
        Some(amount) if amount > 0.0 && amount < 0.005 => "<$0.01".to_owned(),
        Some(amount) => format!("${}", grouped(amount, 2)),
    }
}

/// A price as it was entered, which can be finer than a cent.
pub fn price(amount: impl Borrow<f64>) -> String {
    let text = grouped(*amount.borrow(), 6);
    let (cents, finer) = text.split_at(text.len() - 4);
    format!("${cents}{}", finer.trim_end_matches('0'))
}

pub fn hours(hours: impl Borrow<f64>) -> String {
    match *hours.borrow() {
        0.0 => "0".to_owned(),
        ..0.005 => "<0.01".to_owned(),
        hours @ ..10.0 => grouped(hours, 2),
        hours => grouped(hours, 1),
    }
}

pub fn count(count: impl Borrow<f64>) -> String {
    grouped(*count.borrow(), 0)
}

pub fn counted(count: impl Borrow<f64>, noun: &str) -> String {
    let count = *count.borrow();
    format!("{} {noun}{}", grouped(count, 0), if count == 1.0 { "" } else { "s" })
}

pub fn percent(percent: f64) -> String {
    match percent {
        0.0 => "0%".to_owned(),
        ..0.5 => "<1%".to_owned(),
        99.5..100.0 => ">99%".to_owned(),
        _ => format!("{percent:.0}%"),
    }
}

pub fn reading(metric: Metric, value: f64) -> String {
    match metric.spec().unit {
        "%" => percent(value),
        "B" => format!("{} GiB", grouped(value / f64::from(1 << 30), 1)),
        unit => format!("{} {unit}", grouped(value, 0)),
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
    fn money_has_cents_and_separators_and_unknown_is_not_zero() {
        let amounts = [None, Some(0.0), Some(0.004), Some(0.07), Some(999.999), Some(1_234_567.8)];
        assert_eq!(
            amounts.map(money),
            ["–", "$0.00", "<$0.01", "$0.07", "$1,000.00", "$1,234,567.80"]
        );
        assert_eq!([4.0, 0.526].map(price), ["$4.00", "$0.526"]);
    }

    #[test]
    fn rounding_hides_neither_a_little_nor_a_shortfall() {
        assert_eq!(
            [0.0, 0.2, 41.6, 99.7, 100.0].map(percent),
            ["0%", "<1%", "42%", ">99%", "100%"]
        );
        assert_eq!([0.0, 0.001, 0.5, 12_096.04].map(hours), ["0", "<0.01", "0.50", "12,096.0"]);
    }
}
