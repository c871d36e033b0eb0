//! What a GPU-hour costs. Prices apply when a query runs, so changing one changes history with no
//! rebuild.

mod book;
pub mod carbon;
pub mod estimates;
pub mod prices;

pub use self::book::{PriceBook, Rate};

pub const CURRENCY: &str = "USD";
/// Money is counted in millionths of the currency.
pub const MICROS: f64 = 1e6;
