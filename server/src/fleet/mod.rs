//! Questions about the fleet over a window.
//!
//! A [`Fleet`] streams rollups past a sieve, which keeps the cells that a filter passes and names
//! their groups, and into a tally. Tables, graphs, filter counts and the map are all read off tallies.

mod answer;
mod coverage;
mod facets;
mod figures;
mod filter;
mod gaps;
mod keys;
mod known;
mod map;
mod measure;
mod preview;
mod priced;
mod query;
pub mod records;
mod scan;
mod series;
mod sieve;
mod tally;
mod tenures;
mod totals;
mod unreported;
mod usage;
mod workloads;

pub use self::answer::Answer;
pub use self::facets::Facet;
pub use self::figures::{
    CommitmentUse, Cost, Devices, Figures, Funnel, GpuHours, Row, RowHost, Table, Unreported, Value,
};
pub use self::filter::{Filter, holder_can_set};
pub use self::gaps::PriceGap;
pub use self::keys::{QUICK_FILTERS, tag_keys};
pub use self::map::{Map, MapCell};
pub use self::measure::{Derived, Measure};
pub use self::preview::Preview;
pub use self::priced::{Priced, gpu_hours};
pub use self::query::{Grouping, Order, Page, Question, window};
pub use self::scan::Fleet;
pub use self::series::{Graph, Line, Series};
pub use self::tenures::Tenures;
pub use self::unreported::{Beside, DevicesOfHosts};
pub use self::usage::{Breakdown, Place, Usage, Use};
pub use self::workloads::{WorkloadOrder, WorkloadQuery, WorkloadRow, WorkloadTable};
