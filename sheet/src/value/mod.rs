//! Reads one cell as a number, an amount of money or a time.

pub mod currency;
mod date;
mod duration;
mod number;
mod time;

pub use number::Readings;
pub use time::{Edge, Hours, Moment};

/// What all the cells that show a habit agree on.
pub fn agreed<T: PartialEq>(mut shown: impl Iterator<Item = T>) -> Option<T> {
    let first = shown.next()?;
    shown.all(|other| other == first).then_some(first)
}
