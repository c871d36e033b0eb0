//! What a GPU-hour costs, and what an organisation has set about its money. Prices apply when a query
//! runs, so changing one changes history with no rebuild.

mod book;
pub mod budgets;
pub mod calendar;
pub mod carbon;
pub mod commitments;
pub mod estimates;
pub mod prices;
mod selector;
pub mod settings;

pub use self::book::{PriceBook, Rate};
pub use self::selector::Selector;

/// Prices are counted in millionths of the currency.
pub const MICROS: f64 = 1e6;
pub const HOURS_IN_A_YEAR: f64 = 8_760.0;
