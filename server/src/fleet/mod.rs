//! Questions about the fleet over a window: the funnel, and tables by cluster, host, device or tag.

mod figures;
mod filter;
mod query;
mod report;
mod rows;
mod tally;
mod totals;
mod unreported;

pub use self::figures::{Cost, Devices, Figures, Funnel, GpuHours, Row, Table, Unreported};
pub use self::filter::Filter;
pub use self::query::{Grouping, Order, Page, Selection, TableQuery, window};
pub use self::report::{funnel, funnel_and_table, table};
