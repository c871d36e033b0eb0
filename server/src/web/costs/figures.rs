//! A statement's figures, ready to show.

use std::borrow::Borrow;

use chrono::NaiveDate;

use crate::billing::{Charges, Day, StatementPage};
use crate::fleet::{Derived, Value};
use crate::money::{Cents, Currency};
use crate::web::cell::Cell;
use crate::web::format;

/// A part of a line's total.
#[derive(Clone, Copy)]
pub struct Column {
    pub label: &'static str,
    pub meaning: &'static str,
    pub amount: fn(&Charges) -> Cents,
}

#[rustfmt::skip]
const COLUMNS: [Column; 5] = [
    Column { label: "Direct", meaning: "The hours that it held and did not borrow.", amount: |own| own.direct },
    Column { label: "Borrowed", meaning: "The hours that it held beyond its quota, after the discount.", amount: |own| own.borrowed },
    Column { label: "Lent", meaning: "What borrowers paid for its quota.", amount: |own| own.credit },
    Column { label: "Unallocated", meaning: "Its share of the GPUs that nobody held, and of the cost of lending.", amount: |own| own.unallocated },
    Column { label: "Adjustments", meaning: "Corrections to closed months.", amount: |own| own.adjustment },
];

/// Those that have anything. A correction that only moves cost between lines adds nothing to the total, and
/// still needs its column.
pub fn columns(StatementPage { lines, total, .. }: &StatementPage) -> Vec<Column> {
    let all = || lines.iter().map(|line| &line.charges).chain([total]);
    let is_used = |column: &Column| all().any(|own| (column.amount)(own) != Cents(0));
    let used = Vec::from_iter(COLUMNS.into_iter().filter(is_used));
    // With only one, the total says it all.
    if used.len() > 1 { used } else { Vec::new() }
}

impl Column {
    /// Blank for nothing, which keeps a table of sparse columns readable.
    pub fn text(&self, charges: &Charges, currency: &Currency) -> String {
        Some((self.amount)(charges))
            .filter(|&own| own != Cents(0))
            .map(|own| format::cents(own, currency))
            .unwrap_or_default()
    }
}

/// One of the amounts of these charges, to the cent, and marked as they deserve.
pub fn money(amount: Cents, of: &Charges, currency: impl Borrow<Currency>) -> Cell {
    let currency = *currency.borrow();
    let (estimated, partial) =
        (of.estimated_gpu_hours > 0.0 && amount != Cents(0), of.unpriced_gpu_hours > 0.0);
    let value =
        (!of.is_unpriced()).then_some(Value { number: amount.amount(), estimated, partial });
    let cell = Cell::new(Derived::TotalCost.into(), value, currency);
    if value.is_some() { Cell { text: format::cents(amount, currency), ..cell } } else { cell }
}

/// The energy, and the CO2e.
pub fn footprint(of: &Charges) -> [Cell; 2] {
    let energy =
        of.energy_kwh.map(|number| Value { number, estimated: false, partial: of.energy_partial });
    let co2e =
        of.co2e_tonnes.map(|number| Value { number, estimated: true, partial: of.co2e_partial });
    [(Derived::EnergyKwh, energy), (Derived::Co2e, co2e)]
        .map(|(measure, value)| Cell::new(measure.into(), value, Currency::default()))
}

pub struct DayBar {
    pub date: NaiveDate,
    pub text: String,
    /// Of the tallest.
    pub percent: f64,
}

/// With the tallest day's amount.
pub fn bars(days: Vec<Day>, currency: Currency) -> (Vec<DayBar>, String) {
    let most = days.iter().map(|day| day.total).max().unwrap_or_default();
    let bar = |Day { date, total }| DayBar {
        text: format!("{}: {}", date.format("%a %-d %B"), format::cents(total, currency)),
        percent: 100.0 * total.amount().max(0.0) / most.amount().max(0.01),
        date,
    };
    (days.into_iter().map(bar).collect(), format::cents(most, currency))
}
