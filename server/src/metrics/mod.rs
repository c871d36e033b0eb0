//! What Prometheus scrapes: of this process, of the database, and of a fleet.

mod meters;
mod page;
mod stored;

pub use self::meters::Meters;
pub use self::page::Page;
pub use self::stored::{of_fleet, of_storage};
