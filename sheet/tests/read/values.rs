//! Numbers, money and dates, shown on a column of prices.

use gpuherd_sheet::{Error, Options, Price, Rate, prices, quotas};

use crate::{OPTIONS, assert_refused, utc, values};

fn first_price(delimiter: char, cells: &[&str], currency: &str) -> Result<Rate, Error> {
    let rows = cells.iter().zip(0..).map(|(cell, at)| format!("m{at}{delimiter}\"{cell}\"\n"));
    let file = format!("model{delimiter}price\n{}", String::from_iter(rows));
    Ok(values(prices(file.as_bytes(), OPTIONS, currency)?)[0].rate)
}

fn first_period(zone: &str, periods: &[(&str, &str)]) -> Result<Price, Error> {
    let rows = periods.iter().zip(0..).map(|((from, to), at)| format!("m{at};1;{from};{to}\n"));
    let file = format!("model;price;from;to\n{}", String::from_iter(rows));
    let options = Options { zone: zone.parse().expect("a zone"), ..OPTIONS };
    Ok(values(prices(file.as_bytes(), options, "USD")?).remove(0))
}

#[test]
fn amounts_are_read_in_any_usual_spelling() {
    let cases: [(char, &[&str], &str, f64); _] = [
        (';', &["2,5"], "EUR", 2.5),
        (';', &["1.234,50 €"], "EUR", 1_234.5),
        (';', &["1\u{202f}234,5"], "EUR", 1_234.5),
        (';', &["CHF 1'234.50"], "CHF", 1_234.5),
        (';', &["25,- kr"], "NOK", 25.0),
        (';', &["0,125"], "EUR", 0.125),
        (';', &["1,234", "2,5"], "EUR", 1.234),
        (';', &["1,234", "€2.5"], "EUR", 1_234.0),
        (';', &["1.234", "1.000.000"], "EUR", 1_234.0),
        (',', &["1.234"], "USD", 1.234),
        (',', &["1.234", "2,5"], "USD", 1_234.0),
        (',', &["$1,234.50"], "CAD", 1_234.5),
        (',', &["US$ .5"], "USD", 0.5),
        (',', &["₹1,23,456"], "INR", 123_456.0),
        (',', &["¥300"], "CNY", 300.0),
        (',', &["2.5E-1 usd"], "USD", 0.25),
        (',', &["0"], "USD", 0.0),
    ];
    for (delimiter, cells, currency, expected) in cases {
        let rate = first_price(delimiter, cells, currency);
        assert_eq!(rate, Ok(Rate::PerGpuHour(expected)), "{cells:?}");
    }
}

#[test]
fn a_doubtful_amount_is_refused() {
    let cases: [(char, &[&str], &str); _] = [
        (',', &["1,234", "7"], "may be 1234 or 1.234"),
        (';', &["3.600"], "may be 3600 or 3.6"),
        (';', &["1,234", "2,5", "2.5"], "may be 1234 or 1.234"),
        (',', &["-2"], "is negative"),
        (',', &["(1.50)"], "is negative"),
        (',', &["$(1.50)"], "is negative"),
        (',', &["−$1.50"], "is negative"),
        (',', &["1.50-"], "is negative"),
        (',', &["€2"], "is in €, but the organisation's currency is USD"),
        (',', &["C$2"], "is in C$, but"),
        (',', &["2 GEL"], "is in GEL, but"),
        (',', &["25k"], "is not an amount"),
        (',', &["2-3"], "is not an amount"),
        (',', &["5%"], "is not an amount"),
        (',', &["1,23,4"], "is not an amount"),
        (',', &["NaN"], "is not an amount"),
        (',', &["1e999"], "is not an amount"),
    ];
    for (delimiter, cells, problem) in cases {
        let expected = format!("row 2, column price: {:?} {problem}", cells[0]);
        assert_refused(first_price(delimiter, cells, "USD"), &expected);
    }
}

