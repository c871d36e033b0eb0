//! How one column writes its numbers and dates.

use std::cell::OnceCell;

#[derive(Default)]
pub struct Habits {
    pub decimal_mark: OnceCell<Option<DecimalMark>>,
    pub date_order: OnceCell<Option<DateOrder>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}