#[test]
fn a_count_is_whole_which_can_settle_its_grouping() {
    for (rows, expected) in [
        ("a;1,024", Some(1_024)),
        ("a;2.000\nb;1.024", Some(2_000)),
        ("a;2,000\nb;8", None),
        ("a;1,5", None),
    ] {
        let quotas = quotas(format!("team;gpus\n{rows}").as_bytes(), OPTIONS);
        assert_eq!(quotas.ok().map(|quotas| values(quotas)[0].gpus), expected, "{rows}");
    }
}

#[test]
fn dates_are_read_in_any_usual_spelling() {
    for text in [
        "2026-03-04",
        "2026/3/4",
        "20260304",
        "04.03.2026",
        "4 Mar 2026",
        "04-MAR-26",
        "Wednesday, March 4th, 2026",
        "2026年3月4日",
        "2026-03-04T00:00:00.000Z",
        "2026-03-04 05:30+05:30",
        "2026-03-03 7:00 PM -0500",
        "4 Mar 2026 at 12:00 a.m. UTC",
        "1772582400",
    ] {
        let from = first_period("UTC", &[(text, "")]).map(|price| price.from);
        assert_eq!(from, Ok(utc("2026-03-04T00:00")), "{text}");
    }
}

#[test]
fn other_dates_settle_the_order_of_day_and_month() {
    let cases: [(&[(&str, &str)], &str); _] = [
        (&[("03/04/2026", ""), ("25/04/2026", "")], "2026-04-03T00:00"),
        (&[("03/04/2026", ""), ("4/25/26", "")], "2026-03-04T00:00"),
        (&[("03/04/2026", "31/03/2027")], "2026-04-03T00:00"),
        (&[("04/04/2026", "")], "2026-04-04T00:00"),
    ];
    for (periods, expected) in cases {
        assert_eq!(first_period("UTC", periods).unwrap().from, utc(expected), "{periods:?}");
    }
    let mixed = [("03/04/2026", ""), ("25/04/2026", ""), ("04/25/2026", "")];
    assert_refused(first_period("UTC", &mixed), "row 2, column from: \"03/04/2026\" may be");
}

#[test]
fn a_date_alone_covers_its_whole_day_in_the_zone() {
    for (zone, date, from, to) in [
        ("Europe/Berlin", "2026-03-29", "2026-03-28T23:00", "2026-03-29T22:00"),
        ("Asia/Kolkata", "2026-03-04", "2026-03-03T18:00", "2026-03-04T18:00"),
        ("America/Santiago", "2026-09-06", "2026-09-06T04:00", "2026-09-07T03:00"),
    ] {
        let price = first_period(zone, &[(date, date)]).unwrap();
        assert_eq!((price.from, price.to), (utc(from), utc(to)), "{zone}");
    }
    let options = Options { zone: chrono_tz::Asia::Kolkata, ..OPTIONS };
    let notes = prices(b"price,from\n1,2026-03-04", options, "INR").unwrap().notes;
    assert!(notes[0].starts_with("Rounded dates down"), "{notes:?}");
}

#[test]
fn a_doubtful_time_is_refused() {
    for (text, problem) in [
        ("03/04/2026", "may be 2026-04-03 or 2026-03-04"),
        ("26-03-04", "is not a date"),
        ("2026-02-30", "is not a date"),
        ("9999-12-31", "is too far ahead"),
        ("46085", "is not a date"),
        ("2026-03-04 10:00 CST", "is not a date"),
        ("2026-03-04 10:30", "is 09:30:00 in UTC"),
        ("2026-03-29 02:00", "is skipped by the clocks of Europe/Berlin"),
        ("2026-10-25 02:00", "comes twice"),
    ] {
        let expected = format!("row 2, column from: {text:?} {problem}");
        assert_refused(first_period("Europe/Berlin", &[(text, "")]), &expected);
    }
}
